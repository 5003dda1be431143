//! Runs that need no daemon.

use std::fs;
use std::process::Command;

use schedmon_tests::{assert_within, binary, output_of, require, schedmon, workload};
use tempfile::TempDir;

use crate::{Outcome, favored, number, start, text, why};

#[test]
fn a_command_is_told_from_its_namesakes_and_its_failure_is_passed_on() {
    require!(Root);
    let _namesake = workload("sleep", &["spin"]);
    let script = "echo not JSON; sleep 0.2 & wait; exit 3";
    let run =
        Outcome::of(&mut why(&["--json", "--fail-if", "timer < 1%", "--", "sh", "-c", script]));
    assert_eq!(run.status, 3);
    assert_eq!(run.lines("condition")[0]["failed"], false);
    let workloads = run.lines("workload");
    let mut names: Vec<_> = workloads.iter().map(|it| text(&it["name"])).collect();
    names.sort_unstable();
    assert_eq!(names, ["sh", "sleep"]);
    let reasons = &workloads.iter().find(|it| it["name"] == "sleep").unwrap()["reasons"];
    // The namesake sleeps on its stdin all the while.
    assert!(number(&reasons["timer"]) > 0.1 && number(&reasons["pipe"]) == 0.0, "{reasons}");
}

#[test]
#[ignore = "slow: it measures throttling for seconds"]
fn the_gate_fails_under_a_quota_and_passes_without() {
    require!(Root);
    let cgroup = favored("why-gate");
    cgroup.set_quota(25);
    let spinner = start(&cgroup, "why-gated", &["spin"]);
    let pid = spinner.pid().to_string();
    let gate = |selector: [&str; 2]| {
        Outcome::of(
            why(&["--json", "--duration", "2", "--fail-if", "throttled > 10%"]).args(selector),
        )
    };

    let run = gate(["-p", &pid]);
    assert_eq!(run.status, 1);
    assert!(run.stderr.contains("'throttled > 10%': throttled was "), "{}", run.stderr);
    assert_within("the share", number(&run.lines("condition")[0]["value"]), 0.75, 0.2);
    assert!(text(&run.lines("finding")[0]["text"]).contains("limit of 0.25 CPU"));
    assert_eq!(run.lines("wait")[0]["root"]["state"], "throttled");

    cgroup.remove_quota();
    assert_eq!(gate(["--cgroups", &cgroup.path]).status, 0);
    gate(["--filter", "why-gaetd"])
        .assert_refused(1, &["'throttled > 10%'", "no task matches", "has why-gated in"]);
}

#[test]
#[ignore = "slow: it makes a recording and a run of seconds"]
fn a_run_is_compared_with_a_recording() {
    require!(Root);
    let (cgroup, folder) = (favored("why-recorded"), TempDir::new().unwrap());
    let _service = start(&cgroup, "why-recorded", &["duty", "20000", "30000"]);
    let good = folder.path().join("good.data");
    output_of(schedmon().args(["record", "--duration", "2", "-o"]).arg(&good));
    let gate = || {
        let flags = ["--json", "--duration", "2", "--fail-if", "throttled > baseline + 20%"];
        Outcome::of(why(&flags).args(["--cgroups", &cgroup.path, "--baseline"]).arg(&good))
    };
    assert_eq!(gate().status, 0);
    cgroup.set_quota(10);
    let run = gate();
    assert_eq!((run.status, text(&run.lines("change")[0]["state"])), (1, "throttled"));
}

#[test]
#[ignore = "slow: it runs a build, twice"]
fn a_build_and_its_recording_open_with_its_critical_path() {
    require!(Root, Program("make"));
    let folder = TempDir::new().unwrap();
    let job = |name: &str, micros: u32| {
        format!("\techo | {} {name} sleep 1 {micros} >/dev/null\n", binary("workload").display())
    };
    let makefile = [
        format!("all: long a b c\n{}", job("link", 300_000)),
        format!("long:\n{}", job("long", 1_500_000)),
        format!("a b c:\n{}", job("short", 200_000)),
    ];
    fs::write(folder.path().join("Makefile"), makefile.concat()).unwrap();
    let build = ["--", "make", "-s", "-j2"];
    let assert_path = |why: &mut Command| {
        let run = Outcome::of(why.current_dir(&folder));
        assert!(run.status == 0 && run.stdout.starts_with("The critical path of make took "));
        let table = run.stdout.split("\n\n").nth(1).unwrap();
        let names = table.lines().filter_map(|line| line.split_whitespace().next());
        let jobs: Vec<_> = names.filter(|name| ["long", "short", "link"].contains(name)).collect();
        assert_eq!(jobs, ["long", "link"]);
    };
    assert_path(&mut why(&build));

    let record = |command: &[&str]| {
        output_of(schedmon().arg("record").args(command).current_dir(&folder));
    };
    let has_path = |selector: &[&str]| {
        let run =
            Outcome::of(why(&["--json", "-i", "perf.data"]).args(selector).current_dir(&folder));
        assert_eq!(run.status, 0);
        !run.lines("critical_path").is_empty()
    };
    record(&build);
    assert_path(&mut why(&["-i", "perf.data"]));
    assert!(has_path(&["--filter", "make"]) && !has_path(&["--filter", "short"]));
    record(&["--", "sleep", "0.1"]);
    assert!(!has_path(&[]));
}
