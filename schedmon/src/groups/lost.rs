//! The running time that threads lost, and their shortages of memory.

use schedmon_common::Nanos;
use schedmon_common::lost::{Lost, LostTo, MemoryLimit, growth, nanos};

const SYSTEM: usize = LostTo::COUNT;
const LIMIT_SHORTAGES: usize = SYSTEM + 1;
const MACHINE_SHORTAGES: usize = SYSTEM + 2;
const WAIT_FOR_SOFTIRQS: usize = SYSTEM + 3;
const SUMS: usize = SYSTEM + 4;

/// A thread's growth, or the sums of a group.
#[derive(Clone, Copy, Debug, Default)]
pub struct LostSums {
    /// History stores these by position.
    pub sums: [u128; SUMS],
    /// The last limit that a thread ran into.
    pub limit: MemoryLimit,
}

impl LostSums {
    pub fn to(&self, to: LostTo) -> u128 {
        self.sums[to as usize]
    }

    /// The time in the kernel without interrupts.
    pub fn system(&self) -> u128 {
        self.sums[SYSTEM]
    }

    /// How often a limit had no room, and how often the machine.
    pub fn shortages(&self) -> (u128, u128) {
        (self.sums[LIMIT_SHORTAGES], self.sums[MACHINE_SHORTAGES])
    }

    /// The run-queue waits behind `ksoftirqd`. They are no part of `running`.
    pub fn wait_for_softirqs(&self) -> u128 {
        self.sums[WAIT_FOR_SOFTIRQS]
    }

    pub fn add_wait_for_softirqs(&mut self, wait: Nanos) {
        self.sums[WAIT_FOR_SOFTIRQS] += u128::from(wait);
    }

    pub fn combine(&mut self, other: &Self, numbers: impl Fn(u128, u128) -> u128) {
        for (mine, theirs) in self.sums.iter_mut().zip(other.sums) {
            *mine = numbers(*mine, theirs);
        }
    }

    pub fn take_limit(&mut self, newer: &Self) {
        if newer.limit != MemoryLimit::NONE {
            self.limit = newer.limit;
        }
    }
}

/// How much of a thread's sums has been counted.
#[derive(Default)]
pub struct Counted([u32; SUMS]);

impl Counted {
    /// The growth up to a report, in which the thread has run for `running` more.
    ///
    /// One tick stands for milliseconds, so a thread can seem to have lost more than it ran. The
    /// excess waits for its next runs, and the lost parts never add up to more than the whole.
    pub fn advance(&mut self, lost: &Lost, mut running: Nanos) -> LostSums {
        let mut delta = LostSums::default();
        // The exact ones come first.
        for to in [LostTo::Steal, LostTo::Reclaim, LostTo::Interrupt] {
            let room = (running / nanos(1)).try_into().unwrap_or(u32::MAX);
            let time = nanos(self.raise(to as usize, lost.to[to as usize], room));
            running -= time;
            delta.sums[to as usize] = time.into();
        }
        delta.sums[SYSTEM] = nanos(self.raise(SYSTEM, lost.system, u32::MAX)).into();
        let limit_shortages = self.raise(LIMIT_SHORTAGES, lost.limit_shortages, u32::MAX);
        delta.sums[LIMIT_SHORTAGES] = limit_shortages.into();
        delta.sums[MACHINE_SHORTAGES] =
            self.raise(MACHINE_SHORTAGES, lost.machine_shortages, u32::MAX).into();
        if limit_shortages > 0 {
            delta.limit = lost.limit;
        }
        delta
    }

    fn raise(&mut self, sum: usize, value: u32, at_most: u32) -> u32 {
        let growth = growth(self.0[sum], value).min(at_most);
        self.0[sum] = self.0[sum].wrapping_add(growth);
        growth
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interrupts(counted: &mut Counted, sum: u32, running: u32) -> u128 {
        let lost = Lost { to: [sum, 0, 0], ..Lost::default() };
        counted.advance(&lost, nanos(running)).to(LostTo::Interrupt) / 1024
    }

    #[test]
    fn a_tick_that_is_longer_than_its_run_is_spread_over_the_next() {
        let mut counted = Counted::default();
        let growth = [100, 0, 3000, 3000].map(|running| interrupts(&mut counted, 4000, running));
        assert_eq!(growth, [100, 0, 3000, 900]);
    }

    #[test]
    fn a_sum_may_wrap_and_a_report_that_is_behind_adds_nothing() {
        let mut counted = Counted([u32::MAX - 9; SUMS]);
        assert_eq!([5, 2, 7].map(|sum| interrupts(&mut counted, sum, 1000)), [15, 0, 2]);
    }
}
