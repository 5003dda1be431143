//! What the tasks under one quota asked for, period by period.

/// A number of CPUs, in thousandths.
pub type Millicpus = u32;

/// A period can begin at any instant, and where it does decides whether a burst fits in one. So
/// demand is sampled this many times in each.
pub const PHASES: usize = 8;

/// So many former limits are remembered, for a cgroup that an autoscaler keeps resizing.
const MOST_LIMITS: usize = 16;

/// Counts by a number of CPUs, in ascending order of that.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(pub Vec<(Millicpus, u32)>);

impl Tally {
    /// Counts wrap, so the difference of two tallies stays right however old the daemon is.
    pub fn add(&mut self, cpus: Millicpus, count: u32) {
        match self.0.binary_search_by_key(&cpus, |&(cpus, _)| cpus) {
            Ok(index) => self.0[index].1 = self.0[index].1.wrapping_add(count),
            Err(index) if count > 0 => self.0.insert(index, (cpus, count)),
            Err(_) => {}
        }
    }

    fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|&(cpus, count)| self.add(cpus, count));
    }

    fn since(&self, earlier: &Self) -> Self {
        let before = |cpus| earlier.0.binary_search_by_key(&cpus, |&(cpus, _)| cpus);
        let growth = self.0.iter().map(|&(cpus, count)| {
            (cpus, count.wrapping_sub(before(cpus).map_or(0, |index| earlier.0[index].1)))
        });
        Self(growth.filter(|&(_, count)| count > 0).collect())
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|&(_, count)| u64::from(count)).sum()
    }

    /// The smallest number of CPUs that at most `count` of the entries exceed.
    pub fn exceeded_by(&self, count: u64) -> Option<Millicpus> {
        let mut above = 0;
        let reached = self.0.iter().rev().find(|&&(_, here)| {
            above += u64::from(here);
            above > count
        });
        reached.map(|&(cpus, _)| cpus)
    }

    pub fn commonest(&self) -> Option<Millicpus> {
        self.0.iter().max_by_key(|&&(_, count)| count).map(|&(cpus, _)| cpus)
    }
}

/// It only grows. Periods in which nothing wanted a CPU are left out, as in `cpu.stat`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// [`PHASES`] samples of each period, by the limit that it needed.
    pub needed: Tally,
    /// The samples that may be too low: the log had gaps, or a backlog went on for very long.
    pub uncertain: u64,
    /// How often the tasks were found held back, and how often they then caught up and went idle.
    pub held_back: u64,
    pub caught_up: u64,
    /// The periods in which the kernel throttled this very cgroup, by the limit that it had then.
    pub throttled: Tally,
}

impl Demand {
    pub fn merge(&mut self, other: &Self) {
        self.needed.merge(&other.needed);
        self.uncertain += other.uncertain;
        self.held_back += other.held_back;
        self.caught_up += other.caught_up;
        self.throttled.merge(&other.throttled);
        // The highest limits go, as a low one explains more.
        self.throttled.0.truncate(MOST_LIMITS);
    }

    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            needed: self.needed.since(&earlier.needed),
            uncertain: self.uncertain.saturating_sub(earlier.uncertain),
            held_back: self.held_back.saturating_sub(earlier.held_back),
            caught_up: self.caught_up.saturating_sub(earlier.caught_up),
            throttled: self.throttled.since(&earlier.throttled),
        }
    }
}

/// The next limit that a person would type, from `cpus` upwards. Above 0.2 they are 2 to 5 % apart.
pub fn round_up(cpus: Millicpus) -> Millicpus {
    let step = match cpus {
        ..=400 => 10,
        401..=1000 => 20,
        1001..=2000 => 50,
        2001..=5000 => 100,
        5001..=10_000 => 250,
        10_001..=20_000 => 500,
        20_001..=50_000 => 1000,
        _ => 2000,
    };
    cpus.max(1).checked_next_multiple_of(step).unwrap_or(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tally_has_ranks_and_differences_even_after_it_wraps() {
        let mut earlier = Tally::default();
        earlier.add(600, u32::MAX);
        earlier.add(50, 7);
        let mut later = earlier.clone();
        for (cpus, count) in [(600, 2), (100, 97), (900, 1)] {
            later.add(cpus, count);
        }
        let growth = later.since(&earlier);
        assert_eq!((growth.total(), growth.commonest()), (100, Some(100)));
        let ranks = [0, 1, 2, 3, 100].map(|count| growth.exceeded_by(count));
        assert_eq!(ranks, [Some(900), Some(600), Some(600), Some(100), None]);
    }

    #[test]
    fn limits_are_round_numbers() {
        let rounded = [0, 200, 612, 1000, 1001, 7300].map(round_up);
        assert_eq!(rounded, [10, 200, 620, 1000, 1050, 7500]);
    }
}
