//! Whether this process is in the machine's first namespaces, whose inode numbers are part of the
//! kernel's ABI.

use std::fs;
use std::os::unix::fs::MetadataExt;

pub fn has_host_pids() -> bool {
    is_in("pid", 0xefff_fffc)
}

pub fn has_host_users() -> bool {
    is_in("user", 0xefff_fffd)
}

fn is_in(kind: &str, inode: u64) -> bool {
    !fs::metadata(format!("/proc/self/ns/{kind}")).is_ok_and(|namespace| namespace.ino() != inode)
}
