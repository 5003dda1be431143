//! The daemon's slow waits, and the limit on how many the kernel sends.

use bytemuck::{Pod, Zeroable};

use super::{Chain, KERNEL_DEPTH, Waking};
use crate::culprit::Holder;
use crate::{Nanos, PerState, Who};

/// The threshold of a state whose waits are never slow.
pub const NEVER: Nanos = Nanos::MAX;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub thresholds: PerState<Nanos>,
    /// See [`Allowance`].
    pub burst: u64,
}

impl Settings {
    pub const OFF: Self = Self { thresholds: [NEVER; _], burst: 0 };
}

/// A run-queue wait is sampled at 2³ instants on each of two CPUs.
pub const SAMPLES_LOG2: u32 = 3;
pub type Samples = [Blame; 1 << SAMPLES_LOG2];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Blame {
    pub holder: Holder,
    pub length: Nanos,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SlowWait {
    pub who: Who,
    /// What the thread is to its culprits.
    pub victim: Holder,
    pub start: Nanos,
    pub length: Nanos,
    pub state: u32,
    pub flags: u32,
    /// On the CPU that it got, and on the one where it waited longest before migrating.
    pub culprits: [Samples; 2],
    pub waking: Waking,
    pub stack: Chain<KERNEL_DEPTH>,
}

impl SlowWait {
    pub const OPEN: u32 = 1;
    /// It began before the daemon did.
    pub const PREDATES: u32 = 2;
}

/// One group's waits of one state. Each second a burst of them passes, and after that only those
/// that beat the longest by a sixteenth: in a queue each waits a little longer than the one before.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Allowance {
    renewal: Nanos,
    passed: u64,
    longest: Nanos,
}

impl Allowance {
    const WINDOW: Nanos = 1_000_000_000;

    #[inline]
    pub const fn covers(&self, length: Nanos, now: Nanos, burst: u64) -> bool {
        now >= self.renewal || self.passed < burst || length > self.longest + self.longest / 16
    }

    #[inline]
    pub fn spend(&mut self, length: Nanos, now: Nanos) {
        if now >= self.renewal {
            *self = Self { renewal: now + Self::WINDOW, passed: 0, longest: 0 };
        }
        self.passed += 1;
        self.longest = self.longest.max(length);
    }
}

/// Whether a wait that is still open has reached the threshold, or doubled again, between two ages.
#[inline]
pub fn is_news(earlier: Nanos, age: Nanos, threshold: Nanos) -> bool {
    let (before, after) = (earlier / threshold.max(1), age / threshold.max(1));
    // Their highest bits differ.
    before ^ after > before
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_a_queue_of_ever_longer_waits_few_pass_and_one_is_near_the_worst() {
        let mut allowance = Allowance::zeroed();
        let mut passed = Vec::new();
        for length in (100_000..=1_000_000).step_by(10) {
            if allowance.covers(length, 5, 10) {
                allowance.spend(length, 5);
                passed.push(length);
            }
        }
        assert!(passed.len() < 50 && passed[passed.len() - 1] > 940_000, "{passed:?}");
        assert!(!allowance.covers(1, 6, 10) && allowance.covers(1, 5 + Allowance::WINDOW, 10));
    }

    #[test]
    fn an_open_wait_is_news_at_the_threshold_and_at_each_doubling() {
        let news: Vec<_> = (1..100).filter(|&age| is_news(age - 1, age, 10)).collect();
        assert_eq!(news, [10, 20, 40, 80]);
        assert!(!is_news(0, Nanos::MAX - 1, NEVER));
    }
}
