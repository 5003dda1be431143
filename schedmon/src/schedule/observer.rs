//! What a report is given, and what it is told.

use anyhow::Result;
use schedmon_common::Nanos;
use schedmon_common::ledger::Interval;

use super::decode::{Letter, Party};
use super::tasks::{Task, Wakeup, Who};
use crate::events::{Event, Record};

/// A report. It is told what happens in the order of time.
pub trait Observer {
    /// What it keeps for each task.
    type Account: Default;

    /// The time of the first event.
    fn begin(&mut self, _time: Nanos) {}

    /// `prev` still describes the run that ends here.
    fn switch(&mut self, switch: &Switch, prev: &mut Task<Self::Account>) -> Result<()>;

    /// The task is on `task.cpu` from this time on.
    fn arrive(&mut self, _since: Nanos, _task: &Task<Self::Account>) {}

    fn migration(&mut self, migration: &Migration, task: &mut Task<Self::Account>) -> Result<()>;

    fn wakeup(&mut self, _wakeup: &Wakeup, _task: &Who) -> Result<()> {
        Ok(())
    }

    /// An interval that is known from end to end, or up to the end of the recording.
    fn interval(&mut self, _: Interval, _open: bool, _: &mut Task<Self::Account>) -> Result<()> {
        Ok(())
    }

    /// The task's present or last sleep is for I/O.
    fn io_wait(&mut self, _task: &mut Task<Self::Account>) {}

    /// Whatever is not an event: losses, ticks, and what is needed to name stacks.
    fn aside(&mut self, record: &Record) -> Result<()>;

    /// The task is gone, or the recording is over.
    fn retire(&mut self, task: Task<Self::Account>) -> Result<()>;
}

pub struct Switch<'a> {
    pub event: &'a Event<'a>,
    /// The switch before it on this CPU.
    pub since: Option<Nanos>,
    pub letter: Letter,
    pub priority: i32,
    pub next: Party<'a>,
}

pub struct Migration<'a> {
    pub event: &'a Event<'a>,
    pub mover: &'a Who,
    pub from: u32,
    pub to: u32,
}

/// How much of the machine's time a source covered.
#[derive(Default)]
pub struct Coverage {
    pub start: Nanos,
    pub end: Nanos,
    /// Times that a CPU's outgoing task was not the one last seen to come in.
    pub missing_switches: u64,
    pub has_wakeups: bool,
    /// Why the source ended early.
    pub(super) failure: Option<anyhow::Error>,
}

impl Coverage {
    /// Says what was amiss, after the report. `effect` is what missing switches did to that.
    pub fn conclude(self, effect: &str) -> Result<()> {
        if let count @ 1.. = self.missing_switches {
            tracing::warn!("missing switches: {count}; {effect}");
        }
        self.failure.map_or(Ok(()), Err)
    }
}
