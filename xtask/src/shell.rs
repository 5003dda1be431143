//! Running other programs.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Runs to the end, and fails unless it succeeds.
    fn run(&mut self) -> Result<()>;
    /// The same, and gives its stdout, trimmed.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdin(Stdio::inherit()).stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let words = std::iter::once(self.get_program()).chain(self.get_args());
        let line = words.collect::<Vec<_>>().join(" ".as_ref()).display().to_string();
        let output = self
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("cannot run `{line}`"))?;
        ensure!(output.status.success(), "`{line}` failed: {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }
}

/// Cargo, in the root of the checkout.
pub fn cargo(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut cargo = Command::new("cargo");
    cargo.args(arguments).current_dir(schedmon_tests::checkout());
    // `cargo run` describes this crate in these. Build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// Where Cargo builds.
pub fn target_folder() -> Result<PathBuf> {
    Ok(std::env::current_exe()?
        .ancestors()
        .nth(2)
        .context("xtask is outside its target folder")?
        .into())
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// `program`, through sudo when this process is not root.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg("-E").arg(program);
    sudo
}
