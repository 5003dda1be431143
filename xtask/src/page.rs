//! Lints the page's JavaScript. Only this needs Node.js; the page ships as it is written.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use schedmon_tests::{cache, checkout, find_program};

use crate::shell::Run;
use crate::tools::apt;

const PACKAGES: [&str; 6] = [
    "@eslint/js@10.0.1",
    "eslint@10.17.0",
    "globals@17.15.1",
    "prettier@3.10.3",
    "typescript@7.1.2",
    "uplot@1.6.32",
];

/// The copies in `page/uplot/`, by their place in uPlot's package.
const VENDORED: [&str; 3] = ["LICENSE", "dist/uPlot.iife.min.js", "dist/uPlot.min.css"];

pub fn lint() -> Result<()> {
    if find_program("npm").is_none() {
        apt(&["npm"])?;
    }
    let (page, tools) = (checkout().join("schedmon/src/web/page"), cache().join("page"));
    fs::create_dir_all(&tools)?;
    Command::new("npm")
        .args(["install", "--silent", "--prefer-offline", "--no-audit", "--ignore-scripts"])
        .args(["--save-exact", "--prefix"])
        .arg(&tools)
        .args(PACKAGES)
        .run()?;
    let modules = tools.join("node_modules");
    for file in VENDORED {
        let copy = page.join("uplot").join(file.trim_start_matches("dist/"));
        let is_unmodified = fs::read(&copy)? == fs::read(modules.join("uplot").join(file))?;
        ensure!(is_unmodified, "{} differs from uPlot's release; copy it again", copy.display());
    }
    let tool = |name| {
        let mut tool = Command::new(modules.join(".bin").join(name));
        tool.current_dir(&page).env("NODE_PATH", &modules);
        tool
    };
    tool("prettier").args(["--check", "--print-width=100", "*.{js,cjs,css,html,json}"]).run()?;
    tool("eslint").arg("--max-warnings=0").run()?;
    tool("tsc").arg("--typeRoots").arg(&modules).run()
}
