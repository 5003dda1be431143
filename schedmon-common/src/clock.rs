//! The monotonic clock, read cheaply on a CPU that is switching fast.
//!
//! Reading the clock is the largest cost of an event. The scheduler has usually just read its own,
//! the run queue's, which ticks at nearly the same rate from another origin. So the first events
//! of each millisecond read the monotonic clock and learn the distance between the two, and the
//! rest of that millisecond's events add that distance to the run queue's clock. A CPU with fewer
//! events never takes the short cut, and has no need to.
//!
//! The scheduler skips its reading between a preempting wakeup and the switch, which is a real
//! part of the wait. A run-queue clock that has not moved since the last event is not believed.

use bytemuck::{Pod, Zeroable};

use crate::{Nanos, unlikely};

/// NTP slews by at most 500 ppm, so the distance holds to half a microsecond for this long.
const WINDOW: Nanos = 1_000_000;
const EXACT_READINGS: u64 = 3;

/// One CPU's clock. That CPU's run-queue lock guards it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Clock {
    last_seen: Nanos,
    /// The end of the window, once it has had its exact readings.
    trusted_until: Nanos,
    window_start: Nanos,
    /// It is the least that was seen in this window, as the scheduler's reading is always the earlier of the two.
    distance: i64,
    readings: u64,
}

impl Clock {
    #[inline]
    pub fn now(&mut self, run_queue_clock: Nanos, monotonic: impl FnOnce() -> Nanos) -> Nanos {
        let last_seen = core::mem::replace(&mut self.last_seen, run_queue_clock);
        if unlikely!(run_queue_clock, ==, last_seen) {
            return monotonic();
        }
        if unlikely!(run_queue_clock, >=, self.trusted_until) {
            let now = monotonic();
            self.learn(now);
            return now;
        }
        run_queue_clock.wrapping_add_signed(self.distance)
    }

    #[inline]
    fn learn(&mut self, now: Nanos) {
        let distance = now.wrapping_sub(self.last_seen) as i64;
        if self.last_seen.wrapping_sub(self.window_start) >= WINDOW {
            (self.window_start, self.distance, self.readings) = (self.last_seen, distance, 0);
        }
        self.distance = self.distance.min(distance);
        self.readings += 1;
        if self.readings == EXACT_READINGS {
            self.trusted_until = self.window_start + WINDOW;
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

        /// Each event comes `gap` after the last, and the scheduler read its clock `lag` before
        /// it, or skipped that.
        #[test]
        fn it_is_never_further_off_than_the_scheduler_s_lag_and_the_drift(
            events in prop::collection::vec((1000..20_000_u64, 0..800_u64, any::<bool>()), 1..2000),
            drift_ppm in -500..=500_i64,
            origin in 1 << 30..1_u64 << 50,
        ) {
            let (mut clock, mut truth, mut run_queue) = (Clock::zeroed(), 1 << 40, 0);
            for (gap, lag, skipped) in events {
                truth += gap;
                if !skipped {
                    let read_at = truth - lag;
                    run_queue = (origin + read_at).strict_add_signed(read_at as i64 * drift_ppm / 1_000_000);
                }
                let error = clock.now(run_queue, || truth).abs_diff(truth);
                prop_assert!(error <= if skipped { 0 } else { 800 + 501 }, "{error}");
            }
        }
    }

    #[test]
    fn only_a_busy_cpu_takes_the_short_cut() {
        let exact_share = |gap: Nanos| {
            let (mut clock, mut exact) = (Clock::zeroed(), 0);
            for event in 1..=10_000 {
                clock.now(WINDOW + event * gap, || (exact += 1, event * gap).1);
            }
            exact / 100
        };
        assert_eq!((exact_share(400_000), exact_share(20_000)), (100, 6));
    }
}
