//! Whether this process is in the machine's first namespaces, whose inode numbers are part of the
//! kernel's ABI.

use std::fs;
use std::os::unix::fs::MetadataExt;

pub fn has_host_pids() -> bool {
    own_pids().is_none()
}

/// The inode number of its pid namespace, unless that is the host's.
pub fn own_pids() -> Option<u32> {
    inode_other_than("pid", 0xefff_fffc)
}

pub fn has_host_users() -> bool {
    inode_other_than("user", 0xefff_fffd).is_none()
}

fn inode_other_than(kind: &str, first: u32) -> Option<u32> {
    let inode = fs::metadata(format!("/proc/self/ns/{kind}")).ok()?.ino() as u32;
    (inode != first).then_some(inode)
}
