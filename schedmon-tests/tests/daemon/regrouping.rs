//! Time goes to the name and the cgroup in which it was spent, whenever the polls fall.

use std::process::Stdio;
use std::time::Instant;

use nix::sys::signal::Signal;
use schedmon_tests::{Cgroup, Schedstat, assert_within, eventually, pin_to, require, schedmon};
use serde_json::Value;

use crate::*;

fn in_cgroup(scrape: &Scrape, cgroup: &Cgroup, state: &str) -> f64 {
    scrape.sum(TIME, &[("cgroup", &cgroup.path), ("state", state)])
}

#[test]
fn a_worker_that_hops_is_throttled_in_the_tenant_and_never_in_its_pool() {
    require!(Root);
    let [pool, tenant] = ["pool", "tenant"].map(Cgroup::new);
    tenant.set_quota(10);
    let daemon = Daemon::start(&["--group-by", "cgroup", "--filter", "hopper"]);
    let [there, back] = [&tenant, &pool].map(|it| it.file("cgroup.procs").display().to_string());
    let mut worker = workload("hopper", &["hop", "3", &there, &back, "35000"]);
    pin_to(worker.pid(), 1);
    let before = Schedstat::of(worker.pid());
    finish(&mut worker);
    let (scrape, waited) = (daemon.scrape(), Schedstat::of(worker.pid()).since(before).waiting);
    assert!(tenant.throttled() > 0.3, "{}", tenant.throttled());
    // `cpu.stat` goes on counting a throttle that the worker has left behind, so it is only a bound.
    let throttled = in_cgroup(&scrape, &tenant, "throttled");
    assert!(throttled < 1.02 * tenant.throttled(), "{throttled} {}", tenant.throttled());
    assert_within("throttled", throttled, waited, 0.1);
    assert_eq!(in_cgroup(&scrape, &pool, "throttled"), 0.0);
    assert!(in_cgroup(&scrape, &tenant, "running") >= 0.1);
    assert!(in_cgroup(&scrape, &pool, "sleeping") >= 0.6);
    assert_eq!(in_cgroup(&scrape, &tenant, "sleeping"), 0.0);
}

/// Only the leader is named by the tracepoint, and the others have no event until they get the CPU.
#[test]
fn threads_that_leave_a_quota_while_they_wait_are_no_longer_throttled() {
    require!(Root);
    let [limited, free] = ["limited", "free"].map(Cgroup::new);
    limited.set_quota(1);
    free.set_weight(1);
    let daemon = Daemon::start(&["--filter", "migrant"]);
    let mut tracer = schedmon();
    tracer.args(["task-state", "-R", "--than", "10ms", "--json", "--filter", "migrant"]);
    let mut tracer = Process::spawn(tracer.stdout(Stdio::piped()));
    let (mut hog, mut stayer) = (spinner("hog", 1), spinner("stayer", 1));
    let mut migrant = workload("migrant", &["spin-threads", "2"]);
    pin_to(migrant.pid(), 1);
    finish(&mut migrant);
    for task in [&stayer, &migrant] {
        limited.add(task.pid());
    }
    stayer.go();
    hog.go();
    // The tracer's first line shows that it is attached.
    assert!(tracer.read_line().contains("migrant"));
    eventually("a throttle of both", || {
        let held = [("cgroup", &*limited.path), ("state", "throttled")];
        (daemon.scrape().sum_or_zero("schedmon_threads", &held) == 2.0).then_some(())
    });
    free.add(migrant.pid());
    let moved = clock_seconds();
    pause(1200);
    let scrape = daemon.scrape();
    assert!(in_cgroup(&scrape, &free, "throttled") < 0.005);
    assert!(in_cgroup(&scrape, &free, "preempted") > 2.0);

    tracer.signal(Signal::SIGINT);
    let lines = std::iter::repeat_with(|| tracer.read_line());
    let lines = lines.map(|line| serde_json::from_str::<Value>(&line).unwrap());
    let mut across = 0;
    for wait in lines.take_while(|line| line["type"] == "wait") {
        let [start, length, throttled] =
            ["start_clock_seconds", "duration_seconds", "throttled_seconds"]
                .map(|field| wait[field].as_f64().unwrap());
        assert!(throttled <= (moved - start).max(0.0) + 0.001, "{wait} moved at {moved}");
        across += u32::from(start + length > moved);
    }
    assert!(across >= 2, "{across}");
}

fn clock_seconds() -> f64 {
    Duration::from(nix::time::ClockId::CLOCK_MONOTONIC.now().unwrap()).as_secs_f64()
}

#[test]
fn sleeping_threads_change_their_group_at_the_moment_of_the_move() {
    require!(Root);
    let [first, second] = ["first", "second"].map(Cgroup::new);
    let mut sleepers = workload("dormitory", &["parked", "9"]);
    first.add(sleepers.pid());
    sleepers.go();
    assert_eq!(sleepers.read_line(), "parked");
    let daemon = Daemon::start(&["--filter", "dormitory"]);
    pause(300);
    let (outer, (), inner) = (Instant::now(), second.add(sleepers.pid()), Instant::now());
    pause(300);
    let (inner, scrape, outer) = (inner.elapsed(), daemon.scrape(), outer.elapsed());
    let each = scrape.sum(TIME, &[("cgroup", &second.path)]) / 10.0;
    assert!((inner.as_secs_f64()..outer.as_secs_f64()).contains(&each), "{each} s in {inner:?}");
}

#[test]
fn a_name_that_lived_between_two_polls_is_a_victim_and_a_culprit() {
    require!(Root);
    let cgroups = ["chameleon", "witness"].map(Cgroup::new);
    let daemon = Daemon::start(&["--filter", "chameleon,fleeting,witness"]);
    let mut witness = spinner("witness", 1);
    let mut chameleon = workload("chameleon", &["alias", "fleeting", "100000"]);
    pin_to(chameleon.pid(), 1);
    cgroups[0].add(chameleon.pid());
    cgroups[1].add(witness.pid());
    witness.go();
    let before = Schedstat::of(chameleon.pid());
    // No poll falls within that name's life.
    daemon.process.stop();
    finish(&mut chameleon);
    witness.stop();
    daemon.process.signal(Signal::SIGCONT);
    let (scrape, kernel) = (daemon.scrape(), Schedstat::of(chameleon.pid()).since(before));

    let fleeting = [("process", "fleeting")];
    let ran = scrape.sum_states(TIME, &fleeting, &["running"]);
    assert!(ran >= 0.099 && kernel.waiting > 0.05, "{ran} {kernel:?}");
    let waited = scrape.sum_states(TIME, &fleeting, &RUNQUEUE);
    assert_within("its wait", waited, kernel.waiting, 0.15);
    let pair = [("process", "witness"), ("culprit_process", "fleeting")];
    assert_within(
        "its blame",
        scrape.sum("schedmon_neighbor_wait_seconds_total", &pair),
        ran,
        0.02,
    );
}
