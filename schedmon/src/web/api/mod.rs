//! `/api/v1`: the daemon's numbers as JSON. The page uses nothing else.

mod changes;
mod cpus;
mod disks;
mod findings;
mod groups;
mod json;
mod query;
mod recordings;
mod search;
mod status;
mod steps;
mod tasks;
mod waits;
mod why;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::Uri;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::{MethodRouter, get};
use schedmon_common::Nanos;
use serde::Serialize;

use self::query::Query;
use super::refusal::Refusal;
use super::response_budget::ResponseBudget;
use super::serial_queue::SerialQueue;
use crate::explain::Window;
use crate::groups::slow::SlowWaits;
use crate::groups::{Monitor, Snapshot};
use crate::history::{Coverage, Feed, History, Past, Span};
use crate::metrics::Contributor;
use crate::os::clock;
use crate::recorder::FlightRecorder;

const RESPONSE_BYTES: usize = 4 << 20;
/// An answer may be as old as this many times the cost of a poll, within these bounds. However
/// many pages are open, their polls then take a hundredth of a CPU at most.
const AGE_PER_COST: u32 = 100;
const MAX_AGE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(20));

struct Api {
    monitor: Arc<Monitor>,
    slow: Arc<SlowWaits>,
    feed: Arc<Feed>,
    recorder: Option<Arc<FlightRecorder>>,
    contributors: Vec<Arc<dyn Contributor>>,
    /// When the first poll began, and a moment by which it had adopted every thread.
    started: Nanos,
    /// The process's CPU time by then. It includes that of whatever ran before the `exec`.
    cpu_time_at_start: Nanos,
    attached: Nanos,
    queue: SerialQueue,
    budget: ResponseBudget,
}

pub fn routes(
    monitor: Arc<Monitor>,
    slow: Arc<SlowWaits>,
    feed: Arc<Feed>,
    recorder: Option<Arc<FlightRecorder>>,
    contributors: Vec<Arc<dyn Contributor>>,
) -> Router {
    let api = Api {
        started: monitor.latest().at,
        cpu_time_at_start: clock::process_cpu_time(),
        attached: clock::monotonic(),
        feed,
        recorder,
        contributors,
        monitor,
        slow,
        queue: SerialQueue::default(),
        budget: ResponseBudget::new(RESPONSE_BYTES),
    };
    Router::new()
        .route("/status", route(status::answer))
        .route("/findings", route(findings::answer))
        .route("/changes", route(changes::answer))
        .route("/groups", route(groups::answer))
        .route("/cpus", route(cpus::answer))
        .route("/tasks", route(tasks::answer))
        .route("/waits", route(waits::answer))
        .route("/history", route(steps::answer))
        .route("/why", route(why::answer))
        .route("/evidence", route_of("application/octet-stream", why::evidence))
        .route("/recordings/{id}", get(recordings::answer))
        .with_state(Arc::new(api))
}

fn route<T: Serialize + 'static>(
    answer: fn(&Api, Query) -> Result<T, Refusal>,
) -> MethodRouter<Arc<Api>> {
    route_of("application/json", move |api, query| {
        let mut text = serde_json::to_vec(&answer(api, query)?).context("no JSON")?;
        text.push(b'\n');
        Ok(text)
    })
}

fn route_of(
    content_type: &'static str,
    answer: impl Fn(&Api, Query) -> Result<Vec<u8>, Refusal> + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<Api>> {
    get(async move |State(api): State<Arc<Api>>, uri: Uri| {
        let query = Query::of(&uri)?;
        let permit = api.queue.enter().await?;
        api.budget.make_room().await;
        let encode = move || Ok(api.budget.hold(answer(&api, query)?));
        let headers = [
            (CONTENT_TYPE, content_type),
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

    /// What every group did in `span`, or else since it appeared.
    fn past(&self, span: Option<Span>) -> Result<Past, Refusal> {
        if let Some(span) = span {
            return Ok(self.history()?.past(span)?);
        }
        let window = Window::since(self.started, &*self.snapshot()?);
        let (from, to, seconds) = (window.period.start, window.period.end, window.seconds());
        Ok(Past { coverage: Coverage { from, to, seconds, ..Coverage::default() }, window })
    }

    /// The history, up to a fresh poll.
    fn history(&self) -> Result<&History, Refusal> {
        if !self.feed.keeps_sums {
            return Err(Refusal::not_found("there is no history, as --web.disable-history is set"));
        }
        Ok(self.feed.up_to(self.snapshot()?))
    }
}
