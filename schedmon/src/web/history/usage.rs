//! What a group or the node did over a stretch of time, and the packed form that history keeps.

use std::sync::Arc;

use schedmon_common::culprit::Cause;
use schedmon_common::{Nanos, buckets};

use crate::groups::{Counters, Group, Labels};

#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub start: Nanos,
    pub end: Nanos,
    pub counters: Counters,
    pub culprits: Vec<NamedWait>,
}

/// The run-queue wait for one other group.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedWait {
    pub cause: Cause,
    pub labels: Arc<Labels>,
    pub wait: u128,
}

/// A [`Usage`] in some tens to hundreds of bytes.
pub struct Step {
    pub start: Nanos,
    pub end: Nanos,
    /// For each counter above zero, the distance from the last such and the value, in LEB128.
    counters: Box<[u8]>,
    culprits: Box<[NamedWait]>,
}

/// What the allocator adds to each of a step's two blocks, at most.
const BLOCK_OVERHEAD: usize = 24;

impl Usage {
    /// What `group` did since it was `earlier`, or else since it appeared.
    pub fn of(group: &Group, earlier: Option<&Group>, start: Nanos, end: Nanos) -> Self {
        let mut counters = group.counters.clone();
        if let Some(earlier) = earlier {
            counters.subtract(&earlier.counters);
        }
        let culprits = [Cause::Neighbor, Cause::Own].into_iter().flat_map(|cause| {
            group.culprits(cause).named().map(move |(labels, wait)| {
                // A culprit that was forgotten and came back starts from zero.
                let before = earlier.map_or(0, |earlier| earlier.culprits(cause).wait_for(labels));
                NamedWait {
                    cause,
                    labels: labels.clone(),
                    wait: wait.checked_sub(before).unwrap_or(wait),
                }
            })
        });
        Self { start, end, counters, culprits: culprits.filter(|it| it.wait > 0).collect() }
    }

    /// The sum of steps that follow each other.
    pub fn sum(steps: &[Step]) -> Self {
        let mut sum = Self::default();
        if let Some((first, last)) = steps.first().zip(steps.last()) {
            (sum.start, sum.end) = (first.start, last.end);
        }
        for step in steps {
            let (mut bytes, mut position) = (step.counters.iter(), 0);
            while let Some((distance, value)) = take(&mut bytes).zip(take(&mut bytes)) {
                position += distance as usize;
                add(&mut sum.counters, position, value);
            }
            for culprit in &step.culprits {
                let is_same =
                    |it: &&mut NamedWait| it.cause == culprit.cause && it.labels == culprit.labels;
                match sum.culprits.iter_mut().find(is_same) {
                    Some(known) => known.wait += culprit.wait,
                    None => sum.culprits.push(culprit.clone()),
                }
            }
        }
        sum
    }

    pub fn pack(&self) -> Step {
        let (mut bytes, mut last) = (Vec::with_capacity(1024), 0);
        for (position, value) in numbers(&self.counters).filter(|&(_, value)| value > 0) {
            put(&mut bytes, (position - last) as u128);
            put(&mut bytes, value);
            last = position;
        }
        Step {
            start: self.start,
            end: self.end,
            counters: bytes[..].into(),
            culprits: self.culprits[..].into(),
        }
    }
}

impl Step {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.counters.len() + size_of_val(&*self.culprits) + 2 * BLOCK_OVERHEAD
    }
}

/// The counters that are in use, each with the position that [`add`] takes, in ascending order.
fn numbers(counters: &Counters) -> impl Iterator<Item = (usize, u128)> {
    let Counters { time, histograms, causes, migrations } = counters;
    let starts = (time.len() + causes.len() + 1..).step_by(buckets::COUNT + 1);
    let histograms = starts.zip(histograms).flat_map(|(start, histogram)| {
        let counts = histogram.buckets().map(move |(bucket, count)| (start + bucket, count.into()));
        counts.chain([(start + buckets::COUNT, histogram.sum)])
    });
    time.iter().chain(causes).copied().chain([(*migrations).into()]).enumerate().chain(histograms)
}

fn add(counters: &mut Counters, position: usize, value: u128) {
    let Counters { time, histograms, causes, migrations } = counters;
    let Some(position) = position.checked_sub(time.len()) else { return time[position] += value };
    let Some(position) = position.checked_sub(causes.len()) else {
        return causes[position] += value;
    };
    let Some(position) = position.checked_sub(1) else { return *migrations += value as u64 };
    let histogram = &mut histograms[position / (buckets::COUNT + 1)];
    match position % (buckets::COUNT + 1) {
        buckets::COUNT => histogram.sum += value,
        bucket => histogram.add(bucket, value as u64),
    }
}

fn put(bytes: &mut Vec<u8>, mut number: u128) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn take(bytes: &mut std::slice::Iter<u8>) -> Option<u128> {
    let mut number = 0;
    for (index, byte) in bytes.enumerate() {
        number |= u128::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return Some(number);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_keeps_every_counter_exactly() {
        let count = numbers(&Counters::default()).last().unwrap().0 + 1;
        for stride in [1, 2, 7, 200] {
            let mut usage = Usage::default();
            let mut expected = Vec::new();
            for position in (stride - 1..count).step_by(stride) {
                let value = (1 << (position % 60)) + position as u128;
                add(&mut usage.counters, position, value);
                expected.push((position, 2 * value));
            }
            let culprit = |wait| NamedWait { cause: Cause::Own, labels: Arc::default(), wait };
            usage.culprits.push(culprit(21));
            let twice = Usage::sum(&[usage.pack(), usage.pack()]);
            assert_eq!(
                numbers(&twice.counters).filter(|it| it.1 > 0).collect::<Vec<_>>(),
                expected
            );
            assert_eq!(twice.culprits, [culprit(42)]);
        }
    }
}
