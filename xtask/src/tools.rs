//! Installs what the tests and benchmarks need, when it is missing.

use std::process::Command;
use std::sync::Once;

use anyhow::Result;
use schedmon_tests::find_program;
use schedmon_tests::vm::Kernel;

use crate::shell::{Run, as_root};

const TEST_PACKAGES: &[&str] = &[
    "bpftool",
    "busybox-static",
    "chromium",
    "chromium-driver",
    "cpio",
    "curl",
    "g++",
    "iproute2",
    "libxml2-utils",
    "linux-perf",
    "openssl",
    "prometheus",
    "qemu-system-x86",
    "tmux",
    "trace-cmd",
    "util-linux",
    "xz-utils",
];

pub fn for_tests() -> Result<()> {
    apt(TEST_PACKAGES)?;
    for kernel in Kernel::ALL.into_iter().filter(|kernel| !kernel.image().exists()) {
        if !(has_apt() && update_lists().is_ok() && kernel.download()) {
            eprintln!(
                "*** apt has no Debian {} cloud kernel, so its tests cannot run ***",
                kernel.series()
            );
        }
    }
    Ok(())
}

/// Installs those of these Debian packages that are missing. Elsewhere it only names them, and a
/// test that lacks its tool says so.
pub fn apt(packages: &[&str]) -> Result<()> {
    if !has_apt() {
        eprintln!("*** no apt here: install your system's {} ***", packages.join(", "));
        return Ok(());
    }
    let missing: Vec<&str> =
        packages.iter().copied().filter(|package| !is_installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    update_lists()?;
    as_root("apt-get")
        .args(["install", "--yes", "--quiet", "--no-install-recommends"])
        .args(missing)
        .env("DEBIAN_FRONTEND", "noninteractive")
        .run()
}

fn has_apt() -> bool {
    find_program("apt-get").is_some()
}

fn is_installed(package: &str) -> bool {
    let status = Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status}", package])
        .output();
    status.is_ok_and(|status| status.stdout == b"installed")
}

fn update_lists() -> Result<()> {
    static UPDATED: Once = Once::new();
    let mut outcome = Ok(());
    UPDATED.call_once(|| outcome = as_root("apt-get").args(["update", "--quiet"]).run());
    outcome
}
