//! `/api/v1/waits`: the recent slow waits, as their log has them.

use std::sync::Arc;

use super::Api;
use super::json::seconds;
use super::query::{Key, Page, Query};
use crate::groups::GroupId;
use crate::model::Wait;
use crate::os::clock;
use crate::web::refusal::Refusal;

pub fn answer(api: &Api, mut query: Query) -> Result<Page<Arc<Wait>>, Refusal> {
    let (tasks, window) = (query.tasks()?, query.window()?);
    let by_duration = query.choice("sort", &[("time", false), ("duration", true)])?;
    let mut pager = query.finish_paged(false)?;
    let (now, snapshot) = (clock::monotonic(), api.monitor.latest());
    for (id, wait) in (0..).zip(api.slow.recent()) {
        let (task, end) = (&wait.task, wait.end().monotonic);
        if tasks.admits(wait.group.map(GroupId), task.pid.unwrap_or(0), task.tid, wait.state)
            && tasks.search.finds_wait(&wait, &snapshot)
            && window.is_none_or(|window| end + window >= now)
        {
            let key = if by_duration == Some(true) { wait.length } else { end };
            pager.offer(Key::Number(seconds(key)), id, wait);
        }
    }
    Ok(pager.page(now, |wait| wait))
}
