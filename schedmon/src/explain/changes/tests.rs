//! Pairs of windows whose differences are known.

use std::sync::Arc;

use State::{IoWait, Running, Sleeping, Throttled, Woken};
use schedmon_common::State;
use schedmon_common::cgroup::CgroupId;

use super::ChangeKind::{Faster, Load, New, Slower, Work};
use super::*;
use crate::explain::tests::{group, labels, nanos};
use crate::explain::{Subject, Window};
use crate::groups::quota::Limit;
use crate::groups::{Circumstance, Dimension, Root, Usage};

/// A service that takes `requests` a second for `seconds`, each of which runs for 2 ms.
fn service(seconds: f64, requests: f64) -> Subject {
    let mut subject = group("shop", seconds * requests * 0.002);
    subject.usage.end = nanos(seconds);
    subject.spent(Sleeping, seconds * 0.5, 0.5 / requests)
}

fn in_pod(pod: &str, subject: Subject) -> Subject {
    let labels = vec![
        (Dimension::Cgroup, format!("/kubepods/{pod}")),
        (Dimension::Pod, pod.into()),
        (Dimension::Process, "shop".into()),
    ];
    Subject { labels: Arc::new(labels.into()), ..subject }
}

fn select(subjects: Vec<Subject>, is_selected: impl Fn(&Subject) -> bool) -> Profile {
    let node = Usage { end: subjects[0].usage.end, ..Usage::default() };
    Profile::of(&Window { subjects, node, ..Window::default() }, is_selected)
}

fn between<const N: usize, const M: usize>(
    before: [Subject; N],
    after: [Subject; M],
) -> Comparison {
    compare(&select(before.into(), |_| true), &select(after.into(), |_| true))
}

fn kinds(comparison: &Comparison) -> Vec<(ChangeKind, State)> {
    comparison.changes.iter().map(|change| (change.kind, change.state)).collect()
}

#[test]
fn the_same_service_for_a_minute_and_for_an_hour_has_not_changed() {
    let run = |seconds: f64, noise: f64| {
        service(seconds, 100.0 * noise).spent(IoWait, seconds * 0.1 / noise, 0.001)
    };
    let comparison = between([run(3600.0, 1.0)], [run(60.0, 1.15)]);
    assert_eq!((&*comparison.text, kinds(&comparison)), (NOTHING, vec![]));
}

#[test]
fn brief_waits_beside_idle_cpus_are_no_change() {
    let waiting = service(60.0, 100.0).spent(Woken, 8.0, 0.0001).when(Circumstance::Brief);
    assert_eq!(between([service(60.0, 100.0)], [waiting]).text, NOTHING);
}

#[test]
fn a_new_quota_is_named_across_a_rollout_even_when_only_the_new_pod_is_selected() {
    let before = || vec![in_pod("shop-7d9f8b6c5d-x2k4p", service(600.0, 100.0))];
    let mut after =
        in_pod("shop-5b8f7c9d44-m7hxt", service(60.0, 100.0).spent(Throttled, 4.0, 0.05));
    let (quota, period) = (nanos(0.025), nanos(0.1));
    after.limits.push(Limit { cgroup: CgroupId(1), path: "/".into(), quota, period });
    let after = select(vec![after], |_| true);
    let comparison = compare(&select(before(), |_| false), &after);
    assert_eq!(
        comparison.text,
        "shop in shop-5b8f7c9d44-m7hxt was throttled 25 % of the time that it was awake, up from \
         under 1 %; it has a new limit of 0.25 CPU; more load does not explain it."
    );
    assert_eq!(kinds(&comparison), [(Slower, Throttled)]);
    assert!((comparison.changes[0].after - 4.0 / 60.0).abs() < 1e-9);
    assert_eq!(kinds(&compare(&after, &select(before(), |_| true))), [(Faster, Throttled)]);
}

#[test]
fn a_new_neighbor_is_the_culprit_and_comes_after_its_victim() {
    let old = || group("cron", 0.5);
    let victim = service(60.0, 100.0).behind("cron", 0.2).behind("hog", 15.0);
    let comparison = between(
        [service(60.0, 100.0).behind("cron", 0.2), old()],
        [victim, old(), group("hog", 45.0)],
    );
    assert_eq!(kinds(&comparison), [(Slower, State::Preempted), (New, Running)]);
    assert_eq!(comparison.changes[0].culprit.as_deref(), Some("hog"));
}

#[test]
fn a_wait_for_a_back_end_that_is_now_throttled_names_that_root() {
    let mut front = service(60.0, 100.0);
    let (waited, wall) = (nanos(28.0), nanos(28.0));
    front.usage.roots.add(&Root {
        labels: labels("db"),
        state: Throttled,
        waited,
        wall,
        blocked: 0,
    });
    let throttled = group("db", 6.0).spent(Throttled, 30.0, 0.05);
    let comparison = between([service(60.0, 100.0), group("db", 6.0)], [front, throttled]);
    assert_eq!(kinds(&comparison), [(Slower, Throttled), (Slower, Sleeping)]);
    assert_eq!(comparison.changes[1].root.as_deref(), Some("db, which was throttled"));
    assert!((comparison.changes[1].after_share - 0.7).abs() < 1e-9);
}

#[test]
fn a_slower_disk_shows_in_a_workload_that_always_waited_for_it() {
    let reader = |running, each| group("reader", running).spent(IoWait, 60.0 - running, each);
    let comparison = between([reader(6.0, 0.001)], [reader(0.6, 0.011)]);
    assert_eq!(kinds(&comparison), [(Slower, IoWait)]);
    assert!(comparison.text.contains("a wait took 11 ms, up from 1 ms"), "{}", comparison.text);
}

#[test]
fn more_load_is_told_from_more_work_for_each_request() {
    let with_io = |requests: f64| service(60.0, requests).spent(IoWait, 0.06 * requests, 0.001);
    let busier = between([with_io(50.0)], [with_io(150.0)]);
    assert_eq!(kinds(&busier), [(Load, Running)]);
    assert_eq!(
        busier.text,
        "shop had more load: it woke 150 times a second, up from 50, and used 0.30 CPUs, up from 0.10."
    );
    let heavier = between([service(60.0, 50.0)], [service(60.0, 50.0).spent(Running, 12.0, 0.004)]);
    assert_eq!(kinds(&heavier), [(Work, Running)]);
}

#[test]
fn a_canary_is_compared_with_one_of_its_siblings_and_not_with_their_sum() {
    let pods = |throttled| {
        let canary = in_pod("canary", service(60.0, 100.0).spent(Throttled, throttled, 0.05));
        let siblings = ["a", "b", "c"].map(|pod| in_pod(pod, service(60.0, 100.0)));
        let all: Vec<_> = siblings.into_iter().chain([canary]).collect();
        let is_canary = |subject: &Subject| subject.labels.get(Dimension::Pod) == "canary";
        compare_workloads(&select(all.clone(), |it| !is_canary(it)), &select(all, is_canary))
    };
    assert_eq!(pods(0.0).text, "Nothing differs much.");
    assert_eq!(kinds(&pods(6.0)), [(Slower, Throttled)]);
}

#[test]
fn no_data_does_not_read_as_no_change() {
    let (some, none) = (select(vec![service(60.0, 1.0)], |_| true), Window::default());
    let text = compare(&Profile::of(&none, |_| true), &some).text;
    assert_eq!(text, "There is nothing to compare, as nothing was recorded in the baseline.");
}
