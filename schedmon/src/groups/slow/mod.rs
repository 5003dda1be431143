//! The waits that are kept. Slow ones come from the kernel's ring, and go through a limit per group
//! to their log. They and each group's worst shorter ones are kept until history takes them.
//!
//! All of it runs on a thread of its own, and reads nothing of the tasks but what the kernel sent.

mod kept;
mod limit;
mod log;
mod wait;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{iter, mem, thread};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use rustc_hash::FxHashMap;
use schedmon_common::waits::slow::Settings;
use schedmon_common::{Nanos, State, ThreadId, buckets};

pub use self::kept::{GroupWaits, KeptWaits, Thresholds, is_slow};
use self::limit::{Limit, Verdict};
pub use self::log::Destination;
use self::log::Log;
use self::wait::RawWait;
pub(super) use self::wait::add_details;
use super::aggregator::Placed;
use super::{Counters, GroupId, Labels, Monitor};
use crate::model::Wait;
use crate::os::clock;
use crate::probe::waits::SlowProbe;

/// So many open waits are followed as they grow. Any more are only seen when they double.
const MAX_OPEN: usize = 1024;
/// The groups whose waits are kept while nobody takes them.
const MAX_GROUPS: usize = 4096;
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
    pub thresholds: Thresholds,
    kept: Mutex<KeptWaits>,
    log: Option<Log>,
    over_limit: AtomicU64,
    watcher: OnceLock<Watcher>,
}

type Watcher = Box<dyn Fn(&Wait) + Send + Sync>;

struct Intake {
    probe: SlowProbe,
    unnamed: Vec<RawWait>,
    limit: Limit<(GroupId, State), Arc<Wait>>,
    open: FxHashMap<ThreadId, (Arc<Wait>, Arc<Labels>)>,
    /// The plainly slow waits that have arrived from the kernel, and that no histogram has shown yet.
    arrivals: FxHashMap<GroupId, u64>,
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
            intake: Mutex::new(Intake {
                probe,
                unnamed: Vec::new(),
                limit,
                open: FxHashMap::default(),
                arrivals: FxHashMap::default(),
            }),
            thresholds: settings.thresholds,
            kept: Mutex::default(),
            log: destination.map(Log::start).transpose()?,
            over_limit: AtomicU64::new(0),
            watcher: OnceLock::new(),
        });
        let mine = waits.clone();
        thread::Builder::new().name("slow-waits".into()).spawn(move || mine.keep_up(&ring))?;
        Ok(waits)
    }

    /// `watcher` is shown every wait that is offered for keeping, and must not block.
    pub fn watch(&self, watcher: impl Fn(&Wait) + Send + Sync + 'static) {
        self.watcher.get_or_init(|| Box::new(watcher));
    }

    /// Keeps a wait of the group with these labels, if it is among that group's worst.
    pub fn keep(&self, wait: impl Into<Arc<Wait>>, labels: &Arc<Labels>) {
        let (wait, mut kept) = (wait.into(), lock(&self.kept));
        self.watcher.get().inspect(|watcher| watcher(&wait));
        kept.group(GroupId(wait.group.unwrap_or(0)), labels).add(wait, &self.thresholds);
        if kept.len() > MAX_GROUPS {
            kept.trim(&self.thresholds, MAX_GROUPS / 2);
        }
    }

    /// The waits since the last call, and those that are still open.
    ///
    /// `growth` is what each group's counters gained meanwhile. It shows how many slow waits the
    /// kernel did not send, and learns the exact length of its longest ones.
    pub fn take<'a>(
        &self,
        growth: impl Iterator<Item = (GroupId, &'a Arc<Labels>, &'a mut Counters)>,
    ) -> KeptWaits {
        self.round(false);
        let Intake { open, arrivals, .. } = &mut *lock(&self.intake);
        self.follow_open(open);
        let (mut kept, mut arrived) = (mem::take(&mut *lock(&self.kept)), mem::take(arrivals));
        for (id, labels, counters) in growth {
            let (mut counted, waits) = (0, kept.waits_of(id));
            for (state, histogram) in State::ALL.into_iter().zip(&mut counters.histograms) {
                let slow = histogram.buckets().rev();
                let slow = slow.take_while(|&(bucket, _)| self.is_plainly_slow(state, bucket));
                counted += slow.map(|(_, count)| count).sum::<u64>();
                let own = waits.iter().filter(|wait| wait.state == state && !wait.open);
                own.map(|wait| wait.length).max().inspect(|&most| histogram.set_longest(most));
            }
            let arrived = arrived.remove(&id).unwrap_or(0);
            if counted > arrived {
                kept.group(id, labels).dropped += counted - arrived;
            } else if arrived > counted {
                arrivals.insert(id, arrived - counted);
            }
        }
        kept
    }

    /// The bucket of a threshold holds both slow waits and others.
    fn is_plainly_slow(&self, state: State, bucket: usize) -> bool {
        bucket > buckets::index(self.thresholds[state as usize])
    }

    /// Keeps each open wait again, at the length that it had at the last poll.
    fn follow_open(&self, open: &mut FxHashMap<ThreadId, (Arc<Wait>, Arc<Labels>)>) {
        let polled = self.monitor.latest().at;
        self.monitor.with_aggregator(|aggregator| {
            open.retain(|&id, (wait, labels)| {
                let Some(thread) = aggregator.thread(id) else { return false };
                let began = polled.saturating_sub(thread.open);
                let goes_on = thread.state == wait.state && began <= wait.end().monotonic;
                if goes_on && thread.open > wait.length {
                    Arc::make_mut(wait).length = thread.open;
                    self.keep(wait.clone(), labels);
                }
                goes_on
            });
        });
    }

    /// Keeps the longest waits that the log has, unless they are slow and so have arrived anyway.
    fn keep_worst(&self, now: Nanos) {
        let mut worst = self.monitor.log().take_worst();
        worst.retain(|wait| wait.length < self.thresholds[wait.state as usize]);
        self.monitor.with_aggregator(|aggregator| {
            for wait in worst {
                let Some(raw) = RawWait::of_worst(wait, aggregator) else { continue };
                let identity = &raw.record.identity;
                if let Placed::In(group, workload) = aggregator.place(identity, now, false) {
                    let labels = aggregator.group_labels(group, identity.group);
                    self.keep(raw.describe(group, workload, aggregator), &labels);
                }
            }
            for (wait, labels) in aggregator.take_sleeps() {
                self.keep(wait, &labels);
            }
        });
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
        let Intake { probe, unnamed, limit, open, arrivals } = &mut *lock(&self.intake);
        let now = clock::monotonic();
        limit.release(now).into_iter().for_each(|wait| self.publish(wait));
        self.keep_worst(now);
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
                        let labels = aggregator.group_labels(group, raw.record.identity.group);
                        Ok((group, labels, raw.describe(group, workload, aggregator)))
                    }
                    elsewhere => Err(elsewhere),
                }
            });
            let (group, labels, mut wait) = match described {
                Ok(described) => described,
                Err(Placed::Later) => {
                    unnamed.push(raw);
                    continue;
                }
                Err(_) => continue,
            };
            raw.add_stacks(&mut wait, &mut probe.frames);
            let (wait, thread) = (Arc::new(wait), raw.record.identity.id);
            self.keep(wait.clone(), &labels);
            open.remove(&thread);
            if wait.open && open.len() < MAX_OPEN {
                open.insert(thread, (wait.clone(), labels));
            } else if !wait.open
                && self.is_plainly_slow(wait.state, buckets::index(wait.length))
                && arrivals.len() < MAX_GROUPS
            {
                *arrivals.entry(group).or_default() += 1;
            }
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

    fn publish(&self, wait: Arc<Wait>) {
        if let Some(log) = &self.log {
            log.write(wait);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
