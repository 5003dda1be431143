//! The histogram of a `num=`, whose unit is unknown: any `long` or `unsigned long` has a bucket.

use std::fmt;

use prometheus_client::encoding::{MetricEncoder, NativeHistogram, NoLabelSet};

use crate::metrics::histogram::Span;

/// Prometheus's name for a factor of √2.
const SCHEMA: i32 = 1;
/// The classic bounds are 0, and the powers of 4 up to this one: about 1.1 × 10¹².
const LAST_POWER: usize = 20;
/// Native buckets are a factor of √2 apart, so every classic bound is one of theirs.
const NATIVE_PER_CLASSIC: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    sum: i128,
    zeros: u64,
    /// By magnitude. Index `i` ends at √2 to the power of `i`, as in Prometheus.
    positive: Vec<u64>,
    negative: Vec<u64>,
}

impl Histogram {
    pub fn record(&mut self, value: i128) {
        self.sum += value;
        let Some(below_square) = value.unsigned_abs().pow(2).checked_sub(1) else {
            self.zeros += 1;
            return;
        };
        let index = (u128::BITS - below_square.leading_zeros()) as usize;
        let side = if value < 0 { &mut self.negative } else { &mut self.positive };
        if side.len() <= index {
            side.resize(index + 1, 0);
        }
        side[index] += 1;
    }

    /// Each bound with the count of its own bucket.
    fn classic(&self) -> Vec<(f64, u64)> {
        let mut buckets = vec![(0.0, self.zeros + self.negative.iter().sum::<u64>())];
        buckets.extend((0..=LAST_POWER).map(|power| ((1_u64 << (2 * power)) as f64, 0)));
        buckets.push((f64::INFINITY, 0));
        for (index, count) in self.positive.iter().enumerate() {
            buckets[1 + index.div_ceil(NATIVE_PER_CLASSIC).min(LAST_POWER + 1)].1 += count;
        }
        buckets
    }

    pub fn encode(&self, encoder: &mut MetricEncoder) -> fmt::Result {
        let classic = self.classic();
        let count = classic.iter().map(|(_, count)| count).sum();
        let (positive, negative) = (Span::new(0, &self.positive), Span::new(0, &self.negative));
        let native = NativeHistogram {
            schema: SCHEMA,
            zero_threshold: f64::MIN_POSITIVE,
            zero_count: self.zeros,
            negative: negative.buckets(),
            positive: positive.buckets(),
            created: None,
        };
        encoder.encode_histogram_with_native::<NoLabelSet>(
            self.sum as f64,
            count,
            &classic,
            None,
            native,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_the_lower_bucket() {
        let mut histogram = Histogram::default();
        for value in [i64::MIN.into(), -1, 0, 1, 2, 4, 5, 1 << 40, (1 << 40) + 1, u64::MAX.into()] {
            histogram.record(value);
        }
        let used: Vec<_> =
            histogram.classic().into_iter().filter(|&(_, count)| count > 0).collect();
        let last = (1_u64 << 40) as f64;
        assert_eq!(used, [(0.0, 3), (1.0, 1), (4.0, 2), (16.0, 1), (last, 1), (f64::INFINITY, 2)]);
        assert_eq!(histogram.positive[..6], [1, 0, 1, 0, 1, 1]);
    }
}
