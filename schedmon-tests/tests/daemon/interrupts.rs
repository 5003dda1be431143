//! Interrupt and steal time, against `/proc/stat`.

use procfs::{CurrentSI, KernelStats};
use schedmon_tests::{eventually, output_of, pin_to, pressure, require, schedmon};

use crate::*;

/// A CPU's seconds in interrupts of both kinds, and its steal.
fn proc_stat(cpu: usize) -> (f64, f64) {
    let times = &KernelStats::current().unwrap().cpu_time[cpu];
    let seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;
    (seconds(times.softirq.unwrap() + times.irq.unwrap()), seconds(times.steal.unwrap()))
}

/// Checks that all threads together lose, during `work`, what the two CPUs that tests use do. Both
/// must be busy. It gives the loss of a thread by its name.
fn against_proc_stat(
    daemon: &Daemon,
    to: &'static str,
    work: impl FnOnce(),
) -> impl Fn(&str) -> f64 {
    let count = KernelStats::current().unwrap().cpu_time.len();
    let witness = |cpus: usize| -> f64 {
        (0..cpus).map(proc_stat).map(|times| if to == "steal" { times.1 } else { times.0 }).sum()
    };
    let (most, before, least) = (witness(count), daemon.scrape(), witness(2));
    work();
    let (least, after, most) = (witness(2) - least, daemon.scrape(), witness(count) - most);
    let grown = after.since(&before);
    let lost = grown.sum(RUNNING_LOST, &[("to", to)]);
    println!("{to}: {lost:.3} s against {least:.2} to {most:.2} s");
    // The file counts in hundredths of a second, and only at a tick.
    assert!((least * 0.8 - 0.05..most * 1.1 + 0.03 * count as f64).contains(&lost));
    move |thread| grown.sum_or_zero(RUNNING_LOST, &[("thread", thread), ("to", to)])
}

/// It sends from `cpu`, and the first CPU takes the packets in.
fn flood(cpu: usize, pause_micros: &str) -> Process {
    let mut flood = pressure("flood", &["flood", if cpu == 0 { "0" } else { "1" }, pause_micros]);
    pin_to(flood.pid(), cpu);
    flood.go();
    flood
}

#[test]
fn a_spinner_on_a_flooded_cpu_loses_what_proc_stat_says() {
    require!(Root);
    let daemon = Daemon::with_api(&["--group-by", "thread"]);
    let (mut spinner, flood) = (spinner("flooded", 0), flood(1, "10"));
    spinner.go();
    let lost = against_proc_stat(&daemon, "interrupt", || {
        let before = proc_stat(0).0;
        eventually("softirqs", || (proc_stat(0).0 - before > 0.5).then_some(()));
    });
    drop(flood);
    // Under a busy hypervisor the packets bunch up, and `ksoftirqd` takes over.
    let on_first_cpu = lost("flooded") + lost("ksoftirqd");
    assert!(on_first_cpu > 0.35, "{on_first_cpu}");
    let (kind, text) = finding(&daemon, "flooded");
    assert!(text.contains("flooded with softirqs"), "{kind}: {text}");
    assert_ne!(finding(&daemon, "flood").0, "interrupts");
}

#[test]
fn a_flood_that_is_handed_to_ksoftirqd_is_named_too() {
    require!(Root);
    let daemon = Daemon::with_api(&["--group-by", "thread", "--filter", "flooded"]);
    let (mut spinner, _flood, before) = (spinner("flooded", 0), flood(1, "0"), proc_stat(0).0);
    spinner.go();
    eventually("softirqs", || (proc_stat(0).0 - before > 0.5).then_some(()));
    let (_, text) = finding(&daemon, "flooded");
    assert!(text.contains("flooded with softirqs"), "{text}");
}

#[test]
#[ignore = "slow: it waits for a hundred ticks"]
fn a_flood_from_the_spinner_s_own_cpu_is_named_with_its_sender() {
    require!(Root);
    let daemon = Daemon::with_api(&["--group-by", "thread", "--filter", "flood*"]);
    let (mut spinner, _flood) = (spinner("flooded", 0), flood(0, "0"));
    spinner.go();
    let labels = |thread| [("thread", thread), ("to", "interrupt")];
    let scrape = eventually("softirqs", || {
        pause(100);
        Some(daemon.scrape()).filter(|it| it.sum_or_zero(RUNNING_LOST, &labels("flood")) > 0.25)
    });
    assert!(scrape.sum(RUNNING_LOST, &labels("flooded")) < 0.1);
    let (_, text) = finding(&daemon, "flooded");
    assert!(text.contains("behind flood") && text.contains("network packets"), "{text}");
}

/// An emulator reports no steal, so the guests test the other half of this.
#[test]
fn steal_is_that_of_proc_stat_or_else_absent() {
    require!(Root);
    let is_reported = KernelStats::current().unwrap().total.steal > Some(0);
    let daemon = Daemon::start(&["--group-by", "thread"]);
    let check = output_of(schedmon().arg("check"));
    if !is_reported {
        assert!(check.contains("`to=\"steal\"` is left out"), "{check}");
        return assert_eq!(daemon.scrape().select(RUNNING_LOST, &[("to", "steal")]).count(), 0);
    }
    assert!(check.contains("steal time: the hypervisor reports it"), "{check}");
    let mut spinners = [0, 1].map(|cpu| spinner("stolen", cpu));
    spinners.iter_mut().for_each(Process::go);
    _ = against_proc_stat(&daemon, "steal", || pause(500));
}
