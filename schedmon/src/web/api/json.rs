//! The API's words: lengths in seconds, objects by state, and percentiles.

use std::collections::BTreeMap;

use schedmon_common::waits::slow::NEVER;
use schedmon_common::{PerState, Reason, State, buckets};
use serde::{Serialize, Serializer};

use crate::groups::slow::Thresholds;
use crate::groups::{Counters, Histogram};
pub use crate::model::seconds;

pub struct ByState<T>(pub PerState<T>);

impl<T> ByState<T> {
    pub fn new(value: impl FnMut(State) -> T) -> Self {
        Self(State::ALL.map(value))
    }
}

impl<T: Serialize> Serialize for ByState<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(State::ALL.map(State::name).iter().zip(&self.0))
    }
}

/// For each state that has reasons, the seconds of each one that it can have.
pub type Reasons = BTreeMap<&'static str, BTreeMap<&'static str, f64>>;

pub fn reasons(counters: &Counters) -> Reasons {
    let entry = |(reason, time): (Reason, u128)| (reason.name(), seconds(time));
    Reason::STATES
        .map(|state| (state.name(), counters.by_reason(state).map(entry).collect()))
        .into()
}

pub fn thresholds(thresholds: &Thresholds) -> ByState<Option<f64>> {
    ByState(thresholds.map(|length| (length != NEVER).then(|| seconds(length))))
}

/// The buckets that the API lists: a factor of √2 apart, from 0.95 µs to 64 s. That is as fine as a
/// chart can show. Its percentiles come from finer ones.
pub fn bucket_ends() -> impl Iterator<Item = usize> {
    (buckets::ending_at(-20)..=buckets::ending_at(6)).step_by(buckets::PER_OCTAVE / 2)
}

/// Finished intervals.
#[derive(Serialize)]
pub struct Intervals {
    count: u64,
    total: f64,
    p50: Option<f64>,
    pub p99: Option<f64>,
    longest: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    buckets: Option<Vec<u64>>,
}

impl Intervals {
    pub fn new(histogram: &Histogram, with_buckets: bool) -> Self {
        let lengths = histogram.distribution();
        let percentile = |percent| lengths.percentile(percent).map(|nanos| seconds(nanos as u128));
        Self {
            count: histogram.count(),
            total: seconds(histogram.sum),
            p50: percentile(50),
            p99: percentile(99),
            longest: histogram.longest().map(seconds),
            buckets: with_buckets
                .then(|| histogram.coarser(bucket_ends()).map(|(_, count)| count).collect()),
        }
    }

    pub fn runqueue(counters: &Counters, with_buckets: bool) -> Self {
        Self::new(&counters.runqueue(), with_buckets)
    }
}
