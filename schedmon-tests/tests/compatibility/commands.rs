//! The commands, their flags, and the fields of their JSON.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;

use schedmon_tests::{binary, output_of, require, schedmon, workload};
use serde_json::Value;

use crate::{STATES, assert_kept, fields, json_lines, released};

const DISTRIBUTION: &str = "start end calls total_seconds min_seconds p50_seconds p95_seconds \
                            p99_seconds max_seconds";

/// The flags in a command's help, as `--long` and as `-s,--long`.
fn flags_in(help: &str) -> BTreeSet<String> {
    let lines = help.lines().map(|line| line.trim().replacen(", --", ",--", 1));
    let flags = lines.filter_map(|line| Some(line.split([' ', '[']).next()?.to_owned()));
    let flags = flags.map(|flag| flag.trim_end_matches('.').to_owned());
    flags.flat_map(|flag| [flag.rsplit(',').next().unwrap().to_owned(), flag]).collect()
}

#[test]
fn every_command_has_its_flags_and_the_daemon_its_variables() {
    let listing = fs::read_to_string(released("flags.txt")).unwrap();
    for entry in listing.split("\n\n").skip(1) {
        let (command, flags) = entry.split_once(':').unwrap();
        let help = output_of(schedmon().args([command, "--help"]));
        assert_kept(command, &flags_in(&help), flags);
        if command == "serve" {
            let default = output_of(schedmon().arg("--help"));
            assert_kept("the default command", &flags_in(&default), flags);
            let longs = flags.split_whitespace().map(|flag| flag.split_once("--").unwrap().1);
            for long in longs.filter(|&long| long != "help") {
                let variable = format!("SCHEDMON_{}", long.to_uppercase().replace(['-', '.'], "_"));
                assert!(help.contains(&variable), "serve has lost {variable}");
            }
        }
    }
}

/// The lines of a report. The command line is split at spaces, and `@name` is one of our programs.
fn report(line: &str) -> Vec<Value> {
    let words = line.split_whitespace().map(|word| match word.strip_prefix('@') {
        Some("recording") => released("perf.data"),
        Some(program) => binary(program),
        None => word.into(),
    });
    json_lines(&output_of(schedmon().args(words).stdin(Stdio::null())))
}

#[track_caller]
fn assert_type_has(lines: &[Value], kind: &str, expected: &str) {
    let present = fields(lines.iter().filter(|line| line["type"] == kind));
    assert_kept(&format!("the type `{kind}`"), &present, &format!("type {expected}"));
}

#[test]
fn reports_on_a_recording_have_their_types_fields_and_orders() {
    let trace = report("trace --json -g --input @recording");
    let expected = "time_ns cpu pid tid comm event text fields.prev_pid stack";
    assert_kept("trace", &fields(&trace), expected);

    let timehist = report("timehist --json -i @recording -S -w -M");
    for kind in ["switch", "wakeup", "migration", "task", "cpu", "total"] {
        assert_type_has(&timehist, kind, "");
    }
    assert_type_has(&report("timehist --json -i @recording -sI"), "idle_stack", "");
    for key in
        "runtime runqueue wakeup preempted blocked sleeping longest migrations tid".split(' ')
    {
        let analysis = report(&format!("analyze --json -i @recording --sort {key}"));
        for kind in ["total", "wait", "cpu", "task"] {
            assert_type_has(&analysis, kind, "");
        }
    }

    let top = report(
        "top --json --input @recording -e sched:sched_switch//key=prev_pid/comm=prev_comm/,\
         sched:sched_stat_runtime//top-by=runtime/num=pid/,sched:sched_waking//alias=wakings/",
    );
    let expected = "time wall_time key comm sched_switch runtime wakings \
                    pid_count pid_min pid_avg pid_p99 pid_max";
    assert_type_has(&top, "top", expected);

    let pair = report(
        "pair --json --input @recording --than 0 -e sched:sched_waking//key=pid/ \
         -e sched:sched_switch//key=next_pid/ -e sched:sched_process_fork//trigger/",
    );
    assert_type_has(&pair, "delays", &format!("time wall_time {DISTRIBUTION}"));
    assert_type_has(&pair, "slow", "delay_seconds start.event between end.event between_is_whole");
    assert_type_has(&pair, "trigger", "event.event");
    let held = report(
        "pair --json --input @recording -e sched:sched_waking//ptr=pid/size=prio/ \
         -e sched:sched_process_fork//ptr=parent_pid/",
    );
    assert_type_has(&held, "outstanding", "event comm pid bytes count stack");
}

#[test]
fn task_state_has_its_fields() {
    require!(Root);
    let flags = "task-state --json -g --perins -i 20 -- @waiter pinned";
    let lines =
        [report(&format!("{flags} pipe 3 30 now")), report(&format!("{flags} nap 3 30 now"))];
    let lines = lines.concat();
    assert_type_has(
        &lines,
        "wait",
        "tid pid name process state start duration_seconds throttled_seconds lower_bound open \
         switch_out switch_in kernel_stack.function user_stack.function wakeup.waker.context \
         wakeup.waker.tid wakeup.waker.pid wakeup.waker.name wakeup.waker.handler",
    );
    for kind in ["interval", "total"] {
        assert_type_has(&lines, kind, &format!("state tid pid name {DISTRIBUTION}"));
    }
    assert_type_has(
        &lines,
        "statistics",
        "waits_lost stacks_missing wakers_missing intervals_lost events_missed threads_untraced",
    );
}

#[test]
fn top_stuck_and_check_have_their_fields() {
    require!(Root);
    let mut blocked = workload("pinned-stuck", &["vfork", "600000000"]);
    blocked.go();
    blocked.await_state('D');
    let pid = blocked.pid();

    let top = report(&format!("top --json -p {pid} --duration 0.2"));
    let shares = STATES.map(|state| format!("{state}_percent")).join(" ");
    let expected = format!("time wall_time pid process cpus p99_wait_seconds threads {shares}");
    assert_type_has(&top, "states", &expected);
    let stuck = fields(&report(&format!("stuck --json -p {pid}")));
    assert_kept(
        "stuck",
        &stuck,
        "kernel_stack.function tasks.tid tasks.pid tasks.name tasks.state",
    );
    assert_kept("check", &fields(&report("check --json")), "check verdict");
}
