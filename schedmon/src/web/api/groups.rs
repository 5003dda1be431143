//! `/api/v1/groups`: what each group did in a window, or since it appeared.

use std::collections::BTreeMap;

use schedmon_common::State;
use schedmon_common::lost::LostTo;
use serde::Serialize;

use super::Api;
use super::disks::Disk;
use super::json::{ByState, Intervals, Reasons, reasons, seconds};
use super::query::{Key, Page, Query};
use crate::explain::{self, Advice, Basis, Culprit, Finding, Subject, WAITING};
use crate::groups::{GroupId, Named};
use crate::web::refusal::Refusal;

#[derive(Clone, Copy, PartialEq)]
enum Sort {
    Waiting,
    Running,
    Throttled,
    P99,
    Culprit,
    Threads,
    Name,
}

const SORTS: [(&str, Sort); 7] = [
    ("waiting", Sort::Waiting),
    ("running", Sort::Running),
    ("throttled", Sort::Throttled),
    ("p99", Sort::P99),
    ("culprit", Sort::Culprit),
    ("threads", Sort::Threads),
    ("name", Sort::Name),
];

#[derive(Serialize)]
pub struct Summary {
    id: GroupId,
    #[serde(flatten)]
    named: Named,
    finding: Finding,
    /// How long a time the numbers cover.
    seconds: f64,
    time: ByState<f64>,
    /// The parts of `running` that the kernel lets us measure.
    running_lost: BTreeMap<&'static str, f64>,
    reasons: Reasons,
    threads: ByState<u32>,
    longest_open: ByState<f64>,
    migrations: u64,
    runqueue: Intervals,
    culprits: Vec<Culprit>,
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

pub fn answer(api: &Api, mut query: Query) -> Result<Page<Summary>, Refusal> {
    let (filter, length) = (query.groups(api)?, query.window()?);
    let histograms = query.choice("histograms", &[("true", true), ("false", false)])?;
    let sort = query.choice("sort", &SORTS)?.unwrap_or(Sort::Waiting);
    let mut pager = query.finish_paged(sort == Sort::Name)?;
    // One group's finding depends on the others, so the filter comes last.
    let (span, window) = api.window(length)?;
    for (group, finding) in window.subjects.iter().zip(explain::findings(&window)) {
        if filter.admits(group.id, &group.labels) {
            pager.offer(sort.key(group), group.id.0, (group, finding));
        }
    }
    Ok(pager.page(span.end, |(group, finding)| {
        summary(group, finding, &window.lost_to, histograms == Some(true))
    }))
}

impl Sort {
    /// Time counts per second of the window, so that a newcomer's rank does not wait for it to age.
    fn key(self, group: &Subject) -> Key {
        let usage = &group.usage;
        Key::Number(match self {
            Self::Waiting => group.time(&WAITING) / group.span(),
            Self::Running => group.time(&[State::Running]) / group.span(),
            Self::Throttled => group.time(&[State::Throttled]) / group.awake(),
            Self::P99 => Intervals::runqueue(&usage.counters, false).p99.unwrap_or(0.0),
            Self::Culprit => {
                explain::culprits(usage).first().map_or(0.0, |worst| worst.seconds / group.span())
            }
            Self::Threads => group.thread_count().into(),
            Self::Name => return Key::Text(Named::new(&group.labels).name.to_lowercase()),
        })
    }
}

fn summary(
    group: &Subject,
    finding: Finding,
    lost_to: &[LostTo],
    with_histograms: bool,
) -> Summary {
    let counters = &group.usage.counters;
    let histogram = |state| Some(Intervals::new(counters.histogram(state)?, true));
    Summary {
        id: group.id,
        named: Named::new(&group.labels),
        finding,
        seconds: group.span(),
        time: ByState(counters.time.map(seconds)),
        running_lost: lost_to
            .iter()
            .map(|&to| (to.name(), seconds(counters.lost.to(to))))
            .collect(),
        reasons: reasons(counters),
        threads: ByState(group.threads),
        longest_open: ByState(group.longest_open.map(seconds)),
        migrations: counters.migrations,
        runqueue: Intervals::runqueue(counters, false),
        culprits: explain::culprits(&group.usage),
        quota: Quota::of(group),
        disks: Disk::all(&counters.disks),
        disk_culprits: explain::disk_culprits(&group.usage),
        histograms: with_histograms.then(|| ByState::new(histogram)),
    }
}
