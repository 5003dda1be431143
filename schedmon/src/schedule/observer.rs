//! The calls through which a report learns of switches, wakeups and intervals.

use anyhow::Result;
use schedmon_common::Nanos;
use schedmon_common::ledger::Interval;

use super::decode::{EventTask, StateLetter};
use super::tasks::{TaskIdentity, TrackedTask, Wakeup};
use crate::events::{Event, Record};

/// A report. It is told what happens in the order of time.
pub trait Observer {
    /// The report keeps one of these with each task.
    type TaskData: Default;

    /// This is called once, with the time of the first event.
    fn begin(&mut self, _time: Nanos) {}

    /// A task leaves a CPU. `prev` still describes the run that ends here.
    fn switch(&mut self, _: &Switch, _prev: &mut TrackedTask<Self::TaskData>) -> Result<()> {
        Ok(())
    }

    /// The task is on `task.cpu` from this time on.
    fn run_began(&mut self, _since: Nanos, _task: &TrackedTask<Self::TaskData>) {}

    fn migration(&mut self, _: &Migration, _: &mut TrackedTask<Self::TaskData>) -> Result<()> {
        Ok(())
    }

    fn wakeup(&mut self, _wakeup: &Wakeup, _task: &TaskIdentity) -> Result<()> {
        Ok(())
    }

    /// An interval with no gap in it has ended, or is open at the end of the recording.
    fn interval(
        &mut self,
        _: Interval,
        _open: bool,
        _: &mut TrackedTask<Self::TaskData>,
    ) -> Result<()> {
        Ok(())
    }

    /// The task's present or last sleep is for I/O.
    fn io_wait(&mut self, _task: &mut TrackedTask<Self::TaskData>) {}

    /// This gets every record that is not an event: losses, ticks, and what names stacks.
    fn other_record(&mut self, _: &Record) -> Result<()> {
        Ok(())
    }

    /// The task is gone, or the recording is over.
    fn task_ended(&mut self, _: TrackedTask<Self::TaskData>) -> Result<()> {
        Ok(())
    }
}

pub struct Switch<'a> {
    pub event: &'a Event<'a>,
    /// The time of the previous switch on this CPU, unless the recording may have left a later one
    /// out. A recording of all tasks that misses one is still read as perf reads it.
    pub since: Option<Nanos>,
    pub letter: StateLetter,
    pub priority: Option<i32>,
    pub next: EventTask<'a>,
}

pub struct Migration<'a> {
    pub event: &'a Event<'a>,
    pub mover: &'a TaskIdentity,
    pub from: u32,
    pub to: u32,
}
