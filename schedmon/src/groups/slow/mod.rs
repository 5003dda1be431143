//! Slow waits: from the kernel's ring, through a limit per group, to the log and the recent list.
//!
//! All of it runs on a thread of its own, and reads nothing of the tasks but what the kernel sent.

mod limit;
mod log;
mod wait;

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{iter, mem, thread};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use schedmon_common::waits::slow::Settings;
use schedmon_common::{Nanos, State};

use self::limit::{Limit, Verdict};
pub use self::log::Destination;
use self::log::Log;
use self::wait::RawWait;
use super::aggregator::Placed;
use super::{GroupId, Monitor};
use crate::model::Wait;
use crate::os::clock;
use crate::probe::waits::SlowProbe;

/// How many waits stay in memory.
const MAX_RECENT: usize = 500;
/// Waits that may be held until their container has its name. Past that, a path has to do.
const MAX_UNNAMED: usize = 256;
/// More than the ring holds, so a round ends even while it refills.
const WAITS_PER_ROUND: usize = 512;
/// A round comes this often, and whenever the ring is filling up.
const ROUND_EVERY_MILLIS: u16 = 1000;
/// A culprit or a waker that no poll has seen yet is worth a new poll, but no oftener than this.
const POLL_GAP: Duration = Duration::from_millis(100);

pub struct SlowWaits {
    monitor: Arc<Monitor>,
    intake: Mutex<Intake>,
    /// Oldest first.
    recent: Mutex<VecDeque<Arc<Wait>>>,
    log: Option<Log>,
    over_limit: AtomicU64,
}

struct Intake {
    probe: SlowProbe,
    unnamed: Vec<RawWait>,
    limit: Limit<(GroupId, State), Wait>,
}

impl SlowWaits {
    pub fn start(
        settings: &Settings,
        destination: Option<Destination>,
        monitor: Arc<Monitor>,
        probe: SlowProbe,
    ) -> Result<Arc<Self>> {
        let ring = probe.signal()?;
        let limit = Limit::new(settings.burst as usize);
        let waits = Arc::new(Self {
            monitor,
            intake: Mutex::new(Intake { probe, unnamed: Vec::new(), limit }),
            recent: Mutex::default(),
            log: destination.map(Log::start).transpose()?,
            over_limit: AtomicU64::new(0),
        });
        let mine = waits.clone();
        thread::Builder::new().name("slow-waits".into()).spawn(move || mine.keep_up(&ring))?;
        Ok(waits)
    }

    /// Newest first.
    pub fn recent(&self) -> Vec<Arc<Wait>> {
        lock(&self.recent).iter().rev().cloned().collect()
    }

    pub fn over_limit(&self) -> u64 {
        self.over_limit.load(Relaxed)
    }

    /// Those that the log did not take.
    pub fn unlogged(&self) -> u64 {
        self.log.as_ref().map_or(0, Log::lost)
    }

    /// Logs what is still held back, before the daemon exits.
    pub fn finish(&self) {
        if let Some(log) = &self.log {
            self.round(true);
            log.drain();
        }
    }

    fn keep_up(&self, ring: &OwnedFd) {
        loop {
            let _ = poll(&mut [PollFd::new(ring.as_fd(), PollFlags::POLLIN)], ROUND_EVERY_MILLIS);
            self.round(false);
        }
    }

    fn round(&self, last: bool) {
        let Intake { probe, unnamed, limit } = &mut *lock(&self.intake);
        let now = clock::monotonic();
        limit.release(now).into_iter().for_each(|wait| self.publish(wait));
        let mut arrived = mem::take(unnamed);
        let records = iter::from_fn(|| probe.take()).take(WAITS_PER_ROUND);
        arrived.extend(records.map(|record| RawWait { record, details: None }));
        for raw in arrived.iter_mut().filter(|it| it.state().is_runqueue() && it.details.is_none())
        {
            raw.details = self.monitor.log().take_slow(raw.record.identity.id, raw.end());
        }
        let newest_unknown = self.monitor.with_aggregator(|aggregator| {
            arrived.iter().filter(|raw| raw.names_the_unknown(aggregator)).map(RawWait::end).max()
        });
        if let Some(end) = newest_unknown {
            // A failure is the polling thread's to report.
            let _ =
                self.monitor.snapshot(Duration::from_nanos(now.saturating_sub(end)).max(POLL_GAP));
        }
        for raw in arrived {
            let allow_unresolved = last || unnamed.len() == MAX_UNNAMED;
            let described = self.monitor.with_aggregator(|aggregator| {
                match aggregator.place(&raw.record.identity, now, allow_unresolved) {
                    Placed::In(group, workload) => {
                        Ok((group, raw.describe(group, workload, aggregator)))
                    }
                    elsewhere => Err(elsewhere),
                }
            });
            let (group, mut wait) = match described {
                Ok(described) => described,
                Err(Placed::Later) => {
                    unnamed.push(raw);
                    continue;
                }
                Err(_) => continue,
            };
            raw.add_stacks(&mut wait, &mut probe.frames);
            match limit.offer((group, wait.state), wait.length, wait, now) {
                Verdict::Pass(wait) => self.publish(wait),
                Verdict::Held => {}
                Verdict::Dropped => drop(self.over_limit.fetch_add(1, Relaxed)),
            }
        }
        if last {
            limit.release(Nanos::MAX).into_iter().for_each(|wait| self.publish(wait));
        }
    }

    fn publish(&self, wait: Wait) {
        let wait = Arc::new(wait);
        if let Some(log) = &self.log {
            log.write(wait.clone());
        }
        let mut recent = lock(&self.recent);
        if recent.len() == MAX_RECENT {
            recent.pop_front();
        }
        recent.push_back(wait);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
