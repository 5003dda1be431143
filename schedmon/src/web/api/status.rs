//! `/api/v1/status`: the daemon's health, its losses, its own cost, and how far back it remembers.

use std::collections::BTreeMap;

use anyhow::Context;
use nix::unistd::{SysconfVar, gethostname, sysconf};
use schedmon_common::buckets;
use serde::Serialize;

use super::Api;
use super::json::{self, ByState, seconds};
use super::query::Query;
use crate::groups::GroupId;
use crate::history;
use crate::model::Moment;
use crate::os::clock;
use crate::text::printable;
use crate::web::refusal::Refusal;

#[derive(Serialize)]
pub struct Status {
    version: &'static str,
    hostname: String,
    cpus: Option<i64>,
    started: Moment,
    now: Moment,
    /// It has no problems.
    healthy: bool,
    problems: Vec<String>,
    groups: usize,
    max_groups: usize,
    threads: u32,
    /// By reason, since the start.
    losses: BTreeMap<&'static str, u64>,
    cost: Cost,
    thresholds: ByState<Option<f64>>,
    history: Option<history::Status>,
    /// The stalls for which the flight recorder had no budget, room or log, since the start.
    unrecorded_stalls: Option<u64>,
    /// The upper bound of each bucket but the last, which has none.
    bucket_bounds: Vec<f64>,
}

/// That of the process. The eBPF programs run in the time of the tasks that switch.
#[derive(Serialize)]
struct Cost {
    uptime_seconds: f64,
    /// Within that time, so without the loading.
    cpu_seconds: f64,
    resident_bytes: u64,
    /// The CPU time of the last poll.
    poll_seconds: f64,
}

pub fn answer(api: &Api, query: Query) -> Result<Status, Refusal> {
    query.finish()?;
    let mut problems = Vec::new();
    let snapshot = api.snapshot().unwrap_or_else(|error| {
        problems.push(format!("Polls are failing: {error:#}."));
        api.monitor.latest()
    });
    let history = api.feed.up_to(snapshot.clone());
    let history = api.feed.keeps_sums.then(|| history.status()).transpose()?;
    if let Some(disk) = history.as_ref().and_then(|history| history.disk.as_ref()) {
        let describe = |problem| format!("History is not saved in {}: {problem}.", disk.path);
        problems.extend(disk.problem.as_ref().map(describe));
    }
    let mut losses = BTreeMap::new();
    let others = api.contributors.iter().flat_map(|contributor| contributor.losses());
    for (reason, count) in snapshot.losses.iter().copied().chain(others) {
        *losses.entry(reason).or_default() += count;
    }
    let own = procfs::process::Process::myself().and_then(|process| process.stat());
    let own = own.context("cannot read /proc/self/stat")?;
    Ok(Status {
        version: env!("CARGO_PKG_VERSION"),
        hostname: printable(gethostname().unwrap_or_default().as_encoded_bytes()).into(),
        cpus: sysconf(SysconfVar::_NPROCESSORS_ONLN).unwrap_or_default(),
        started: Moment::at(api.started),
        now: Moment::now(),
        healthy: problems.is_empty(),
        problems,
        groups: snapshot.groups.iter().filter(|group| group.id != GroupId::OTHER).count(),
        max_groups: snapshot.max_groups,
        threads: snapshot.groups.iter().flat_map(|group| group.threads).sum(),
        losses,
        cost: Cost {
            uptime_seconds: seconds(clock::monotonic() - api.started),
            cpu_seconds: seconds(clock::process_cpu_time() - api.cpu_time_at_start),
            resident_bytes: own.rss * procfs::page_size(),
            poll_seconds: api.monitor.poll_cost().as_secs_f64(),
        },
        thresholds: json::thresholds(&api.slow.thresholds),
        history,
        unrecorded_stalls: api.recorder.as_ref().map(|recorder| recorder.missed()),
        bucket_bounds: json::bucket_ends().map(buckets::bound).collect(),
    })
}
