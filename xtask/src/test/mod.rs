//! `cargo xtask test`, in two tiers.
//!
//! The quick tier has every test that is not ignored. A test joins the slow tier with
//! `#[ignore = "slow: why"]`.

mod runner;
mod side_by_side;
mod suite;

use std::time::Instant;

use anyhow::{Result, ensure};
use schedmon_tests::vm;

use crate::shell::{Run, as_root, cargo};
use crate::{arm64, deploy, dist, ebpf, tools};

#[derive(clap::Args)]
pub struct Args {
    /// Run the slow tier instead: guests, the cluster, packages, installs, storms, and the
    /// comparison of the eBPF objects with their source
    #[arg(long)]
    slow: bool,
    /// Only this suite, such as `daemon`; `schedmon` and `schedmon_common` are the unit tests
    #[arg(long = "test", value_name = "SUITE")]
    suites: Vec<String>,
    /// Print the output of tests that pass too
    #[arg(long)]
    show_output: bool,
    /// Only the tests with one of these in their name
    filters: Vec<String>,
}

impl Args {
    fn wants_suite(&self, name: &str) -> bool {
        self.suites.is_empty() || self.suites.iter().any(|suite| suite == name)
    }
}

/// Installs what the tests of both tiers need.
pub fn set_up() -> Result<()> {
    tools::for_tests()?;
    tools::for_guests()?;
    tools::for_services()?;
    arm64::install_guest()?;
    deploy::install_test_tools()
}

pub fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    tools::for_tests()?;
    if args.slow {
        tools::for_guests()?;
        tools::for_services()?;
        if args.suites.is_empty() && args.filters.is_empty() {
            ebpf::check()?;
        }
        if ["arm64", "cluster", "deploy"].iter().any(|suite| args.wants_suite(suite)) {
            build_packages(args)?;
        }
    }
    // The suites run the binaries, which `cargo test` alone would not build.
    cargo(["build", "--locked"]).run()?;
    let mut jobs = Vec::new();
    for suite in suite::build(args)? {
        jobs.extend(suite.jobs(args)?);
    }
    ensure!(!jobs.is_empty(), "this tier has no such test; `--slow` chooses the other tier");
    // If sudo wants a password, it asks now and not in several tests at once.
    as_root("true").run()?;
    let outcome = runner::run(jobs, args);
    println!("{:.0} s with the set-up and the build", start.elapsed().as_secs_f64());
    outcome
}

/// This leaves a static binary in the place of the usual one, which the next build puts back.
fn build_packages(args: &Args) -> Result<()> {
    let debug = dist::Args { debug: true, arm64: false };
    deploy::install_test_tools()?;
    dist::run(&debug)?;
    if !args.wants_suite("arm64") {
        return Ok(());
    }
    // A tool that cannot be had stops only the tests that need it.
    if let Err(problem) = arm64::install_guest() {
        eprintln!("*** there is no arm64 guest: {problem:#} ***");
        return Ok(());
    }
    arm64::build_tests()?;
    dist::add_arm64(&debug, &vm::arm64::programs().join("schedmon"))
}
