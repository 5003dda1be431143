//! Cgroups as the kernel side describes them: one node each, linked to its parent.
//!
//! Reading the names in the kernel needs no mount, ignores cgroup namespaces, and still works for
//! a cgroup that was removed right after its last task exited.

use bytemuck::{Pod, Zeroable};

/// Levels below the root that are named. A deeper cgroup's path loses its first components.
pub const MAX_DEPTH: usize = 24;

/// The hierarchy and the inode number, which is never reused within it. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct CgroupId(pub u64);

impl CgroupId {
    pub const NONE: Self = Self(0);

    #[inline]
    pub const fn new(hierarchy: u32, inode: u64) -> Self {
        Self((hierarchy as u64 + 1) << 48 ^ inode)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    /// The root is its own. `NONE` until the name is there.
    pub parent: CgroupId,
    /// Its pod's cgroup, or else itself. `NONE` until a task is seen in it.
    pub owner: CgroupId,
    /// Ends at a NUL.
    pub name: [u8; 256],
}

impl Node {
    /// Whether the first `length` bytes of its name are those of a Kubernetes pod's cgroup:
    /// `pod<uid>`, or `…-pod<uid>.slice` under systemd. A static pod's uid has no dashes.
    #[inline]
    pub fn is_pod(&self, length: usize) -> bool {
        let pod_at = |from_end: usize| {
            let byte = |index: usize| {
                self.name[(length.wrapping_sub(from_end).wrapping_add(index)) & 0xff]
            };
            length >= from_end && byte(0) == b'p' && byte(1) == b'o' && byte(2) == b'd'
        };
        let (uid, static_uid, slice) = ("pod".len() + 36, "pod".len() + 32, ".slice".len());
        if self.name[0] == b'p' {
            (length == uid || length == static_uid) && self.name[1] == b'o' && self.name[2] == b'd'
        } else {
            pod_at(uid + slice) || pod_at(static_uid + slice)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_pod(name: &str) -> bool {
        let mut node = Node::zeroed();
        node.name[..name.len()].copy_from_slice(name.as_bytes());
        node.is_pod(name.len())
    }

    #[test]
    fn pods_are_told_from_their_parents_and_their_containers() {
        let (uid, hash) = ("0f3c1d52-7a41-4b1e-9c55-2d8e6f7a9b10", "5f".repeat(16));
        assert!(is_pod(&format!("pod{uid}")) && is_pod(&format!("pod{hash}")));
        assert!(is_pod(&format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"))));
        assert!(is_pod(&format!("kubepods-pod{hash}.slice")));
        for name in [
            "",
            "kubepods",
            "kubepods-burstable.slice",
            "podman.service",
            &format!("libpod-{hash}{hash}.scope"),
        ] {
            assert!(!is_pod(name), "{name}");
        }
    }
}
