//! Hard times that harm no machine. The daemon stays up, no counter goes backwards, and the node's
//! time is all there.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use schedmon_tests::{Cgroup, Daemon, assert_within, binary, eventually, require, vm, workload};

use crate::*;

/// Threads that were born, by the node's histograms: a `woken` wait that followed no sleep.
/// Wakeups from `other` have no histogram, so this is never too low.
fn births(scrape: &Scrape) -> f64 {
    let count =
        |states| scrape.sum_states("schedmon_node_state_duration_seconds_count", &[], states);
    count(&["woken"]) - count(&["sleeping", "blocked", "iowait"])
}

#[test]
fn a_fork_storm_of_distinct_names_survives_a_stopped_daemon() {
    require!(Root);
    let (forks, stop_millis) = if vm::is_guest() { (4000, 0) } else { (100_000, 30_000) };
    let daemon = Daemon::start(&[]);
    let (before, resident) = (daemon.scrape(), daemon.resident());
    let mut storms = [
        workload("storm", &["fork-renamed", &forks.to_string()]),
        workload("storm", &["fork", &forks.to_string(), "brief"]),
    ];
    storms[0].go();
    let mut previous = daemon.scrape();
    daemon.process.stop();
    storms[1].go();
    pause(stop_millis);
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
    assert!(
        births(&last.since(&before)) >= 0.995 * f64::from(2 * forks),
        "{}",
        births(&last.since(&before))
    );
    assert!(last.sum("schedmon_groups", &[]) <= 512.0 && daemon.resident() < resident + (24 << 20));
}

#[test]
fn a_fork_storm_of_distinct_names_is_counted_under_a_tight_quota() {
    require!(Root);
    let forks = if vm::is_guest() { 1000 } else { 100_000 };
    let cgroup = Cgroup::new("starved");
    let daemon = Daemon::start(&["--group-histograms", "none"]);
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
    assert!(cgroup.throttled() > 0.0 && daemon.resident() < resident + (24 << 20));
    assert!(
        births(&last.since(&before)) >= 0.995 * f64::from(forks),
        "{}",
        births(&last.since(&before))
    );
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
