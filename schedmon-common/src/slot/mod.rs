//! The slot: all that the daemon's programs keep for one thread.
//!
//! It has the thread's ledger and each state's sums, so time is exact whatever becomes of the log.
//! The lock of the thread's run queue guards those. User space gets them as a [`Report`].

use bytemuck::{Pod, Zeroable};

use crate::calls::KnownDescriptor;
use crate::cpus::CpuSet;
use crate::disk::DiskUse;
use crate::ledger::{Interval, Ledger};
use crate::log::{Flag, Length, Record};
use crate::lost::{Lost, Stall};
use crate::quota::TaskGroup;
use crate::reason::{Pair, PerPair};
use crate::wakeup::Wakeup;
use crate::{GroupHash, Nanos, PerState, Reason, State, ThreadIdentity, unlikely};

/// One state's finished intervals.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Finished {
    pub sum: Nanos,
    /// It wraps.
    pub count: u32,
    pub longest: Length,
}

/// What a thread has finished so far. The fields that every cycle touches come first.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Totals {
    pub migrations: u64,
    pub states: PerState<Finished>,
    pub longest_starts: PerState<Nanos>,
    pub reasons: PerPair<Nanos>,
    /// The run-queue waits that the log refused, whose culprits are therefore unknown.
    pub unlogged_wait: Nanos,
    pub lost: Lost,
}

impl Totals {
    #[inline]
    pub fn book(&mut self, interval: &Interval) -> Length {
        let (finished, length) =
            (&mut self.states[interval.state as usize], Length::new(interval.length));
        finished.sum += interval.length;
        finished.count = finished.count.wrapping_add(1);
        if unlikely!(length.bits(), >, finished.longest.bits()) {
            finished.longest = length;
            self.longest_starts[interval.state as usize] = interval.start;
        }
        length
    }

    /// The reason comes first, so that a reader never finds a state that is ahead of its reasons.
    #[inline]
    pub fn book_sleep(&mut self, sleep: &Interval) -> Length {
        let place = if unlikely!(sleep.state, !=, State::Sleeping) {
            Pair::index(sleep.state, sleep.reason)
        } else {
            Pair::index(State::Sleeping, sleep.reason)
        };
        if let Some(sum) = place.and_then(|place| self.reasons.get_mut(place)) {
            *sum += sleep.length;
        }
        self.book(sleep)
    }
}

/// A state and its reason in one byte, which another CPU sees whole. Zero is `Running`.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct StateAndReason(u8);

impl StateAndReason {
    const RUNNING: Self = Self::new(State::Running, Reason::Other);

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

/// A [`Wakeup`] in two words.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WakerNote {
    waker: u64,
    time_and_kind: u64,
}

impl WakerNote {
    pub const NONE: Self = Self { waker: 0, time_and_kind: 0 };
    /// The waker ran on another CPU, and has left its note elsewhere.
    pub const POSTED: Self = Self { waker: 0, time_and_kind: 1 };

    #[inline]
    pub const fn new(wakeup: &Wakeup) -> Self {
        let waker = Record::pack_waker(wakeup.waker, wakeup.cpu);
        Self { waker, time_and_kind: wakeup.time << 3 | wakeup.kind as u64 }
    }

    #[inline]
    pub const fn is_posted(&self) -> bool {
        self.time_and_kind == Self::POSTED.time_and_kind
    }
}

/// The group that a thread had before its present one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FormerGroup {
    pub group: GroupHash,
    pub from: Nanos,
    pub until: Nanos,
}

/// A cycle of sleep, wait and run touches its second, third and fourth cache lines.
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
    /// Who began the open wait.
    pub waker: WakerNote,
    /// Nothing reads it. A store here starts to fetch this line into the cache.
    pub touched: u8,
    /// The sleep that the open wait follows, or `Running` for none.
    slept_in: StateAndReason,
    /// One more than the CPU that it last ran on, or 0 before it has run.
    last_cpu: u16,
    /// While this differs from the machine's, an event must bring the slot up to date first.
    pub generation: u32,
    slept: Length,
    /// It is 1 when the open wait has migrated.
    pub migrated: u8,
    /// It is 1 when its group has changed since its last switch-out.
    pub regrouped: u8,
    /// The same as `touched`, for the next line.
    pub also_touched: u16,
    pub throttle: ThrottleMark,
    pub totals: Totals,
    pub descriptor: KnownDescriptor,

    pub disks: DiskUse,
    pub former: FormerGroup,
    pub stall: Stall,
    pub renamed_at: Nanos,
    /// How often its group has changed.
    pub epoch: u16,
    /// It is 1 when the thread is older than its ledger.
    pub adopted: u16,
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
    padding: [u8; 6],
}

const _: () = {
    assert!(size_of::<Slot>().is_multiple_of(64));
    assert!(core::mem::offset_of!(Slot, identity.id) == 64);
    let states = core::mem::offset_of!(Slot, totals.states);
    assert!(states + size_of::<[Finished; State::Sleeping as usize + 1]>() <= 256);
};

impl Slot {
    /// Books the sleep that a wakeup ends. It reaches the log with the switch-in.
    #[inline]
    pub fn wake(&mut self, now: Nanos) -> Option<Interval> {
        let sleep = self.ledger.wake(now)?;
        self.slept = self.totals.book_sleep(&sleep);
        self.slept_in = StateAndReason::new(sleep.state, sleep.reason);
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
        record.set_incoming(self.identity.id, self.identity.group);
        if !unlikely!(whole.state, !=, State::Woken) {
            self.describe_wakeup(whole.start, record);
        }
        if unlikely!(self.last_cpu, !=, cpu as u16 + 1) {
            self.totals.migrations += u64::from(self.last_cpu != 0);
            self.last_cpu = cpu as u16 + 1;
        }
        if unlikely!(self.migrated, !=, 0) {
            self.migrated = 0;
            record.mark(Flag::Migrated);
        }
        whole
    }

    #[inline]
    fn describe_wakeup(&mut self, woken_at: Nanos, record: &mut Record) {
        if !unlikely!(self.slept_in.0, ==, StateAndReason::RUNNING.0) {
            record.set_sleep(self.slept_in.state(), self.slept);
            record.set_sleep_reason(self.slept_in.reason());
        }
        let WakerNote { waker, time_and_kind } =
            core::mem::replace(&mut self.waker, WakerNote::NONE);
        if time_and_kind != 0 {
            let delay = Length::new(crate::elapsed(time_and_kind >> 3, woken_at));
            record.set_waker(waker, time_and_kind as u8 & 7, delay);
        }
        self.slept_in = StateAndReason::RUNNING;
    }

    /// Books the run that ends at the record's time, and fills in the record's outgoing half.
    /// `into` is `None` at the thread's last switch.
    #[inline]
    pub fn switch_out(&mut self, into: Option<State>, record: &mut Record) -> Interval {
        let run = self.ledger.switch_out(record.time(), into.unwrap_or(State::Other));
        record.set_run(run.state, self.totals.book(&run), into);
        record.set_outgoing(self.identity.group);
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
    use crate::ThreadId;
    use crate::wakeup::WakeKind;

    #[test]
    fn a_cycle_s_records_carry_its_intervals_and_its_waker() {
        let mut slot = Slot { ledger: Ledger::new(State::Running, 100), ..Slot::zeroed() };
        let (mut leaving, mut arriving) = (Record::at(130), Record::at(5_000_000_700));
        slot.switch_out(Some(State::IoWait), &mut leaving);
        slot.ledger.set_reason(Reason::Sync);
        let wakeup =
            Wakeup { waker: ThreadId(77), cpu: 4095, kind: WakeKind::Softirq, time: 5_000_000_100 };
        slot.waker = WakerNote::new(&wakeup);
        slot.wake(5_000_000_130);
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

    #[test]
    fn a_switch_during_a_report_is_not_counted_twice() {
        let mut report = Report { age: 1000, open: 900, ..Report::zeroed() };
        report.totals.states[State::Woken as usize].sum = 100;
        assert_eq!(report.open().length, 900);
        report.totals.states[State::Running as usize].sum = 905;
        assert_eq!(report.open().length, 0);
    }
}
