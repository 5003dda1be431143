//! `/api/v1/history`: the node's past, or one group's, step by step.

use serde::Serialize;

use super::Api;
use super::json::{ByState, Intervals, seconds};
use super::query::{Key, Page, Query};
use crate::explain::{WAITING, Window};
use crate::groups::{Counters, GroupId};
use crate::history::{Coverage, Span};
use crate::model::Moment;
use crate::web::refusal::Refusal;

#[derive(Serialize)]
pub struct Steps {
    #[serde(flatten)]
    page: Page<Step>,
    #[serde(flatten)]
    coverage: Coverage,
}

#[derive(Serialize)]
struct Step {
    start: Moment,
    seconds: f64,
    time: ByState<f64>,
    runqueue: Intervals,
    /// Of those that ended in it.
    longest_wait_seconds: f64,
}

pub fn answer(api: &Api, mut query: Query) -> Result<Steps, Refusal> {
    let (group, span) = (query.number("group")?.map(GroupId), query.span()?);
    let points = query.points()?;
    let mut pager = query.finish_paged(false)?;
    let (coverage, windows) = api.history()?.series(span.unwrap_or(Span::RECENT), group, points)?;
    let latest = api.monitor.latest();
    let has_group = |window: &Window| group.is_none() || !window.subjects.is_empty();
    let first = windows.iter().position(has_group);
    if let Some(id) = group.filter(|&id| first.is_none() && latest.group(id).is_none()) {
        return Err(Refusal::not_found(format!("there is no group {} in that time", id.0)));
    }
    // A group's steps begin with the group.
    for (index, window) in windows.iter().enumerate().skip(first.unwrap_or(0)) {
        pager.offer(Key::Number(index as f64), 0, window);
    }
    let nothing = Counters::default();
    let page = pager.page(latest.at, |window| {
        let own = window.subjects.first().map_or(&nothing, |subject| &subject.usage.counters);
        let counters = if group.is_some() { own } else { &window.node.counters };
        Step {
            start: window.period.start,
            seconds: window.seconds(),
            time: ByState(counters.time.map(seconds)),
            runqueue: Intervals::runqueue(counters, true),
            longest_wait_seconds: seconds(counters.longest(&WAITING)),
        }
    });
    Ok(Steps { page, coverage })
}
