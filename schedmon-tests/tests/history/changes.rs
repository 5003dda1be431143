//! `/api/v1/changes`, on services whose changes are known.

use schedmon_tests::{Cgroup, Daemon, LoopDevice, pin_to, require, workload};
use serde_json::Value;

use crate::{end_of_step, number, start_in, text};

/// A span of whole steps, in which nothing is changed.
fn steady(daemon: &Daemon) -> (String, String) {
    (end_of_step(daemon), end_of_step(daemon))
}

fn changes(daemon: &Daemon, before: &(String, String), after: &(String, String)) -> Value {
    let ((baseline_from, baseline_to), (from, to)) = (before, after);
    let answer = daemon.api(&format!(
        "changes?baseline_from={baseline_from}&baseline_to={baseline_to}&from={from}&to={to}"
    ));
    println!("{}", answer["text"]);
    answer
}

#[test]
#[ignore = "slow: it takes four spans, and needs idle CPUs"]
fn a_restart_changes_nothing_and_a_quota_and_a_neighbor_are_named() {
    require!(Root);
    let parent = Cgroup::new("deploy");
    // The rest of the machine must not be the change.
    parent.set_weight(10_000);
    let [old, new, batch] = ["shop-v1", "shop-v2", "batch"].map(|name| parent.child(name));
    let daemon = Daemon::with_api(&["--cgroups", &parent.path]);
    let serve = |cgroup| {
        let service = start_in(cgroup, "shop", &["duty", "3000", "5000"]);
        pin_to(service.pid(), 1);
        service
    };
    let service = serve(&old);
    let baseline = steady(&daemon);
    drop(service);
    let _service = serve(&new);
    let longer = (steady(&daemon).0, end_of_step(&daemon));
    assert_eq!(changes(&daemon, &baseline, &longer)["text"], "Nothing changed much.");

    new.set_quota(10);
    let answer = changes(&daemon, &baseline, &steady(&daemon));
    let worst = &answer["items"][0];
    assert!(worst["state"] == "throttled" && worst["kind"] == "slower", "{answer}");
    assert!(worst["before"] == 0.0 && number(&worst["after"]) > 0.3, "{answer}");
    assert!(text(&answer["text"]).contains("a new limit of 0.1 CPU"), "{answer}");

    new.remove_quota();
    batch.set_weight(1000);
    let hog = start_in(&batch, "hog", &["spin"]);
    pin_to(hog.pid(), 1);
    let answer = changes(&daemon, &baseline, &steady(&daemon));
    let worst = &answer["items"][0];
    assert!(worst["name"] == "shop" && text(&worst["culprit"]).starts_with("hog"), "{answer}");
}

#[test]
#[ignore = "slow: it takes two spans"]
fn a_disk_that_a_writer_slows_down_is_named() {
    require!(Root, Program("losetup"));
    let (cgroup, disk) = (Cgroup::new("reader"), LoopDevice::new(32));
    let daemon = Daemon::with_api(&["--cgroups", &cgroup.path]);
    let _reader = start_in(&cgroup, "reader", &["direct-read", "1000000000", &disk.path]);
    let baseline = steady(&daemon);
    let mut writer = workload("writer", &["direct-write", "16384", "0", &disk.path]);
    writer.go();
    let answer = changes(&daemon, &baseline, &steady(&daemon));
    let worst = &answer["items"][0];
    assert!(worst["state"] == "iowait" && worst["kind"] == "slower", "{answer}");
    assert!(text(&worst["text"]).contains(disk.name()), "{answer}");
}
