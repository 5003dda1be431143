//! A histogram in both of Prometheus's forms. The classic bounds are a subset of the native ones,
//! so both are exact.

use std::fmt;

use prometheus_client::encoding::{
    MetricEncoder, NativeHistogram, NativeHistogramBuckets, NoLabelSet,
};
use schedmon_common::buckets;

use super::seconds;
use crate::groups::Histogram;

/// Which buckets' bounds the classic form has: every `step`th from `first` to `last`.
#[derive(Clone, Copy)]
pub struct Classic {
    first: usize,
    last: usize,
    step: usize,
}

impl Classic {
    /// 0.95 µs to 64 s, 2 × apart.
    pub const FINE: Self = Self { first: 0, last: 52, step: 2 };
    /// 0.95 µs to 64 s, 4 × apart.
    pub const COARSE: Self = Self { first: 0, last: 52, step: 4 };
    /// 15 µs to 1 s, 4 × apart: where run-queue waits matter.
    pub const LEAN: Self = Self { first: 8, last: 40, step: 4 };

    fn buckets(self, histogram: &Histogram) -> Vec<(f64, u64)> {
        let mut from = 0;
        let ends = (self.first..=self.last).step_by(self.step).chain([buckets::COUNT - 1]);
        ends.map(|end| {
            (
                buckets::bound(end),
                histogram.counts[std::mem::replace(&mut from, end + 1)..=end].iter().sum(),
            )
        })
        .collect()
    }
}

pub fn encode(series: &mut MetricEncoder, histogram: &Histogram, classic: Classic) -> fmt::Result {
    // One span from the first used bucket to the last. The first bucket is the zero bucket.
    let counts = &histogram.counts;
    let first = (1..buckets::COUNT).find(|&bucket| counts[bucket] > 0).unwrap_or(1);
    let last = counts.iter().rposition(|&count| count > 0).unwrap_or(0).max(first);
    let mut previous = 0;
    let deltas: Vec<i64> = counts[first..=last]
        .iter()
        .map(|&count| count as i64 - std::mem::replace(&mut previous, count as i64))
        .collect();
    let native = NativeHistogram {
        schema: buckets::SCHEMA,
        zero_threshold: buckets::bound(0),
        zero_count: counts[0],
        negative: NativeHistogramBuckets { spans: &[], deltas: &[] },
        positive: NativeHistogramBuckets {
            spans: &[(buckets::FIRST_INDEX + first as i32, deltas.len() as u32)],
            deltas: &deltas,
        },
        created: None,
    };
    let (sum, classic) = (seconds(histogram.sum), classic.buckets(histogram));
    series.encode_histogram_with_native::<NoLabelSet>(
        sum,
        histogram.count(),
        &classic,
        None,
        native,
    )
}
