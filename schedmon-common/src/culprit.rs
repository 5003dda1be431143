//! Who held a CPU while a thread waited for it.
//!
//! Each CPU keeps a short history, sampled every 65.5 µs: a run is noted only when it spans such
//! a tick. That is unbiased, costs one comparison at most switches, and reaches back at least
//! 33 ms however fast the CPU switches. What is older than the history is unattributed.

use bytemuck::{Pod, Zeroable};

use crate::cgroup::CgroupId;
use crate::{Nanos, Tag};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A task of the same cgroup or pod.
    Own,
    Neighbor,
    Kernel,
    Idle,
    Unattributed,
}

impl Cause {
    pub const COUNT: usize = 5;
    pub const ALL: [Self; Self::COUNT] =
        [Self::Own, Self::Neighbor, Self::Kernel, Self::Idle, Self::Unattributed];

    /// The value of the `cause` label.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Own => "self",
            Self::Neighbor => "neighbor",
            Self::Kernel => "kernel",
            Self::Idle => "idle",
            Self::Unattributed => "unattributed",
        }
    }
}

/// What a CPU ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Holder {
    pub tag: Tag,
    /// The thread's pod or cgroup, or one of the values below, which no cgroup has.
    pub owner: CgroupId,
}

impl Holder {
    pub const UNKNOWN: Self = Self { tag: Tag(0), owner: CgroupId::NONE };
    pub const IDLE: Self = Self { tag: Tag(0), owner: CgroupId(1) };
    pub const KERNEL_OWNER: CgroupId = CgroupId(2);

    /// What this holder is to a thread that waits.
    #[inline]
    pub fn cause_for(&self, waiter: &Self) -> Cause {
        match self.owner {
            owner if owner == Self::UNKNOWN.owner => Cause::Unattributed,
            owner if owner == Self::IDLE.owner => Cause::Idle,
            Self::KERNEL_OWNER => Cause::Kernel,
            owner if owner == waiter.owner => Cause::Own,
            _ => Cause::Neighbor,
        }
    }
}

/// The key under which the kernel sums one group's wait for another.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Pair {
    pub victim: Tag,
    pub culprit: Tag,
}

impl Pair {
    /// How many the kernel holds between two polls.
    pub const CAPACITY: usize = 8192;
}

pub const TICK: Nanos = 1 << 16;
const RUNS: usize = 512;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Run {
    end: Nanos,
    holder: Holder,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct History {
    /// Who has the CPU now, and since when.
    pub current: Holder,
    since: Nanos,
    newest: u64,
    runs: [Run; RUNS],
}

impl History {
    #[inline]
    pub fn switch(&mut self, now: Nanos, next: Holder) {
        if (now ^ self.since) >= TICK {
            self.newest = self.newest.wrapping_add(1);
            self.runs[self.newest as usize % RUNS] = Run { end: now, holder: self.current };
        }
        (self.current, self.since) = (next, now);
    }

    /// Whether the last `length` ns need more than the current holder to explain them. A wait
    /// within one tick is all blamed on that holder.
    #[inline]
    pub fn is_shared(&self, now: Nanos, length: Nanos) -> bool {
        length > TICK && now.wrapping_sub(length) < self.since
    }

    /// Cuts the last `length` ns into `2^parts_log2` parts, and gives each to `blame` with who
    /// held the CPU at an instant within it. The parts add up to `length`.
    #[inline]
    pub fn share(
        &self,
        now: Nanos,
        length: Nanos,
        parts_log2: u32,
        mut blame: impl FnMut(Holder, Nanos),
    ) {
        let part = length >> parts_log2;
        // The clock's low bits give a random phase, so that a periodic neighbor cannot hide.
        let phase = (part >> 8).wrapping_mul(now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56);
        let mut instant = now.wrapping_sub(length).wrapping_add(phase);
        let mut share = length - (part << parts_log2) + part;
        for _ in 0..1_u32 << parts_log2 {
            blame(self.holder_at(instant), share);
            (instant, share) = (instant.wrapping_add(part), part);
        }
    }

    /// Who held the CPU at the first tick after `instant`.
    #[inline]
    fn holder_at(&self, instant: Nanos) -> Holder {
        let before_tick = instant | (TICK - 1);
        if before_tick >= self.since {
            return self.current;
        }
        // A binary search for the oldest run that ended after it, in arithmetic, because the
        // verifier would walk both sides of each branch.
        let mut found = self.newest;
        let mut step = RUNS as u64 / 2;
        while step > 0 {
            let end = self.runs[found.wrapping_sub(step) as usize % RUNS].end;
            let ended_after = (before_tick.wrapping_sub(end) as i64 >> 63) as u64;
            found = found.wrapping_sub(step & ended_after);
            step /= 2;
        }
        let is_oldest = self.newest.wrapping_sub(found) == RUNS as u64 - 1;
        if is_oldest { Holder::UNKNOWN } else { self.runs[found as usize % RUNS].holder }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    fn holder(number: u64) -> Holder {
        Holder { tag: Tag(number), owner: CgroupId::new(0, number) }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_history_knows_who_ran_at_each_tick(lengths in prop::collection::vec(1..5 * TICK, 1..500)) {
            let (mut history, mut now) = (History::zeroed(), 1 << 40);
            let mut ticks = Vec::new();
            for (number, length) in (1..).zip(lengths) {
                history.switch(now, holder(number));
                ticks.extend((now / TICK + 1..=(now + length) / TICK).map(|tick| (tick * TICK, number)));
                now += length;
            }
            for (tick, number) in ticks {
                prop_assert_eq!(history.holder_at(tick - 1), holder(number));
            }
        }

        #[test]
        fn the_parts_add_up_to_the_wait(length in 0..1_u64 << 40, parts_log2 in 0..4_u32) {
            let mut sum = 0;
            History::zeroed().share(1 << 41, length, parts_log2, |_, share| sum += share);
            prop_assert_eq!(sum, length);
        }
    }

    #[test]
    fn runs_far_shorter_than_a_tick_get_their_share() {
        let (mut history, mut now) = (History::zeroed(), 1 << 40);
        let mut blamed = [0; 3];
        for round in 1..=400_000 {
            for (number, length) in [(1, 3_000), (2, 1_000)] {
                history.switch(now, holder(number));
                now += length + round % 7;
            }
            if round % 1000 == 0 {
                history.share(now, 3_000_000, 3, |holder, share| {
                    blamed[holder.tag.0 as usize] += share;
                });
            }
        }
        let ratio = blamed[1] as f64 / blamed[2] as f64;
        assert!(blamed[0] == 0 && (2.7..3.3).contains(&ratio), "{blamed:?}");
    }

    #[test]
    fn what_is_older_than_the_history_is_unknown() {
        let mut history = History::zeroed();
        for number in 1..=1000 {
            history.switch(number * TICK, holder(number));
        }
        assert_eq!(history.holder_at(100 * TICK), Holder::UNKNOWN);
        assert_eq!(history.holder_at(900 * TICK), holder(900));
    }
}
