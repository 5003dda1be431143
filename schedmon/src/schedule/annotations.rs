//! What schedmon's own events add to the scheduler's: throttling, reasons and workloads.

use std::sync::Arc;

use anyhow::Result;
use schedmon_common::ledger::Interval;
use schedmon_common::{Nanos, Reason, State};

use super::tid_map::Key;
use super::{Observer, Schedule, TrackedTask};
use crate::events::own::Annotation;

/// What is known of the time since a task last left a CPU. Other tools' files leave it empty.
#[derive(Clone, Copy, Default)]
pub struct Annotations {
    /// The part of its wait for a CPU that a quota caused.
    pub throttled: Nanos,
    /// The sleep that begins at its next switch.
    pub next_sleep: Option<(State, Reason)>,
}

impl<O: Observer> Schedule<'_, O> {
    pub(super) fn annotate(&mut self, annotation: Annotation) {
        let key = Key::of_thread;
        match annotation {
            Annotation::Sleep { tid, state, reason } if let Some(key) = key(tid) => {
                self.tasks.get(key).annotations.next_sleep = Some((state, reason));
            }
            Annotation::Throttled { tid, length } if let Some(key) = key(tid) => {
                self.tasks.get(key).annotations.throttled = length;
            }
            Annotation::Labels { tid, workload } if let Some(key) = key(tid) => {
                self.tasks.set_workload(key, Arc::new(workload.into_owned()));
            }
            _ => {}
        }
    }
}

/// Tells the observer of an interval, in two parts if a quota caused some of it.
#[inline]
pub(super) fn report_parts<O: Observer>(
    observer: &mut O,
    task: &mut TrackedTask<O::TaskData>,
    interval: Interval,
    open: bool,
) -> Result<()> {
    if task.annotations.throttled == 0 {
        return observer.interval(interval, open, task);
    }
    let mut parts = interval.split_throttled(task.annotations.throttled).into_iter().flatten();
    parts.try_for_each(|part| observer.interval(part, open, task))
}
