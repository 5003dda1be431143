//! `/api/v1/history`: the node's past, or one group's, step by step.

use std::slice;

use serde::Serialize;

use super::Api;
use super::json::{ByState, Intervals, seconds};
use super::query::{Key, Page, Query};
use crate::groups::{GroupId, Usage};
use crate::model::Moment;
use crate::web::history::{self, SPAN};
use crate::web::refusal::Refusal;

#[derive(Serialize)]
pub struct Step {
    start: Moment,
    seconds: f64,
    time: ByState<f64>,
    runqueue: Intervals,
}

pub fn answer(api: &Api, mut query: Query) -> Result<Page<Step>, Refusal> {
    let (group, window) = (query.number("group")?, query.window()?);
    let mut pager = query.finish_paged(false)?;
    let tracks = api.tracks()?;
    let steps = match group.map(GroupId) {
        None => Some(&tracks.node),
        Some(id) if tracks.latest.group(id).is_some() => tracks.groups.get(&id),
        Some(GroupId(id)) => {
            return Err(Refusal::not_found(format!("there is no group {id}; it may have expired")));
        }
    };
    for step in steps.iter().flat_map(|track| track.last(window.unwrap_or(SPAN))) {
        pager.offer(Key::Number(seconds(step.start)), 0, step);
    }
    Ok(pager.page(tracks.latest.at, |step| {
        let Usage { start, end, counters, .. } = history::Step::sum(slice::from_ref(step));
        Step {
            start: Moment::at(start),
            seconds: seconds(end - start),
            time: ByState(counters.time.map(seconds)),
            runqueue: Intervals::runqueue(&counters, true),
        }
    }))
}
