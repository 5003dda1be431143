//! Cgroups as the kernel side describes them: one node each, linked to its parent.
//!
//! Reading the names in the kernel needs no mount, ignores cgroup namespaces, and still works for
//! a cgroup that was removed right after its last task exited.

use bytemuck::{Pod, Zeroable};

/// Levels below the root that are named. A deeper cgroup's path loses its first components.
pub const MAX_DEPTH: usize = 24;

/// A name this long may hold a container's id.
pub const CONTAINER_ID_DIGITS: usize = 64;

/// A cgroup at one path, so that whatever is cached under an id stays true. It is never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct CgroupId(pub u64);

impl CgroupId {
    pub const NONE: Self = Self(0);

    /// An inode number is never reused within its hierarchy. Only a v1 cgroup can be renamed, so
    /// only there does `path_hash` need to be other than zero.
    #[inline]
    pub const fn new(hierarchy: u32, inode: u64, path_hash: u32) -> Self {
        Self((hierarchy as u64 + 1) << 48 ^ inode ^ (path_hash as u64).wrapping_mul(SPREAD) >> 16)
    }
}

/// An odd constant that spreads a hash over all bits.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Whether a name with this length and these last eight bytes is one that systemd gives its own
/// slices, services and scopes. The scope of a container, with the id in its name, is not.
#[inline]
pub fn is_plain_unit(length: usize, ending: [u8; 8]) -> bool {
    let (ending, word) = (u64::from_le_bytes(ending), |text: &[u8; 8]| u64::from_le_bytes(*text));
    length < CONTAINER_ID_DIGITS
        && (ending == word(b".service")
            || ending >> 16 == word(b".scope\0\0")
            || ending >> 16 == word(b".slice\0\0"))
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
