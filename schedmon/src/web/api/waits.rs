//! `/api/v1/waits`: the waits that history has kept.

use std::sync::Arc;

use serde::Serialize;

use super::Api;
use super::json::{self, ByState};
use super::query::{Key, Page, Query};
use crate::groups::slow::is_slow;
use crate::groups::{GroupId, Labels};
use crate::history::{Coverage, Detail, Span};
use crate::model::Wait;
use crate::web::refusal::Refusal;

#[derive(Serialize)]
pub struct Waits {
    #[serde(flatten)]
    page: Page<Item>,
    #[serde(flatten)]
    coverage: Coverage,
    /// The slow waits that these groups had besides, in any state.
    dropped: u64,
    /// Where one is `null`, no wait in that state counts as slow.
    thresholds: ByState<Option<f64>>,
}

#[derive(Serialize)]
struct Item {
    /// It stays the same while an open wait grows.
    id: String,
    #[serde(flatten)]
    wait: Arc<Wait>,
    labels: Arc<Labels>,
}

pub fn answer(api: &Api, mut query: Query) -> Result<Waits, Refusal> {
    let (tasks, labels, span) = (query.tasks()?, query.labels(&["pid", "tid"])?, query.span()?);
    let by_duration = query.choice("sort", &[("time", false), ("duration", true)])?;
    let with_short = query.flag("short")?.unwrap_or(matches!(span, Some(Span::Between(..))));
    let mut pager = query.finish_paged(false)?;
    // A sleep that may have been idle is nobody's worst wait. It is shown to those who ask for
    // its group, after the others.
    let with_idle = tasks.is_narrow() || !labels.is_empty();
    let snapshot = api.snapshot()?;
    let wanted = |id, own: &Labels| tasks.admits_group(id) && labels.admits(own);
    let matches = |wait: &Wait, labels: &Labels| {
        let (task, group) = (&wait.task, wait.group.map(GroupId));
        tasks.admits(group, task.pid.unwrap_or(0), task.tid, wait.state)
            && (with_idle || !wait.may_be_idle())
            && (with_short || is_slow(wait, &api.slow.thresholds))
            && tasks.search.finds_wait(wait, labels)
    };
    let history = api.feed.up_to(snapshot.clone());
    let kept = history.waits(span.unwrap_or(Span::ALL), Detail::Matching(&matches), &wanted)?;
    let mut dropped = 0;
    for group in &kept.groups {
        for wait in &group.waits {
            let end = wait.end().wall().unwrap_or_default().as_microsecond() as f64;
            let length = wait.length as f64;
            let length = if wait.may_be_idle() { -length.recip() } else { length };
            let key = if by_duration == Some(true) { length } else { end };
            pager.offer(Key::Number(key), wait.start.monotonic, (wait, &group.labels));
        }
        if !group.waits.is_empty() || tasks.search.finds_labels(&group.labels) {
            dropped += group.dropped;
        }
    }
    let page = pager.page(snapshot.at, |(wait, labels)| Item {
        id: format!("{}-{}-{}", wait.task.tid, wait.state.name(), wait.start.monotonic >> 16),
        wait: wait.clone(),
        labels: labels.clone(),
    });
    let thresholds = json::thresholds(&api.slow.thresholds);
    Ok(Waits { page, coverage: kept.coverage, dropped, thresholds })
}
