//! `cargo xtask bench`: each figure beside its peer's, from one run.
//!
//! The benchmarks run in a release build of this program, as root, so that
//! `schedmon_tests::binary` finds the release builds of schedmon and the workloads.

mod page;
mod per_switch;
mod push;
mod scale;
mod soak;
mod switch;
mod task_state;
mod timehist;
mod top;

use anyhow::Result;
use clap::ValueEnum;

use crate::shell::{Run, as_root, cargo, target_folder};
use crate::tools;

#[derive(clap::Args)]
pub struct Args {
    /// The benchmarks to run [default: all]
    benchmarks: Vec<Benchmark>,
    /// Measure the build that this program is part of, as it is
    #[arg(long, hide = true)]
    built: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// The daemon's cost per context switch, beside runqlat
    Switch,
    /// The same with many threads, the cost of a fork, and the slowdown of perf bench
    Load,
    /// The daemon's memory, CPU time and scrape time with many threads and cgroups
    Scale,
    /// task-state, beside offcputime
    TaskState,
    /// top and pair, beside perf record
    Top,
    /// push, beside top
    Push,
    /// timehist, beside perf sched timehist
    Timehist,
    /// The page and the API with many threads
    Page,
    /// Twenty minutes under stress-ng; it runs only when named
    Soak,
}

pub fn run(args: &Args) -> Result<()> {
    if !args.built {
        tools::for_tests()?;
        tools::apt(&["libbpf-tools", "stress-ng"])?;
        cargo(["build", "--release", "--locked"]).run()?;
        return as_root(target_folder()?.join("release/xtask"))
            .args(std::env::args_os().skip(1))
            .arg("--built")
            .run();
    }
    let all = &Benchmark::value_variants()[..Benchmark::Soak as usize];
    for benchmark in if args.benchmarks.is_empty() { all } else { &args.benchmarks } {
        match benchmark {
            Benchmark::Switch => switch::run(),
            Benchmark::Load => switch::under_load(),
            Benchmark::Scale => scale::run(),
            Benchmark::TaskState => task_state::run(),
            Benchmark::Top => top::run(),
            Benchmark::Push => push::run(),
            Benchmark::Timehist => timehist::run(),
            Benchmark::Page => page::run(),
            Benchmark::Soak => soak::run(),
        }?;
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
