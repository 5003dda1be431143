//! Windows whose right findings are known.

use std::sync::Arc;

use State::{Blocked, IoWait, Preempted, Running, Sleeping, Throttled, Woken};
use schedmon_common::culprit::Cause;
use schedmon_common::{Nanos, State, buckets};

use super::finding::Kind;
use super::*;
use crate::groups::{Circumstance, Dimension, GroupId, Labels, NamedWait, Usage};

pub fn nanos(seconds: f64) -> Nanos {
    (seconds * 1e9).round() as Nanos
}

pub fn labels(name: &str) -> Arc<Labels> {
    let value = |dimension| if dimension == Dimension::Process { name } else { "" }.into();
    Arc::new(Labels::from_fn(value))
}

/// A live group that ran for so many seconds of a minute.
pub fn group(name: &str, running: f64) -> Subject {
    let usage = Usage { end: nanos(60.0), ..Usage::default() };
    let (id, labels, threads) = (GroupId(1), labels(name), [1, 0, 0, 0, 0, 0, 0, 0]);
    Subject {
        id,
        labels,
        usage,
        threads,
        longest_open: [0; _],
        is_kernel: false,
        limits: Vec::new(),
        ended: None,
    }
    .spent(Running, running, 0.001)
}

impl Subject {
    /// Adds `seconds` in `state`, in intervals of `each` seconds.
    pub(super) fn spent(mut self, state: State, seconds: f64, each: f64) -> Self {
        let counters = &mut self.usage.counters;
        counters.time[state as usize] += u128::from(nanos(seconds));
        let histogram = &mut counters.histograms[state as usize];
        histogram.sum += u128::from(nanos(seconds));
        histogram.add(buckets::index(nanos(each)), (seconds / each).ceil() as u64);
        self
    }

    /// Adds waits of 3 ms for another group, or for its own threads.
    pub(super) fn behind(mut self, name: &str, seconds: f64) -> Self {
        let (labels, wait) = (labels(name), u128::from(nanos(seconds)));
        let cause = if labels == self.labels { Cause::Own } else { Cause::Neighbor };
        self.usage.counters.causes[cause as usize] += wait;
        if cause == Cause::Neighbor {
            self.usage.culprits.push(NamedWait { cause, labels, wait });
        }
        self.spent(Preempted, seconds, 0.003)
    }

    /// Puts all its run-queue waits so far under one circumstance.
    pub(super) fn when(mut self, circumstance: Circumstance) -> Self {
        let wait = nanos(self.time(&[Woken, Preempted]));
        self.usage.counters.circumstances[circumstance as usize] = wait.into();
        self
    }

    fn periodic(self) -> Self {
        self.spent(Sleeping, 50.0, 0.05)
    }
}

pub fn judge(subjects: Vec<Subject>) -> Vec<(String, Finding)> {
    let window = Window { subjects, max_groups: 64, ..Window::default() };
    let names = window.subjects.iter().map(|it| crate::groups::Named::new(&it.labels).name);
    names.zip(findings(&window)).collect()
}

pub fn alone(subject: Subject) -> (Kind, String) {
    let (_, Finding { kind, text, .. }) = judge(vec![subject]).remove(0);
    (kind, text)
}

/// Such as "a:Contended hog:Cause", in the order of their ranks.
pub fn ranking(subjects: Vec<Subject>) -> String {
    let mut all = judge(subjects);
    all.retain(|(_, finding)| finding.rank.is_some());
    all.sort_by_key(|(_, finding)| finding.rank);
    all.iter().map(|(name, it)| format!("{name}:{:?}", it.kind)).collect::<Vec<_>>().join(" ")
}

#[test]
fn nothing_is_said_of_the_time_of_a_group_that_ended_before_the_window() {
    let ended = Some(crate::model::Moment::default());
    let gone = Subject { usage: Usage::default(), ended, ..group("gone", 0.0) };
    assert_eq!(alone(gone), (Kind::Ended, "It has ended.".into()));
}

#[test]
fn sleeping_threads_do_not_dilute_a_wait() {
    let capped = group("capped", 38.0).spent(Throttled, 62.0, 0.06).spent(Sleeping, 9000.0, 1.0);
    let text = "Throttled 62 % of the time awake by a CPU limit.";
    assert_eq!(alone(capped), (Kind::Throttled, text.into()));
}

#[test]
fn every_notable_wait_is_named_and_the_worst_comes_first() {
    let both = group("a", 3.9).behind("b", 4.5).behind("c", 1.5).spent(IoWait, 10.0, 0.05);
    let text = "Waited for I/O 50 % of the time that it was awake. \
                Waited for a CPU 30 % of it; 75 % of that wait was behind b.";
    assert_eq!(alone(both.spent(Blocked, 0.1, 0.05)), (Kind::IoWait, text.into()));
}

#[test]
fn the_victims_come_first_though_the_hog_waits_for_as_many_seconds() {
    let mut hog = group("hog", 48.0);
    let mut all = Vec::new();
    for (name, wait) in [("a", 2.5), ("b", 3.0), ("c", 2.0), ("d", 2.8)] {
        hog = hog.behind(name, 3.0);
        all.push(group(name, 3.0).behind("hog", wait).periodic());
    }
    all.insert(0, hog);
    let (_, cause) = judge(all).remove(0);
    assert_eq!((cause.kind, cause.rank), (Kind::Cause, Some(5)));
    assert_eq!(cause.text, "Made b, d, a and c wait for 10 s, while it used 0.80 CPUs.");
}

#[test]
fn a_victim_names_the_hog_before_a_fellow_victim() {
    let all = vec![
        group("tiny", 1.0).behind("web", 1.2).behind("hog", 0.8).periodic(),
        group("web", 6.0).behind("hog", 6.0).behind("tiny", 0.1).periodic(),
        group("hog", 53.0).behind("web", 6.0).behind("tiny", 1.0),
    ];
    let (_, Finding { text, remedy, .. }) = judge(all).remove(0);
    assert!(text.ends_with("40 % of that wait was behind hog."), "{text}");
    assert!(remedy.unwrap().ends_with("move hog."));
}

#[test]
fn a_hog_s_many_threads_do_not_make_it_the_victim() {
    let hog = |wait| group("hog", 30.0).behind("hog", 210.0).behind("web", wait);
    let light = group("web", 1.0).behind("hog", 1.0).when(Circumstance::CpusFull).periodic();
    assert_eq!(ranking(vec![hog(8.0), light]), "web:Contended hog:Cause");
    let spinning = group("web", 30.0).behind("hog", 30.0);
    assert_eq!(ranking(vec![hog(240.0), spinning]), "web:Contended hog:Cause");
}

#[test]
fn equals_are_both_victims_unless_only_one_of_them_ever_sleeps() {
    let pair = || [group("a", 29.0).behind("b", 31.0), group("b", 31.0).behind("a", 29.0)];
    assert_eq!(ranking(pair().into()), "a:Contended b:Contended");
    let [hog, service] = pair();
    assert_eq!(ranking(vec![hog, service.periodic()]), "b:Contended a:Cause");
}

#[test]
fn one_that_suffers_more_than_it_causes_stays_a_victim() {
    let all = vec![
        group("hog", 50.0).behind("web", 9.0),
        group("web", 9.0).behind("hog", 40.0).behind("cron", 0.5).periodic(),
        group("cron", 0.5).behind("web", 1.0).when(Circumstance::CpusFull).periodic(),
    ];
    assert_eq!(ranking(all), "web:Contended cron:Contended hog:Cause");
}

#[test]
fn a_light_workload_is_a_victim_on_full_cpus_and_not_by_chance() {
    let light = || group("light", 0.18).behind("hog", 0.18).periodic();
    let text = "Waited for a CPU 50 % of the time that it was awake; 100 % of that wait was behind \
                hog. The CPUs that it may use were full.";
    assert_eq!(alone(light().when(Circumstance::CpusFull)), (Kind::Contended, text.into()));
    let text = "Ran 50 % of the time that it was awake. It lost only 180 ms in all.";
    assert_eq!(alone(light()), (Kind::Fine, text.into()));
}

#[test]
fn small_losses_add_up() {
    let nibbled = group("a", 64.0).behind("b", 9.0).spent(Throttled, 9.2, 0.05);
    let text = "Lost 36 % of the time that it was awake. \
                Throttled 9 % of the time awake by a CPU limit. \
                Waited for a CPU 9 % of it; 100 % of that wait was behind b. \
                Waited for I/O 9 % of it. Blocked in the kernel 9 % of it.";
    let nibbled = nibbled.spent(IoWait, 8.95, 0.05).spent(Blocked, 8.85, 0.05);
    assert_eq!(alone(nibbled), (Kind::Throttled, text.into()));
}

#[test]
fn one_stall_is_a_finding_whatever_its_share() {
    let busy = || group("busy", 240.0).behind("b", 8.0);
    assert_eq!(alone(busy()).0, Kind::Fine);
    let text = "Blocked in the kernel 2 % of the time that it was awake. One wait lasted 5.0 s.";
    assert_eq!(alone(busy().spent(Blocked, 5.0, 5.0)), (Kind::Blocked, text.into()));
    let mut stuck = busy().spent(IoWait, 3.0, 0.001);
    stuck.longest_open[IoWait as usize] = nanos(3.0);
    assert!(alone(stuck).1.ends_with("One wait has lasted 3.0 s so far."));
}

#[test]
fn a_healthy_server_s_brief_waits_are_no_finding() {
    let server = group("db", 20.0).spent(Woken, 12.0, 0.000_05).spent(IoWait, 18.0, 0.000_4);
    let text = "Ran 40 % of the time that it was awake. Its waits for a CPU were brief, and there \
                were CPUs to spare. Its waits for I/O were brief.";
    assert_eq!(alone(server.when(Circumstance::Brief)), (Kind::Fine, text.into()));
    assert_eq!(alone(group("dd", 5.0).spent(IoWait, 55.0, 0.000_4)).0, Kind::IoWait);
}

#[test]
fn work_that_asked_to_come_last_is_no_victim_and_makes_no_cause() {
    let batch = group("batch", 1.0).behind("web", 55.0).spent(Preempted, 4.0, 4.0);
    let web = || group("web", 55.0).behind("batch", 1.0);
    assert_eq!(ranking(vec![batch.when(Circumstance::LowPriority), web()]), "");
    // A nice level counts only within a cgroup, so such work can still do harm.
    let batch = group("batch", 30.0).behind("web", 30.0).when(Circumstance::LowPriority);
    let web = group("web", 30.0).behind("batch", 30.0);
    assert_eq!(ranking(vec![batch, web]), "web:Contended batch:Cause");
}

#[test]
fn an_idle_machine_has_no_findings() {
    let kernel = |subject| Subject { is_kernel: true, ..subject };
    let mut command = Subject { threads: [0; _], ..group("ls", 0.02).behind("sh", 0.03) };
    command.usage.end = nanos(1.0);
    let all = vec![
        group("sleeper", 0.001).spent(Woken, 0.009, 0.003).when(Circumstance::CpusFull),
        group("logger", 0.05).spent(IoWait, 0.3, 0.02),
        kernel(group("jbd2", 0.1).spent(IoWait, 2.0, 0.02)),
        group("empty", 0.0),
        command,
    ];
    assert_eq!(ranking(all), "");
    assert_eq!(alone(group("empty", 0.0)).0, Kind::Idle);
}

#[test]
fn neither_a_kernel_worker_nor_a_trivial_victim_outranks_a_throttled_container() {
    let worker = Subject { is_kernel: true, ..group("kworker", 0.1).behind("x", 50.0) };
    let trivial = group("cron", 0.01).behind("x", 0.2).when(Circumstance::CpusFull);
    let container = group("app", 3.0).spent(Throttled, 2.0, 0.05);
    assert_eq!(
        ranking(vec![worker, trivial, container]),
        "app:Throttled cron:Contended kworker:Contended"
    );
}

#[test]
fn the_overflow_says_what_it_is_and_comes_last() {
    let capped = |name| group(name, 6.0).spent(Throttled, 54.0, 0.09);
    let other = || Subject { id: GroupId::OTHER, threads: [25; _], ..capped("(other)") };
    assert_eq!(ranking(vec![other(), capped("app")]), "app:Throttled (other):Overflow");
    let (_, Finding { text, remedy, .. }) = judge(vec![other()]).remove(0);
    assert!(text.contains("--max-groups is 64. It has 200 threads now."), "{text}");
    assert!(remedy.unwrap().starts_with("Raise --max-groups"));
}
