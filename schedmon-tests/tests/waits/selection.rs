//! Which tasks `task-state` reports on.

use std::collections::BTreeSet;

use schedmon_tests::{Cgroup, binary, output_of, require, schedmon};
use serde_json::Value;

use crate::support::{Tracer, json_lines, play, waiter, waits_in, whole_waits};

fn names<'a>(lines: impl IntoIterator<Item = &'a Value>) -> BTreeSet<&'a str> {
    lines.into_iter().filter_map(|line| line["name"].as_str()).collect()
}

#[test]
fn names_are_globs_on_threads_or_processes_that_may_start_later() {
    require!(Root);
    let mut tracer =
        Tracer::start("--filter wt-java,wt-python* -S --than 100ms -g --json --perins");
    for (name, mode) in [("wt-java", "pipe"), ("wt-python3", "nap"), ("wt-javac", "nap")] {
        play(&mut waiter(name, &format!("{mode} 1 200")));
    }
    let lines = json_lines(&tracer.finish());
    let expected = BTreeSet::from(["feeder", "wt-java", "wt-python3"]);
    assert_eq!(names(whole_waits(&lines)), expected);
    let (threads, all): (Vec<_>, Vec<_>) =
        lines.iter().filter(|row| row["type"] == "total").partition(|row| row["tid"].is_u64());
    let calls =
        |rows: &[&Value]| rows.iter().map(|row| row["calls"].as_u64().unwrap()).sum::<u64>();
    assert_eq!(calls(&threads), calls(&all));
    assert_eq!(names(threads), expected);
}

#[test]
fn a_cgroup_made_later_is_selected_with_its_descendants() {
    require!(Root);
    let glob = format!("/schedmon-test-{}-chosen*", std::process::id());
    let mut tracer = Tracer::start(&format!("--cgroups {glob} -S --than 20ms --json"));
    let (chosen, other) = (Cgroup::new("chosen-1"), Cgroup::new("other"));
    let below = chosen.child("below");
    for (name, cgroup) in [("inside", &below), ("outside", &other)] {
        let mut napper = waiter(name, "nap 2 50");
        cgroup.add(napper.pid());
        play(&mut napper);
    }
    let lines = json_lines(&tracer.finish());
    assert_eq!(names(&lines), BTreeSet::from(["inside"]));
    assert!(whole_waits(&lines).len() >= 2);
}

#[test]
fn a_command_s_children_are_followed_and_keep_their_names_after_exit() {
    require!(Root);
    let script = format!("{} child nap 1 2 now; true", binary("waiter").display());
    let text =
        output_of(schedmon().args(["task-state", "-S", "-g", "--json", "--", "sh", "-c", &script]));
    let lines = json_lines(&text);
    assert_eq!(names(&lines), BTreeSet::from(["child", "sh"]));
    assert_eq!(waits_in(&lines, "waiter::take_a_nap").len(), 1, "{text}");
}

#[test]
fn a_command_s_output_stays_out_of_the_json() {
    require!(Root);
    let output = schedmon().args("task-state --json -- echo spoken".split(' ')).output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("spoken\n"));
    let lines = json_lines(&String::from_utf8(output.stdout).unwrap());
    assert_eq!(lines.last().unwrap()["type"], "statistics");
}

#[test]
fn a_short_command_gets_a_table() {
    require!(Root, Program("ip"));
    let text = output_of(schedmon().args("task-state -- ip link show lo".split(' ')));
    assert!(text.contains("LOOPBACK") && text.contains("p99(us)"), "{text}");
    assert!(text.lines().any(|line| line.starts_with("running ")), "{text}");
}
