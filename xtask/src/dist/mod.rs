//! `cargo xtask dist`: one tree, laid out like `/usr`, and the packages made of it.

pub mod licenses;
mod rpm;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use schedmon_tests::{checkout, deploy, find_program};

use crate::shell::{Run, cargo, target_folder};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DOCS: &str = "share/doc/schedmon";

#[derive(clap::Args)]
pub struct Args {
    /// Package a debug build into target/debug/dist, as the tests do
    #[arg(long)]
    pub debug: bool,
}

pub fn run(args: &Args) -> Result<()> {
    umask(Mode::from_bits_truncate(0o022));
    let (profile, built, out, level) = if args.debug {
        ("dev", "debug", target_folder()?.join("debug/dist"), 1)
    } else {
        ("release", "release", checkout().join("dist"), 9)
    };
    // Only the last step links, so the dependencies need no second build.
    cargo(["rustc", "--locked", "--package=schedmon", "--bin=schedmon", "--profile", profile])
        .args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=debuginfo"])
        .run()?;
    if out.exists() {
        fs::remove_dir_all(&out)?;
    }
    let tree = out.join("tree");
    fill(&tree, &target_folder()?.join(built).join("schedmon"))?;
    tarball(&out, level)?;
    if find_program("dpkg-deb").is_some() {
        deb(&tree, &out, level)?;
    } else {
        eprintln!("*** no dpkg-deb here, so no .deb ***");
    }
    if find_program("rpmbuild").is_some() {
        rpm::build(&tree, &out, std::env::consts::ARCH, level)?;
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
    fs::write(tree.join(DOCS).join("licenses/THIRD-PARTY"), licenses::notice()?)?;
    Command::new(binary).arg("generate").arg(tree.join("share")).run()
}

fn tarball(out: &Path, level: u8) -> Result<()> {
    let name = format!("schedmon-{VERSION}-linux-{}", std::env::consts::ARCH);
    Command::new("tar")
        .args(["--create", "--sort=name", "--owner=root:0", "--group=root:0"])
        .arg(format!("--use-compress-program=gzip -n -{level}"))
        .arg(format!("--transform=s/^tree/{name}/"))
        .args([&format!("--file={name}.tar.gz"), "tree"])
        .current_dir(out)
        .run()
}

fn deb(tree: &Path, out: &Path, level: u8) -> Result<()> {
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
        .replace("@ARCHITECTURE@", &Command::new("dpkg").arg("--print-architecture").read()?)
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
