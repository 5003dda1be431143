//! Hard times that harm no machine. The daemon stays up, no counter goes backwards, and the node's
//! time is all there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use procfs::CurrentSI;
use schedmon_tests::{Cgroup, Daemon, assert_within, binary, eventually, require, workload};

use crate::*;

/// What the kernel has counted that leads to a `woken` wait with no sleep before it: forks, and
/// wakeups of idle kernel threads, whose state is `other` and has no histogram.
/// They are by pid, with the forks under 0, since a worker that exits takes its count along.
fn first_waits_by_the_kernel() -> BTreeMap<i32, u64> {
    let processes = procfs::process::all_processes().unwrap().flatten();
    let idle_wakeups = processes.filter_map(|process| {
        let status = process.status().ok()?;
        let may_idle = status.state.starts_with('I')
            || ["kworker", "rcu_"].iter().any(|family| status.name.starts_with(family));
        Some((status.pid, status.voluntary_ctxt_switches.filter(|_| may_idle)?))
    });
    idle_wakeups.chain([(0, procfs::KernelStats::current().unwrap().processes)]).collect()
}

/// The node's histograms have a first wait for each of the storm's `forks`, and no more of them
/// than the kernel has counted since it gave `kernel_before`.
#[track_caller]
fn assert_births(grown: &Scrape, forks: u32, kernel_before: &BTreeMap<i32, u64>) {
    let count =
        |states| grown.sum_states("schedmon_node_state_duration_seconds_count", &[], states);
    let births = count(&["woken"]) - count(&["sleeping", "blocked", "iowait"]);
    let growth = |(pid, count): (i32, u64)| {
        count.saturating_sub(kernel_before.get(&pid).map_or(0, |it| *it))
    };
    let by_the_kernel: u64 = first_waits_by_the_kernel().into_iter().map(growth).sum();
    let possible = 0.995 * f64::from(forks)..=1.005 * by_the_kernel as f64;
    println!("{births} births, where {possible:?} are possible");
    assert!(possible.contains(&births));
}

#[test]
#[ignore = "slow: a storm"]
fn a_fork_storm_of_distinct_names_survives_a_stopped_daemon() {
    require!(Root);
    let forks = 100_000;
    let daemon = Daemon::start(&[]);
    let kernel_before = first_waits_by_the_kernel();
    let (before, resident) = (daemon.scrape(), daemon.resident());
    let mut storms = [
        workload("storm", &["fork-renamed", &forks.to_string()]),
        workload("storm", &["fork", &forks.to_string(), "brief"]),
    ];
    storms[0].go();
    let mut previous = daemon.scrape();
    daemon.process.stop();
    storms[1].go();
    pause(30_000);
    assert_eq!(storms[1].read_line(), "done");
    daemon.process.signal(Signal::SIGCONT);
    assert_eq!(storms[0].read_line(), "done");
    for _ in 0..3 {
        let scrape = daemon.scrape();
        assert_monotonic(&previous, &scrape);
        previous = scrape;
    }
    let last = previous;
    assert_all_there(&last);
    assert!(last.sum(LOST, &[("reason", "exit_ring_full")]) > 1000.0);
    assert!(last.sum("schedmon_unattributed_seconds_total", &[]) > 0.0);
    assert_births(&last.since(&before), 2 * forks, &kernel_before);
    assert!(last.sum("schedmon_groups", &[]) <= 512.0);
    assert_memory_stays_near(&daemon, resident);
}

#[test]
#[ignore = "slow: a storm"]
fn a_fork_storm_of_distinct_names_is_counted_under_a_tight_quota() {
    require!(Root);
    let forks = 100_000;
    let cgroup = Cgroup::new("starved");
    let daemon = Daemon::start(&["--group-histograms", "none"]);
    let kernel_before = first_waits_by_the_kernel();
    let (before, resident) = (daemon.scrape(), daemon.resident());
    cgroup.set_quota(10);
    cgroup.add(daemon.process.pid());
    let mut storm = workload("storm", &["fork-renamed", &forks.to_string()]);
    storm.go();
    let middle = daemon.scrape();
    assert_eq!(storm.read_line(), "done");
    let last = daemon.scrape();
    assert_monotonic(&middle, &last);
    assert_all_there(&last);
    assert!(cgroup.throttled() > 0.0);
    assert_births(&last.since(&before), forks, &kernel_before);
    cgroup.remove_quota();
    assert_memory_stays_near(&daemon, resident);
}

/// The storm's steps and recordings may still be on their way into the history.
fn assert_memory_stays_near(daemon: &Daemon, before: u64) {
    let after = eventually("the storm's memory to be given back", || {
        Some(daemon.resident()).filter(|&after| after < before + (24 << 20))
    });
    println!("the resident set went from {before} to {after}");
}

/// The ids of the programs, maps and links that a process holds.
fn held_in_kernel(pid: u32) -> BTreeSet<(&'static str, String)> {
    let infos = fs::read_dir(format!("/proc/{pid}/fdinfo"))
        .unwrap()
        .filter_map(|entry| fs::read_to_string(entry.unwrap().path()).ok());
    let mut held = BTreeSet::new();
    for info in infos {
        for kind in ["prog", "map", "link"] {
            let ids = info.lines().filter_map(|line| line.strip_prefix(&format!("{kind}_id:")));
            held.extend(ids.map(|id| (kind, id.trim().to_owned())));
        }
    }
    held
}

#[test]
fn nothing_stays_in_the_kernel_after_sigterm_or_sigkill() {
    require!(Root, Program("bpftool"));
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let mut daemon = Daemon::start(&[]);
        let held = held_in_kernel(daemon.process.pid());
        let remaining = || {
            let shown = |(kind, id): &&(&str, String)| {
                Command::new("bpftool")
                    .args([kind, "show", "id", id])
                    .output()
                    .unwrap()
                    .status
                    .success()
            };
            held.iter().filter(shown).count()
        };
        assert!(remaining() >= 20, "{held:?}");
        daemon.process.signal(signal);
        assert_eq!(daemon.process.wait().success(), signal == Signal::SIGTERM);
        eventually("the kernel to free them", || (remaining() == 0).then_some(()));
    }
}

#[test]
fn two_daemons_side_by_side_agree() {
    require!(Root);
    let daemons = [watching("napper"), watching("napper")];
    let mut napper = workload("napper", &["sleep", "30", "10000"]);
    finish(&mut napper);
    let [one, other] = daemons.each_ref().map(Daemon::scrape);
    assert_within(
        "sleeps",
        of(&one, COUNT, "napper", "sleeping"),
        of(&other, COUNT, "napper", "sleeping"),
        0.0,
    );
    assert_within(
        "time asleep",
        of(&one, SUM, "napper", "sleeping"),
        of(&other, SUM, "napper", "sleeping"),
        0.02,
    );
}

/// Each thread's effective, permitted and ambient capabilities together, which must be the same.
fn capabilities(daemon: &Daemon) -> u64 {
    let tasks =
        procfs::process::Process::new(daemon.process.pid() as i32).unwrap().tasks().unwrap();
    let sets: BTreeSet<u64> = tasks
        .map(|task| task.unwrap().status().unwrap())
        .inspect(|status| assert_eq!(status.nonewprivs, Some(1), "{}", status.name))
        .map(|status| status.capeff | status.capprm | status.capamb.unwrap())
        .collect();
    assert_eq!(sets.len(), 1, "{sets:x?}");
    *sets.first().unwrap()
}

#[test]
fn every_thread_gives_up_what_it_no_longer_needs() {
    require!(Root);
    let daemon = Daemon::start(&[]);
    daemon.scrape();
    assert_eq!(capabilities(&daemon), 0);
}

#[test]
fn it_runs_as_nobody_with_only_bpf_and_perfmon() {
    require!(Root, Program("setpriv"));
    // The build folder may be out of that user's reach.
    let copy = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .tempdir()
        .unwrap();
    let program = copy.path().join("schedmon");
    fs::copy(binary("schedmon"), &program).unwrap();
    let mut command = Command::new("setpriv");
    command.args([
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "--bounding-set=-all,+bpf,+perfmon",
    ]);
    command.args(["--inh-caps=-all,+bpf,+perfmon", "--ambient-caps=+bpf,+perfmon"]);
    let daemon = Daemon::start_with(command.arg(program).args([
        "--group-by",
        "thread",
        "--filter",
        "napper",
    ]));
    let grown = during(&daemon, &mut workload("napper", &["sleep", "20", "10000"]));
    assert_eq!((of(&grown, COUNT, "napper", "sleeping"), capabilities(&daemon)), (21.0, 0));
}
