//! `cargo xtask dist`: one tree, laid out like `/usr`, and the packages made of it.

pub mod licenses;
mod rpm;

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::stat::{Mode, umask};
use schedmon_tests::{checkout, deploy, find_program};

use crate::arm64;
use crate::shell::{Run, cargo, target_folder};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DOCS: &str = "share/doc/schedmon";
const NOTICE: &str = "licenses/THIRD-PARTY";

#[derive(clap::Args)]
pub struct Args {
    /// Package a debug build into target/debug/dist, as the tests do
    #[arg(long)]
    pub debug: bool,
    /// Also cross-build for arm64, into the subfolder arm64
    #[arg(long)]
    pub arm64: bool,
}

impl Args {
    fn folder(&self) -> Result<PathBuf> {
        Ok(if self.debug { target_folder()?.join("debug/dist") } else { checkout().join("dist") })
    }

    fn compression_level(&self) -> u8 {
        if self.debug { 1 } else { 9 }
    }
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(!args.arm64 || ARCH != "aarch64", "this machine is arm64, so leave out --arm64");
    umask(Mode::from_bits_truncate(0o022));
    let (profile, built) = if args.debug { ("dev", "debug") } else { ("release", "release") };
    // Only the last step links, so the dependencies need no second build.
    cargo(["rustc", "--locked", "--package=schedmon", "--bin=schedmon", "--profile", profile])
        .args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=debuginfo"])
        .run()?;
    let out = args.folder()?;
    if out.exists() {
        fs::remove_dir_all(&out)?;
    }
    fill(&out.join("tree"), &target_folder()?.join(built).join("schedmon"))?;
    package(&out, ARCH, args.compression_level())?;
    if args.arm64 {
        add_arm64(args, &arm64::build_binary(profile)?)?;
    }
    Ok(())
}

/// Packages `binary` with the rest of the tree that [`run`] left. The manual pages and the
/// completions are the same, and only a binary that runs here can write them.
pub fn add_arm64(args: &Args, binary: &Path) -> Result<()> {
    let out = args.folder()?.join("arm64");
    let tree = out.join("tree");
    copy_tree(&args.folder()?.join("tree"), &tree)?;
    install(binary, &tree.join("bin/schedmon"), "755")?;
    fs::write(tree.join(DOCS).join(NOTICE), licenses::notice(arm64::TARGET)?)?;
    package(&out, "aarch64", args.compression_level())
}

/// Makes each kind of package of the tree in `out`. `architecture` is as `uname -m` names it.
fn package(out: &Path, architecture: &str, level: u8) -> Result<()> {
    let tree = out.join("tree");
    tarball(out, architecture, level)?;
    if find_program("dpkg-deb").is_some() {
        deb(&tree, out, architecture, level)?;
    } else {
        eprintln!("*** no dpkg-deb here, so no .deb ***");
    }
    if find_program("rpmbuild").is_some() {
        rpm::build(&tree, out, architecture, level)?;
    } else {
        eprintln!("*** no rpmbuild here, so no .rpm ***");
    }
    eprintln!("the packages are in {}", out.display());
    Ok(())
}

fn fill(tree: &Path, binary: &Path) -> Result<()> {
    install(binary, &tree.join("bin/schedmon"), "755")?;
    install(
        &deploy::path("systemd/schedmon.service"),
        &tree.join("lib/systemd/system/schedmon.service"),
        "644",
    )?;
    for (from, to) in [
        ("README.md", "README.md"),
        ("LICENSE-APACHE", "licenses/LICENSE-APACHE"),
        ("LICENSE-MIT", "licenses/LICENSE-MIT"),
        ("deploy/prometheus/rules.yml", "examples/rules.yml"),
        ("deploy/systemd/events.conf", "examples/events.conf"),
        ("deploy/systemd/schedmon.default", "examples/schedmon.default"),
    ] {
        install(&checkout().join(from), &tree.join(DOCS).join(to), "644")?;
    }
    copy_tree(&checkout().join("docs"), &tree.join(DOCS).join("docs"))?;
    copy_tree(&deploy::path("grafana/dashboards"), &tree.join(DOCS).join("examples/dashboards"))?;
    fs::write(tree.join(DOCS).join(NOTICE), licenses::notice(licenses::HOST)?)?;
    Command::new(binary).arg("generate").arg(tree.join("share")).run()
}

fn tarball(out: &Path, architecture: &str, level: u8) -> Result<()> {
    let name = format!("schedmon-{VERSION}-linux-{architecture}");
    Command::new("tar")
        .args(["--create", "--sort=name", "--owner=root:0", "--group=root:0"])
        .arg(format!("--use-compress-program=gzip -n -{level}"))
        .arg(format!("--transform=s/^tree/{name}/"))
        .args([&format!("--file={name}.tar.gz"), "tree"])
        .current_dir(out)
        .run()
}

fn deb(tree: &Path, out: &Path, architecture: &str, level: u8) -> Result<()> {
    let architecture = match architecture {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("schedmon runs on x86-64 and arm64, and not on {other}"),
    };
    let scratch = tempfile::tempdir_in(out)?;
    let root = scratch.path().join("root");
    let usr = root.join("usr");
    copy_tree(tree, &usr)?;
    install(&deploy::path("systemd/schedmon.default"), &root.join("etc/default/schedmon"), "644")?;

    // Where Debian's conventions differ from /usr/local's.
    fs::rename(usr.join("share/zsh/site-functions"), usr.join("share/zsh/vendor-completions"))?;
    Command::new("gzip").arg("-9nr").arg(usr.join("share/man")).run()?;
    fs::copy(usr.join(DOCS).join("licenses/LICENSE-MIT"), usr.join(DOCS).join("copyright"))?;

    let control = root.join("DEBIAN");
    install(&deploy::path("debian/conffiles"), &control.join("conffiles"), "644")?;
    for script in ["postinst", "prerm", "postrm"] {
        install(&deploy::path(&format!("debian/{script}.sh")), &control.join(script), "755")?;
    }
    let usage = Command::new("du").arg("-sk").arg(&usr).read()?;
    let fields = deploy::read("debian/control")
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", architecture)
        .replace("@KIBIBYTES@", usage.split('\t').next().context("du printed nothing")?);
    fs::write(control.join("control"), fields)?;
    Command::new("dpkg-deb")
        .args(["--root-owner-group", "-Zgzip", &format!("-z{level}"), "--build"])
        .args([&root, out])
        .read()
        .map(drop)
}

fn install(from: &Path, to: &Path, mode: &str) -> Result<()> {
    Command::new("install").args(["-D", "--mode", mode]).args([from, to]).run()
}

/// The copy is readable by all, whatever the modes in the checkout.
fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    Command::new("cp").args(["--recursive", "--dereference"]).arg(from.join(".")).arg(to).run()?;
    Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(to).run()
}
