//! `cargo xtask`: builds, tests, measures and packages schedmon.

mod bench;
mod deploy;
mod dist;
mod ebpf;
mod page;
mod shell;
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
    /// Install what is missing, check the eBPF objects against their source, and run the tests
    Test {
        /// Arguments for `cargo test`, such as `--test daemon`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run rustfmt, clippy and the other languages' linters
    Lint,
    /// Rebuild the committed eBPF objects
    Ebpf,
    /// Measure speed and memory beside the peers; run it on an idle machine
    Bench(bench::Args),
    /// Build a .deb and a tarball in dist/
    Dist(dist::Args),
    /// Regenerate the manifests and dashboards in deploy/ from their sources
    Deploy,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Run { arguments } => run(&arguments),
        Task::Test { arguments } => test(&arguments),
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

fn test(arguments: &[String]) -> Result<()> {
    tools::for_tests()?;
    ebpf::check()?;
    // This leaves a static binary in the place of the usual one, which the build puts back.
    deploy::prepare_tests()?;
    // The suites run the binaries, which `cargo test` alone would not build.
    cargo(["build", "--locked"]).run()?;
    let mut test = cargo(["test", "--locked", "--no-fail-fast"]);
    if !shell::is_root() {
        test.args(["--config", r#"target."cfg(all())".runner = ["sudo", "-E"]"#]);
    }
    // Tests that count a CPU's time cannot share it.
    test.args(arguments)
        .env("RUST_TEST_THREADS", "1")
        .env("SCHEDMON_CACHE", schedmon_tests::cache())
        .run()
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
