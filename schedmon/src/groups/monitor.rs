//! The books behind a lock, and the thread that keeps them up when nobody asks.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use schedmon_common::Nanos;
use schedmon_common::waits::slow::Settings;

use super::books::{Books, Options, Snapshot};
use super::threads::Thread;
use crate::os::clock;
use crate::probe::waits::SlowProbe;

/// Unasked polls follow renames and cgroup moves, and empty the kernel's tables. They come as
/// often as a thousandth of a CPU pays for, within these bounds.
const POLL_EVERY: (Nanos, Nanos) = (1_000_000_000, 20_000_000_000);
const POLL_COST_FACTOR: Nanos = 1000;
const CHECK_EVERY_MILLIS: u16 = 1000;

/// Keeps the ledger of every thread for as long as it lives. Its methods block.
pub struct Monitor(Mutex<State>);

struct State {
    books: Books,
    latest: Arc<Snapshot>,
    /// The CPU time of the last poll.
    cost: Nanos,
}

impl Monitor {
    /// Attaches and takes the first poll. It starts no thread until [`Self::keep_up`].
    pub fn attach(options: Options) -> Result<Arc<Self>> {
        Ok(Self::attach_with_slow_waits(options, &Settings::OFF)?.0)
    }

    pub fn attach_with_slow_waits(
        options: Options,
        slow: &Settings,
    ) -> Result<(Arc<Self>, SlowProbe)> {
        let (mut books, slow) = Books::attach(options, slow)?;
        let latest = Arc::new(books.poll()?);
        Ok((Arc::new(Self(Mutex::new(State { books, latest, cost: 0 }))), slow))
    }

    pub fn keep_up(self: &Arc<Self>) -> Result<()> {
        let (exits, monitor) = (self.lock().books.probe().exit_signal()?, Arc::downgrade(self));
        thread::Builder::new().name("poll".into()).spawn(move || keep_up(&monitor, &exits))?;
        Ok(())
    }

    /// A snapshot from a poll that began at most `max_age` before this call. Callers that wait
    /// together share one poll.
    pub fn snapshot(&self, max_age: Duration) -> Result<Arc<Snapshot>> {
        Ok(self.refreshed(max_age)?.latest.clone())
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
    pub fn threads(&self, max_age: Duration, visit: impl FnMut(&Thread)) -> Result<Arc<Snapshot>> {
        let state = self.refreshed(max_age)?;
        state.books.threads().filter(|thread| thread.group.is_some()).for_each(visit);
        Ok(state.latest.clone())
    }

    pub(super) fn with_books<T>(&self, look: impl FnOnce(&mut Books) -> T) -> T {
        look(&mut self.lock().books)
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
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn poll(&mut self) -> Result<()> {
        let before = clock::thread_cpu_time();
        self.latest = Arc::new(self.books.poll()?);
        self.cost = clock::thread_cpu_time() - before;
        Ok(())
    }
}

fn keep_up(monitor: &Weak<Monitor>, exits: &OwnedFd) {
    let mut was_failing = false;
    loop {
        let _ = poll(&mut [PollFd::new(exits.as_fd(), PollFlags::POLLIN)], CHECK_EVERY_MILLIS);
        let Some(monitor) = monitor.upgrade() else { return };
        let mut state = monitor.lock();
        let now = clock::monotonic();
        state.books.drain_exits(now);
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
