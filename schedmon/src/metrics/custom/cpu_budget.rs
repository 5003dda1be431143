//! Holds the threads that read custom metrics' events to a share of one CPU, all together.
//!
//! When the budget is overdrawn, only the thread that has lately used the most sleeps. Its rings
//! then fill, and the kernel drops and counts its events. The others go on.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The readers get one part in this many of a CPU.
const SHARE: u32 = 10;
/// CPU time that can be saved up, so that a burst of a few million events is counted whole.
const SAVINGS: Duration = Duration::from_millis(250);
/// The readers' recent use is halved when it adds up to this, so an old flood is forgotten.
const MEMORY: Duration = Duration::from_secs(1);

pub struct CpuBudget(Mutex<Account>);

struct Account {
    /// When the CPU time used so far will have been earned.
    earned_at: Instant,
    /// Each reader's use since the savings were last full.
    recent: Vec<Duration>,
}

impl CpuBudget {
    pub fn new(readers: usize) -> Self {
        let recent = vec![Duration::ZERO; readers];
        Self(Mutex::new(Account { earned_at: Instant::now(), recent }))
    }

    /// Books the CPU time that a reader has used since its last call, and gives how long it must
    /// sleep.
    pub fn charge(&self, reader: usize, used: Duration, now: Instant) -> Duration {
        let Account { earned_at, recent } =
            &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if *earned_at < now {
            *earned_at = now;
            recent.fill(Duration::ZERO);
        }
        *earned_at += used * SHARE;
        recent[reader] += used;
        if recent.iter().sum::<Duration>() > MEMORY {
            for used in recent.iter_mut() {
                *used /= 2;
            }
        }
        if recent.iter().any(|&other| other > recent[reader]) {
            return Duration::ZERO;
        }
        earned_at.saturating_duration_since(now + SAVINGS * SHARE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs readers that each want this many milliseconds of CPU per round of 50 ms, for 100 s
    /// after an hour of quiet. Gives the seconds that each one used, and whether it ever slept.
    fn simulate<const N: usize>(demands: [u64; N]) -> [(f64, bool); N] {
        let budget = CpuBudget::new(N);
        let start = Instant::now() + Duration::from_hours(1);
        let (mut due, mut outcome) = ([start; N], [(0.0, false); N]);
        loop {
            let reader = (0..N).min_by_key(|&reader| due[reader]).unwrap();
            if due[reader] > start + Duration::from_secs(100) {
                return outcome;
            }
            let used = Duration::from_millis(demands[reader]);
            let sleep = budget.charge(reader, used, due[reader]);
            due[reader] += Duration::from_millis(50) + sleep;
            outcome[reader].0 += used.as_secs_f64();
            outcome[reader].1 |= !sleep.is_zero();
        }
    }

    #[test]
    fn a_flood_gets_the_savings_and_then_the_share_however_long_the_quiet_was() {
        let [(used, slept)] = simulate([50]);
        assert!(slept && (used - 10.25).abs() < 0.1, "{used}");
    }

    #[test]
    fn only_floods_sleep_and_they_divide_what_the_others_leave() {
        let [(steady, slept), (first, _), (second, _)] = simulate([1, 50, 20]);
        assert!(!slept && (steady - 2.0).abs() < 0.01, "{steady}");
        assert!((steady + first + second - 10.25).abs() < 0.3, "{first} {second}");
        assert!((0.7..1.4).contains(&(first / second)), "{first} {second}");
    }
}
