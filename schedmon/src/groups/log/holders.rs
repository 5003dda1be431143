//! Who held one CPU, and when.

#![expect(clippy::inline_always, reason = "a call would hide what is known of a usual record")]

use schedmon_common::log::{Flag, Record};
use schedmon_common::{GroupHash, Nanos};

/// The most runs that are kept, in 256 KiB.
const CAPACITY: usize = 16_384;
/// This many of the newest are always kept as they were.
const EXACT: usize = CAPACITY / 4;
/// Older runs may be merged while together they are shorter than their age divided by this.
const RESOLUTION: Nanos = 128;

/// Walking a wait costs a step for each holder, which is as much as the queue is long. So a CPU
/// earns steps: some with each wait, and one in this many nanoseconds. It can save up to a limit.
const STEPS_PER_WAIT: u64 = 2;
const NANOS_PER_STEP: Nanos = 10_000;
const MOST_STEPS: u64 = 4096;

/// A stretch in which one group had the CPU. It starts where the one before it ends.
#[derive(Clone, Copy)]
struct Run {
    end: Nanos,
    group: GroupHash,
}

pub struct Holders {
    /// Oldest first. The first one stands for all time before the log.
    runs: Vec<Run>,
    /// Who got the CPU at the last record.
    current: GroupHash,
    steps: u64,
    earned_until: Nanos,
    random: u64,
}

impl Default for Holders {
    fn default() -> Self {
        let (current, random) = (GroupHash::UNKNOWN, 0x9e37_79b9_7f4a_7c15);
        let runs = vec![Run { end: 0, group: current }];
        Self { runs, current, steps: 0, earned_until: 0, random }
    }
}

impl Holders {
    #[inline(always)]
    pub fn switch(&mut self, record: &Record) {
        let (now, outgoing) = (record.time(), record.outgoing_group());
        if record.has(Flag::AfterGap) {
            self.fill_in(now, record.held(), GroupHash::UNKNOWN);
        } else if outgoing != self.current && outgoing != GroupHash::IDLE {
            self.fill_in(now, record.held(), self.current);
        }
        self.push(now, outgoing);
        self.current = record.incoming_group();
    }

    /// A record says how long the outgoing group ran. Any time before that needs a holder too.
    #[cold]
    fn fill_in(&mut self, now: Nanos, held: Nanos, group: GroupHash) {
        self.push(now.saturating_sub(held), group);
    }

    /// Who has the CPU, and since when.
    pub fn current(&self) -> (GroupHash, Nanos) {
        (self.current, self.runs.last().map_or(0, |run| run.end))
    }

    /// Who had the CPU at `instant`.
    pub fn at(&self, instant: Nanos) -> GroupHash {
        let last = self.runs.len() - 1;
        if instant > self.runs[last].end {
            self.current
        } else {
            self.runs[self.find(last, instant)].group
        }
    }

    #[inline(always)]
    fn push(&mut self, end: Nanos, group: GroupHash) {
        let last = self.runs.last_mut().expect("the first run is never removed");
        if end <= last.end {
            return;
        }
        if last.group == group {
            last.end = end;
            return;
        }
        if self.runs.len() == CAPACITY {
            self.thin(end);
        }
        self.runs.push(Run { end, group });
    }

    /// Merges old runs, so that the record reaches back for ever in bounded memory. A merged run
    /// goes to the holder of a random instant in it, so each group's share stays right on average.
    #[cold]
    fn thin(&mut self, now: Nanos) {
        let (old, mut kept, mut next) = (self.runs.len() - EXACT, 1, 1);
        while next < old {
            let start = self.runs[kept - 1].end;
            let latest = start + (now - start) / RESOLUTION;
            let merged =
                self.runs[next + 1..old].iter().take_while(|run| run.end <= latest).count() + 1;
            let end = self.runs[next + merged - 1].end;
            let instant = self.instant_in(start, end);
            let holder = self.runs[next..next + merged].partition_point(|run| run.end < instant);
            self.runs[kept] = Run { end, group: self.runs[next + holder].group };
            (kept, next) = (kept + 1, next + merged);
        }
        self.runs.drain(kept..old);
    }

    /// A random instant after `from`, and up to `to`.
    fn instant_in(&mut self, from: Nanos, to: Nanos) -> Nanos {
        self.random = self.random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        to - ((u128::from(to - from) * u128::from(self.random)) >> 64) as Nanos
    }

    /// Gives `blame` each holder between `from` and `to`, with lengths that add up to that.
    ///
    /// Unless it is to be `whole`, the walk ends when the CPU's steps run out. The rest then goes
    /// to the holder of a random instant, which is right on average.
    #[inline(always)]
    pub fn share(
        &mut self,
        (from, to): (Nanos, Nanos),
        whole: bool,
        mut blame: impl FnMut(GroupHash, Nanos),
    ) {
        match self.runs[..] {
            [.., before, last] if last.end == to && before.end <= from => {
                blame(last.group, to - from);
            }
            _ => self.walk(from, to, whole, &mut blame),
        }
    }

    #[inline(never)]
    fn walk(
        &mut self,
        from: Nanos,
        mut to: Nanos,
        whole: bool,
        blame: &mut impl FnMut(GroupHash, Nanos),
    ) {
        let earned = to.saturating_sub(self.earned_until) / NANOS_PER_STEP;
        self.earned_until += earned * NANOS_PER_STEP;
        self.steps = (self.steps + earned + STEPS_PER_WAIT).min(MOST_STEPS);

        let mut index = self.runs.len() - 1;
        if to > self.runs[index].end {
            let start = self.runs[index].end.max(from);
            blame(self.current, to - start);
            to = start;
        } else if to < self.runs[index].end {
            index = self.find(index, to);
        }
        while to > from {
            if !whole && self.steps == 0 {
                let instant = self.instant_in(from, to);
                return blame(self.runs[self.find(index, instant)].group, to - from);
            }
            self.steps = self.steps.saturating_sub(1);
            let start = index.checked_sub(1).map_or(0, |before| self.runs[before].end).max(from);
            blame(self.runs[index].group, to - start);
            (to, index) = (start, index.saturating_sub(1));
        }
    }

    /// The run that holds `instant`, which is no later than the one at `last`. It is usually near.
    fn find(&self, last: usize, instant: Nanos) -> usize {
        let mut reach = 16;
        while reach < last && self.runs[last - reach].end >= instant {
            reach *= 4;
        }
        let first = last.saturating_sub(reach);
        first + self.runs[first..last].partition_point(|run| run.end < instant)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use schedmon_common::ThreadId;
    use schedmon_common::log::Length;

    use super::*;
    use crate::seeded;

    const GROUPS: usize = 4;

    fn group(number: usize) -> GroupHash {
        GroupHash(1 << 50 | number as u64)
    }

    fn switch(time: Nanos, (outgoing, held): (usize, Nanos), incoming: usize) -> Record {
        let mut record = Record::at(time);
        record.set_outgoing(group(outgoing));
        record.set_held(Length::new(held));
        record.set_incoming(ThreadId::NONE, group(incoming));
        record
    }

    /// The last place is for time that no group is known to have had.
    fn shares(holders: &mut Holders, span: (Nanos, Nanos), whole: bool) -> [Nanos; GROUPS + 1] {
        let mut shares = [0; _];
        holders.share(span, whole, |holder, length| {
            shares[if holder.is_thread() { holder.0 as u8 as usize } else { GROUPS }] += length;
        });
        shares
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_whole_walk_is_exact_and_any_walk_adds_up(
            runs in prop::collection::vec((0..GROUPS, 1..50_u64), 1..300),
            ends in [0..8000_u64, 0..8000_u64],
        ) {
            let (mut holders, mut truth) = (Holders::default(), vec![GROUPS; 100]);
            for (index, &(holder, length)) in runs.iter().enumerate() {
                truth.extend(std::iter::repeat_n(holder, length as usize));
                let next = runs.get(index + 1).map_or(0, |run| run.0);
                holders.switch(&switch(truth.len() as Nanos, (holder, length), next));
            }
            truth.resize(truth.len().max(8000), 0);
            let (from, to) = (ends[0].min(ends[1]), ends[0].max(ends[1]));
            let mut expected = [0; GROUPS + 1];
            truth[from as usize..to as usize].iter().for_each(|&holder| expected[holder] += 1);
            prop_assert_eq!(shares(&mut holders, (from, to), true), expected);
            prop_assert_eq!(shares(&mut holders, (from, to), false).iter().sum::<Nanos>(), to - from);
        }
    }

    #[test]
    fn sampled_and_thinned_shares_are_right_on_average() {
        let (mut holders, mut now, mut sampled) = (Holders::default(), 1, [0; GROUPS]);
        for turn in 0..400_000 {
            let (holder, length) = (turn % GROUPS, 1000 * (1 + (turn % GROUPS) as Nanos));
            now += length;
            holders.switch(&switch(now, (holder, length), (turn + 1) % GROUPS));
            if now > 1_000_000 {
                let shares = shares(&mut holders, (now - 1_000_000, now), false);
                sampled.iter_mut().zip(shares).for_each(|(sum, share)| *sum += share);
            }
        }
        assert!(holders.runs.capacity() <= CAPACITY);
        let thinned = shares(&mut holders, (1, now), true);
        for holder in 0..GROUPS {
            let expected = (holder + 1) as f64 / 10.0;
            let sampled = sampled[holder] as f64 / sampled.iter().sum::<Nanos>() as f64;
            assert!((sampled / expected - 1.0).abs() < 0.02, "{sampled}");
            assert!((thinned[holder] as f64 / now as f64 - expected).abs() < 0.08, "{thinned:?}");
        }
    }

    #[test]
    fn a_gap_is_nobody_s_and_a_missed_switch_leaves_the_cpu_with_its_last_holder() {
        let mut holders = Holders::default();
        holders.switch(&switch(100, (0, 100), 1));
        holders.switch(&switch(200, (2, 30), 3));
        let mut after_gap = switch(300, (3, 40), 0);
        after_gap.mark(Flag::AfterGap);
        holders.switch(&after_gap);
        assert_eq!(shares(&mut holders, (100, 300), true), [0, 70, 30, 40, 60]);
    }
}
