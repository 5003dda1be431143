//! Installs what the tests and benchmarks need, when it is missing.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use anyhow::{Context, Result};
use schedmon_tests::vm::{self, Kernel};
use schedmon_tests::{GO_VERSIONS, cache, find_program, go};

use crate::shell::{Run, as_root};

const TEST_PACKAGES: &[&str] = &[
    "bpftool",
    "chromium",
    "chromium-driver",
    "curl",
    "e2fsprogs",
    "g++",
    "iproute2",
    "libxml2-utils",
    "linux-perf",
    "mount",
    "openssl",
    "prometheus",
    "tmux",
    "util-linux",
    "xz-utils",
];

/// Installs what the tests of both tiers use.
pub fn for_tests() -> Result<()> {
    apt(TEST_PACKAGES)
}

/// Installs the real services and runtimes that the slow tier watches.
pub fn for_services() -> Result<()> {
    apt(&["default-jdk-headless", "make", "nginx-light", "postgresql", "python3", "redis-server"])?;
    if find_program("node").is_none() {
        apt(&["nodejs"])?;
    }
    for version in GO_VERSIONS {
        // A tool that cannot be had stops only the tests that need it.
        if let Err(problem) = conda(&go(version), &format!("go-nocgo={version}")) {
            eprintln!("*** {problem:#} ***");
        }
    }
    Ok(())
}

/// Installs the emulator, the guests' kernels, and the programs that only guests run.
pub fn for_guests() -> Result<()> {
    apt(&["busybox-static", "cpio", "dmsetup", "qemu-system-x86", "redis-tools", "trace-cmd"])?;
    for kernel in Kernel::ALL.into_iter().filter(|kernel| !kernel.image().exists()) {
        if !(has_apt() && update_lists().is_ok() && kernel.download()) {
            eprintln!(
                "*** apt has no Debian {} cloud kernel, so its tests cannot run ***",
                kernel.series()
            );
        }
    }
    if let Err(problem) = newer_qemu() {
        eprintln!("*** guests may crash in this old QEMU, and there is no newer: {problem:#} ***");
    }
    Ok(())
}

/// Before 8.1, QEMU can run stale code after a guest has patched its kernel, as attaching to a
/// tracepoint does, and the guest then dies of an `int3`. Debian 12 has 7.2, so this unpacks the
/// emulator from its backports, which uses the installed one's libraries and firmware.
fn newer_qemu() -> Result<()> {
    const SCRIPT: &str = r#"
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | head -n 1)
        echo "deb $mirror bookworm-backports main" >sources.list
        mkdir -p lists/partial
        set -- -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- \
            -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD"
        apt-get "$@" update
        apt-get "$@" download qemu-system-x86/bookworm-backports
        dpkg -x ./*.deb unpacked
        unpacked/usr/bin/qemu-system-x86_64 --version
        mv unpacked/usr/bin/qemu-system-x86_64 .
        rm -rf unpacked lists ./*.deb ./*.bin"#;
    let installed = Command::new(vm::QEMU).arg("--version").read()?;
    if !installed.contains("version 7.") {
        return Ok(());
    }
    let folder = vm::newer_qemu();
    unless_current(&folder, SCRIPT, || {
        fs::create_dir(&folder)?;
        Command::new("sh").args(["-ec", SCRIPT]).current_dir(&folder).run()
    })
}

/// Installs these packages of conda-forge, with spaces between them, in `folder`.
pub fn conda(folder: &Path, packages: &str) -> Result<()> {
    unless_current(folder, packages, || {
        let downloads = tempfile::tempdir_in(cache())?;
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--channel=conda-forge", "--root-prefix"])
            .arg(downloads.path())
            .arg("--prefix")
            .arg(folder)
            .args(packages.split(' '))
            .run()
            .with_context(|| {
                format!("cannot get {packages} from conda-forge; is micromamba installed?")
            })
    })
}

/// Fills `folder` afresh, unless it was filled to the end from the same `recipe`.
pub fn unless_current(
    folder: &Path,
    recipe: &str,
    fill: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let stamp = folder.join("recipe");
    if fs::read_to_string(&stamp).is_ok_and(|done| done == recipe) {
        return Ok(());
    }
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(cache())?;
    fill()?;
    Ok(fs::write(stamp, recipe)?)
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
