//! One group's past, or the node's, within an allowance of bytes.

use schedmon_common::Nanos;

use super::step::Step;
use crate::groups::Usage;

const SECOND: Nanos = 1_000_000_000;
pub const SPAN: Nanos = 15 * 60 * SECOND;
/// The newest step grows until it is this long.
pub const STEP: Nanos = 4 * SECOND;
/// Steps are not merged past this, so that the oldest still fall off the end.
const LONGEST_STEP: Nanos = SPAN / 5;

/// Steps that follow each other, oldest first.
#[derive(Default)]
pub struct Track(Vec<Step>);

impl Track {
    /// Past its allowance a track loses detail, most of all in its older part, and keeps its sums.
    /// Only when that is not enough does it get shorter.
    pub fn push(&mut self, usage: &Usage, allowance: usize) {
        let continues = self.0.last().is_some_and(|last| last.end - last.start < STEP);
        // Doubling the room would waste a third of the allowance.
        self.0.reserve_exact(1);
        self.0.push(Step::pack(usage));
        if continues {
            self.merge(self.0.len() - 2);
        }
        self.0.retain(|step| step.end + SPAN > usage.end);
        while self.bytes() > allowance && self.0.len() > 1 {
            match self.finest_pair(usage.end) {
                Some(first) => self.merge(first),
                None => drop(self.0.remove(0)),
            }
        }
        self.0.shrink_to(self.0.len() + 1);
    }

    /// The two steps that are the shortest for their age.
    fn finest_pair(&self, now: Nanos) -> Option<usize> {
        let pairs = self.0.windows(2).enumerate();
        let pairs = pairs.map(|(first, pair)| (first, pair[1].end - pair[0].start, pair[0].start));
        pairs
            .filter(|&(_, length, _)| length <= LONGEST_STEP)
            .min_by_key(|&(_, length, start)| length * 1000 / (now - start + SPAN / 30))
            .map(|(first, ..)| first)
    }

    fn merge(&mut self, first: usize) {
        self.0[first] = Step::pack(&Step::sum(&self.0[first..first + 2]));
        self.0.remove(first + 1);
    }

    /// The steps that lie mostly within the last `window`, and at least the newest.
    pub fn last(&self, window: Nanos) -> &[Step] {
        let Some(newest) = self.0.last() else { return &[] };
        let before = |step: &Step| step.start.midpoint(step.end) + window < newest.end;
        &self.0[self.0.partition_point(before).min(self.0.len() - 1)..]
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(Step::bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Half an hour of a thread that always runs, and fills `buckets` buckets of every histogram.
    fn track(buckets: usize, allowance: usize) -> Track {
        let mut track = Track::default();
        for start in (0..2 * SPAN).step_by(3 * SECOND as usize) {
            let mut usage = Usage { start, end: start + 3 * SECOND, ..Usage::default() };
            usage.counters.time[0] = (3 * SECOND).into();
            for histogram in &mut usage.counters.histograms {
                (0..buckets).for_each(|bucket| histogram.add(bucket, 1000));
            }
            track.push(&usage, allowance);
            assert!(track.bytes() <= allowance);
        }
        track
    }

    fn seconds(track: &Track, window: Nanos) -> Nanos {
        let sum = Step::sum(track.last(window));
        assert_eq!(sum.counters.time[0], u128::from(sum.end - sum.start));
        (sum.end - sum.start) / SECOND
    }

    #[test]
    fn with_room_it_keeps_a_quarter_of_an_hour_in_short_steps() {
        let track = track(2, 1 << 20);
        assert_eq!(
            (track.0.len(), seconds(&track, SPAN), seconds(&track, 60 * SECOND)),
            (150, 900, 60)
        );
        assert_eq!(seconds(&track, 0), 6);
    }

    #[test]
    fn one_of_512_busy_groups_loses_detail_but_no_time() {
        let track = track(30, super::super::GROUPS_BYTES / 512);
        assert!(track.0.len() < 20);
        assert!((810..=990).contains(&seconds(&track, SPAN)));
        assert!((45..=75).contains(&seconds(&track, 60 * SECOND)));
    }

    #[test]
    fn with_next_to_no_room_it_gets_shorter() {
        assert!(seconds(&track(2, 200), SPAN) <= LONGEST_STEP / SECOND);
    }
}
