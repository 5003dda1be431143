//! Builds the eBPF objects that the `schedmon` crate carries, so that installing it needs no BPF
//! toolchain. The compiler and the linker are pinned, which makes the objects reproducible.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use schedmon_tests::{cache, checkout, find_program};

use crate::shell::{Run, cargo, target_folder};
use crate::tools;

const RUST: &str = "1.95.0";
/// The LLVM of that Rust.
const LLVM: &str = "22";
const LINKER: &str = "0.13.0";
const TARGET: &str = "bpfel-unknown-none";

pub fn update() -> Result<()> {
    for (committed, object) in build()? {
        // Rewriting an equal file would make Cargo rebuild the daemon.
        if fs::read(&committed).ok().as_ref() != Some(&object) {
            fs::write(&committed, object)?;
            println!("wrote {}", committed.display());
        }
    }
    Ok(())
}

pub fn check() -> Result<()> {
    for (committed, object) in build()? {
        let current = fs::read(&committed).is_ok_and(|bytes| bytes == object);
        ensure!(current, "{} is stale; run `cargo xtask ebpf` and commit it", committed.display());
    }
    Ok(())
}

pub fn lint() -> Result<()> {
    cargo_for_bpf("clippy")?.args(["--", "--deny", "warnings"]).run()
}

/// Where each object is committed, and its bytes as built now.
fn build() -> Result<Vec<(PathBuf, Vec<u8>)>> {
    cargo_for_bpf("build")?.run()?;
    let mut objects = Vec::new();
    for source in fs::read_dir(checkout().join("schedmon-ebpf/src/bin"))? {
        let source = source?.path();
        let name = source.file_stem().context("a program has no name")?;
        let built = target_folder()?.join("ebpf").join(TARGET).join("release").join(name);
        let stripped = built.with_extension("o");
        // DWARF goes; BTF, which the kernel needs, stays.
        Command::new(llvm_prefix().join("bin/llvm-strip"))
            .arg("--strip-debug")
            .arg(&built)
            .arg("-o")
            .arg(&stripped)
            .run()?;
        objects.push((
            checkout().join("schedmon/bpf").join(name).with_extension("o"),
            fs::read(stripped)?,
        ));
    }
    Ok(objects)
}

fn cargo_for_bpf(verb: &str) -> Result<Command> {
    let mut command = cargo([verb, "--locked", "--release", "--package", "schedmon-ebpf"]);
    let library = pin_compiler(&mut command)?;
    let mut flags = vec![
        format!("-Clinker={}", linker()?.display()),
        "-Cdebuginfo=2".into(),
        // 32-bit arithmetic and jumps, which every kernel since 5.1 has.
        "-Ctarget-cpu=v3".into(),
        "-Clink-arg=--btf".into(),
        // Otherwise even a few zeroed words are a call of a loop over bytes.
        "-Clink-arg=--disable-expand-memcpy-in-order".into(),
        // Cold functions would get a section of their own, and aya's loader tells functions apart
        // by their offsets alone.
        "-Clink-arg=--llvm-args=-profile-guided-section-prefix=false".into(),
    ];
    // BTF holds source paths and lines, which must not depend on the machine.
    flags.push(format!("--remap-path-prefix={}=library", library.display()));
    flags.push(format!("--remap-path-prefix={}=.", checkout().display()));
    for registry in fs::read_dir(cargo_home()?.join("registry/src"))? {
        flags.push(format!("--remap-path-prefix={}=crates", registry?.path().display()));
    }
    command
        .args(["--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(target_folder()?.join("ebpf"))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_PROFILE_RELEASE_STRIP", "none")
        .env("CARGO_PROFILE_RELEASE_INCREMENTAL", "false")
        .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1")
        // Lets stable Rust build `core` for a target that rustup does not ship.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
    Ok(command)
}

fn cargo_home() -> Result<PathBuf> {
    env::var_os("CARGO_HOME").map(PathBuf::from).context("run this through `cargo xtask`")
}

/// Makes `cargo` use the pinned compiler, and gives the source of its `core`.
pub fn pin_compiler(cargo: &mut Command) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let mut rustc = Command::new("rustc");
    let mut rustup = Command::new("rustup");
    if !Command::new("rustc").arg("--version").read()?.starts_with(&format!("rustc {RUST} ")) {
        Command::new("rustup")
            .args(["toolchain", "install", RUST, "--profile", "default"])
            .run()?;
        for command in [&mut *cargo, &mut rustc, &mut rustup] {
            command.env("RUSTUP_TOOLCHAIN", RUST);
        }
    }
    let from_rustup = Path::new(&rustc.args(["--print", "sysroot"]).read()?).join(LIBRARY);
    let prefix = cache().join(format!("rust-src-{RUST}"));
    let from_conda = prefix.join(LIBRARY);
    if let Some(library) = [&from_rustup, &from_conda].into_iter().find(|path| path.exists()) {
        return Ok(library.clone());
    }
    if find_program("micromamba").is_none() {
        rustup.args(["component", "add", "rust-src"]).run()?;
        return Ok(from_rustup);
    }
    Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--no-deps", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .arg(format!("rust-src={RUST}"))
        .run()?;
    Ok(from_conda)
}

fn llvm_prefix() -> PathBuf {
    env::var_os("LLVM_PREFIX").map_or_else(|| format!("/usr/lib/llvm-{LLVM}").into(), PathBuf::from)
}

fn linker() -> Result<PathBuf> {
    if env::var_os("LLVM_PREFIX").is_none() {
        let (llvm, polly) = (format!("llvm-{LLVM}-dev"), format!("libpolly-{LLVM}-dev"));
        tools::apt(&[&llvm, &polly, "libzstd-dev", "zlib1g-dev", "libxml2-dev"]).with_context(
            || format!("bpf-linker needs LLVM {LLVM}; install it and set LLVM_PREFIX"),
        )?;
    }
    let root = cache().join(format!("bpf-linker-{LINKER}"));
    let linker = root.join("bin/bpf-linker");
    if !linker.exists() {
        let path = env::var_os("PATH").unwrap_or_default();
        cargo(["install", "bpf-linker", "--version", LINKER, "--locked", "--no-default-features"])
            .args(["--features", &format!("llvm-{LLVM}"), "--root"])
            .arg(root)
            .env("LLVM_PREFIX", llvm_prefix())
            .env(
                "PATH",
                env::join_paths(
                    [llvm_prefix().join("bin")].into_iter().chain(env::split_paths(&path)),
                )?,
            )
            .run()?;
    }
    Ok(linker)
}
