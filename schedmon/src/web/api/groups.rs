//! `/api/v1/groups`: what each group did in a window, or since it appeared.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use schedmon_common::State;
use serde::Serialize;

use super::Api;
use super::disks::Disk;
use super::json::{ByState, Intervals, Reasons, reasons, seconds};
use super::query::{Key, Page, Query};
use crate::explain::{self, Advice, Basis, Culprit, Finding, Subject, WAITING, Window};
use crate::groups::{GroupId, Named, Usage};
use crate::history::{Coverage, Past, Span};
use crate::model::Moment;
use crate::web::refusal::Refusal;

#[derive(Clone, Copy, PartialEq)]
enum Sort {
    Waiting,
    Running,
    Throttled,
    P99,
    Longest,
    Culprit,
    Threads,
    Name,
}

const SORTS: [(&str, Sort); 8] = [
    ("waiting", Sort::Waiting),
    ("running", Sort::Running),
    ("throttled", Sort::Throttled),
    ("p99", Sort::P99),
    ("longest", Sort::Longest),
    ("culprit", Sort::Culprit),
    ("threads", Sort::Threads),
    ("name", Sort::Name),
];

#[derive(Serialize)]
pub struct Groups {
    #[serde(flatten)]
    page: Page<Summary>,
    #[serde(flatten)]
    coverage: Coverage,
}

#[derive(Serialize)]
struct Summary {
    id: GroupId,
    #[serde(flatten)]
    named: Named,
    finding: Finding,
    /// How long a time the numbers cover.
    seconds: f64,
    /// When it was last seen, if it has no thread left.
    ended: Option<Moment>,
    time: ByState<f64>,
    /// The parts of `running` that the kernel lets us measure.
    running_lost: BTreeMap<&'static str, f64>,
    reasons: Reasons,
    threads: ByState<u32>,
    longest_open: ByState<f64>,
    longest_wait_seconds: f64,
    migrations: u64,
    runqueue: Intervals,
    culprits: Vec<Culprit>,
    cpu: explain::Entitlement,
    quota: Option<Quota>,
    disks: Vec<Disk>,
    disk_culprits: Vec<Culprit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    histograms: Option<ByState<Option<Intervals>>>,
}

/// The tightest limit above a group. The advice is for all tasks under that limit.
#[derive(Serialize)]
struct Quota {
    cgroup: String,
    limit_cpus: f64,
    period_seconds: f64,
    enough_cpus: Option<f64>,
    /// `enough_cpus` is only a lower bound.
    at_least: bool,
}

impl Quota {
    fn of(group: &Subject) -> Option<Self> {
        let limit = group.limits.first()?;
        let advice = Advice::new(group, limit);
        Some(Self {
            cgroup: limit.path.to_string(),
            limit_cpus: limit.cpus(),
            period_seconds: seconds(limit.period),
            enough_cpus: advice.map(|advice| f64::from(advice.enough) / 1e3),
            at_least: advice.is_some_and(|advice| advice.basis != Basis::Bursts),
        })
    }
}

pub fn answer(api: &Api, mut query: Query) -> Result<Groups, Refusal> {
    let (filter, span, kind) = (query.groups(api)?, query.span()?, query.finding()?);
    let histograms = query.flag("histograms")?.unwrap_or(false);
    let sort = query.choice("sort", &SORTS)?.unwrap_or(Sort::Waiting);
    let mut pager = query.finish_paged(sort == Sort::Name)?;
    let Past { coverage, mut window } = api.past(span)?;
    let latest = api.monitor.latest();
    if let Some(Span::Last(_)) = span {
        // A group that ended before the window is listed until it expires.
        let known: FxHashSet<_> = window.subjects.iter().map(|subject| subject.id).collect();
        let absent = latest.groups.iter().filter(|group| !known.contains(&group.id));
        window.subjects.extend(absent.map(|group| Subject::new(group, Usage::default())));
    }
    // In a span all rows cover the same time, so that they can be compared and added up.
    let covered = |group: &Subject| if span.is_some() { coverage.seconds } else { group.span() };
    // One group's finding depends on the others, so the filter comes last.
    for (group, finding) in window.subjects.iter().zip(explain::findings(&window)) {
        if filter.admits(group.id, &group.labels) && kind.is_none_or(|it| it == finding.kind) {
            pager.offer(sort.key(group, covered(group)), group.id.0, (group, finding));
        }
    }
    let page = pager.page(latest.at, |(group, finding)| {
        summary(group, finding, (&window, covered(group)), histograms)
    });
    Ok(Groups { page, coverage })
}

impl Sort {
    fn key(self, group: &Subject, seconds: f64) -> Key {
        let usage = &group.usage;
        Key::Number(match self {
            Self::Waiting => group.time(&WAITING) / seconds,
            Self::Running => group.time(&[State::Running]) / seconds,
            Self::Throttled => group.time(&[State::Throttled]) / group.awake(),
            Self::P99 => Intervals::runqueue(&usage.counters, false).p99.unwrap_or(0.0),
            Self::Longest => group.longest(&WAITING).seconds,
            Self::Culprit => {
                explain::culprits(usage).first().map_or(0.0, |worst| worst.seconds / seconds)
            }
            Self::Threads => group.thread_count().into(),
            Self::Name => return Key::Text(Named::new(&group.labels).name.to_lowercase()),
        })
    }
}

fn summary(
    group: &Subject,
    finding: Finding,
    (window, covered): (&Window, f64),
    with_histograms: bool,
) -> Summary {
    let counters = &group.usage.counters;
    let histogram = |state| Some(Intervals::new(counters.histogram(state)?, true));
    Summary {
        id: group.id,
        named: Named::new(&group.labels),
        finding,
        seconds: covered,
        ended: group.ended,
        time: ByState(counters.time.map(seconds)),
        running_lost: window
            .lost_to
            .iter()
            .map(|&to| (to.name(), seconds(counters.lost.to(to))))
            .collect(),
        reasons: reasons(counters),
        threads: ByState(group.threads),
        longest_open: ByState(group.longest_open.map(seconds)),
        longest_wait_seconds: group.longest(&WAITING).seconds,
        migrations: counters.migrations,
        runqueue: Intervals::runqueue(counters, false),
        culprits: explain::culprits(&group.usage),
        cpu: explain::Entitlement::of(group),
        quota: Quota::of(group),
        disks: Disk::all(&counters.disks),
        disk_culprits: explain::disk_culprits(&group.usage),
        histograms: with_histograms.then(|| ByState::new(histogram)),
    }
}
