//! What the daemon adds to a fork, and to the wall time of programs that do little but switch.

use std::time::Instant;

use anyhow::Result;
use schedmon_tests::{Daemon, workload};

use super::median;
use super::per_switch::Meter;
use super::workloads::{messaging, pipe};

const ROUNDS: usize = 15;
const FORKS: u32 = 3000;

pub fn run() -> Result<()> {
    let meter = Meter::start()?;
    let daemon = Daemon::start(&[]);
    let fork = |_| Ok(meter.measure(daemon.process.pid(), forks)?.0 / f64::from(FORKS));
    println!(
        "a fork and exit, with its switches: {:.0} ns",
        median((0..ROUNDS).map(fork).collect::<Result<_>>()?)
    );
    drop((daemon, meter));

    slowdown("perf bench sched pipe", pipe)?;
    slowdown("perf bench sched messaging", messaging)?;
    slowdown("fork and exit", forks)
}

/// By wall time, with the statistics off.
fn slowdown(title: &str, work: impl Fn() -> Result<()>) -> Result<()> {
    let time = || {
        let start = Instant::now();
        work().map(|()| start.elapsed().as_secs_f64())
    };
    let mut ratios = Vec::new();
    for _ in 0..ROUNDS {
        let alone = time()?;
        let _daemon = Daemon::start(&[]);
        ratios.push(time()? / alone * 100.0 - 100.0);
    }
    let (least, most) = ratios
        .iter()
        .fold((f64::MAX, f64::MIN), |(least, most), &ratio| (least.min(ratio), most.max(ratio)));
    println!("{title}: {:+.1} % wall time (from {least:+.1} to {most:+.1})", median(ratios));
    Ok(())
}

fn forks() -> Result<()> {
    let mut parent = workload("parent", &["fork", &FORKS.to_string()]);
    parent.go();
    anyhow::ensure!(parent.read_line() == "done", "the forks failed");
    Ok(())
}
