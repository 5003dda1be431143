//! Which stalls get a recording.

use rustc_hash::FxHashMap;
use schedmon_common::Nanos;

/// A shorter stall is never recorded.
pub const SHORTEST: Nanos = 10_000_000;
/// A stall is compared with those that were recorded within this time.
const MEMORY: Nanos = 600_000_000_000;
/// After this time, a stall that is no worse than its group's last may be recorded too.
const REPEAT_AFTER: Nanos = 60_000_000_000;
const CLEARLY_WORSE: f64 = 1.25;
/// The share of the budget that must be left for a stall that is more of the same, and for one that
/// is new. The rest is kept for a stall that is worse than all.
const RESERVE: (f64, f64) = (0.6, 0.25);
/// CPU time in nanoseconds: 0.05 % of a CPU, of which a second can be saved up.
const CPU: Bucket = Bucket::full(0.0005, 1e9);
/// Stored bytes: 100 MB a day, of which 8 MB can be saved up.
const BYTES: Bucket = Bucket::full(100e6 / 86_400e9, 8e6);

#[derive(Clone, Copy)]
struct Bucket {
    per_nanosecond: f64,
    capacity: f64,
    /// The last recording may have taken it below zero.
    level: f64,
}

impl Bucket {
    const fn full(per_nanosecond: f64, capacity: f64) -> Self {
        Self { per_nanosecond, capacity, level: capacity }
    }
}

/// A group's id, and whether the stall is a wait of its own and not a sleep. Each is ranked apart.
pub type Kind = (u64, bool);

pub struct Budget {
    buckets: [Bucket; 2],
    now: Nanos,
    /// Each kind's last recorded stall: when, and how long. Only those of the last few minutes stay.
    recorded: FxHashMap<Kind, (Nanos, Nanos)>,
    /// The last of any kind, however old.
    last: (Nanos, Nanos),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Record,
    /// A stall like it has a recording.
    Repeated,
    OverBudget,
}

impl Budget {
    pub fn new(now: Nanos) -> Self {
        Self { buckets: [CPU, BYTES], now, recorded: FxHashMap::default(), last: (0, 0) }
    }

    pub fn judge(&mut self, kind: Kind, length: Nanos, now: Nanos) -> Verdict {
        let elapsed = now - std::mem::replace(&mut self.now, now);
        for Bucket { per_nanosecond, capacity, level } in &mut self.buckets {
            *level = capacity.min(*level + *per_nanosecond * elapsed as f64);
        }
        self.recorded.retain(|_, (at, _)| now - *at < MEMORY);
        let beats = |&(_, earlier): &(Nanos, Nanos)| length as f64 > CLEARLY_WORSE * earlier as f64;
        let left = self.buckets.iter().map(|it| it.level / it.capacity).fold(1.0, f64::min);
        let is_worst = || beats(&self.last) && self.recorded.values().all(beats);
        match self.recorded.get(&kind) {
            Some(last @ &(at, longest)) if !beats(last) => {
                let adds_something = length > longest || now - at >= REPEAT_AFTER;
                if adds_something && left > RESERVE.0 { Verdict::Record } else { Verdict::Repeated }
            }
            _ if left > RESERVE.1 || left > 0.0 && is_worst() => Verdict::Record,
            _ => Verdict::OverBudget,
        }
    }

    /// Notes a stall that a recording covers.
    pub fn cover(&mut self, kind: Kind, length: Nanos) {
        let known = self.recorded.entry(kind).or_default();
        if length > known.1 || self.now - known.0 >= REPEAT_AFTER {
            *known = (self.now, length);
            self.last = *known;
        }
    }

    pub fn spend(&mut self, cpu_time: Nanos, bytes: usize) {
        self.buckets[0].level -= cpu_time as f64;
        self.buckets[1].level -= bytes as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Nanos = 1_000_000_000;

    #[test]
    fn a_day_of_stalls_keeps_to_both_budgets_and_leaves_room_for_a_worse_one() {
        for (cpu_time, bytes) in [(SECOND / 20, 1000), (1000, 700_000)] {
            let (mut budget, mut count) = (Budget::new(0), 0);
            for second in 0..86_400 {
                if budget.judge((second % 500, true), SHORTEST, second * SECOND) == Verdict::Record
                {
                    budget.cover((second % 500, true), SHORTEST);
                    budget.spend(cpu_time, bytes);
                    count += 1;
                }
            }
            let shares = [(count * cpu_time) as f64 / 43.2e9, count as f64 * bytes as f64 / 100e6];
            assert!((0.95..1.05).contains(&shares[0].max(shares[1])), "{shares:?}");
            assert_eq!(budget.judge((7, true), 2 * SHORTEST, 86_400 * SECOND), Verdict::Record);
        }
    }

    #[test]
    fn a_group_s_stall_is_recorded_again_when_it_is_worse_or_much_later() {
        let mut budget = Budget::new(0);
        budget.cover((1, true), 100);
        let asked = [(1, 90, 1), (2, 90, 1), (1, 101, 1), (1, 90, REPEAT_AFTER)];
        let verdicts = asked.map(|(group, length, now)| budget.judge((group, true), length, now));
        assert_eq!(
            verdicts,
            [Verdict::Repeated, Verdict::Record, Verdict::Record, Verdict::Record]
        );
    }
}
