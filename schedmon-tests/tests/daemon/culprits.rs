//! Who is blamed for a run-queue wait.

use schedmon_tests::{Cgroup, Daemon, Schedstat, assert_within, require};

use crate::*;

const CAUSES: &str = "schedmon_runqueue_wait_seconds_total";
const NEIGHBORS: &str = "schedmon_neighbor_wait_seconds_total";

fn spinner_in(cgroup: &Cgroup, name: &str, cpu: usize) -> Process {
    let task = spinner(name, cpu);
    cgroup.add(task.pid());
    task
}

#[test]
#[ignore = "slow: it needs the machine for 6 s"]
fn blame_follows_the_hogs_run_times_and_spares_another_cpu() {
    require!(Root);
    let cgroups = ["victim", "heavy", "light", "elsewhere"].map(Cgroup::new);
    cgroups[1].set_weight(300);
    let daemon = Daemon::start(&["--filter", "victim"]);
    let mut tasks = [("victim", 0, 0), ("heavy", 1, 0), ("light", 2, 0), ("elsewhere", 3, 1)]
        .map(|(name, cgroup, cpu)| spinner_in(&cgroups[cgroup], name, cpu));
    let before = tasks.each_ref().map(|task| Schedstat::of(task.pid()));
    race(&mut tasks, 6000);
    let scrape = daemon.scrape();
    let ran = |task: usize| Schedstat::of(tasks[task].pid()).since(before[task]).running;
    let blame = |task: usize| {
        scrape.sum(NEIGHBORS, &[("process", "victim"), ("culprit_cgroup", &cgroups[task].path)])
    };
    assert!(ran(1) > 2.0 * ran(2), "the weights had no effect");
    assert_within("the heavy hog", blame(1), ran(1), 0.1);
    assert_within("the light hog", blame(2), ran(2), 0.1);
    assert_eq!(scrape.select(NEIGHBORS, &[("culprit_process", "elsewhere")]).count(), 0);
    assert_within(
        "the causes",
        scrape.sum(CAUSES, &[]),
        scrape.sum_states(SUM, &[], &RUNQUEUE),
        1e-6,
    );
    assert_within(
        "the pairs",
        scrape.sum(NEIGHBORS, &[]),
        scrape.sum(CAUSES, &[("cause", "neighbor")]),
        1e-3,
    );
}

#[test]
#[ignore = "slow: it needs the machine for 4 s"]
fn containers_of_one_pod_are_each_other_s_self() {
    require!(Root);
    let root = Cgroup::new("pods");
    let pod = root.child("pod0f3c1d52-7a41-4b1e-9c55-2d8e6f7a9b10");
    let containers = [pod.child("app"), pod.child("sidecar")];
    let daemon = watching("app");
    let mut tasks =
        [spinner_in(&containers[0], "app", 0), spinner_in(&containers[1], "sidecar", 0)];
    let before = Schedstat::of(tasks[1].pid());
    race(&mut tasks, 4000);
    let scrape = daemon.scrape();
    assert_within(
        "self",
        scrape.sum(CAUSES, &[("cause", "self")]),
        Schedstat::of(tasks[1].pid()).since(before).running,
        0.1,
    );
    assert_eq!(scrape.select(NEIGHBORS, &[("culprit_thread", "sidecar")]).count(), 0);
}

#[test]
fn a_new_hog_is_named_in_the_next_scrape_although_small_neighbors_have_every_place() {
    require!(Root);
    let cgroups = ["victim", "a", "b", "c", "hog"].map(Cgroup::new);
    let daemon = Daemon::start(&["--filter", "victim", "--group-histograms", "runqueue"]);
    let [mut victim, mut hog] =
        [(0, "victim"), (4, "hog")].map(|(index, name)| spinner_in(&cgroups[index], name, 0));
    let _small = [1, 2, 3].map(|index| {
        let mut task = workload("small", &["duty", "1000", "20000"]);
        schedmon_tests::pin_to(task.pid(), 0);
        cgroups[index].add(task.pid());
        task.go();
        task
    });
    victim.go();
    let before = schedmon_tests::eventually("the small ones to be named", || {
        pause(100);
        let scrape = daemon.scrape();
        let named = scrape.select(NEIGHBORS, &[("culprit_process", "small")]).count();
        (named == 3).then_some(scrape)
    });
    hog.go();
    pause(400);
    hog.stop();
    victim.stop();
    let after = daemon.scrape();
    let blamed = after.sum(NEIGHBORS, &[("culprit_process", "hog")]);
    assert_within("the hog", blamed, Schedstat::of(hog.pid()).running, 0.15);
    assert_monotonic(&before, &after);
}
