//! A slot's sums as user space gets them.

use bytemuck::{Pod, Zeroable};

use super::Totals;
use crate::cpus::CpuSet;
use crate::ledger::{Interval, Ledger};
use crate::quota::TaskGroup;
use crate::{Nanos, Reason, State, ThreadIdentity};

/// A thread's sums at one instant. A poll has one for every thread, and the ring of reports has
/// one for each change of group and each death.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Report {
    pub identity: ThreadIdentity,
    pub totals: Totals,
    /// How long its ledger had run.
    pub age: Nanos,
    /// The age of the open interval, and the part of it that was throttled.
    pub open: Nanos,
    pub open_throttled: Nanos,
    /// How often its group had changed before. It wraps.
    pub epoch: u16,
    /// The ledger's state, which is never `Throttled`.
    pub state: u8,
    /// The [`Reason`] of the open interval.
    pub reason: u8,
    pub flags: u32,
}

/// What a poll gives for each thread.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Listed {
    pub report: Report,
    /// Its affinity, and the CPUs of its cpuset, which include those.
    pub cpus: CpuSet,
    pub cpuset: CpuSet,
    /// The CPU that it runs on, waits for, or last ran on.
    pub cpu: u32,
    /// The kernel's `prio`.
    pub priority: i32,
    pub task_group: TaskGroup,
}

impl Report {
    /// User space has had a report of this thread before.
    pub const REPORTED: u32 = 1;
    /// A quota holds it back right now.
    pub const THROTTLED: u32 = 2;
    /// The thread's group changes at this instant.
    pub const REGROUPED: u32 = 4;
    pub const DEAD: u32 = 8;
    /// Its place in the table was taken, so its slot is in task storage.
    pub const COLLIDED: u32 = 16;
    /// It has asked to come last, by `SCHED_IDLE`, nice 19 or `cpu.idle`.
    pub const LOW_PRIORITY: u32 = 32;

    pub const fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// The open interval.
    ///
    /// A slot is read without its lock, the ledger first. If the thread switches meanwhile, the
    /// sums already hold what the ledger still has open. Its age shows that, so it needs no retry.
    pub fn open(&self) -> Interval {
        let finished: Nanos = self.totals.states.iter().map(|state| state.sum).sum();
        let length = self.open.min(self.age.saturating_sub(finished));
        let open = Ledger::new(State::from_index(self.state), 0).open(length);
        Interval { reason: Reason::from_index(self.reason), ..open }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_during_a_report_is_not_counted_twice() {
        let mut report = Report { age: 1000, open: 900, ..Report::zeroed() };
        report.totals.states[State::Woken as usize].sum = 100;
        assert_eq!(report.open().length, 900);
        report.totals.states[State::Running as usize].sum = 905;
        assert_eq!(report.open().length, 0);
    }
}
