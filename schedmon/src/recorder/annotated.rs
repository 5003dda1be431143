//! Adds what the log knows to the scheduler's live tracepoints.
//!
//! The log and perf both see every switch, at nearly the same time. perf's events are delivered a
//! tick late, so the log's record of a switch is always there first.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use schedmon_common::log::{Flag, Record as LogRecord};
use schedmon_common::{GroupHash, Nanos, ThreadId, Tid};

use super::annotations;
use crate::events::own::{Annotation, DEFINITIONS, Definition, Origin};
use crate::events::{Event, Field, Format, Machine, Record, Source};
use crate::groups::Monitor;
use crate::os::clock;

/// The two times of one switch are at most this far apart, even when a hypervisor steps between.
const MOST_SKEW: Nanos = 10_000_000;
/// How much of the log is copied at once. It is less than a tick, so all of that has been written.
const READ_AHEAD: Nanos = 30_000_000;
/// The two sources miss a switch now and then. It is worth a warning past so many, and one in so many.
const NOTABLE: (u64, u64) = (20, 100);

pub struct Annotated {
    inner: Box<dyn Source>,
    /// The inner source's, and then our own.
    formats: Vec<Arc<Format>>,
    switch: SwitchFormat,
    annotator: Annotator,
    /// Our event that is being delivered.
    current: Option<Pending>,
    /// The inner source's record is still to be delivered, after our events about it.
    is_holding: bool,
    has_ended: bool,
    latest: Nanos,
}

struct SwitchFormat {
    index: usize,
    prev: Field,
    next: Field,
}

struct Pending {
    origin: Origin,
    place: usize,
    payload: Vec<u8>,
}

struct Annotator {
    monitor: Arc<Monitor>,
    /// Each CPU's records whose switches have not come yet, each with its incoming tid.
    ahead: FxHashMap<u32, VecDeque<(Tid, LogRecord)>>,
    read_until: Nanos,
    /// The group that each thread's last labels were for.
    groups: FxHashMap<Tid, GroupHash>,
    pending: VecDeque<Pending>,
    switches: u64,
    unmatched: u64,
}

impl Annotated {
    /// `inner` has not started yet, and delivers `sched_switch` from all CPUs.
    pub fn new(inner: Box<dyn Source>, monitor: Arc<Monitor>) -> Result<Self> {
        let switch = inner.formats().iter().enumerate().find_map(|(index, format)| {
            let field = |name| format.field(name).filter(|_| format.is("sched", "sched_switch"));
            let (prev, next) = (field("prev_pid")?.clone(), field("next_pid")?.clone());
            Some(SwitchFormat { index, prev, next })
        });
        let own = DEFINITIONS.iter().map(Definition::format);
        Ok(Self {
            formats: inner.formats().iter().cloned().chain(own).collect(),
            inner,
            switch: switch.context("this kernel's sched_switch names no tasks")?,
            annotator: Annotator {
                monitor,
                ahead: FxHashMap::default(),
                read_until: clock::monotonic(),
                groups: FxHashMap::default(),
                pending: VecDeque::new(),
                switches: 0,
                unmatched: 0,
            },
            current: None,
            is_holding: false,
            has_ended: false,
            latest: 0,
        })
    }

    fn step_inner(&mut self) -> Result<()> {
        let Some(record) = self.inner.next()? else {
            self.has_ended = true;
            return self.annotator.finish(self.latest);
        };
        self.is_holding = true;
        if self.latest == 0 && record.time() > 0 {
            self.annotator.label_all(record.time())?;
        }
        self.latest = self.latest.max(record.time());
        match record {
            Record::Event(event) if event.index == self.switch.index => {
                let tid = |field: &Field| field.integer(event.payload).unwrap_or(0) as Tid;
                self.annotator.on_switch(&event, tid(&self.switch.prev), tid(&self.switch.next));
            }
            Record::Fork { tid, .. } => _ = self.annotator.groups.remove(&tid),
            _ => {}
        }
        Ok(())
    }
}

impl Source for Annotated {
    fn formats(&self) -> &[Arc<Format>] {
        &self.formats
    }

    fn machine(&self) -> &Machine {
        self.inner.machine()
    }

    fn advance(&mut self) -> Result<bool> {
        if self.annotator.pending.is_empty() && !self.is_holding && !self.has_ended {
            self.step_inner()?;
        }
        self.current = self.annotator.pending.pop_front();
        Ok(self.current.is_some() || std::mem::take(&mut self.is_holding))
    }

    #[inline]
    fn current(&self) -> Record<'_> {
        let Some(Pending { origin, place, payload }) = &self.current else {
            return self.inner.current();
        };
        let index = self.inner.formats().len() + place;
        origin.event(index, &self.formats[index], payload)
    }

    fn finish(&mut self) -> bool {
        self.inner.finish();
        true
    }
}

impl Annotator {
    fn add(&mut self, origin: Origin, annotation: &Annotation) {
        let mut payload = Vec::new();
        let place = annotation.encode(origin.tid, &mut payload);
        self.pending.push_back(Pending { origin, place, payload });
    }

    /// Labels the threads that there are at the start, as some will never switch.
    fn label_all(&mut self, time: Nanos) -> Result<()> {
        self.monitor.clone().threads(Duration::MAX, |thread, workload, _| {
            let (tid, workload) = (thread.identity.tid, Cow::Borrowed(workload));
            self.groups.insert(tid, thread.identity.group);
            self.add(Origin::at(time), &Annotation::Labels { tid, workload });
        })?;
        Ok(())
    }

    fn on_switch(&mut self, event: &Event, prev: Tid, next: Tid) {
        if event.time + MOST_SKEW > self.read_until {
            self.read_log(event.time + READ_AHEAD);
        }
        self.switches += 1;
        let Some(record) = take_match(self.ahead.entry(event.cpu).or_default(), event.time, next)
        else {
            return self.unmatched += 1;
        };
        let Event { time, cpu, pid, .. } = *event;
        let origin = Origin { time, cpu, pid, tid: prev };
        for (tid, group) in [(prev, record.outgoing_group()), (next, record.incoming_group())] {
            if group.is_thread()
                && self.groups.get(&tid) != Some(&group)
                && let Some(workload) = self.monitor.workload(group, time)
            {
                self.groups.insert(tid, group);
                self.add(origin, &Annotation::Labels { tid, workload: Cow::Borrowed(&workload) });
            }
        }
        if record.run().is_some() && record.outgoing_state().is_none() {
            self.groups.remove(&prev);
        }
        annotations::of_switch(&record, prev, next).for_each(|it| self.add(origin, &it));
    }

    fn read_log(&mut self, until: Nanos) {
        let (from, until) = (self.read_until, until.min(clock::monotonic()));
        let timeline = self.monitor.timeline(from, until);
        let tid = |id: ThreadId| timeline.threads.get(&id).map_or(id.first_tid(), |it| it.task.tid);
        for (cpu, records) in (0..).zip(&timeline.cpus) {
            let is_new = |record: &&LogRecord| {
                (from..until).contains(&record.time()) && !record.has(Flag::Migration)
            };
            let records = records.iter().filter(is_new).map(|it| (tid(it.incoming()), *it));
            let ahead = self.ahead.entry(cpu).or_default();
            // Those of a CPU whose events are being lost would pile up.
            ahead.retain(|(_, record)| record.time() + READ_AHEAD + MOST_SKEW >= from);
            ahead.extend(records);
        }
        self.read_until = until;
    }

    /// Tells of the waits that were open at `end`.
    fn finish(&mut self, end: Nanos) -> Result<()> {
        let mut throttled = annotations::throttled_now(&self.monitor, end)?;
        self.read_until = self.read_until.max(end.saturating_sub(READ_AHEAD));
        self.read_log(Nanos::MAX);
        let later = self.ahead.values().flatten().filter(|(_, record)| record.time() > end);
        throttled.extend(
            later.filter_map(|(tid, record)| Some((*tid, annotations::throttled_by(record, end)?))),
        );
        for (tid, length) in throttled {
            self.add(Origin::at(end), &Annotation::Throttled { tid, length });
        }
        if self.unmatched > NOTABLE.0 + self.switches / NOTABLE.1 {
            tracing::warn!(
                "{} of {} switches have no throttling or reasons, as the log had lost them",
                self.unmatched,
                self.switches
            );
        }
        Ok(())
    }
}

/// Takes out the switch to `next` that is nearest to `time`, and all records before it.
fn take_match(ahead: &mut VecDeque<(Tid, LogRecord)>, time: Nanos, next: Tid) -> Option<LogRecord> {
    let distance = |at: usize| ahead[at].1.time().abs_diff(time);
    // Nothing else is logged on the CPU between its two looks at one switch.
    let later = ahead.iter().take_while(|(_, record)| record.time() <= time).count();
    let candidates = (later.saturating_sub(1)..ahead.len().min(later + 1))
        .filter(|&at| ahead[at].0 == next && distance(at) <= MOST_SKEW);
    let found = candidates.min_by_key(|&at| distance(at));
    ahead.drain(..found.unwrap_or(later));
    found.and_then(|_| ahead.pop_front()).map(|(_, record)| record)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_finds_its_record_on_either_side_and_after_losses() {
        let switches = [(1, 98), (2, 203), (1, 300), (2, 400), (1, 501), (2, 700)];
        let mut ahead = switches.map(|(tid, time)| (tid, LogRecord::at(time))).into();
        // perf lost the third and the fourth, and the log lost the one at 600.
        let found = [(100, 1), (200, 2), (500, 1), (600, 3), (701, 2)]
            .map(|(time, next)| take_match(&mut ahead, time, next).map(|record| record.time()));
        assert_eq!(found, [Some(98), Some(203), Some(501), None, Some(700)]);
    }
}
