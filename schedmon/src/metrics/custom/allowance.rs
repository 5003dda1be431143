//! Holds the reading thread to a share of one CPU.
//!
//! While it rests, the kernel's rings fill and the kernel drops events, and counts them.

use std::time::{Duration, Instant};

use crate::os::clock;

/// One part in this many.
const SHARE: u32 = 10;
/// CPU time that can be saved up, so that a burst of a few million events is counted whole.
const SAVINGS: Duration = Duration::from_millis(250);

pub struct Allowance {
    /// When the CPU time used so far will have been earned.
    earned_at: Instant,
    used: Duration,
}

impl Allowance {
    /// For a new thread.
    pub fn new() -> Self {
        Self { earned_at: Instant::now(), used: Duration::ZERO }
    }

    pub fn rest_if_overdrawn(&mut self) {
        std::thread::sleep(
            self.charge(Duration::from_nanos(clock::thread_cpu_time()), Instant::now()),
        );
    }

    /// Gives how long to rest.
    fn charge(&mut self, used: Duration, now: Instant) -> Duration {
        self.earned_at = self.earned_at.max(now) + used.saturating_sub(self.used) * SHARE;
        self.used = used;
        self.earned_at.saturating_duration_since(now + SAVINGS * SHARE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_the_savings_and_then_its_share_however_long_the_quiet_was() {
        let mut allowance = Allowance::new();
        let start = Instant::now() + Duration::from_hours(1);
        let (mut now, mut used) = (start, Duration::ZERO);
        while now < start + Duration::from_secs(100) {
            used += Duration::from_millis(1);
            now += Duration::from_millis(1);
            let rest = allowance.charge(used, now);
            assert!(rest.is_zero() || used > SAVINGS);
            now += rest;
        }
        assert!(
            used.abs_diff(Duration::from_secs(10) + SAVINGS) < Duration::from_millis(5),
            "{used:?}"
        );
    }
}
