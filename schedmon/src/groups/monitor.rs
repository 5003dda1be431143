//! The aggregator behind a lock, and the thread that keeps it up when nobody asks.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use schedmon_common::waits::slow::Settings;
use schedmon_common::{GroupHash, Nanos};

use super::aggregator::{Aggregator, Options, Snapshot};
use super::log::LogReader;
use super::threads::Thread;
use crate::model::Workload;
use crate::os::clock;
use crate::probe::waits::SlowProbe;

/// Polls that nobody asks for feed the history and find stuck threads. They are spaced to use at
/// most 0.05 % of a CPU, within these bounds.
const POLL_EVERY: (Nanos, Nanos) = (1_000_000_000, 20_000_000_000);
const POLL_COST_FACTOR: Nanos = 2000;

/// Keeps the ledger of every thread for as long as it lives. Its methods block.
pub struct Monitor {
    state: Mutex<State>,
    log: LogReader,
}

struct State {
    aggregator: Aggregator,
    latest: Arc<Snapshot>,
    /// What the last scrape was given.
    scraped: Option<Arc<Snapshot>>,
    /// The CPU time of the last poll.
    cost: Nanos,
}

impl Monitor {
    /// Attaches and takes the first poll. It starts no thread until [`Self::keep_up`].
    pub fn attach(options: Options, slow: &Settings) -> Result<(Arc<Self>, SlowProbe)> {
        let (mut aggregator, slow) = Aggregator::attach(options, slow)?;
        let (latest, log) = (Arc::new(aggregator.poll(None)?), aggregator.log.clone());
        let state = Mutex::new(State { aggregator, latest, scraped: None, cost: 0 });
        Ok((Arc::new(Self { state, log }), slow))
    }

    pub fn keep_up(self: &Arc<Self>) -> Result<()> {
        self.log.keep_up()?;
        let (reports, monitor) = (self.lock().aggregator.report_signal()?, Arc::downgrade(self));
        thread::Builder::new().name("poll".into()).spawn(move || keep_up(&monitor, &reports))?;
        Ok(())
    }

    /// A snapshot from a poll that began at most `max_age` before this call. Callers that wait
    /// together share one poll.
    pub fn snapshot(&self, max_age: Duration) -> Result<Arc<Snapshot>> {
        Ok(self.refreshed(max_age)?.latest.clone())
    }

    /// A fresh snapshot for a scrape. A dead group whose last values are in it can give way.
    pub fn snapshot_for_scrape(&self, max_age: Duration) -> Result<Arc<Snapshot>> {
        let mut state = self.refreshed(max_age)?;
        state.scraped = Some(state.latest.clone());
        Ok(state.latest.clone())
    }

    /// The last poll's snapshot, however old.
    pub fn latest(&self) -> Arc<Snapshot> {
        self.lock().latest.clone()
    }

    /// The CPU time of the last poll.
    pub fn poll_cost(&self) -> Duration {
        Duration::from_nanos(self.lock().cost)
    }

    /// Visits every selected live thread as of the snapshot that it returns. Polls wait meanwhile.
    pub fn threads(
        &self,
        max_age: Duration,
        mut visit: impl FnMut(&Thread, &Workload, &Snapshot),
    ) -> Result<Arc<Snapshot>> {
        let mut state = self.refreshed(max_age)?;
        let snapshot = state.latest.clone();
        for (thread, workload) in state.aggregator.threads() {
            visit(thread, workload, &snapshot);
        }
        Ok(snapshot)
    }

    /// The workload of a group that the log has at `time`. It polls if none has been since then.
    pub fn workload(&self, group: GroupHash, time: Nanos) -> Option<Arc<Workload>> {
        let mut state = self.lock();
        if state.aggregator.workload(group).is_none() && state.latest.at < time {
            state.poll().ok()?;
        }
        state.aggregator.workload(group).cloned()
    }

    /// Groups that are past a lower `max_groups` keep their places until they expire.
    pub fn set_limits(&self, max_groups: usize, expiry: Duration) {
        self.lock().aggregator.set_limits(max_groups, expiry);
    }

    pub(super) fn with_aggregator<T>(&self, look: impl FnOnce(&mut Aggregator) -> T) -> T {
        look(&mut self.lock().aggregator)
    }

    pub(super) fn log(&self) -> &LogReader {
        &self.log
    }

    fn refreshed(&self, max_age: Duration) -> Result<MutexGuard<'_, State>> {
        let oldest = clock::monotonic().saturating_sub(max_age.as_nanos() as Nanos);
        let mut state = self.lock();
        if state.latest.at < oldest {
            state.poll()?;
        }
        Ok(state)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn poll(&mut self) -> Result<()> {
        let before = clock::thread_cpu_time();
        self.latest = Arc::new(self.aggregator.poll(self.scraped.as_deref())?);
        self.cost = clock::thread_cpu_time() - before;
        Ok(())
    }
}

fn keep_up(monitor: &Weak<Monitor>, reports: &OwnedFd) {
    let (mut was_failing, mut pause_millis) = (false, 100);
    loop {
        let _ = poll(&mut [PollFd::new(reports.as_fd(), PollFlags::POLLIN)], pause_millis);
        let Some(monitor) = monitor.upgrade() else { return };
        let mut state = monitor.lock();
        let now = clock::monotonic();
        let aggregator = &mut state.aggregator;
        aggregator.catch_up(now);
        aggregator.chains.round(&aggregator.log, now);
        pause_millis = aggregator.chains.pause_millis();
        if now - state.latest.at
            >= (state.cost * POLL_COST_FACTOR).clamp(POLL_EVERY.0, POLL_EVERY.1)
        {
            let failure = state.poll().err();
            if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
                tracing::error!("a poll failed: {error:#}");
            }
            was_failing = failure.is_some();
        }
    }
}
