//! The log: a ring of records for each CPU, which only that CPU writes and user space maps.
//!
//! A record stands on its own. It carries the lengths that the kernel has worked out and the
//! groups that they belong to, so histograms need no order between CPUs and no table of threads.
//!
//! # Publishing a record
//!
//! arm64 may show a CPU's stores to another in any order, and eBPF has no plain fence before Linux
//! 6.15. So no index says that a record is ready. Instead, the top bit of each of its eight words
//! says on which lap of the ring it was written: set on the first, clear on the second, and so on.
//!
//! - An aligned 64-bit store is seen whole or not at all, and the writer stores all eight words.
//! - The reader has seen each word's value from the lap before, so it never sees an older one.
//! - The writer stays less than a lap ahead of the reader, so there is no newer one either.
//!
//! A word therefore holds this lap's value or the last one's, and its bit tells which. The reader
//! copies the eight words and takes the copy only when all carry this lap's bit, whatever the order
//! in which they arrived. In the other direction, it stores its position with release order, after
//! its loads. The writer's stores depend on a branch on that position, and no CPU makes a store
//! visible before the branch that leads to it is decided.

mod length;
mod record;

use bytemuck::{Pod, Zeroable};

pub use self::length::Length;
pub use self::record::{Flag, Record, WakerNote, Woken};
use crate::clock::Clock;
use crate::lost::CpuMarks;

/// What one CPU's programs keep. They run with interrupts off, and only `read` has another writer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cpu {
    /// How many records this CPU has written.
    pub written: u64,
    pub room: Room,
    /// The stack of a thread that this CPU is waking onto itself, until `sched_wakeup`.
    pub local_wakee: u64,
    /// The run-queue lock guards this, as wakeups from other CPUs use it too.
    pub clock: Clock,
    pub lost: CpuMarks,
    /// The draft gets a cache line of its own, and the next CPU's entry a pair of its own.
    padding: [u64; 3],
    /// The record that it is filling in. On the stack, the verifier would follow every value that
    /// each word can have, and it gives up at a million instructions.
    pub draft: Record,
    /// How many of its records user space has read.
    pub read: u64,
    /// It is 1 while the last switch is missing from the log.
    pub has_gap: u64,
    /// Where its log starts among all records, and its length as a power of two. User space sets
    /// both before anything is attached.
    pub start: u32,
    pub capacity_log2: u32,
    more_padding: [u64; 5],
}

const _: () = assert!(size_of::<Cpu>() == 256 && core::mem::offset_of!(Cpu, draft) == 128);

/// A stretch of a log that can be written with no further look at the reader or the ring's end.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Room {
    /// The first position past it.
    pub until: u64,
    /// The bit that its words get.
    pub lap: u64,
    /// From a position to its place among all records. It wraps.
    distance: u64,
}

impl Room {
    #[inline]
    pub const fn place(&self, position: u64) -> u32 {
        position.wrapping_add(self.distance) as u32
    }
}

impl Cpu {
    /// The room from the next position on, when the reader has come as far as `read`. It leaves out
    /// the last sixteenth of the log, and is empty while a gap has yet to be marked.
    #[inline]
    pub fn find_room(&self, read: u64) -> Room {
        let capacity_log2 = self.capacity_log2 % 32;
        let capacity = 1 << capacity_log2;
        let lap_start = self.written & !(capacity - 1);
        let until = (lap_start + capacity).min(read + capacity - capacity / 16);
        Room {
            until: if self.has_gap == 0 { until } else { 0 },
            lap: Record::lap(self.written, capacity_log2),
            distance: u64::from(self.start).wrapping_sub(lap_start),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn room_stays_within_its_lap_and_behind_the_reader(read in 0..1_u64 << 40, unread in 0..=64_u64) {
            let cpu = Cpu { written: read + unread, start: 1000, capacity_log2: 6, ..Cpu::zeroed() };
            let room = cpu.find_room(read);
            prop_assert_eq!(room.until > cpu.written, unread < 60);
            for position in cpu.written..room.until {
                prop_assert!(position - read < 60);
                prop_assert_eq!(room.place(position), 1000 + position as u32 % 64);
                prop_assert_eq!(room.lap, Record::lap(position, 6));
            }
            prop_assert_eq!(Cpu { has_gap: 1, ..cpu }.find_room(read).until, 0);
        }
    }
}
