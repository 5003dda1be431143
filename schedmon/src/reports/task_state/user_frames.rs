//! Names user stacks by the mappings that their processes had at the time.

use schedmon_common::waits::Registers;
use schedmon_common::waits::traced::StackHead;
use schedmon_common::{Nanos, Pid};

use crate::events::{Live, Machine, Source};
use crate::model::Frame;
use crate::reports::trace::StackNamer;
use crate::symbols::Sources;

pub struct UserFrames {
    stacks: StackNamer,
    /// This source gives every fork, exec and mapping of code on the machine.
    changes: Option<Live>,
    /// The source's current record is later than the last stack, so it has not been applied yet.
    holding: bool,
}

impl UserFrames {
    /// `processes` are already running, and will be traced.
    pub fn new(processes: &[Pid]) -> anyhow::Result<Self> {
        let changes = Live::task_records().inspect_err(|error| {
            tracing::warn!("processes that exit soon after a wait will have no names: {error:#}");
        });
        let machine = Machine { live: true, ..Machine::default() };
        let mut stacks = StackNamer::new(&Sources::default(), &machine)?;
        for &pid in processes {
            stacks.symbolizer.learn(pid);
        }
        Ok(Self { stacks, changes: changes.ok(), holding: false })
    }

    /// The thread has had these frames `since` then.
    pub fn name(&mut self, head: &StackHead, memory: &[u8], since: Nanos) -> Vec<Frame> {
        self.advance_to(head.time);
        self.stacks.symbolizer.unwind(head, memory, since)
    }

    /// Unwinds a thread that is still waiting, from its own memory.
    pub fn name_in_place(&mut self, pid: Pid, registers: &Registers, since: Nanos) -> Vec<Frame> {
        self.stacks.symbolizer.unwind_in_place(pid, registers, since)
    }

    pub fn advance_to(&mut self, time: Nanos) {
        let Some(changes) = &mut self.changes else { return };
        while self.holding || changes.ready().is_some() {
            let change = changes.current();
            self.holding = change.time() > time;
            if self.holding {
                return;
            }
            self.stacks.observe(&change);
        }
    }
}
