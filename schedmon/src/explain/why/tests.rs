//! Evidence whose right answer is known.

use schedmon_common::State::{Sleeping, Throttled, Woken};

use super::*;
use crate::explain::Window;
use crate::explain::tests::{group, nanos};
use crate::identity::{Patterns, Selection};
use crate::model::{Chain, ChainEnd, Link, Task};

fn at(seconds: f64) -> Moment {
    Moment { monotonic: nanos(seconds), wall_offset: Some(1_800_000_000_000_000_000) }
}

/// So many seconds of these groups, which are numbered from 1.
fn evidence(seconds: f64, mut subjects: Vec<Subject>, waits: Vec<Wait>) -> Evidence {
    for (subject, id) in subjects.iter_mut().zip(1..) {
        (subject.id, subject.usage.end) = (GroupId(id), nanos(seconds));
    }
    Evidence {
        period: Period { start: at(0.0), end: at(seconds) },
        window: Window { subjects, ..Window::default() },
        waits: waits.into_iter().map(Arc::new).collect(),
        ..Evidence::default()
    }
}

fn wait(group: u64, tid: u32, state: State, start: f64, length: f64) -> Wait {
    let task = Task { tid, pid: Some(tid), name: format!("thread-{tid}") };
    Wait { group: Some(group), ..Wait::new(task, state, at(start), nanos(length)) }
}

/// A sleep that may have been for lack of work, whose waker was in `state` for so long.
fn idle_sleep(tid: u32, length: f64, state: State, of_root: f64) -> Wait {
    let sleep = wait(1, tid, Sleeping, 1.0, length);
    let link = |state, length| Link::new(sleep.task.clone(), state, sleep.start, nanos(length));
    let links = vec![link(Sleeping, length), link(state, of_root)];
    Wait { chain: Some(Chain { links, end: ChainEnd::Root, may_be_idle: true }), ..sleep }
}

fn named(name: &str) -> Selection {
    Selection::new(&Patterns { names: &[name.into()], ..Patterns::default() }).unwrap()
}

fn tids(evidence: &Evidence, selection: &Selection) -> Vec<u32> {
    let answer = Answer::new(&evidence.scope(selection), None, None).unwrap();
    answer.waits.iter().map(|wait| wait.task.tid).collect()
}

#[test]
fn an_idle_sleep_is_never_the_worst_and_is_shown_only_for_its_own_workload() {
    let waits = vec![
        idle_sleep(1, 9.0, Sleeping, 9.0),
        idle_sleep(2, 0.4, Throttled, 0.37),
        wait(1, 3, Woken, 5.0, 0.03),
    ];
    let evidence = evidence(60.0, vec![group("pool", 1.0)], waits);
    assert_eq!(tids(&evidence, &Selection::default()), [3]);
    assert_eq!(tids(&evidence, &named("pool")), [3, 2, 1]);
}

#[test]
fn a_thread_that_has_gone_is_found_by_its_waits_and_gets_only_its_own() {
    let waits = vec![wait(1, 7, Woken, 1.0, 0.01), wait(1, 8, Woken, 2.0, 0.5)];
    let evidence = evidence(60.0, vec![group("java", 1.0), group("cron", 1.0)], waits);
    let by_id = Selection::new(&Patterns { tids: &[7], ..Patterns::default() }).unwrap();
    assert_eq!([tids(&evidence, &by_id), tids(&evidence, &named("thread-7"))], [[7], [7]]);
    assert_eq!(tids(&evidence, &named("java")), [8, 7]);
    let missing = evidence.scope(&named("corn")).no_match(&["corn"]);
    assert!(missing.ends_with("That time has cron and java"), "{missing}");
}

#[test]
fn a_bad_minute_is_found_in_a_good_hour() {
    let app = |running| group("app", running).spent(Throttled, 8.0, 0.08);
    let hour = evidence(3600.0, vec![app(900.0)], vec![wait(1, 1, Throttled, 1000.0, 0.08)]);
    let everybody = Selection::default();
    let scope = hour.scope(&everybody);
    assert!(Answer::new(&scope, None, None).unwrap().findings.is_empty());

    let zoom = |period| Ok(Evidence { period, ..evidence(60.0, vec![app(12.0)], Vec::new()) });
    let answer = Answer::new(&scope, Some(&zoom), None).unwrap();
    let [Trouble { episode: true, finding, period, .. }] = &answer.findings[..] else {
        panic!("no episode")
    };
    assert!(finding.text.starts_with("Throttled 40 %"), "{}", finding.text);
    assert_eq!([period.start, period.end].map(|it| it.monotonic), [970.08, 1030.08].map(nanos));
    assert_eq!(answer.waits.len(), 1);
}

#[test]
fn a_gap_is_not_counted_as_calm() {
    let gaps = vec![Period { start: at(10.0), end: at(50.0) }];
    let evidence = Evidence { gaps, ..evidence(60.0, vec![group("app", 1.0)], Vec::new()) };
    let answer = Answer::new(&evidence.scope(&Selection::default()), None, None).unwrap();
    assert!(answer.summary.text.ends_with("in the 20 s recorded."), "{}", answer.summary.text);
}

#[test]
fn a_path_lists_each_process_once_under_its_main_name() {
    let segment = |pid, name: &str, state, reason, start, length| Link {
        reason,
        ..Link::new(
            Task { tid: pid, pid: Some(pid), name: name.into() },
            state,
            at(start),
            nanos(length),
        )
    };
    let segments = [
        segment(1, "make", State::Running, None, 5.0, 0.1),
        segment(2, "make", Woken, None, 5.1, 0.2),
        segment(2, "sleep", Sleeping, Some(Reason::Timer), 5.3, 0.6),
        segment(1, "make", State::Running, None, 5.9, 0.1),
    ];
    let path = Path::new(1, &segments, true).unwrap();
    let rows = path.processes.iter().map(|it| format!("{} {:.1}", it.name, it.duration_seconds));
    assert_eq!(rows.collect::<Vec<_>>(), ["make 0.2", "sleep 0.8"]);
    assert_eq!(
        path.text,
        "The critical path of make took 1.0 s: 60 % on timers, 20 % running and 20 % waiting for a CPU."
    );
}

#[test]
fn schedmon_is_a_victim_only_to_someone_who_asks_about_it() {
    let own = group("schedmon", 1.0).spent(Throttled, 8.0, 0.08);
    let evidence = evidence(60.0, vec![own], vec![wait(1, 1, Throttled, 1.0, 0.08)]);
    let counts = [Selection::default(), named("schedmon")].map(|selection| {
        let answer = Answer::new(&evidence.scope(&selection), None, None).unwrap();
        (answer.findings.len(), answer.waits.len())
    });
    assert_eq!(counts, [(0, 0), (1, 1)]);
}
