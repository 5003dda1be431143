//! The daemon's probe and history inside a command, for as long as that runs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use schedmon_common::Nanos;

use super::serve;
use crate::explain::Subject;
use crate::explain::why::Evidence;
use crate::groups::slow::SlowWaits;
use crate::groups::{Dimension, Monitor, Options};
use crate::history::{self, Feed, History, Span};
use crate::identity::{Names, Selection};
use crate::os::{clock, namespace};
use crate::text::printable;

/// A build runs many more programs than a server does.
const MAX_GROUPS: usize = 2048;
const MAX_NEIGHBORS: usize = 8;
const EXPIRY: Duration = Duration::from_mins(5);
/// The gap between polls doubles within these bounds, and they take a fiftieth of a CPU at most.
const POLL_EVERY: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));
const POLL_COST_FACTOR: u32 = 50;

pub fn start_monitor(options: Options) -> Result<(Arc<Monitor>, Arc<SlowWaits>)> {
    let settings = serve::slow::default_settings();
    let (monitor, probe) = Monitor::attach(options, &settings)?;
    monitor.keep_up()?;
    let slow = SlowWaits::start(&settings, None, monitor.clone(), probe)?;
    Ok((monitor, slow))
}

/// It watches every task, as the cause may be any. The selected ones get groups of their own.
pub fn all_tasks(selection: &Selection) -> Options {
    Options {
        group_by: vec![Dimension::Cgroup, Dimension::Process],
        selection: selection.clone(),
        keeps_unselected: true,
        max_groups: MAX_GROUPS,
        max_neighbors: MAX_NEIGHBORS,
        expiry: EXPIRY,
        kubelet_links: Names::KUBELET_LINKS.into(),
        thread_slots: None,
    }
}

/// Starts what adds to the scheduler's tracepoints. Those need fewer privileges and no BTF, so a
/// failure is only a warning.
pub fn beside_tracepoints<T>(start: impl FnOnce() -> Result<T>) -> Option<T> {
    let started = if namespace::has_host_pids() {
        start()
    } else {
        Err(anyhow!("they have the host's ids, and this is another pid namespace"))
    };
    let warn = |error: &anyhow::Error| {
        tracing::warn!("the events will have no throttling, reasons or labels: {error:#}");
    };
    started.inspect_err(warn).ok()
}

pub struct LiveRun {
    pub monitor: Arc<Monitor>,
    feed: Arc<Feed>,
    started: Nanos,
    /// The observer is left out, or it would be its own victim. So is a command while it is held,
    /// when it still has this name.
    own_name: String,
    selection: Selection,
}

impl LiveRun {
    pub fn start(selection: &Selection) -> Result<Self> {
        let (monitor, slow) = start_monitor(all_tasks(selection))?;
        // The run begins here, so that none of the work of attaching is in it.
        let started = monitor.snapshot(Duration::ZERO)?.at;
        let feed = Feed::start(&history::Options::default(), monitor.clone(), slow)?;
        let own_name = printable(nix::sys::prctl::get_name()?.as_bytes()).into_owned();
        Ok(Self { monitor, feed, started, own_name, selection: selection.clone() })
    }

    /// Polls oftener than the daemon would. A limit's demand is measured from the first poll that
    /// sees one of its tasks, and a run may be short.
    pub fn keep_up(&self) -> Result<()> {
        let age = Duration::from_nanos(clock::monotonic() - self.started);
        let gap = (age / 2)
            .clamp(POLL_EVERY.0, POLL_EVERY.1)
            .max(self.monitor.poll_cost() * POLL_COST_FACTOR);
        self.monitor.snapshot(gap).map(drop)
    }

    pub fn history(&self) -> &History {
        &self.feed.history
    }

    /// All that has happened since the start.
    pub fn finish(&self) -> Result<Evidence> {
        let history = self.feed.up_to(self.monitor.snapshot(Duration::ZERO)?);
        let mut evidence = Evidence { oldest: None, ..history.evidence(Span::ALL)? };
        evidence.window.subjects.retain(|Subject { labels, .. }| {
            let is_asked_for = self.selection.command.is_none()
                && !self.selection.is_everybody()
                && labels.are_selected(&self.selection);
            is_asked_for || labels.get(Dimension::Process) != self.own_name
        });
        Ok(evidence)
    }
}
