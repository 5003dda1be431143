//! Copies of the retained log, with their names, for recordings and for the critical path.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use rustc_hash::FxHashSet;
use schedmon_common::log::{Flag, Record};
use schedmon_common::{GroupHash, Nanos, ThreadId};

use super::retained::Retained;
use crate::groups::Monitor;
use crate::groups::aggregator::Aggregator;
use crate::model::Moment;
use crate::os::clock;
use crate::probe::CpuLog;
use crate::schedule::timeline::{Log, Names, Timeline};

/// A copy that follows the log forgets its older half at this size, 256 MiB.
const MOST_RECORDS: usize = 4 << 20;
const FOLLOW_EVERY: Duration = Duration::from_millis(50);

struct Copy {
    timeline: Timeline,
    logs: Vec<CpuLog>,
    /// Each CPU's next record.
    positions: Vec<u64>,
    /// Exchanges that ended up to this time have been copied.
    exchanged: Nanos,
    /// Those whose names may still change.
    threads: FxHashSet<ThreadId>,
    groups: FxHashSet<GroupHash>,
}

impl Copy {
    fn starting_at(from: Nanos, monitor: &Monitor) -> Self {
        let logs = monitor.with_aggregator(|aggregator| aggregator.chains.logs.clone());
        let retained = Retained::new(&logs, &[]);
        let positions = (0..logs.len()).map(|cpu| retained.position_at(cpu, from)).collect();
        let timeline = Timeline {
            cpus: vec![Vec::new(); logs.len()],
            clock: Moment::now(),
            ..Timeline::default()
        };
        let (threads, groups) = Default::default();
        Self { timeline, logs, positions, exchanged: from, threads, groups }
    }

    fn extend(&mut self, to: Nanos, monitor: &Monitor) {
        let retained = Retained::new(&self.logs, &[]);
        for (cpu, next) in self.positions.iter_mut().enumerate() {
            let (positions, mut has_gap) = (retained.positions(cpu), false);
            for position in positions.start.max(*next)..positions.end {
                let Some(mut record) = retained.record(cpu, position) else { continue };
                if record.time() > to {
                    break;
                }
                has_gap |= position != std::mem::replace(next, position + 1);
                if !record.has(Flag::Migration) && std::mem::take(&mut has_gap) {
                    record.mark(Flag::AfterGap);
                }
                self.threads.extend(threads_of(&record));
                self.groups.extend([record.incoming_group(), record.outgoing_group()]);
                self.timeline.push(cpu, record);
            }
        }
        monitor.with_aggregator(|aggregator| {
            aggregator.catch_up(clock::monotonic());
            let all = aggregator.chains.exchanges();
            let new = all.iter().filter(|it| it.end > self.exchanged && it.end <= to);
            self.timeline.exchanges.extend(new);
            self.exchanged = self.timeline.exchanges.last().map_or(self.exchanged, |it| it.end);
            self.name(aggregator, Aggregator::is_dead);
        });
    }

    /// Names the threads that are `ready`, and every group that has its labels.
    fn name(&mut self, aggregator: &mut Aggregator, ready: fn(&Aggregator, ThreadId) -> bool) {
        self.threads.retain(|&id| {
            let name = ready(aggregator, id).then(|| aggregator.place_and_name(id)).flatten();
            name.map(|name| self.timeline.threads.insert(id, name)).is_none()
        });
        self.groups.retain(|&group| {
            let is_known = aggregator.labels(group).is_some();
            if is_known {
                self.timeline
                    .groups
                    .entry(group)
                    .or_insert_with(|| Names::labels(aggregator, group));
            }
            !is_known && group.is_thread()
        });
    }

    fn finish(mut self, to: Nanos, monitor: &Monitor) -> Timeline {
        self.extend(to, monitor);
        monitor.with_aggregator(|aggregator| self.name(aggregator, |_, _| true));
        if !(self.threads.is_empty() && self.groups.is_empty()) {
            // Some are younger than the last poll. A failure is the polling thread's to report.
            let _ = monitor.snapshot(Duration::from_nanos(clock::monotonic().saturating_sub(to)));
            monitor.with_aggregator(|aggregator| self.name(aggregator, |_, _| true));
        }
        self.timeline
    }
}

fn threads_of(record: &Record) -> impl Iterator<Item = ThreadId> {
    let waker = record.wakeup().map(|wakeup| wakeup.waker);
    waker.into_iter().chain([record.incoming()]).filter(|&id| id != ThreadId::NONE)
}

/// Copies the log as it is written, for a run that outlasts it.
pub struct Follower {
    stop: Sender<()>,
    thread: JoinHandle<Timeline>,
}

impl Follower {
    pub fn finish(self) -> Timeline {
        drop(self.stop);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Monitor {
    /// What the retained log still has of this time, from each CPU's last switch before it.
    pub fn timeline(&self, from: Nanos, to: Nanos) -> Timeline {
        Copy::starting_at(from, self).finish(to, self)
    }

    pub fn follow(self: &Arc<Self>) -> Result<Follower> {
        let (monitor, (stop, stopped)) = (self.clone(), mpsc::channel());
        let mut copy = Copy::starting_at(clock::monotonic(), self);
        let thread = thread::Builder::new().name("follow".into()).spawn(move || {
            while stopped.recv_timeout(FOLLOW_EVERY) == Err(RecvTimeoutError::Timeout) {
                copy.extend(Nanos::MAX, &monitor);
                if copy.timeline.record_count() > MOST_RECORDS {
                    let busiest = copy.timeline.cpus.iter().max_by_key(|records| records.len());
                    let middle = busiest.map_or(0, |records| records[records.len() / 2].time());
                    copy.timeline.forget_before(middle);
                }
            }
            copy.finish(clock::monotonic(), &monitor)
        })?;
        Ok(Follower { stop, thread })
    }
}
