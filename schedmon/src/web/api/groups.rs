//! `/api/v1/groups`: what each group did in a window, or since it appeared.

use clap::ValueEnum;
use schedmon_common::State;
use serde::Serialize;

use super::Api;
use super::finding::{self, Culprit, Finding};
use super::json::{ByState, Intervals, Named, seconds};
use super::query::{Key, Page, Query};
use crate::groups::{Dimension, Group, GroupId};
use crate::web::history::Usage;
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
    threads: ByState<u32>,
    longest_open: ByState<f64>,
    migrations: u64,
    runqueue: Intervals,
    culprits: Vec<Culprit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    histograms: Option<ByState<Option<Intervals>>>,
}

pub fn answer(api: &Api, mut query: Query) -> Result<Page<Summary>, Refusal> {
    let mut wanted = Vec::new();
    for &dimension in Dimension::value_variants() {
        wanted.extend(query.text(dimension.name())?.map(|value| (dimension, value)));
    }
    let (id, search, window) = (query.number("group")?, query.search()?, query.window()?);
    let histograms = query.choice("histograms", &[("true", true), ("false", false)])?;
    let sort = query.choice("sort", &SORTS)?.unwrap_or(Sort::Waiting);
    let mut pager = query.finish_paged(sort == Sort::Name)?;
    let matches = |group: &&Group| {
        let label = |wanted| group.labels.iter().find(|&(dimension, _)| dimension == wanted);
        id.is_none_or(|id| group.id == GroupId(id))
            && wanted.iter().all(|(key, value)| label(*key).map_or("", |label| label.1) == value)
            && search.finds(group.labels.iter().map(|(_, value)| value))
    };

    let tracks = window.map(|_| api.tracks()).transpose()?;
    let snapshot =
        tracks.as_ref().map_or_else(|| api.snapshot(), |tracks| Ok(tracks.latest.clone()))?;
    let usage = |group: &Group| match tracks.as_ref().zip(window) {
        Some((tracks, window)) => {
            Usage::sum(tracks.groups.get(&group.id).map_or(&[], |track| track.last(window)))
        }
        None => Usage::of(group, None, group.born_at.max(api.started), snapshot.at),
    };
    for group in snapshot.groups.iter().filter(matches) {
        pager.offer(sort.key(group, &usage(group)), group.id.0, group);
    }
    Ok(pager.page(snapshot.at, |group| summary(group, &usage(group), histograms == Some(true))))
}

impl Sort {
    /// Time counts per second of the window, so that a newcomer's rank does not wait for it to age.
    fn key(self, group: &Group, usage: &Usage) -> Key {
        let time = usage.counters.time.map(seconds);
        let rate = |time: f64| time / seconds(usage.end - usage.start).max(1e-9);
        Key::Number(match self {
            Self::Waiting => rate(finding::waiting(&time)),
            Self::Running => rate(time[State::Running as usize]),
            Self::Throttled => finding::share(&time, &[State::Throttled]),
            Self::P99 => Intervals::runqueue(&usage.counters, false).p99.unwrap_or(0.0),
            Self::Culprit => {
                finding::culprits(usage).first().map_or(0.0, |worst| rate(worst.seconds))
            }
            Self::Threads => group.threads.iter().sum::<u32>().into(),
            Self::Name => return Key::Text(Named::new(&group.labels).name.to_lowercase()),
        })
    }
}

fn summary(group: &Group, usage: &Usage, with_histograms: bool) -> Summary {
    let (time, window) = (usage.counters.time.map(seconds), seconds(usage.end - usage.start));
    let culprits = finding::culprits(usage);
    let histogram = |state| Some(Intervals::new(usage.counters.histogram(state)?, true));
    Summary {
        id: group.id,
        named: Named::new(&group.labels),
        finding: Finding::new(&time, window, culprits.first()),
        seconds: window,
        time: ByState(time),
        threads: ByState(group.threads),
        longest_open: ByState(group.longest_open.map(seconds)),
        migrations: usage.counters.migrations,
        runqueue: Intervals::runqueue(&usage.counters, false),
        culprits,
        histograms: with_histograms.then(|| ByState::new(histogram)),
    }
}
