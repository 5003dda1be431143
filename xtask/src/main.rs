//! `cargo xtask`: builds, tests, measures and packages schedmon.

mod arm64;
mod bench;
mod deploy;
mod dist;
mod ebpf;
mod page;
mod shell;
mod test;
mod tools;

use std::process::Command;

use anyhow::Result;
use clap::Parser;
use shell::{Run, as_root, cargo, target_folder};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the daemon and run it, through sudo when not root
    Run {
        /// Arguments for schedmon
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Install what is missing, and run the quick tier of tests, or with --slow the other
    Test(test::Args),
    /// Only install what the tests of both tiers need
    Setup,
    /// Run rustfmt, clippy and the other languages' linters
    Lint,
    /// Rebuild the committed eBPF objects
    Ebpf,
    /// Measure speed and memory beside the peers; run it on an idle machine
    Bench(bench::Args),
    /// Build a .deb, an .rpm and a tarball in dist/
    Dist(dist::Args),
    /// Regenerate the manifests and dashboards in deploy/ from their sources
    Deploy,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Run { arguments } => run(&arguments),
        Task::Test(args) => test::run(&args),
        Task::Setup => test::set_up(),
        Task::Lint => lint(),
        Task::Ebpf => ebpf::update(),
        Task::Bench(args) => bench::run(&args),
        Task::Dist(args) => dist::run(&args),
        Task::Deploy => deploy::generate(),
    }
}

fn run(arguments: &[String]) -> Result<()> {
    use std::os::unix::process::CommandExt;
    cargo(["build", "--release", "--locked", "--bin", "schedmon"]).run()?;
    Err(as_root(target_folder()?.join("release/schedmon")).args(arguments).exec().into())
}

fn lint() -> Result<()> {
    cargo(["fmt", "--all", "--check"]).run()?;
    cargo(["clippy", "--locked", "--all-targets", "--", "--deny", "warnings"]).run()?;
    ebpf::lint()?;
    tools::apt(&["shellcheck"])?;
    let scripts = Command::new("git")
        .args(["ls-files", "*.sh", ".ci/run"])
        .current_dir(schedmon_tests::checkout())
        .read()?;
    Command::new("shellcheck")
        .args(scripts.lines())
        .current_dir(schedmon_tests::checkout())
        .run()?;
    page::lint()?;
    deploy::lint()
}
