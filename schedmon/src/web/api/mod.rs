//! `/api/v1`: the daemon's numbers as JSON. The page uses nothing else.

mod disks;
mod findings;
mod groups;
mod json;
mod query;
mod search;
mod steps;
mod tasks;
mod waits;

use std::ops::Range;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::Uri;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::{MethodRouter, get};
use nix::unistd::{SysconfVar, gethostname, sysconf};
use schedmon_common::{Nanos, buckets};
use serde::Serialize;

use self::json::seconds;
use self::query::Query;
use super::history::{self, History, Step, Tracks};
use super::refusal::Refusal;
use super::response_budget::ResponseBudget;
use super::serial_queue::SerialQueue;
use crate::explain::{Subject, Window};
use crate::groups::slow::SlowWaits;
use crate::groups::{Group, Monitor, Snapshot, Usage};
use crate::model::Moment;
use crate::text::printable;

const RESPONSE_BYTES: usize = 4 << 20;
/// An answer may be as old as this many times the cost of a poll, within these bounds. However
/// many pages are open, their polls then take a hundredth of a CPU at most.
const AGE_PER_COST: u32 = 100;
const MAX_AGE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(20));

struct Api {
    monitor: Arc<Monitor>,
    slow: Arc<SlowWaits>,
    history: Option<Arc<History>>,
    started: Nanos,
    queue: SerialQueue,
    budget: ResponseBudget,
}

pub fn routes(monitor: Arc<Monitor>, slow: Arc<SlowWaits>, with_history: bool) -> Result<Router> {
    let api = Api {
        started: monitor.latest().at,
        history: with_history.then(|| History::start(monitor.clone())).transpose()?,
        monitor,
        slow,
        queue: SerialQueue::default(),
        budget: ResponseBudget::new(RESPONSE_BYTES),
    };
    Ok(Router::new()
        .route("/status", route(status))
        .route("/findings", route(findings::answer))
        .route("/groups", route(groups::answer))
        .route("/tasks", route(tasks::answer))
        .route("/waits", route(waits::answer))
        .route("/history", route(steps::answer))
        .with_state(Arc::new(api)))
}

fn route<T: Serialize + 'static>(
    answer: fn(&Api, Query) -> Result<T, Refusal>,
) -> MethodRouter<Arc<Api>> {
    get(async move |State(api): State<Arc<Api>>, uri: Uri| {
        let query = Query::of(&uri)?;
        let permit = api.queue.enter().await?;
        api.budget.make_room().await;
        let encode = move || {
            let mut text = serde_json::to_vec(&answer(&api, query)?).context("no JSON")?;
            text.push(b'\n');
            Ok(api.budget.hold(text))
        };
        let headers = [
            (CONTENT_TYPE, "application/json"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-store"),
        ];
        Ok::<_, Refusal>((headers, permit.run(encode).await?.into_body()))
    })
}

impl Api {
    fn max_age(&self) -> Duration {
        (self.monitor.poll_cost() * AGE_PER_COST).clamp(MAX_AGE.0, MAX_AGE.1)
    }

    fn snapshot(&self) -> Result<Arc<Snapshot>> {
        self.monitor.snapshot(self.max_age())
    }

    /// What every group did in the last `length`, or since it appeared, and the time that covers.
    fn window(&self, length: Option<Nanos>) -> Result<(Range<Nanos>, Window), Refusal> {
        let window = |snapshot: &Snapshot, usage: &dyn Fn(&Group) -> Usage| Window {
            subjects: snapshot.groups.iter().map(|it| Subject::new(it, usage(it))).collect(),
            max_groups: snapshot.max_groups,
            lost_to: snapshot.lost_to.clone(),
        };
        let Some(length) = length else {
            let snapshot = self.snapshot()?;
            let usage = |it: &Group| Usage::of(it, None, it.born_at.max(self.started), snapshot.at);
            return Ok((self.started..snapshot.at, window(&snapshot, &usage)));
        };
        let tracks = self.tracks()?;
        let usage = |group: &Group| {
            Step::sum(tracks.groups.get(&group.id).map_or(&[], |track| track.last(length)))
        };
        let end = tracks.latest.at;
        let start = tracks.node.last(length).first().map_or(end, |step| step.start);
        Ok((start..end, window(&tracks.latest, &usage)))
    }

    fn tracks(&self) -> Result<MutexGuard<'_, Tracks>, Refusal> {
        let off = || Refusal::not_found("there is no history, as --web.disable-history is set");
        Ok(self.history.as_ref().ok_or_else(off)?.up_to(self.snapshot()?))
    }
}

#[derive(Serialize)]
struct Status {
    version: &'static str,
    hostname: String,
    cpus: Option<i64>,
    started: Moment,
    history: Option<HistoryStatus>,
    /// The upper bound of each bucket but the last, which has none.
    bucket_bounds: Vec<f64>,
}

#[derive(Serialize)]
struct HistoryStatus {
    seconds: f64,
    bytes: usize,
}

fn status(api: &Api, query: Query) -> Result<Status, Refusal> {
    query.finish()?;
    let history = api.history.as_ref().map(|history| HistoryStatus {
        seconds: seconds(history::SPAN),
        bytes: history.up_to(api.monitor.latest()).bytes(),
    });
    Ok(Status {
        version: env!("CARGO_PKG_VERSION"),
        hostname: printable(gethostname().unwrap_or_default().as_encoded_bytes()).into(),
        cpus: sysconf(SysconfVar::_NPROCESSORS_ONLN).unwrap_or_default(),
        started: Moment::at(api.started),
        history,
        bucket_bounds: json::bucket_ends().map(buckets::bound).collect(),
    })
}
