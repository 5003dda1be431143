//! The parts of `running` in which a thread's own work did not run, and its shortages of memory.
//!
//! Every slot has these sums, so they are small. They wrap after 73 minutes, and a thread reports
//! far more often than that.

use bytemuck::{Pod, Zeroable};

use crate::Nanos;

/// A time in units of 1,024 ns. It wraps.
pub type Coarse = u32;

#[inline]
pub const fn coarse(time: Nanos) -> Coarse {
    (time >> 10) as Coarse
}

pub const fn nanos(time: Coarse) -> Nanos {
    (time as Nanos) << 10
}

/// How far a number that wraps has grown. One that has gone back has not.
#[inline]
pub fn growth(from: u32, to: u32) -> u32 {
    to.wrapping_sub(from).cast_signed().max(0).cast_unsigned()
}

/// What took a running thread's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LostTo {
    /// Interrupt handlers and softirqs.
    Interrupt,
    /// The hypervisor.
    Steal,
    /// Freeing memory, for an allocation of its own.
    Reclaim,
}

impl LostTo {
    pub const COUNT: usize = 3;
    pub const ALL: [Self; Self::COUNT] = [Self::Interrupt, Self::Steal, Self::Reclaim];

    /// The value of the `to` label.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Interrupt => "interrupt",
            Self::Steal => "steal",
            Self::Reclaim => "reclaim",
        }
    }
}

/// What had no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Shortage {
    /// Neither of the others. A write to `memory.reclaim` frees memory that nobody needs yet.
    Unknown,
    /// The thread's cgroup, or one above it.
    Limit,
    Machine,
}

/// A cgroup's limit on memory, in pages, with two flags. Zero stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct MemoryLimit(u32);

impl MemoryLimit {
    pub const NONE: Self = Self(0);
    const MOST_PAGES: u32 = (1 << 30) - 1;
    const HIGH: u32 = 1 << 30;
    const INHERITED: u32 = 1 << 31;

    #[inline]
    pub fn new(pages: u64, is_high: bool, is_inherited: bool) -> Self {
        let flags = (u32::from(is_high) * Self::HIGH) | (u32::from(is_inherited) * Self::INHERITED);
        Self(pages.clamp(1, Self::MOST_PAGES.into()) as u32 | flags)
    }

    pub const fn pages(self) -> u64 {
        (self.0 & Self::MOST_PAGES) as u64
    }

    /// It is `memory.high`, which slows its threads down instead of killing one.
    pub const fn is_high(self) -> bool {
        self.0 & Self::HIGH != 0
    }

    /// A cgroup above the thread's own sets it.
    pub const fn is_inherited(self) -> bool {
        self.0 & Self::INHERITED != 0
    }
}

/// One thread's sums.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Lost {
    pub to: [Coarse; LostTo::COUNT],
    /// Its time in the kernel without interrupts. A thread's own calls raise softirqs too.
    pub system: Coarse,
    /// How often it had to reclaim or to read a page back, because of a limit and of the machine.
    pub limit_shortages: u32,
    pub machine_shortages: u32,
    /// The last limit that it ran into.
    pub limit: MemoryLimit,
    /// Its time on a CPU when a reclaim last began or ended.
    pub reclaim_mark: Coarse,
}

impl Lost {
    #[inline]
    pub fn add(&mut self, to: LostTo, time: Coarse) {
        self.to[to as usize] = self.to[to as usize].wrapping_add(time);
    }

    #[inline]
    pub fn count(&mut self, shortage: Shortage) {
        self.limit_shortages =
            self.limit_shortages.wrapping_add((shortage == Shortage::Limit).into());
        self.machine_shortages =
            self.machine_shortages.wrapping_add((shortage == Shortage::Machine).into());
    }
}

/// What says that a thread's next sleep is for memory. Only the thread itself writes here.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stall {
    /// When it asked a disk for a page that reclaim had taken, or zero if its last request was
    /// another. It is in units of about a millisecond, and wraps.
    pub read_back_at: u32,
    /// It is 1 between the beginning and the end of a reclaim.
    pub reclaiming: u8,
    /// The [`Shortage`] that this reclaim is for.
    pub shortage: u8,
    /// It is 1 when its last reclaim left its cgroup over `memory.high`.
    pub over_high: u16,
}

/// How much of one CPU's own counters has been given to threads.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CpuMarks {
    /// When `interrupt` and `system` are next looked at. It is zero before the first look.
    pub next_sample: Nanos,
    pub steal: Coarse,
    pub interrupt: Coarse,
    pub system: Coarse,
    padding: u32,
}
