//! Installing with stable Cargo alone gives a daemon and a `why` that work outside the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;

use schedmon_tests::{Daemon, checkout, deploy, output_of, require};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Kept between runs, and apart from the binaries that the other suites test.
fn build_folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("install")
}

fn cargo(folder: &Path) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(folder).env("CARGO_TARGET_DIR", build_folder()).env("CARGO_INCREMENTAL", "0");
    // A package lacks the workspace's profile. With this, both tests build the dependencies once.
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "false");
    cargo
}

fn assert_installs(folder: &Path, source: &[&str]) {
    output_of(cargo(folder).args(["install", "--debug", "--locked", "--root", "."]).args(source));
    let daemon = Daemon::start_with(Command::new(folder.join("bin/schedmon")).current_dir("/"));
    assert!(
        daemon
            .scrape()
            .sum("schedmon_state_seconds_total", &[("process", "schedmon"), ("state", "running")])
            > 0.0
    );
    deploy::assert_why_answers(&folder.join("bin/schedmon"));
}

#[test]
#[ignore = "slow: it builds the crate again"]
fn from_git() {
    require!(Root);
    // Cargo would take the build of an earlier commit for this one's.
    output_of(cargo(checkout()).args(["clean", "-p", "schedmon-common", "-p", "schedmon"]));
    let folder = tempfile::tempdir().unwrap();
    assert_installs(
        folder.path(),
        &["--git", &format!("file://{}", checkout().display()), "schedmon"],
    );
}

#[test]
#[ignore = "slow: it builds the crate again"]
fn from_the_packages() {
    require!(Root);
    output_of(cargo(checkout()).args([
        "package",
        "--no-verify",
        "--allow-dirty",
        "-p",
        "schedmon-common",
        "-p",
        "schedmon",
    ]));
    let folder = tempfile::tempdir().unwrap();
    for name in ["schedmon-common", "schedmon"] {
        let package = build_folder().join(format!("package/{name}-{VERSION}.crate"));
        // Fresh times, or Cargo would take an earlier build for this one.
        output_of(Command::new("tar").arg("-xmf").arg(package).current_dir(&folder));
    }
    let unpublished = format!("patch.crates-io.schedmon-common.path='schedmon-common-{VERSION}'");
    assert_installs(
        folder.path(),
        &["--path", &format!("schedmon-{VERSION}"), "--config", &unpublished],
    );
}
