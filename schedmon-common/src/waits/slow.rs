//! The daemon's slow waits, and the limit on how many the kernel sends.

use bytemuck::{Pod, Zeroable};

use super::{Chain, KERNEL_DEPTH, Waking};
use crate::{Nanos, PerState, ThreadIdentity};

/// The threshold of a state whose waits are never slow.
pub const NEVER: Nanos = Nanos::MAX;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub thresholds: PerState<Nanos>,
    /// See [`SlowWaitRateLimit`].
    pub burst: u64,
}

impl Settings {
    pub const OFF: Self = Self { thresholds: [NEVER; _], burst: 0 };
}

/// Who held the CPU during a run-queue wait, and who began it, is in the log.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SlowWait {
    pub identity: ThreadIdentity,
    pub start: Nanos,
    pub length: Nanos,
    pub state: u16,
    pub reason: u16,
    pub flags: u32,
    pub waking: Waking,
    pub stack: Chain<KERNEL_DEPTH>,
}

impl SlowWait {
    pub const OPEN: u32 = 1;
    /// It began before the daemon did.
    pub const PREDATES: u32 = 2;
}

/// Limits one group's waits of one state. Each second a burst of them passes. After that, a wait
/// must beat the longest by a sixteenth, since in a queue each is a little longer than the last.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SlowWaitRateLimit {
    renewal: Nanos,
    passed: u64,
    longest: Nanos,
}

impl SlowWaitRateLimit {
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
pub fn age_has_doubled(earlier: Nanos, age: Nanos, threshold: Nanos) -> bool {
    let (before, after) = (earlier / threshold.max(1), age / threshold.max(1));
    // Their highest bits differ.
    before ^ after > before
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_a_queue_of_ever_longer_waits_few_pass_and_one_is_near_the_worst() {
        let mut limit = SlowWaitRateLimit::zeroed();
        let mut passed = Vec::new();
        for length in (100_000..=1_000_000).step_by(10) {
            if limit.covers(length, 5, 10) {
                limit.spend(length, 5);
                passed.push(length);
            }
        }
        assert!(passed.len() < 50 && passed[passed.len() - 1] > 940_000, "{passed:?}");
        assert!(!limit.covers(1, 6, 10) && limit.covers(1, 5 + SlowWaitRateLimit::WINDOW, 10));
    }

    #[test]
    fn an_open_wait_is_sent_at_the_threshold_and_at_each_doubling() {
        let news: Vec<_> = (1..100).filter(|&age| age_has_doubled(age - 1, age, 10)).collect();
        assert_eq!(news, [10, 20, 40, 80]);
        assert!(!age_has_doubled(0, Nanos::MAX - 1, NEVER));
    }
}
