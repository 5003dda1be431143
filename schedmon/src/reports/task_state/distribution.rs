//! How long one state's intervals were.

use std::collections::BTreeMap;

use schedmon_common::Nanos;
use schedmon_common::waits::tally::{self, Tally};

/// Only the percentiles are approximate.
#[derive(Default)]
pub struct Distribution {
    pub calls: u64,
    pub total: Nanos,
    pub min: Nanos,
    pub max: Nanos,
    counts: BTreeMap<u16, u64>,
}

impl Distribution {
    pub fn add(&mut self, length: Nanos) {
        self.widen(1, length, length, length);
        *self.counts.entry(tally::bucket(length) as u16).or_default() += 1;
    }

    pub fn add_tally(&mut self, tally: &Tally) {
        self.widen(tally.calls, tally.total, tally.min, tally.max);
        for (bucket, &count) in (0..).zip(&tally.counts).filter(|&(_, &count)| count > 0) {
            *self.counts.entry(bucket).or_default() += u64::from(count);
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.widen(other.calls, other.total, other.min, other.max);
        for (bucket, count) in other.counts {
            *self.counts.entry(bucket).or_default() += count;
        }
    }

    fn widen(&mut self, calls: u64, total: Nanos, min: Nanos, max: Nanos) {
        if calls > 0 {
            self.min = if self.calls == 0 { min } else { self.min.min(min) };
            self.max = self.max.max(max);
            self.calls += calls;
            self.total = self.total.saturating_add(total);
        }
    }

    /// The length that `percent` of the intervals did not exceed.
    pub fn percentile(&self, percent: u64) -> Nanos {
        let rank = (self.calls * percent).div_ceil(100);
        let mut seen = 0;
        let reached = self.counts.iter().find(|&(_, count)| {
            seen += count;
            seen >= rank
        });
        match reached {
            Some((&bucket, _)) if rank < self.calls => {
                tally::middle(bucket.into()).max(self.min).min(self.max)
            }
            _ => self.max,
        }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn percentiles_are_near_the_exact_ones_however_the_lengths_arrive() {
        let lengths: Vec<Nanos> = (1..=1000).map(|step| step * step * step).collect();
        let (mut tally, mut part, mut whole) =
            (Tally::zeroed(), Distribution::default(), Distribution::default());
        for three in lengths.chunks(3) {
            whole.add(three[0]);
            three.get(1).inspect(|&&length| tally.add(length));
            three.get(2).inspect(|&&length| part.add(length));
        }
        part.add_tally(&tally);
        part.add_tally(&Tally::zeroed());
        whole.absorb(part);
        let Distribution { calls, total, min, max, .. } = whole;
        assert_eq!((calls, total, min, max), (1000, lengths.iter().sum(), 1, 1_000_000_000));
        for percent in [50, 95, 99] {
            let exact = lengths[percent as usize * 10 - 1];
            assert!(whole.percentile(percent).abs_diff(exact) <= exact / 64, "p{percent}");
        }
    }
}
