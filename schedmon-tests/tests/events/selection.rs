//! The same selectors pick the same tasks in every command.

use std::collections::BTreeSet;

use schedmon_tests::{Cgroup, Daemon, Process, eventually, require, workload};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::tracer::Tracer;

const CLONE: &str = "syscalls:sys_enter_clone";
const NAMES: [&str; 6] = ["sel-in", "sel-moved", "sel-left", "sel-out", "misnamed", "sel-late"];

/// Gives the name of the task that a line of JSON shows to have called `vfork`, or to be in it.
type Reader = fn(&Value) -> Option<&Value>;

const COMMANDS: [(&str, Reader); 7] = [
    ("trace -a -e syscalls:sys_enter_clone", |line| Some(&line["comm"])),
    ("top -a -e syscalls:sys_enter_clone", |line| Some(&line["comm"])),
    ("pair -a -e syscalls:sys_exit_read -e syscalls:sys_enter_clone --than 1", |line| {
        Some(&line["end"]["comm"])
    }),
    ("top -a", |line| (line["blocked_percent"].as_f64()? > 0.0).then(|| &line["process"])),
    ("task-state -D", |line| (line["open"] == true).then(|| &line["name"])),
    ("timehist", |line| (line["state"] == "D").then(|| &line["task"]["name"])),
    ("analyze", |line| {
        (line["states"]["blocked"]["count"].as_u64()? > 0).then(|| &line["task"]["name"])
    }),
];

/// After its `go`, it stays in D until it is killed.
fn vforker(name: &str) -> Process {
    workload(name, &["vfork", "600000000"])
}

/// Starts a command with a `-- COMMAND` that lasts until [`Tracer::finish`].
fn spawn(arguments: &[&str]) -> Tracer {
    let gate = ["--", "sh", "-c", "echo tracing is on >&2; read line; exit 0"];
    Tracer::spawn(&[arguments, &gate].concat())
}

fn ours<'a>(names: impl IntoIterator<Item = &'a Value>) -> BTreeSet<&'static str> {
    names.into_iter().filter_map(|name| NAMES.into_iter().find(|ours| name == ours)).collect()
}

/// While every command runs, a matching cgroup is made, one task moves into it, another is born
/// and moves below it, and a third leaves. `selectors` gets the glob of the matching cgroups, and
/// the pids of the first five of [`NAMES`].
fn assert_all_commands_select(selectors: fn(&str, [u32; 5]) -> String, expected: &[&'static str]) {
    let expected: BTreeSet<_> = expected.iter().copied().collect();
    let (early, other) = (Cgroup::new("pick-early"), Cgroup::new("other"));
    let tasks: Vec<_> = NAMES[..5].iter().map(|name| vforker(name)).collect();
    for (task, cgroup) in tasks.iter().zip([&early, &other, &early, &other, &early]) {
        cgroup.add(task.pid());
    }
    let selectors =
        selectors(&early.path.replace("early", "*"), [0, 1, 2, 3, 4].map(|at| tasks[at].pid()));
    let selectors: Vec<_> = selectors.split(' ').collect();

    let recording = NamedTempFile::new().unwrap();
    let recording = recording.path().to_str().unwrap();
    let mut recorder =
        spawn(&[&["record", "-a", "-e", CLONE, "-o", recording], &selectors[..]].concat());
    let mut tracers = COMMANDS.map(|(command, _)| {
        spawn(&[command.split(' ').collect(), vec!["--json"], selectors.clone()].concat())
    });
    let daemon = Daemon::start(&[&["--group-by", "process"], &selectors[..]].concat());
    for tracer in tracers.iter_mut().chain([&mut recorder]) {
        tracer.await_message("tracing is on", 1);
    }

    let late = Cgroup::new("pick-late");
    let below = late.child("below");
    // Bound again, the tasks are killed before these cgroups are removed.
    let mut tasks = tasks;
    tasks.push(vforker(NAMES[5]));
    for (at, cgroup) in [(1, &below), (2, &other), (5, &below)] {
        cgroup.add(tasks[at].pid());
    }
    for task in &mut tasks {
        task.go();
        task.await_state('D');
    }

    let stuck = Tracer::run(&[&["stuck", "--json"], &selectors[..]].concat()).ended(0, "");
    let stuck: Vec<_> =
        stuck.objects().flat_map(|line| line["tasks"].as_array().cloned().unwrap()).collect();
    assert_eq!(ours(stuck.iter().map(|task| &task["name"])), expected, "stuck");

    let served = eventually("a scrape that is newer than the calls", || {
        let scrape = daemon.scrape();
        let is_blocked = |name: &&str| {
            let labels = [("process", *name), ("state", "blocked")];
            scrape.sum_or_zero("schedmon_threads", &labels) > 0.0
        };
        Some(NAMES.into_iter().filter(is_blocked).collect::<BTreeSet<_>>())
            .filter(|names| names.is_superset(&expected))
    });
    assert_eq!(served, expected, "serve");

    for (tracer, (command, read)) in tracers.into_iter().zip(COMMANDS) {
        let lines: Vec<_> = tracer.finish().ended(0, "").objects().collect();
        assert_eq!(ours(lines.iter().filter_map(read)), expected, "{command}");
    }
    recorder.finish().ended(0, "");
    let events = Tracer::run(&["trace", "--json", "--input", recording]).ended(0, "").events();
    assert_eq!(ours(events.iter().map(|event| &event["comm"])), expected, "record");
}

#[test]
#[ignore = "slow: it holds the machine for seconds"]
fn cgroups_and_names_are_matched_for_as_long_as_a_command_runs() {
    require!(Root);
    let selectors = |cgroups: &str, _| format!("--cgroups {cgroups} --filter sel-*");
    assert_all_commands_select(selectors, &["sel-in", "sel-moved", "sel-late"]);
}

#[test]
#[ignore = "slow: it holds the machine for seconds"]
fn ids_are_narrowed_by_cgroups_for_as_long_as_a_command_runs() {
    require!(Root);
    let selectors = |cgroups: &str, [_, moved, left, out, misnamed]: [u32; 5]| {
        format!("--cgroups {cgroups} -p {moved},{left},{out} -t {misnamed}")
    };
    assert_all_commands_select(selectors, &["sel-moved", "misnamed"]);
}

#[test]
fn a_command_beats_cgroups_in_top_as_it_does_in_trace() {
    require!(Root);
    for command in [&["top"][..], &["trace", "-e", "syscalls:sys_enter_clock_nanosleep"]] {
        let rest = ["--json", "--cgroups", "/schedmon-test-none", "--", "sleep", "0.01"];
        let outcome = Tracer::run(&[command, &rest].concat()).ended(0, "only the command");
        let is_of_sleep = |line: Value| line["process"] == "sleep" || line["comm"] == "sleep";
        assert!(outcome.objects().any(is_of_sleep), "{command:?}: {}", outcome.stdout);
    }
}

#[test]
fn cgroups_that_match_nothing_yet_get_a_warning() {
    require!(Root);
    let tracer = Tracer::start(&["trace", "-e", CLONE, "--cgroups", "/schedmon-test-none"]);
    assert_eq!(tracer.finish().ended(0, "no task is in a cgroup that matches yet").stdout, "");
}
