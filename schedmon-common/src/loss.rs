//! What the kernel side can lose, and what it keeps in its place.

use bytemuck::{Pod, Zeroable};

use crate::log::Record;
use crate::{Nanos, PerState, State, buckets};

#[derive(Clone, Copy, Debug)]
pub enum Loss {
    /// A dying thread found the ring of reports full. Its time is in the spill.
    ExitRingFull,
    /// A thread that changed its group found that ring full. Its time goes to the new group.
    RenameRingFull,
    /// A thread got no slot. It is tried again at each poll.
    Allocation,
    /// A switch or a wakeup went missing, and its time stayed in the state before it.
    MissedEvent,
    /// A record found its CPU's log full. Its intervals are in the spill.
    LogFull,
    /// A slow wait was over its group's rate limit.
    SlowWaitLimit,
    SlowWaitRingFull,
    /// A request, or a part of a wait, found no room in the tables of disks.
    DiskTableFull,
    /// A slow request or reply found its ring full.
    ExchangeRingFull,
}

impl Loss {
    pub const COUNT: usize = 9;
    pub const ALL: [Self; Self::COUNT] = [
        Self::ExitRingFull,
        Self::RenameRingFull,
        Self::Allocation,
        Self::MissedEvent,
        Self::LogFull,
        Self::SlowWaitLimit,
        Self::SlowWaitRingFull,
        Self::DiskTableFull,
        Self::ExchangeRingFull,
    ];

    /// The value of the `reason` label.
    pub const fn name(self) -> &'static str {
        match self {
            Self::ExitRingFull => "exit_ring_full",
            Self::RenameRingFull => "rename_ring_full",
            Self::Allocation => "record_allocation",
            Self::MissedEvent => "missed_event",
            Self::LogFull => "log_full",
            Self::SlowWaitLimit => "slow_wait_kernel_limit",
            Self::SlowWaitRingFull => "slow_wait_ring_full",
            Self::DiskTableFull => "disk_table_full",
            Self::ExchangeRingFull => "reply_ring_full",
        }
    }
}

/// One CPU's losses, and the time of the dying threads that could not report.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Spill {
    pub losses: [u64; Loss::COUNT],
    /// These sums wrap.
    pub exited: PerState<Nanos>,
}

/// The intervals of the records that one CPU's log refused, so that the node's histograms stay
/// exact.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Unlogged {
    /// These sums wrap.
    pub sums: PerState<Nanos>,
    pub counts: PerState<[u64; buckets::COUNT]>,
}

impl Unlogged {
    #[inline]
    pub fn add(&mut self, record: &Record) {
        for (state, length) in record.intervals().into_iter().flatten() {
            self.add_interval(state, length);
        }
    }

    #[inline(never)]
    fn add_interval(&mut self, state: State, length: Nanos) {
        // The compiler knows that both indexes are in range. The verifier needs to see it.
        let state = core::hint::black_box(state as usize) % State::COUNT;
        let bucket = core::hint::black_box(buckets::index(length)).min(buckets::COUNT - 1);
        self.sums[state] = self.sums[state].wrapping_add(length);
        self.counts[state][bucket] += 1;
    }
}
