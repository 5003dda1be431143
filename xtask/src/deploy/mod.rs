//! `cargo xtask deploy`, and what linting and testing `deploy/` takes.

mod install;

use std::fs;
use std::process::Command;

use anyhow::Result;
use schedmon_tests::deploy;

use crate::dist;
use crate::shell::{Run, target_folder};

pub fn generate() -> Result<()> {
    install::python()?;
    install::kubernetes()?;
    for (file, content) in deploy::generated() {
        fs::write(deploy::path(&file), content)?;
    }
    Ok(())
}

/// Checks the Python, and the dependencies' licences.
pub fn lint() -> Result<()> {
    install::python()?;
    let files = Command::new("git")
        .args(["ls-files", "*.py"])
        .current_dir(schedmon_tests::checkout())
        .read()?;
    let tool = |name, arguments: &[&str]| {
        let mut tool = Command::new(deploy::python().join("bin").join(name));
        // That folder has the tools' settings.
        tool.current_dir(deploy::path("grafana")).args(arguments);
        tool.args(files.lines().map(|file| schedmon_tests::checkout().join(file)));
        tool
    };
    tool("ruff", &["format", "--check", "--no-cache", "--config=pyproject.toml"]).run()?;
    tool("ruff", &["check", "--no-cache", "--config=pyproject.toml"]).run()?;
    tool("mypy", &[]).arg("--cache-dir").arg(target_folder()?.join("mypy")).run()?;
    dist::licenses::check()
}

/// A tool that cannot be had stops only the tests that need it.
pub fn install_test_tools() -> Result<()> {
    crate::tools::apt(&["buildah", "fish", "man-db", "rpm", "systemd", "zsh"])?;
    for problem in [install::python(), install::kubernetes(), install::runtime()]
        .into_iter()
        .filter_map(Result::err)
    {
        eprintln!("*** {problem:#} ***");
    }
    Ok(())
}
