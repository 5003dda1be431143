//! The limit that would have been enough, proved by setting it. The witness is `cpu.stat`.

use std::ops::RangeInclusive;
use std::process::Command;
use std::thread;
use std::time::Duration;

use procfs::CurrentSI;
use schedmon_tests::{Cgroup, Process, eventually, pin_to, require, workload};
use serde_json::Value;

use crate::Watch;

/// A cgroup with a limit of 0.2 CPU, which hardly waits for the rest of the machine.
fn limited(name: &str) -> Cgroup {
    let cgroup = Cgroup::new(name);
    cgroup.set_weight(10_000);
    cgroup.set_quota(20);
    cgroup
}

fn start_in(cgroup: &Cgroup, name: &str, arguments: &[&str]) -> Process {
    let mut process = workload(name, arguments);
    cgroup.add(process.pid());
    process.go();
    process
}

/// The seconds that a hypervisor has taken from this machine.
fn stolen() -> f64 {
    procfs::KernelStats::current().unwrap().total.steal_ms().unwrap_or(0) as f64 / 1e3
}

/// The share of the next so many periods in which the kernel throttles the cgroup.
fn throttled_share(cgroup: &Cgroup, periods: f64) -> f64 {
    let counts = || ["nr_throttled", "nr_periods"].map(|key| cgroup.stat(key));
    let before = counts();
    let after = eventually("periods", || Some(counts()).filter(|it| it[1] >= before[1] + periods));
    (after[0] - before[0]) / (after[1] - before[1])
}

/// Lets the tasks work for so many periods, and gives the process's group.
fn observe(
    watch: &Watch,
    cgroup: &Cgroup,
    process: &str,
    periods: f64,
    expected: RangeInclusive<f64>,
) -> Value {
    let mut steal = vec![stolen()];
    let throttled = thread::scope(|scope| {
        let share = scope.spawn(|| throttled_share(cgroup, periods));
        while !share.is_finished() {
            thread::sleep(Duration::from_millis(100));
            steal.push(stolen());
        }
        share.join().unwrap()
    });
    let group = watch.items(&format!("groups?process={process}")).remove(0);
    let (quota, finding) = (&group["quota"], &group["finding"]);
    println!("{throttled:.2} of the periods were throttled\n{quota}\n{finding}");
    assert!(throttled > 0.2 && quota["cgroup"] == cgroup.path);
    // What is stolen in the 400 ms that a burst takes here makes it look longer.
    let most_stolen = steal.windows(5).map(|it| it[4] - it[0]).fold(0.0, f64::max);
    let most = expected.end() + most_stolen / 0.1;
    println!("with the time that was stolen, up to {most:.2} is right");
    assert!((*expected.start()..=most).contains(&quota["enough_cpus"].as_f64().unwrap()));
    group
}

/// Checks the advice for these bursts, and then takes it for so many periods.
fn prove(bursts: [&str; 3], expected: RangeInclusive<f64>, periods: [f64; 2]) -> (Cgroup, Process) {
    let cgroup = limited("advice");
    let task = start_in(&cgroup, "bursty", &[&["bursts"], &bursts[..]].concat());
    let watch = Watch::start(&cgroup, &[]);
    let group = observe(&watch, &cgroup, "bursty", periods[0], expected);
    let enough = group["quota"]["enough_cpus"].as_f64().unwrap();
    let words = format!(
        "% of the time awake by its limit of 0.2 CPU. A limit of {enough} would have been enough."
    );
    let text = group["finding"]["text"].as_str().unwrap();
    assert!(text.starts_with("Throttled ") && text.contains(&words), "{text}");
    assert_eq!(group["quota"]["at_least"], false);

    cgroup.set_quota((enough * 100.0).round() as u32);
    // A burst may be under way, and a throttle is counted when its period ends.
    throttled_share(&cgroup, 3.0);
    // One hiccup of the machine is over 1 % of so short a trial, so it gets a second.
    let mut trials = (0..2).map(|_| throttled_share(&cgroup, periods[1]));
    assert!(trials.any(|share| {
        println!("under {enough}, {share:.3} of the periods were throttled");
        share < 0.01
    }));
    (cgroup, task)
}

#[test]
#[ignore = "slow: it needs the machine for 3 s"]
fn bursts_of_60_ms_are_advised_about_0_6_and_that_ends_their_throttling() {
    require!(Root);
    let (_cgroup, _task) = prove(["1", "60000", "110000"], 0.58..=0.68, [22.0, 10.0]);
}

#[test]
#[ignore = "slow: it takes a hundred periods to show a share of 1 %"]
fn a_pool_is_advised_the_sum_of_its_threads_and_much_less_is_not_enough() {
    require!(Root);
    let (cgroup, _task) = prove(["4", "15000", "300000"], 0.58..=0.74, [40.0, 101.0]);
    cgroup.set_quota(40);
    assert!(throttled_share(&cgroup, 24.0) > 0.01);
}

#[test]
#[ignore = "slow: each burst takes a second under the first limit"]
fn a_pool_can_need_more_than_one_cpu() {
    require!(Root);
    let (_cgroup, _task) = prove(["4", "35000", "300000"], 1.2..=1.6, [40.0, 25.0]);
}

#[test]
#[ignore = "slow: it needs a quiet machine for some seconds"]
fn siblings_that_are_never_idle_need_at_least_their_sum_even_if_one_is_not_selected() {
    require!(Root);
    let pod = limited("pod");
    let [app, sidecar] = ["app", "sidecar"].map(|name| pod.child(name));
    let tasks = [start_in(&app, "app", &["spin"]), start_in(&sidecar, "sidecar", &["spin"])];
    (0..).zip(&tasks).for_each(|(cpu, task)| pin_to(task.pid(), cpu));
    let watch = Watch::start(&app, &[]);
    let group = observe(&watch, &pod, "app", 25.0, 1.3..=2.1);
    let finding = group["finding"].to_string();
    assert!(finding.contains("It was never idle, so it needs a limit of at least "), "{finding}");
    assert!(finding.contains(&format!("Raise the CPU limit of {} to", pod.path)), "{finding}");
    assert_eq!(group["quota"]["at_least"], true);
}

#[test]
#[ignore = "slow: a window must pass"]
fn commands_that_no_poll_sees_add_to_the_demand_and_a_window_forgets_them() {
    require!(Root);
    let cgroup = limited("commands");
    let _light = start_in(&cgroup, "light", &["bursts", "1", "5000", "120000"]);
    let watch = Watch::start(&cgroup, &[]);
    let script =
        "echo $$ > \"$0\"; for i in 1 2 3 4 5 6; do timeout 0.3 sha1sum /dev/zero; sleep 0.2; done";
    let mut shell = Command::new("sh");
    Process::spawn(shell.args(["-c", script]).arg(cgroup.file("cgroup.procs"))).wait();
    let enough = |window: &str| {
        let group = watch.items(&format!("groups?process=light&window={window}")).remove(0);
        group["quota"]["enough_cpus"].as_f64().unwrap()
    };
    eventually("a window without the commands", || {
        thread::sleep(Duration::from_millis(500));
        (enough("1s") < 0.2).then_some(())
    });
    assert!(enough("1m") >= 0.5, "{}", enough("1m"));
}
