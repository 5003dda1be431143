//! The slot: all that the daemon's programs keep for one thread.
//!
//! It has the thread's ledger and each state's sums, so time is exact whatever becomes of the log.
//! The lock of the thread's run queue guards those. User space gets them as a [`Report`].

mod report;
mod totals;
mod usual;

use core::mem::offset_of;

use bytemuck::{Pod, Zeroable};

pub use self::report::{Listed, Report};
pub use self::totals::{Finished, Totals};
pub use self::usual::Usual;
use crate::calls::KnownDescriptor;
use crate::disk::DiskUse;
use crate::ledger::{Interval, Ledger};
use crate::log::{Flag, Record, Woken};
use crate::lost::Stall;
use crate::{GroupHash, Nanos, Reason, State, ThreadIdentity, unlikely};

/// A state and its reason in one byte, which another CPU sees whole.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct StateAndReason(u8);

impl StateAndReason {
    #[inline]
    pub const fn new(state: State, reason: Reason) -> Self {
        Self(state as u8 | (reason as u8) << 4)
    }

    #[inline]
    pub const fn state(self) -> State {
        State::from_index(self.0)
    }

    #[inline]
    pub const fn reason(self) -> Reason {
        Reason::from_index(self.0 >> 4)
    }
}

/// Where the throttled time of a waiting thread's `cfs_rq` stood when the wait began.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ThrottleMark {
    pub cfs_rq: u64,
    /// After a migration, it is lower by what the thread was throttled on other CPUs.
    pub throttled_time: Nanos,
    /// The clock that times throttles, less the monotonic one.
    pub clock_offset: Nanos,
}

/// The group that a thread had before its present one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FormerGroup {
    pub group: GroupHash,
    pub from: Nanos,
    pub until: Nanos,
}

/// All that can make a switch unusual for a thread, in one word.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Marks {
    /// While this differs from the machine's, an event must bring the slot up to date first.
    pub generation: u32,
    /// It is 1 when the open wait has migrated.
    pub migrated: u8,
    /// It is 1 when its group has changed since its last switch-out.
    pub regrouped: u8,
    /// One more than the CPU that it last ran on, or 0 before it has run.
    last_cpu: u16,
}

/// A cycle of sleep, wait and run touches four of its ten cache lines.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Slot {
    /// When its ledger began. With the sums, that adds up to the start of the open interval.
    pub born: Nanos,
    /// How many threads hold or are claiming this place in the table.
    pub claims: u64,
    pub identity: ThreadIdentity,
    /// The address of the thread's kernel stack, or zero while the slot is not in use.
    pub stack: u64,
    pub ledger: Ledger,
    pub marks: Marks,
    pub descriptor: KnownDescriptor,
    /// Nothing reads it. A store here starts to fetch this line into the cache.
    pub touched: u8,
    /// It is 1 when the thread is older than its ledger.
    pub adopted: u8,
    /// It is 1 from its adoption to its first event. Meanwhile `found_in` stands for the ledger.
    pub awaits_first_event: u8,
    /// The state in which a poll found it.
    pub found_in: StateAndReason,
    /// It is 1 once user space has had a report of it.
    pub reported: u8,
    /// It is 1 once the thread has begun to exit. It then leaves its cgroup, so its identity stays.
    pub exiting: u8,
    /// It is 1 when the thread had asked to come last, at its birth, its last poll or its exit.
    pub low_priority: u8,
    /// It is 1 from a request to a disk until the end of its next wait for one.
    pub has_submitted: u8,

    /// How the open wait began. It is empty unless the thread is `Woken`.
    pub woken: Woken,
    pub throttle: ThrottleMark,
    /// How often its group has changed.
    pub epoch: u16,
    padding: [u16; 3],
    pub totals: Totals,

    pub disks: DiskUse,
    pub former: FormerGroup,
    pub stall: Stall,
    pub renamed_at: Nanos,
}

const _: () = {
    assert!(size_of::<Slot>().is_multiple_of(64));
    assert!(offset_of!(Slot, identity.id) == 64 && offset_of!(Slot, woken) == 128);
    // One line ends with `Running`, and the next has the four states after it.
    assert!((offset_of!(Slot, totals.states) + size_of::<Finished>()).is_multiple_of(64));
};

impl Slot {
    /// Books the sleep that a wakeup ends. It reaches the log with the switch-in.
    #[inline]
    pub fn wake(&mut self, now: Nanos) -> Option<Interval> {
        let sleep = self.ledger.wake(now)?;
        self.totals.book_reason(&sleep);
        self.woken = Woken::after(sleep.state, sleep.reason, self.totals.book(&sleep));
        Some(sleep)
    }

    /// Books the wait that ends at the record's time, and fills in the record's incoming half.
    #[expect(clippy::inline_always, reason = "a call would force the record out of registers")]
    #[inline(always)]
    pub fn switch_in(&mut self, cpu: u32, throttled: Nanos, record: &mut Record) -> Interval {
        let whole = self.ledger.switch_in(record.time());
        if unlikely!(throttled, !=, 0) {
            let [throttled, wait] = whole.split_throttled(throttled);
            if let Some(throttled) = throttled {
                record.set_throttled(self.totals.book(&throttled));
            }
            if let Some(wait) = wait {
                record.set_wait(wait.state, self.totals.book(&wait));
            }
        } else {
            record.set_wait(whole.state, self.totals.book(&whole));
        }
        self.arrive(cpu, record);
        if unlikely!(self.marks.migrated, !=, 0) {
            self.marks.migrated = 0;
            record.mark(Flag::Migrated);
        }
        whole
    }

    #[inline]
    fn arrive(&mut self, cpu: u32, record: &mut Record) {
        if unlikely!(self.marks.last_cpu, !=, cpu + 1) {
            self.totals.migrations += u64::from(self.marks.last_cpu != 0);
            self.marks.last_cpu = cpu as u16 + 1;
        }
        record.set_incoming(self.identity.id, self.identity.group);
        record.set_woken(core::mem::replace(&mut self.woken, Woken::NONE));
    }

    /// Books the run that ends at the record's time, and fills in the record's outgoing half.
    /// `into` is `None` at the thread's last switch.
    #[inline]
    pub fn switch_out(&mut self, into: Option<State>, record: &mut Record) -> Interval {
        let run = self.ledger.switch_out(record.time(), into.unwrap_or(State::Other));
        record.set_run(run.state, self.totals.book(&run), into);
        record.set_outgoing(self.identity.group);
        self.woken = Woken::NONE;
        run
    }

    /// The ledger as a reader without the lock should take it.
    #[inline]
    pub fn present_ledger(&self) -> Ledger {
        if self.awaits_first_event == 0 {
            return self.ledger;
        }
        let mut ledger = Ledger::new(self.found_in.state(), self.born);
        ledger.set_reason(self.found_in.reason());
        ledger
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ThreadId;
    use crate::log::WakerNote;
    use crate::wakeup::{WakeKind, Wakeup};

    #[test]
    fn a_cycle_s_records_carry_its_intervals_and_its_waker() {
        let mut slot = Slot { ledger: Ledger::new(State::Running, 100), ..Slot::zeroed() };
        let (mut leaving, mut arriving) = (Record::at(130), Record::at(5_000_000_700));
        slot.switch_out(Some(State::IoWait), &mut leaving);
        slot.ledger.set_reason(Reason::Sync);
        let wakeup =
            Wakeup { waker: ThreadId(77), cpu: 4095, kind: WakeKind::Softirq, time: 5_000_000_100 };
        slot.wake(5_000_000_130);
        WakerNote::new(&wakeup).copy_to(&mut arriving, 5_000_000_130);
        slot.switch_in(0, 500, &mut arriving);

        assert_eq!(leaving.intervals(), [Some((State::Running, 30)), None, None, None]);
        assert_eq!((leaving.outgoing_state(), leaving.wakeup()), (Some(State::IoWait), None));
        let expected =
            [(State::IoWait, 5_000_000_000), (State::Throttled, 500), (State::Woken, 70)];
        assert_eq!(arriving.intervals()[1..], expected.map(Some));
        assert_eq!(arriving.wakeup(), Some(wakeup));
        assert_eq!(arriving.sleep_reason(), Reason::Sync);
        assert!(arriving.is_of_lap(0));
        let sums: Nanos = slot.totals.states.iter().map(|state| state.sum).sum();
        assert_eq!(sums, arriving.time() - 100);
    }
}
