//! What the daemon, in its default configuration, adds to a context switch and to a fork.

use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use schedmon_tests::{Daemon, Process, eventually, workload};

use super::median;
use super::per_switch::{Meter, ping_pong, start_attached};
use crate::shell::Run;

const ROUNDS: usize = 15;
const FORKS: u32 = 3000;

pub fn runqlat() -> Process {
    start_attached(Command::new("runqlat").arg("3600"))
}

pub fn run() -> Result<()> {
    let meter = Meter::start()?;
    println!(
        "net eBPF time, after {:.0} ns a run for the statistics; medians of {ROUNDS}",
        meter.empty_run
    );
    beside_runqlat("two tasks on one CPU", |pid| meter.per_switch(pid))
}

pub fn under_load() -> Result<()> {
    let meter = Meter::start()?;
    beside_runqlat("perf bench sched messaging", |pid| {
        meter.measure(pid, messaging).map(|(nanos, switches)| nanos / switches)
    })?;
    let crowd = crowd();
    beside_runqlat("10,000 threads, cold records", |pid| {
        let second = || Command::new("sleep").arg("0.5").run();
        meter.measure(pid, second).map(|(nanos, switches)| nanos / switches)
    })?;
    drop(crowd);

    let daemon = Daemon::start(&[]);
    let fork = |_| Ok(meter.measure(daemon.process.pid(), forks)?.0 / f64::from(FORKS));
    println!(
        "a fork and exit, with its switches: {:.0} ns",
        median((0..ROUNDS).map(fork).collect::<Result<_>>()?)
    );
    drop((daemon, meter));

    slowdown("perf bench sched pipe", ping_pong)?;
    slowdown("perf bench sched messaging", messaging)?;
    slowdown("fork and exit", forks)
}

fn beside_runqlat(title: &str, per_switch: impl Fn(u32) -> Result<f64>) -> Result<()> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(per_switch(Daemon::start(&[]).process.pid())?);
        theirs.push(per_switch(runqlat().pid())?);
    }
    print_ratio(title, median(ours), median(theirs));
    Ok(())
}

pub fn print_ratio(title: &str, ours: f64, theirs: f64) {
    println!(
        "{title}: schedmon {ours:.0} ns a switch, runqlat {theirs:.0} ns: {:.2} x",
        ours / theirs
    );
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

fn messaging() -> Result<()> {
    Command::new("perf")
        .args(["bench", "sched", "messaging", "-g", "5", "-l", "150"])
        .read()
        .map(drop)
}

fn forks() -> Result<()> {
    let mut parent = workload("parent", &["fork", &FORKS.to_string()]);
    parent.go();
    anyhow::ensure!(parent.read_line() == "done", "the forks failed");
    Ok(())
}

/// Each thread wakes four times a second, by when its record has left the cache.
fn crowd() -> Process {
    let mut crowd = workload("crowd", &["threads", "10000", "100000", "250000"]);
    crowd.go();
    let stat = procfs::process::Process::new(crowd.pid() as i32).ok();
    eventually("the threads", || {
        stat.as_ref()?.stat().ok().filter(|stat| stat.num_threads > 10_000)
    });
    crowd
}
