//! The API's words: lengths in seconds, objects by state, quantiles and names.

use std::sync::Arc;

use schedmon_common::{PerState, State, buckets};
use serde::{Serialize, Serializer};

use crate::groups::{Counters, Dimension, Histogram, Labels};

pub fn seconds(nanos: impl Into<u128>) -> f64 {
    nanos.into() as f64 / 1e9
}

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

/// The states in which a thread has work to do and cannot do it.
pub const WAITING: [State; 5] =
    [State::Woken, State::Preempted, State::Throttled, State::Blocked, State::IoWait];

/// Finished intervals.
#[derive(Serialize)]
pub struct Intervals {
    count: u64,
    total: f64,
    p50: Option<f64>,
    pub p99: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    buckets: Option<Vec<u64>>,
}

impl Intervals {
    pub fn new(histogram: &Histogram, with_buckets: bool) -> Self {
        Self {
            count: histogram.count(),
            total: seconds(histogram.sum),
            p50: quantile(histogram, 0.5),
            p99: quantile(histogram, 0.99),
            buckets: with_buckets.then(|| histogram.counts.into()),
        }
    }

    pub fn runqueue(counters: &Counters, with_buckets: bool) -> Self {
        let [woken, preempted] =
            [State::Woken, State::Preempted].map(|state| &counters.histograms[state as usize]);
        let counts = std::array::from_fn(|bucket| woken.counts[bucket] + preempted.counts[bucket]);
        Self::new(&Histogram { sum: woken.sum + preempted.sum, counts }, with_buckets)
    }
}

/// It interpolates as Prometheus does in a native histogram.
fn quantile(histogram: &Histogram, share: f64) -> Option<f64> {
    let mut rank = share * histogram.count() as f64;
    for (bucket, &count) in histogram.counts.iter().enumerate().filter(|&(_, &count)| count > 0) {
        if rank <= count as f64 {
            let lower = buckets::bound(0) * 2_f64.powf((bucket as f64 - 1.0) / 2.0);
            let within = if bucket == buckets::COUNT - 1 { 0.0 } else { rank / count as f64 };
            return Some((lower * 2_f64.powf(within / 2.0) * 1e9).round() / 1e9);
        }
        rank -= count as f64;
    }
    None
}

/// A group's labels, and the way that people would say them.
#[derive(Clone, Debug, Serialize)]
pub struct Named {
    /// What it runs, or else where.
    pub name: String,
    /// Its pod, unit or cgroup, unless that is the name.
    pub place: String,
    pub labels: Arc<Labels>,
}

impl Named {
    pub fn new(labels: &Arc<Labels>) -> Self {
        use Dimension::{Cgroup, Container, Namespace, Pid, Pod, Process, Thread, Tid, Unit};
        let joined = |dimensions: &[Dimension], separator| {
            let values = labels.iter().filter(|(dimension, _)| dimensions.contains(dimension));
            let mut values: Vec<_> = values.map(|(_, value)| value).collect();
            values.dedup_by(|a, b| a == b && *a == "(other)");
            values.join(separator)
        };
        let places =
            [&[Namespace, Pod, Container][..], &[Unit], &[Cgroup]].map(|kind| joined(kind, "/"));
        let place = places.into_iter().find(|place| !place.is_empty()).unwrap_or_default();
        let (name, place) = match joined(&[Process, Thread, Pid, Tid], " ") {
            name if name.is_empty() && place.is_empty() => ("(no labels)".into(), place),
            name if name.is_empty() || name == place => (place, String::new()),
            // The root cgroup tells nothing of a task.
            name if place == "/" => (name, String::new()),
            name => (name, place),
        };
        Self { name, place, labels: labels.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_lies_in_the_bucket_of_its_rank() {
        let mut histogram = Histogram::EMPTY;
        assert_eq!(quantile(&histogram, 0.5), None);
        (histogram.counts[10], histogram.counts[40], histogram.counts[53]) = (97, 2, 1);
        let median = quantile(&histogram, 0.5).unwrap();
        assert!(buckets::bound(9) < median && median < buckets::bound(10));
        assert_eq!(
            [0.98, 0.99, 1.0].map(|share| quantile(&histogram, share)),
            [0.840_896_415, 1.0, 64.0].map(Some)
        );
    }
}
