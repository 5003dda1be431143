//! Each kind of sleep gets its reason, wherever it shows.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use schedmon_tests::{binary, eventually, output_of, require, schedmon, vm};
use serde_json::Value;

use crate::*;

const REASON: &str = "schedmon_wait_reason_seconds_total";

/// The threads of `sleeper still`, each with its state and its reason.
const STILL: &[[&str; 3]] = &[
    ["z-futex", "sleeping", "futex"],
    ["z-timed-futex", "sleeping", "futex"],
    ["z-nanosleep", "sleeping", "timer"],
    ["z-timerfd", "sleeping", "timer"],
    ["z-poll", "sleeping", "poll"],
    ["z-select", "sleeping", "poll"],
    ["z-epoll", "sleeping", "poll"],
    ["z-uring", "sleeping", "poll"],
    ["z-accept", "sleeping", "socket"],
    ["z-read-socket", "sleeping", "socket"],
    ["z-reused", "sleeping", "socket"],
    ["z-read-pipe", "sleeping", "pipe"],
    ["z-write-pipe", "sleeping", "pipe"],
    ["z-wait", "sleeping", "child"],
    ["z-vfork", "blocked", "child"],
    ["z-flock", "sleeping", "lock"],
    ["z-inode-lock", "blocked", "lock"],
    ["z-fault", "sleeping", "fault"],
    ["z-signal", "sleeping", "other"],
    ["z-eventfd", "sleeping", "other"],
    #[cfg(target_arch = "x86_64")]
    ["z-32-pipe", "sleeping", "pipe"],
    #[cfg(target_arch = "x86_64")]
    ["z-32-socket", "sleeping", "socket"],
];

fn sleeper(arguments: &[&str]) -> Process {
    let mut command = Command::new(binary("sleeper"));
    let mut sleeper =
        Process::spawn(command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()));
    assert_eq!(sleeper.read_line(), "ready");
    sleeper
}

fn daemon_for(sleeper: &Process) -> Daemon {
    Daemon::with_api(&["--group-by", "thread", "-p", &sleeper.pid().to_string()])
}

/// Waits until the threads that `is_meant` picks by their name are all off the CPU in these states.
fn await_threads(sleeper: &Process, states: &str, is_meant: impl Fn(&str) -> bool) {
    let process = procfs::process::Process::new(sleeper.pid() as i32).unwrap();
    let wanted = STILL.iter().filter(|[name, ..]| is_meant(name)).count();
    let look = || -> BTreeMap<String, u64> {
        let threads = process.tasks().unwrap().flatten().filter_map(|thread| {
            let (stat, runs) = (thread.stat().ok()?, thread.schedstat().ok()?.pcount);
            let is_listed = STILL.iter().any(|[name, ..]| *name == stat.comm && is_meant(name));
            let call = std::fs::read_to_string(format!("/proc/{}/syscall", thread.tid)).ok()?;
            (is_listed && states.contains(stat.state) && !call.starts_with("running"))
                .then_some((stat.comm, runs))
        });
        threads.collect()
    };
    eventually("the threads to lie still", || {
        let first = look();
        pause(20);
        (first.len() == wanted && first == look()).then_some(())
    });
}

fn fall_asleep(sleeper: &mut Process) {
    finish(sleeper);
    await_threads(sleeper, "SD", |_| true);
}

#[track_caller]
fn assert_reasons_add_up(scrape: &Scrape) {
    let has_reasons = |state: &str| ["sleeping", "blocked", "iowait"].contains(&state);
    for state in scrape.select(TIME, &[]).filter(|sample| has_reasons(sample.label("state"))) {
        let labels: Vec<_> = state.labels.iter().map(|(key, value)| (&**key, &**value)).collect();
        let reasons = scrape.sum(REASON, &labels);
        assert!(
            (reasons - state.value).abs() < 1e-10 * state.value.max(1.0),
            "{reasons} of {state:?}"
        );
    }
}

/// From one scrape to the next, all the time of each thread goes to its reason.
#[track_caller]
fn assert_still(daemon: &Daemon) {
    let (before, after) = (daemon.scrape(), daemon.scrape());
    assert_reasons_add_up(&after);
    assert_monotonic(&before, &after);
    assert_only_its_reason_grew([before, after]);
}

#[track_caller]
fn assert_only_its_reason_grew(mut scrapes: [Scrape; 2]) {
    for scrape in &mut scrapes {
        scrape.samples.retain(|sample| sample.name == REASON);
    }
    let mut grown = scrapes[1].since(&scrapes[0]).samples;
    grown.retain(|sample| sample.value > 0.0);
    for [thread, state, reason] in STILL {
        let found: Vec<_> = (grown.iter().filter(|sample| sample.label("thread") == *thread))
            .map(|sample| [sample.label("state"), sample.label("reason")])
            .collect();
        assert_eq!(found, [[*state, *reason]], "{thread}");
    }
}

fn items(daemon: &Daemon, route: &str) -> Vec<Value> {
    daemon.api(route)["items"].as_array().unwrap().clone()
}

#[track_caller]
fn named<'a>(objects: &'a [Value], key: &str, name: &str) -> &'a Value {
    objects
        .iter()
        .rfind(|object| object[key] == name)
        .unwrap_or_else(|| panic!("{name} in {objects:?}"))
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn stop_and_continue(sleeper: &Process) {
    sleeper.signal(Signal::SIGSTOP);
    // No signal but SIGKILL reaches these two.
    await_threads(sleeper, "T", |name| !["z-vfork", "z-inode-lock"].contains(&name));
    sleeper.signal(Signal::SIGCONT);
    await_threads(sleeper, "SD", |_| true);
}

/// The part of the next test that depends on the architecture. Emulated, the whole takes minutes.
#[test]
#[ignore = "slow: it is for the arm64 guest"]
fn this_architecture_s_calls_have_their_reasons() {
    require!(Root);
    let mut sleeper = sleeper(&["still"]);
    let daemon = daemon_for(&sleeper);
    fall_asleep(&mut sleeper);
    assert_only_its_reason_grew([daemon.scrape(), daemon.scrape()]);
    stop_and_continue(&sleeper);
    assert_only_its_reason_grew([daemon.scrape(), daemon.scrape()]);
}

#[test]
fn each_sleep_has_its_reason_before_and_after_a_stop_and_for_a_later_daemon() {
    require!(Root);
    let mut sleeper = sleeper(&["still"]);
    let daemon = daemon_for(&sleeper);
    fall_asleep(&mut sleeper);
    assert_still(&daemon);

    stop_and_continue(&sleeper);
    assert_still(&daemon);
    assert_still(&daemon_for(&sleeper));

    let (tasks, groups) = (items(&daemon, "tasks?limit=100"), items(&daemon, "groups?limit=100"));
    for [thread, state, reason] in STILL {
        assert_eq!(named(&tasks, "name", thread)["reason"], *reason, "{thread}");
        let group = groups.iter().find(|group| group["labels"]["thread"] == *thread).unwrap();
        assert!(group["reasons"][state][reason].as_f64().unwrap() > 0.0, "{group}");
    }
    let wait = eventually("the slow wait", || {
        daemon.scrape();
        items(&daemon, "waits").into_iter().find(|wait| wait["name"] == "z-inode-lock")
    });
    assert_eq!(wait["reason"], "lock");
}

#[test]
fn waits_for_a_disk_tell_a_read_from_a_sync_and_a_fault() {
    require!(Root);
    let folder = if vm::is_guest() { "/tmp" } else { env!("CARGO_TARGET_TMPDIR") };
    let mut file = tempfile::NamedTempFile::new_in(folder).unwrap();
    file.write_all(&vec![7; 1 << 20]).unwrap();
    file.as_file().sync_all().unwrap();
    let path = if vm::is_guest() { "/dev/vda" } else { file.path().to_str().unwrap() };
    let mut sleeper = sleeper(&["disk", path]);
    let daemon = daemon_for(&sleeper);
    finish(&mut sleeper);
    let scrape = daemon.scrape();
    assert_reasons_add_up(&scrape);
    for (thread, reason) in
        [("z-read-file", "file"), ("z-fsync", "sync"), ("z-major-fault", "fault")]
    {
        let labels = [("thread", thread), ("state", "iowait"), ("reason", reason)];
        let waited = of(&scrape, TIME, thread, "iowait");
        let named = scrape.sum(REASON, &labels);
        // A sleep whose wakeup the kernel did not report is `other`.
        let is_complete = scrape.sum(LOST, &[("reason", "missed_event")]) == 0.0;
        let other = scrape.sum(REASON, &[labels[0], labels[1], ("reason", "other")]);
        assert!(named > 0.0 && (other == 0.0 || !is_complete), "{thread}: {named} s and {other} s");
        schedmon_tests::assert_within(thread, named + other, waited, 1e-9);
    }
}

/// A kernel thread's registers are empty, which would read as call 0 or as a fault.
#[test]
fn kernel_threads_are_in_no_call_and_lean_metrics_leave_out_ordinary_sleeps() {
    require!(Root);
    let full = Daemon::start(&["--group-by", "process", "-p", "2"]).scrape();
    let sleeping = full.sum(TIME, &[("state", "sleeping")]);
    assert!(sleeping > 0.0);
    assert_eq!(full.sum(REASON, &[("state", "sleeping"), ("reason", "other")]), sleeping);

    let flags = ["--group-by", "process", "-p", "2", "--group-histograms", "runqueue"];
    let lean = Daemon::start(&flags).scrape();
    let count = |state| lean.select(REASON, &[("state", state)]).count();
    assert_eq!(["sleeping", "blocked", "iowait"].map(count), [0, 7, 5]);
}

#[test]
fn task_state_top_and_stuck_show_the_reason() {
    require!(Root);
    let mut sleeper = sleeper(&["still"]);
    let pid = sleeper.pid().to_string();
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut command = schedmon();
    command.args(["task-state", "--json", "-S", "-D", "--than", "10ms", "-p", &pid]);
    let mut tracer = Process::spawn(command.stdout(Stdio::piped()).stderr(log.reopen().unwrap()));
    let has_begun = || std::fs::read_to_string(log.path()).unwrap().contains("tracing");
    eventually("tracing to start", || has_begun().then_some(()));
    fall_asleep(&mut sleeper);
    tracer.signal(Signal::SIGINT);
    let waits = json_lines(&std::io::read_to_string(tracer.child.stdout.take().unwrap()).unwrap());

    let top = ["top", "--json", "--group-by", "thread", "-p", &pid, "-a", "--", "sleep", "0.05"];
    let rows = json_lines(&output_of(schedmon().args(top)));
    for [thread, state, reason] in STILL {
        let wait = named(&waits, "name", thread);
        assert_eq!([&wait["state"], &wait["reason"]], [state, reason], "{wait}");
        let column = if *state == "sleeping" { "sleep_reason" } else { "block_reason" };
        assert_eq!(named(&rows, "thread", thread)[column], *reason, "{thread}");
    }
    let stuck = output_of(schedmon().args(["stuck", "-p", &pid]));
    let line = stuck.lines().find(|line| line.contains("z-inode-lock")).unwrap();
    assert!(line.contains("blocked  lock"), "{stuck}");
}
