//! The per-thread record, and the other things that cross from the kernel to user space.

use bytemuck::{Pod, Zeroable};

use crate::culprit::{Cause, Holder};
use crate::ledger::{Interval, Ledger};
use crate::{Nanos, PerState, State, Who, buckets};

/// Every state but `Other`, which comes last.
pub const HISTOGRAMS: usize = State::COUNT - 1;

pub const OTHER_POSITION: usize = HISTOGRAMS * buckets::COUNT;

/// One state's finished intervals.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Finished {
    pub sum: Nanos,
    pub longest: Nanos,
    pub longest_start: Nanos,
}

/// What a thread has finished so far. The 32-bit counts wrap.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Totals {
    pub causes: [Nanos; Cause::COUNT],
    pub states: PerState<Finished>,
    pub migrations: u32,
    /// The histograms end to end, and then the one count of `Other`.
    pub counts: [u32; OTHER_POSITION + 1],
}

impl Totals {
    #[inline]
    pub fn book(&mut self, interval: &Interval) {
        let finished = &mut self.states[interval.state as usize];
        finished.sum += interval.length;
        if interval.length > finished.longest {
            (finished.longest, finished.longest_start) = (interval.length, interval.start);
        }
        let position = interval.state as usize * buckets::COUNT + buckets::index(interval.length);
        let count = &mut self.counts[position.min(OTHER_POSITION)];
        *count = count.wrapping_add(1);
    }

    /// Adds the sums and the buckets, which are all that the node's totals have.
    #[inline]
    pub fn absorb(&mut self, other: &Self) {
        for (mine, theirs) in self.states.iter_mut().zip(&other.states) {
            mine.sum += theirs.sum;
        }
        for (mine, theirs) in self.counts.iter_mut().zip(&other.counts) {
            *mine = mine.wrapping_add(*theirs);
        }
    }
}

/// The open run-queue wait. A migration or a cgroup move cuts it into legs, each on one `cfs_rq`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Wait {
    /// The throttled time of the finished legs.
    pub throttled: Nanos,
    pub leg_start: Nanos,
    /// The leg's `cfs_rq`, and at the leg's start its throttled time and its run queue's clock.
    pub cfs_rq: u64,
    pub throttled_at_start: Nanos,
    pub clock_at_start: Nanos,
}

/// A thread's record in task storage. Its run queue's lock guards it, and it goes whole through
/// the ring buffer when the thread dies.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    /// Odd during a change, so that a poll can tell a torn read.
    pub version: u32,
    /// The version that user space has, or `NEVER_SENT`.
    pub sent: u32,
    pub ledger: Ledger,
    pub wait: Wait,
    pub holder: Holder,
    /// Wait for neighbors that no pair has been charged with yet.
    pub unpaired: Nanos,
    /// One more than the CPU that it last ran on; 0 before it has run.
    pub last_cpu: u32,
    /// 1 once it has begun to exit. It then leaves its cgroup, so `who` is kept as it was.
    pub exiting: u32,
    pub totals: Totals,
    pub who: Who,
}

impl Record {
    pub const NEVER_SENT: u32 = u32::MAX;
}

// With task storage's header, a larger record would take a 4 KiB allocation instead of 2.
const _: () = assert!(size_of::<Record>() <= 1920);

/// What a poll reads for each thread. Its [`Totals`] follow when `CHANGED` is set.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub who: Who,
    /// The age of the open interval, and the part of it that was throttled.
    pub open: Nanos,
    pub open_throttled: Nanos,
    /// The ledger's state, which is never `Throttled`.
    pub state: u32,
    pub flags: u32,
}

impl Sample {
    pub const CHANGED: u32 = 1;
    /// An earlier poll has reported this thread.
    pub const SENT_BEFORE: u32 = 2;
    /// A quota holds it back right now.
    pub const THROTTLED: u32 = 4;
    /// It changed during every attempt to read it, so only `who` and `state` hold.
    pub const TORN: u32 = 8;
}

/// What the kernel side can lose.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    /// A dying thread found the ring full. Its time is in the spill.
    ExitRingFull,
    /// A thread got no record. It is tried again at each poll.
    Allocation,
    /// A switch or a wakeup went missing, and its time stayed in the state before it.
    MissedEvent,
    /// Wait for a neighbor found the table of pairs full.
    PairTableFull,
    /// A slow wait was over its group's allowance.
    SlowWaitLimit,
    SlowWaitRingFull,
}

impl Loss {
    pub const COUNT: usize = 6;
    pub const ALL: [Self; Self::COUNT] = [
        Self::ExitRingFull,
        Self::Allocation,
        Self::MissedEvent,
        Self::PairTableFull,
        Self::SlowWaitLimit,
        Self::SlowWaitRingFull,
    ];

    /// The value of the `reason` label.
    pub const fn name(self) -> &'static str {
        match self {
            Self::ExitRingFull => "exit_ring_full",
            Self::Allocation => "record_allocation",
            Self::MissedEvent => "missed_event",
            Self::PairTableFull => "pair_table_full",
            Self::SlowWaitLimit => "slow_wait_kernel_limit",
            Self::SlowWaitRingFull => "slow_wait_ring_full",
        }
    }
}

/// One CPU's losses, and the sum of the records that its dying threads could not send.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Spill {
    pub losses: [u64; Loss::COUNT],
    pub totals: Totals,
}
