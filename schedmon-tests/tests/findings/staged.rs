//! Troubles whose right finding is known.

use std::fs;
use std::process::Command;

use schedmon_tests::{
    Cgroup, Process, assert_within, eventually, output_of, pin_to, require, workload,
};

use crate::Watch;

/// Starts a workload on CPU 1.
pub fn start(cgroup: &Cgroup, name: &str, arguments: &[&str]) -> Process {
    let mut process = workload(name, arguments);
    cgroup.add(process.pid());
    pin_to(process.pid(), 1);
    process.go();
    process
}

/// A cgroup whose children compete with each other, and hardly with the rest of the machine.
pub fn arena(name: &str) -> Cgroup {
    let cgroup = Cgroup::new(name);
    cgroup.set_weight(10_000);
    cgroup
}

#[test]
fn light_workloads_are_the_victims_and_the_hog_is_their_cause() {
    require!(Root);
    let parent = arena("hog");
    let cgroups = ["hog", "a", "b", "c", "d"].map(|name| (name, parent.child(name)));
    let _tasks = cgroups.each_ref().map(|(name, cgroup)| match *name {
        "hog" => start(cgroup, name, &["spin"]),
        _ => start(cgroup, name, &["duty", "3000", "40000"]),
    });
    let watch = Watch::start(&parent, &[]);
    watch.until(2.0);
    let mut findings = watch.findings();
    assert_eq!(findings.pop().unwrap(), "hog:cause");
    findings.sort();
    assert_eq!(findings, ["a:contended", "b:contended", "c:contended", "d:contended"]);
    let text = watch.finding_of("a")["text"].to_string();
    assert!(text.contains(&format!("behind hog in {}", cgroups[0].1.path)), "{text}");
    assert!(text.contains("The CPUs that it may use were full."), "{text}");
    // A filter chooses among the findings, and changes none.
    assert_eq!(watch.items("findings?process=hog")[0]["finding"]["rank"], 5);
}

#[test]
fn the_starved_and_the_throttled_alert_and_the_hog_does_not() {
    require!(Root, Program("promtool"));
    let parent = arena("alerts");
    let [heavy, light, limited] = ["heavy", "light", "limited"].map(|name| parent.child(name));
    heavy.set_weight(200);
    limited.set_weight(2000);
    limited.set_quota(2);
    let _tasks = [(&heavy, "hog"), (&light, "starved"), (&limited, "capped")]
        .map(|(cgroup, name)| start(cgroup, name, &["spin"]));
    let watch = Watch::start(&parent, &[]);
    watch.until(1.5);
    assert_eq!(watch.findings(), ["capped:throttled", "starved:contended", "hog:cause"]);
    watch.assert_alerts(&[
        ("CpuThrottling", &limited.path),
        ("CpuContention", &light.path),
        ("NoisyNeighbor", &light.path),
    ]);
}

#[test]
#[ignore = "slow: so light a workload takes many seconds to lose enough time"]
fn a_workload_that_works_for_300_microseconds_in_100_ms_is_a_victim() {
    require!(Root);
    let parent = arena("light");
    let [heavy, light] = ["heavy", "light"].map(|name| parent.child(name));
    heavy.set_weight(1000);
    let _tasks =
        [start(&heavy, "hog", &["spin"]), start(&light, "light", &["duty", "300", "100000"])];
    let watch = Watch::start(&parent, &[]);
    watch.until(10.0);
    assert_eq!(watch.findings(), ["light:contended", "hog:cause"]);
}

#[test]
#[ignore = "slow: it needs the machine for 3 s"]
fn work_that_asked_to_come_last_is_no_victim() {
    require!(Root, Program("promtool"), Program("chrt"), Program("renice"));
    let parent = arena("priority");
    let [production, idle] = ["production", "idle"].map(|name| parent.child(name));
    fs::write(idle.file("cpu.idle"), "1").unwrap();
    let batch = idle.child("batch");
    let _service = start(&production, "service", &["spin"]);
    let [policy, nice] = ["policy", "nice"].map(|name| start(&production, name, &["spin"]));
    output_of(Command::new("chrt").args(["--idle", "--pid", "0", &policy.pid().to_string()]));
    output_of(Command::new("renice").args(["19", "--pid", &nice.pid().to_string()]));
    let _job = start(&batch, "job", &["spin"]);
    let watch = Watch::start(&parent, &[]);
    watch.until(1.5);
    assert_eq!(watch.findings(), [""; 0]);
    for name in ["policy", "nice", "job"] {
        let finding = watch.finding_of(name).to_string();
        assert!(finding.contains("It asked to come last"), "{name}: {finding}");
    }
    watch.assert_alerts(&[]);

    // The same job is a victim once it no longer asks for that.
    fs::write(idle.file("cpu.idle"), "0").unwrap();
    idle.set_weight(10);
    eventually("the job's finding", || {
        watch.findings().contains(&"job:contended".into()).then_some(())
    });
}

#[test]
fn the_priority_of_a_task_that_no_poll_sees_is_known() {
    require!(Root);
    let cgroup = Cgroup::new("forks");
    fs::write(cgroup.file("cpu.idle"), "1").unwrap();
    let mut parent = workload("parent", &["fork", "5", "child"]);
    cgroup.add(parent.pid());
    let watch = Watch::start(&cgroup, &[]);
    parent.go();
    assert_eq!(parent.read_line(), "done");
    let (scrape, child) = (watch.daemon.scrape(), ("process", "child"));
    let waited = ["woken", "preempted"]
        .map(|state| scrape.sum("schedmon_state_seconds_total", &[("state", state)]));
    assert!(scrape.sum("schedmon_state_seconds_total", &[child]) > 0.0);
    let excused = scrape.sum("schedmon_harmless_wait_seconds_total", &[("reason", "low_priority")]);
    assert_within("the excused wait", excused, waited.iter().sum(), 1e-6);
}

#[test]
fn a_stall_is_told_while_it_lasts_and_afterwards() {
    require!(Root);
    let cgroup = Cgroup::new("stall");
    let watch = Watch::start(&cgroup, &[]);
    let _parent = start(&cgroup, "stalled", &["vfork", "2000000"]);
    for words in ["One wait has lasted", "One wait lasted 2."] {
        eventually(words, || {
            watch.items("findings").iter().find(|it| it.to_string().contains(words)).cloned()
        });
    }
    assert_eq!(watch.findings(), ["stalled:blocked"]);
}

#[test]
fn the_overflow_is_no_throttled_workload_and_has_its_own_finding_and_alert() {
    require!(Root, Program("promtool"));
    let cgroup = Cgroup::new("overflow");
    cgroup.set_quota(5);
    let _tasks = ["a", "b", "c"].map(|name| start(&cgroup, name, &["spin"]));
    let watch = Watch::start(&cgroup, &["--max-groups", "1"]);
    watch.until(1.0);
    assert_eq!(watch.findings().pop().unwrap(), "(other):overflow");
    let finding = watch.finding_of("(other)");
    let text = finding["text"].as_str().unwrap();
    assert!(text.contains("It has 2 threads now.") && !text.contains("CPU limit"), "{text}");
    assert!(finding["remedy"].as_str().unwrap().contains("--max-groups"), "{finding}");
    watch.assert_alerts(&[("GroupsOverflow", ""), ("CpuThrottling", &cgroup.path)]);
}
