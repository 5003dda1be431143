//! Where `cargo xtask test --slow` puts what the arm64 guest needs.

use std::path::PathBuf;

use crate::{binary, cache};

pub const COMPILER: &str = "aarch64-linux-gnu-gcc";

/// The folder with `vmlinuz`, `busybox` and `qemu-system-aarch64`.
pub fn guest() -> PathBuf {
    cache().join("arm64")
}

/// The folder with the binary, the workloads, and the suites `daemon` and `waits`.
pub fn programs() -> PathBuf {
    binary("xtask").with_file_name("arm64")
}
