//! `cargo xtask bench`: each figure beside its peer's, from one run.
//!
//! The benchmarks run as root in a second instance of this program. That is a release build, so that
//! `schedmon_tests::binary` finds the release build of schedmon, unless `--binary` names another.

mod churn;
mod disk;
mod history;
mod load;
mod page;
mod per_switch;
mod push;
mod scale;
mod soak;
mod switch;
mod task_state;
mod timehist;
mod top;
mod workloads;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use schedmon_tests::BINARY_VARIABLE;
use workloads::Workload;

use crate::shell::{Run, as_root, cargo, target_folder};
use crate::tools;

#[derive(clap::Args)]
pub struct Args {
    /// The benchmarks to run [default: all]
    benchmarks: Vec<Benchmark>,
    /// Measure this build of schedmon, and build none
    #[arg(long, value_name = "FILE", value_parser = existing_file)]
    binary: Option<PathBuf>,
    /// For `switch`: measure this build too, such as the last release
    #[arg(long, value_name = "FILE", value_parser = existing_file)]
    beside: Vec<PathBuf>,
    /// For `switch`: only these workloads
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// For `switch` and `disk`: how often each tool has its turn
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of `soak` and `churn` [default: 20 and 7]
    #[arg(long)]
    minutes: Option<u32>,
    /// Measure the build that this program is part of, as it is
    #[arg(long, hide = true)]
    built: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// The daemon's cost per context switch, beside runqlat
    Switch,
    /// The daemon's cost per disk request, beside biolatency
    Disk,
    /// The cost of a fork, and the slowdown of perf bench
    Load,
    /// The daemon's memory, CPU time and scrape time with many threads and cgroups
    Scale,
    /// The daemon after 4,000 cgroups have come and gone
    DeadCgroups,
    /// task-state, beside offcputime
    TaskState,
    /// top and pair, beside perf record
    Top,
    /// push, beside top
    Push,
    /// timehist and why --input, beside perf sched timehist
    Timehist,
    /// The page, with a day of history
    Page,
    /// A day of history: what it costs to write, and to ask
    History,
    /// Twenty minutes under stress-ng; it runs only when named
    Soak,
    /// 20 new names and cgroups a second beside steady services; it runs only when named
    Churn,
}

pub fn run(args: &Args) -> Result<()> {
    if !args.built {
        tools::for_tests()?;
        tools::apt(&["libbpf-tools", "redis-tools", "stress-ng"])?;
        let mut second = if let Some(binary) = &args.binary {
            cargo(["build", "--quiet", "--locked", "--package=xtask", "--package=schedmon-tests"])
                .run()?;
            let mut second = as_root(target_folder()?.join("debug/xtask"));
            second.env(BINARY_VARIABLE, binary);
            second
        } else {
            cargo(["build", "--release", "--locked"]).run()?;
            as_root(target_folder()?.join("release/xtask"))
        };
        return second.args(std::env::args_os().skip(1)).arg("--built").run();
    }
    let all = &Benchmark::value_variants()[..Benchmark::Soak as usize];
    for benchmark in if args.benchmarks.is_empty() { all } else { &args.benchmarks } {
        match benchmark {
            Benchmark::Switch => switch::run(args),
            Benchmark::Disk => disk::run(args),
            Benchmark::Load => load::run(),
            Benchmark::Scale => scale::run(),
            Benchmark::DeadCgroups => scale::with_dead_cgroups(),
            Benchmark::TaskState => task_state::run(),
            Benchmark::Top => top::run(),
            Benchmark::Push => push::run(),
            Benchmark::Timehist => timehist::run(),
            Benchmark::Page => page::run(),
            Benchmark::History => history::run(),
            Benchmark::Soak => soak::run(args),
            Benchmark::Churn => churn::run(args),
        }?;
    }
    Ok(())
}

fn existing_file(path: &str) -> Result<PathBuf> {
    std::fs::canonicalize(path).context("there is no such file")
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
