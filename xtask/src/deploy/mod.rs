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
    let tool = |name| {
        let mut tool = Command::new(deploy::python().join("bin").join(name));
        tool.current_dir(deploy::path("grafana"));
        tool
    };
    tool("ruff").args(["format", "--check", "--no-cache"]).run()?;
    tool("ruff").args(["check", "--no-cache"]).run()?;
    tool("mypy").arg("--cache-dir").arg(target_folder()?.join("mypy")).arg(".").run()?;
    dist::licenses::check()
}

/// Installs the tools of the `deploy` and `cluster` suites, and packages the debug build for them.
pub fn prepare_tests() -> Result<()> {
    install_test_tools()?;
    dist::run(&dist::Args { debug: true })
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
