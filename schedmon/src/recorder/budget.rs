//! Which stalls get a recording.

use rustc_hash::FxHashMap;
use schedmon_common::Nanos;

/// A stall is compared with those that were recorded within this time.
const MEMORY: Nanos = 600_000_000_000;
/// After this time, a stall that is no worse than its group's last may be recorded too.
const REPEAT_AFTER: Nanos = 60_000_000_000;
const CLEARLY_WORSE: f64 = 1.25;
/// The share of the budget that must be left for a stall that is more of the same, and for one that
/// is new. The rest is kept for a stall that is worse than all.
const RESERVE: (f64, f64) = (0.6, 0.25);
/// The work, in switches of about 3 µs each. A new daemon has saved little, so it costs no more than
/// an old one.
const SWITCHES: Bucket = Bucket::new(250.0, 3000.0, 300_000.0);
/// Stored bytes, 100 MB a day.
const BYTES: Bucket = Bucket::new(100e6 / 86_400.0, 8e6, 8e6);

#[derive(Clone, Copy)]
struct Bucket {
    per_second: f64,
    /// The last recording may have taken it below zero.
    level: f64,
    /// What the level would be if nothing had been spent, and the most that it can be.
    unspent: f64,
    capacity: f64,
}

impl Bucket {
    const fn new(per_second: f64, level: f64, capacity: f64) -> Self {
        Self { per_second, level, unspent: level, capacity }
    }
}

/// A group's id, and whether the stall is a wait of its own and not a sleep. Each is ranked apart.
pub type Kind = (u64, bool);

pub struct Budget {
    buckets: [Bucket; 2],
    now: Nanos,
    /// Each kind's last recorded stall within [`MEMORY`]: when, and how long.
    recorded: FxHashMap<Kind, (Nanos, Nanos)>,
    /// The length of the last of any kind, however old.
    last: Nanos,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Record,
    /// There may be budget for it soon. A repeat is no loss if there is not.
    Later {
        is_repeat: bool,
    },
    /// A stall as bad has just got a recording.
    Never,
}

impl Budget {
    pub fn new(now: Nanos) -> Self {
        Self { buckets: [SWITCHES, BYTES], now, recorded: FxHashMap::default(), last: 0 }
    }

    pub fn pass_time(&mut self, now: Nanos) {
        let elapsed = (now - std::mem::replace(&mut self.now, now)) as f64 / 1e9;
        for Bucket { per_second, level, unspent, capacity } in &mut self.buckets {
            for sum in [level, unspent] {
                *sum = capacity.min(*sum + *per_second * elapsed);
            }
        }
        self.recorded.retain(|_, (at, _)| now - *at < MEMORY);
    }

    pub fn judge(&self, kind: Kind, length: Nanos) -> Verdict {
        let beats = |earlier: Nanos| length as f64 > CLEARLY_WORSE * earlier as f64;
        let is_worst = || beats(self.last) && self.recorded.values().all(|it| beats(it.1));
        let left = self.buckets.iter().map(|it| it.level / it.unspent).fold(1.0, f64::min);
        let repeated = self.recorded.get(&kind).filter(|&&(_, longest)| !beats(longest));
        match repeated {
            Some(&(at, longest)) if length <= longest && self.now - at < REPEAT_AFTER => {
                Verdict::Never
            }
            _ if left > RESERVE.0 => Verdict::Record,
            None if left > RESERVE.1 || left > 0.0 && is_worst() => Verdict::Record,
            _ => Verdict::Later { is_repeat: repeated.is_some() },
        }
    }

    /// Notes a stall that a recording covers.
    pub fn cover(&mut self, kind: Kind, length: Nanos) {
        self.recorded.insert(kind, (self.now, length));
        self.last = length;
    }

    pub fn spend(&mut self, switches: usize, bytes: usize) {
        self.buckets[0].level -= switches as f64;
        self.buckets[1].level -= bytes as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Nanos = 1_000_000_000;

    #[test]
    fn a_day_of_stalls_keeps_to_both_budgets_and_leaves_room_for_a_worse_one() {
        for (switches, bytes) in [(30_000, 1000), (100, 700_000)] {
            let (mut budget, mut count) = (Budget::new(0), 0);
            for second in 0..86_400 {
                budget.pass_time(second * SECOND);
                if budget.judge((second % 50, true), 100) == Verdict::Record {
                    budget.cover((second % 50, true), 100);
                    budget.spend(switches, bytes);
                    count += 1;
                }
            }
            let shares = [(count * switches) as f64 / 21.6e6, (count * bytes) as f64 / 100e6];
            assert!((0.95..1.08).contains(&shares[0].max(shares[1])), "{shares:?}");
            assert_eq!(budget.judge((7, true), 200), Verdict::Record);
        }
    }

    #[test]
    fn a_repeat_waits_longer_than_a_new_stall_and_a_milder_one_is_left_for_a_minute() {
        let mut budget = Budget::new(0);
        budget.cover((1, true), 100);
        budget.spend(3000, 0);
        let mut at = |seconds| {
            budget.pass_time(seconds * SECOND);
            [(1, 90), (1, 101), (2, 90)].map(|(group, length)| budget.judge((group, true), length))
        };
        let later = |is_repeat| Verdict::Later { is_repeat };
        assert_eq!(at(0), [Verdict::Never, later(true), later(false)]);
        assert_eq!(at(5), [Verdict::Never, later(true), Verdict::Record]);
        assert_eq!(at(20), [Verdict::Never, Verdict::Record, Verdict::Record]);
        assert_eq!(at(60)[0], Verdict::Record);
    }
}
