//! A histogram in both of Prometheus's forms. The classic bounds are a subset of the native ones,
//! so both are exact.

use std::fmt;

use prometheus_client::encoding::{
    MetricEncoder, NativeHistogram, NativeHistogramBuckets, NoLabelSet,
};
use schedmon_common::buckets;

use super::seconds;
use crate::groups::Histogram;

/// The classic form's bounds: every `step`th power of two from `first` to `last`, in seconds.
#[derive(Clone, Copy)]
pub struct Classic {
    first: i32,
    last: i32,
    step: usize,
}

impl Classic {
    /// 0.95 µs to 64 s, 2 × apart.
    pub const FINE: Self = Self { first: -20, last: 6, step: 1 };
    /// 0.95 µs to 64 s, 4 × apart.
    pub const COARSE: Self = Self { first: -20, last: 6, step: 2 };
    /// 15 µs to 1 s, 4 × apart: where run-queue waits matter.
    pub const LEAN: Self = Self { first: -16, last: 0, step: 2 };

    fn buckets(self, histogram: &Histogram) -> Vec<(f64, u64)> {
        let ends = (self.first..=self.last).step_by(self.step).map(buckets::ending_at);
        histogram.coarser(ends).collect()
    }
}

/// One side of a native histogram: its buckets from the first in use to the last, as differences.
pub struct Span {
    place: (i32, u32),
    deltas: Vec<i64>,
}

impl Span {
    /// `offset` is Prometheus's index of `counts[0]`.
    pub fn new(offset: i32, counts: &[u64]) -> Self {
        let first = counts.iter().position(|&count| count > 0).unwrap_or(0);
        let end = counts.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1);
        let used = &counts[first..end];
        let steps = used.iter().zip([0].iter().chain(used));
        Self {
            place: (offset + first as i32, used.len() as u32),
            deltas: steps.map(|(&count, &before)| count as i64 - before as i64).collect(),
        }
    }

    pub fn buckets(&self) -> NativeHistogramBuckets<'_> {
        let spans = if self.deltas.is_empty() { &[] } else { std::slice::from_ref(&self.place) };
        NativeHistogramBuckets { spans, deltas: &self.deltas }
    }
}

pub fn encode(series: &mut MetricEncoder, histogram: &Histogram, classic: Classic) -> fmt::Result {
    // The first bucket holds all that is shorter too. As the zero bucket, it would have no place on
    // a heat map's logarithmic axis.
    let (first, counts) = histogram.counts();
    let positive = Span::new(buckets::FIRST_INDEX + first as i32, counts);
    let native = NativeHistogram {
        schema: buckets::SCHEMA,
        // With a threshold of zero, Prometheus would take an empty histogram for a classic one.
        zero_threshold: f64::MIN_POSITIVE,
        zero_count: 0,
        negative: NativeHistogramBuckets { spans: &[], deltas: &[] },
        positive: positive.buckets(),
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
