//! Builds for arm64 on x86-64, and fetches the guest that tests the result.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use schedmon_tests::vm::arm64;
use serde_json::Value;

use crate::shell::{Run, cargo, target_folder};
use crate::{ebpf, tools};

pub const TARGET: &str = "aarch64-unknown-linux-gnu";

/// Unpacks Debian's arm64 kernel and BusyBox, and an emulator that is not too old for tracepoints.
pub fn install_guest() -> Result<()> {
    const SCRIPT: &str = r#"
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | head -n 1)
        echo "deb [arch=arm64] $mirror bookworm main" >sources.list
        echo "deb [arch=amd64] $mirror bookworm-backports main" >>sources.list
        mkdir -p lists/partial
        set -- -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- \
            -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o APT::Architectures::=arm64
        apt-get "$@" update
        kernel=$(apt-cache "$@" depends linux-image-cloud-arm64:arm64 | sed -n 's/.*Depends: //p')
        apt-get "$@" download "$kernel" busybox-static:arm64 qemu-system-arm/bookworm-backports
        for package in ./*.deb; do dpkg -x "$package" unpacked; done
        mv unpacked/boot/vmlinuz-* vmlinuz
        mv unpacked/boot/config-* config
        mv unpacked/bin/busybox unpacked/usr/bin/qemu-system-aarch64 .
        ./qemu-system-aarch64 --version
        rm -rf unpacked lists ./*.deb ./*.bin"#;
    let folder = arm64::guest();
    tools::unless_current(&folder, SCRIPT, || {
        fs::create_dir(&folder)?;
        Command::new("sh").args(["-ec", SCRIPT]).current_dir(&folder).run()
    })
}

/// Leaves the binary, the workloads and two suites in [`arm64::programs`].
pub fn build_tests() -> Result<()> {
    let folder = arm64::programs();
    fs::create_dir_all(&folder)?;
    let targets = ["--package=schedmon-tests", "--bins", "--test=daemon", "--test=waits"];
    for (name, program) in build(&targets)? {
        fs::copy(program, folder.join(name))?;
    }
    Ok(())
}

pub fn build_binary(profile: &str) -> Result<PathBuf> {
    let mut programs = build(&["--bin=schedmon", "--profile", profile])?;
    programs.remove("schedmon").context("Cargo built no binary for arm64")
}

/// Static programs, by name. This builds the standard library too, from the source that the eBPF
/// build uses, so it works where rustup cannot add a target.
fn build(flags: &[&str]) -> Result<BTreeMap<String, PathBuf>> {
    tools::apt(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    let mut command = cargo(["build", "--locked", "--package=schedmon"]);
    let library = ebpf::pin_compiler(&mut command)?;
    let messages = command
        .args(flags)
        .args(["--target", TARGET, "-Zbuild-std"])
        .args(["--message-format=json-render-diagnostics", "--target-dir"])
        .arg(target_folder()?.join("arm64"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
        .env(
            "CARGO_ENCODED_RUSTFLAGS",
            format!("-Clinker={}\x1f-Ctarget-feature=+crt-static", arm64::COMPILER),
        )
        .read()?;
    let program = |line: &str| {
        let message: Value = line.parse().ok()?;
        Some((message["target"]["name"].as_str()?.into(), message["executable"].as_str()?.into()))
    };
    Ok(messages.lines().filter_map(program).collect())
}
