//! The answer to "why was it slow?", for a selection of tasks in a span of time.
//!
//! It is a pure function of [`Evidence`], so the daemon, a live run and a recording cannot disagree.

mod comparison;
mod condition;
mod evidence;
mod path;
#[cfg(test)]
mod tests;
mod totals;
mod waits;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use schedmon_common::{Reason, State};
use serde::Serialize;

pub use self::comparison::Comparison;
pub use self::condition::{Condition, Verdict};
pub use self::evidence::{Evidence, Scope};
pub use self::path::{Path, PathTime};
use self::totals::Totals;
use self::waits::WorstWaits;
pub use self::waits::weight;
use super::words::{duration, percent};
use super::{
    Cpu, Entitlement, Finding, Headroom, Kind, Subject, WAITING, cpus, findings, headroom,
};
use crate::groups::{GroupId, Named};
use crate::model::{Moment, Period, Wait};

pub const MOST_WAITS: usize = 100;
/// Of a selection that matches more groups, those that were awake the longest are described.
const MOST_WORKLOADS: usize = 100;
/// A span is searched for episodes of this many nanoseconds, if it is at least twice as long.
const EPISODE: u64 = 60_000_000_000;
const MOST_EPISODES: usize = 4;

/// Each of its objects is a line of `why --json`.
#[derive(Serialize)]
pub struct Answer {
    /// The worst comes first, in each of these lists.
    pub findings: Vec<Trouble>,
    pub waits: Vec<Arc<Wait>>,
    /// There are none for the whole machine.
    pub workloads: Vec<Workload>,
    pub summary: Summary,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "finding")]
pub struct Trouble {
    pub id: GroupId,
    #[serde(flatten)]
    pub named: Named,
    #[serde(flatten)]
    pub finding: Finding,
    #[serde(flatten)]
    pub period: Period,
    /// It holds only for that part of the span.
    pub episode: bool,
}

/// A selected group's time, in seconds.
#[derive(Serialize)]
#[serde(tag = "type", rename = "workload")]
pub struct Workload {
    pub id: GroupId,
    #[serde(flatten)]
    pub named: Named,
    /// Its verdict, which for a healthy workload is no finding.
    pub text: String,
    pub time: BTreeMap<&'static str, f64>,
    /// The reasons of all its sleeps, in any state.
    pub reasons: BTreeMap<&'static str, f64>,
    /// These two are over the waits for a CPU, a quota, I/O and the kernel.
    pub p99_wait_seconds: Option<f64>,
    pub longest_wait_seconds: f64,
    pub cpu: Entitlement,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "summary")]
pub struct Summary {
    pub text: String,
    #[serde(flatten)]
    pub period: Period,
    /// The time that was recorded, which leaves out the gaps.
    pub seconds: f64,
    pub gaps: Vec<Period>,
    pub oldest: Option<Moment>,
    /// How many groups were looked at.
    pub workloads: usize,
    pub headroom: Option<Headroom>,
    pub cpus: Vec<Cpu>,
    pub notes: Vec<String>,
}

/// Gives the evidence on a part of the span.
pub type Zoom<'a> = &'a dyn Fn(Period) -> Result<Evidence>;

impl Answer {
    /// It has up to `most_waits` waits of each workload that it names.
    pub fn new(scope: &Scope, zoom: Option<Zoom>, most_waits: Option<usize>) -> Result<Self> {
        let most_waits = most_waits.unwrap_or(if scope.is_machine() { 1 } else { 3 });
        let evidence = scope.evidence;
        let subjects = evidence.window.subjects.iter();
        let mut judged: Vec<_> =
            subjects.zip(findings(&evidence.window)).filter(|(it, _)| scope.has(it)).collect();
        judged.sort_by(|(a, a_finding), (b, b_finding)| {
            let rank = |finding: &Finding| finding.rank.unwrap_or(u32::MAX);
            rank(a_finding).cmp(&rank(b_finding)).then(b.awake().total_cmp(&a.awake()))
        });
        let ranked = judged.iter().filter(|(it, finding)| scope.reports(it, finding));
        let mut troubles: Vec<_> = ranked
            .map(|(it, finding)| Trouble::new(it, finding.clone(), evidence.period))
            .collect();
        let worst = WorstWaits::new(scope);
        if let Some(zoom) = zoom.filter(|_| evidence.seconds() >= 2e-9 * EPISODE as f64) {
            add_episodes(&mut troubles, scope, &worst, zoom)?;
        }
        troubles.sort_by_key(|trouble| trouble.finding.role);
        for (trouble, rank) in troubles.iter_mut().zip(1..) {
            trouble.finding.rank = Some(rank);
        }

        let described = judged.iter().take(if scope.is_machine() { 0 } else { MOST_WORKLOADS });
        let workloads: Vec<_> = described.map(|(it, finding)| Workload::new(it, finding)).collect();
        let waits = if !scope.is_machine() {
            worst.of(workloads.iter().map(|workload| workload.id), most_waits)
        } else if troubles.is_empty() {
            worst.longest().take(most_waits.min(1)).cloned().collect()
        } else {
            let victims = troubles.iter().filter(|trouble| trouble.finding.is_of_victim());
            worst.of(victims.map(|trouble| trouble.id), most_waits)
        };
        let summary = Summary::new(scope, troubles.len(), judged.len());
        Ok(Self { findings: troubles, waits, workloads, summary })
    }
}

/// A bad minute is too small a share of a long span to be a finding. The worst waits tell where to
/// look, so the minute around each is judged by itself.
fn add_episodes(
    troubles: &mut Vec<Trouble>,
    scope: &Scope,
    worst: &WorstWaits,
    zoom: Zoom,
) -> Result<()> {
    let whole = scope.evidence.period;
    let (mut searched, mut episodes) = (Vec::<Period>::new(), Vec::<Trouble>::new());
    for wait in worst.longest() {
        let is_known = |id| troubles.iter().chain(&episodes).any(|it| it.id == id);
        let end = wait.end();
        if wait.group.map(GroupId).is_none_or(is_known) || searched.iter().any(|it| it.holds(end)) {
            continue;
        }
        let minute = whole.part_around(end, EPISODE);
        let part = zoom(minute)?;
        let judged = part.window.subjects.iter().zip(findings(&part.window));
        let found: Vec<_> = judged
            .filter(|(it, finding)| scope.reports(it, finding) && !is_known(it.id))
            .map(|(it, finding)| Trouble {
                episode: true,
                ..Trouble::new(it, finding, part.period)
            })
            .collect();
        episodes.extend(found);
        searched.push(minute);
        if searched.len() == MOST_EPISODES {
            break;
        }
    }
    episodes.sort_by(|a, b| b.finding.severity.total_cmp(&a.finding.severity));
    troubles.append(&mut episodes);
    Ok(())
}

impl Trouble {
    fn new(subject: &Subject, finding: Finding, period: Period) -> Self {
        Self { id: subject.id, named: Named::new(&subject.labels), finding, period, episode: false }
    }
}

impl Workload {
    fn new(subject: &Subject, finding: &Finding) -> Self {
        let totals = Totals::of([subject]);
        let running = percent(subject.time(&[State::Running]) / subject.awake());
        let reason = |reason| totals.time(&Reason::STATES, Some(reason));
        Self {
            id: subject.id,
            named: Named::new(&subject.labels),
            text: match finding.kind {
                Kind::Ended => {
                    format!("Ran {running} of the time that it was awake, and has ended.")
                }
                _ => finding.text.clone(),
            },
            time: State::ALL.map(|state| (state.name(), subject.time(&[state]))).into(),
            reasons: Reason::ALL.map(|it| (it.name(), reason(it))).into(),
            p99_wait_seconds: totals.quantile(&WAITING, 99, 100),
            longest_wait_seconds: totals.longest(&WAITING),
            cpu: Entitlement::of(subject),
        }
    }
}

impl Summary {
    fn new(scope: &Scope, findings: usize, workloads: usize) -> Self {
        let evidence = scope.evidence;
        let length = duration(evidence.seconds());
        let time = if evidence.gaps.is_empty() { length } else { format!("the {length} recorded") };
        let text = match (findings, workloads) {
            (0, 2..) if scope.is_machine() => {
                format!("All was well: none of {workloads} workloads was held up in {time}.")
            }
            (0, _) => format!("No finding in {time}."),
            (1, _) => format!("1 finding in {time}."),
            _ => format!("{findings} findings in {time}."),
        };
        Self {
            text,
            period: evidence.period,
            seconds: evidence.seconds(),
            gaps: evidence.gaps.clone(),
            oldest: evidence.oldest,
            workloads,
            headroom: headroom(&evidence.window),
            cpus: cpus(&evidence.window),
            notes: evidence.notes.iter().cloned().chain(scope.notes()).collect(),
        }
    }
}
