//! `throttled` against `cpu.stat`.

use std::time::Instant;

use schedmon_tests::{Cgroup, Scrape, assert_within, eventually, pin_to, require};

use crate::*;

/// Spins on CPU 0 in `home` for a while, and gives the scrape and the throttled time of `limited`.
fn spin_in(
    home: &Cgroup,
    limited: &Cgroup,
    competitors: usize,
    meanwhile: impl FnOnce(u32),
) -> (Scrape, f64) {
    let daemon = watching("limited");
    let mut rivals: Vec<Process> = (0..competitors).map(|_| spinner("rival", 0)).collect();
    let mut task = spinner("limited", 0);
    home.add(task.pid());
    rivals.iter_mut().for_each(Process::go);
    task.go();
    meanwhile(task.pid());
    task.stop();
    // The kernel adds a throttle to `cpu.stat` when it ends.
    pause(200);
    (daemon.scrape(), limited.throttled())
}

fn for_a_while(_: u32) {
    pause(3000);
}

#[test]
fn a_quota_on_its_own_cgroup_agrees_with_cpu_stat() {
    require!(Root);
    let cgroup = Cgroup::new("quota");
    cgroup.set_quota(20);
    let (scrape, kernel) = spin_in(&cgroup, &cgroup, 0, for_a_while);
    assert_within("throttled", of(&scrape, TIME, "limited", "throttled"), kernel, 0.05);
    assert_within("its intervals", of(&scrape, SUM, "limited", "throttled"), kernel, 0.05);
    // Throttled time is blamed on no one.
    let blamed = scrape.sum("schedmon_runqueue_wait_seconds_total", &[]);
    assert_within("the causes", blamed, scrape.sum_states(SUM, &[], &RUNQUEUE), 1e-6);
}

#[test]
#[ignore = "slow: it needs the machine for 3 s"]
fn a_quota_on_an_ancestor_agrees_with_cpu_stat() {
    require!(Root);
    let parent = Cgroup::new("ancestor");
    let child = parent.child("leaf");
    parent.set_quota(20);
    let (scrape, kernel) = spin_in(&child, &parent, 0, for_a_while);
    assert_within("throttled", of(&scrape, TIME, "limited", "throttled"), kernel, 0.05);
}

#[test]
#[ignore = "slow: it needs the machine for 3 s"]
fn a_competitor_adds_preempted_time_beside_it() {
    require!(Root);
    let cgroup = Cgroup::new("both");
    cgroup.set_quota(20);
    let (scrape, kernel) = spin_in(&cgroup, &cgroup, 1, for_a_while);
    assert!(kernel > 0.1, "{kernel}");
    assert_within("throttled", of(&scrape, TIME, "limited", "throttled"), kernel, 0.05);
    assert!(of(&scrape, TIME, "limited", "preempted") > 0.2);
}

#[test]
fn with_no_quota_nothing_is_throttled() {
    require!(Root);
    let cgroup = Cgroup::new("free");
    let (scrape, _) = spin_in(&cgroup, &cgroup, 1, |_| pause(1000));
    assert!(of(&scrape, TIME, "limited", "preempted") > 0.2);
    assert_eq!(of(&scrape, TIME, "limited", "throttled"), 0.0);
}

/// `cpu.stat` goes on counting a CPU's throttle after the task has left it, so the witness here is
/// the clock: the quota lets the task run for a tenth of the time and holds it for the rest.
#[test]
#[ignore = "slow: it needs the machine for 3 s"]
fn a_throttled_task_is_followed_to_another_cpu() {
    require!(Root);
    let cgroup = Cgroup::new("moving");
    cgroup.set_quota(10);
    let mut elapsed = 0.0;
    let (scrape, _) = spin_in(&cgroup, &cgroup, 0, |pid| {
        let start = Instant::now();
        for cpu in [1, 0].repeat(20) {
            pause(73);
            pin_to(pid, cpu);
        }
        elapsed = start.elapsed().as_secs_f64();
    });
    let [throttled, preempted] =
        ["throttled", "preempted"].map(|state| of(&scrape, TIME, "limited", state));
    assert!(
        throttled > 4.0 * preempted && (2.0..elapsed + 0.2).contains(&throttled),
        "{throttled} throttled and {preempted} preempted, in {elapsed}"
    );
}

#[test]
fn an_open_throttle_shows_while_it_lasts() {
    require!(Root);
    let cgroup = Cgroup::new("open");
    cgroup.set_quota(2);
    let daemon = watching("limited");
    let mut task = spinner("limited", 0);
    cgroup.add(task.pid());
    task.go();
    eventually("a scrape during a throttle", || {
        let scrape = daemon.scrape();
        let open = scrape.sum_or_zero("schedmon_longest_open_seconds", &[("state", "throttled")]);
        (open > 0.01).then(|| {
            assert_within(
                "threads",
                of(&scrape, "schedmon_threads", "limited", "throttled"),
                1.0,
                0.0,
            );
            let unfinished = of(&scrape, TIME, "limited", "throttled")
                - of(&scrape, SUM, "limited", "throttled");
            assert_within("the unfinished part", unfinished, open, 0.01);
        })
    });
}
