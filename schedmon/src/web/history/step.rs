//! The packed form in which history keeps what a group or the node did.

use schedmon_common::{Nanos, buckets};

use crate::groups::quota::Demands;
use crate::groups::{Counters, NamedWait, Usage};

/// A [`Usage`] in some tens to hundreds of bytes.
pub struct Step {
    pub start: Nanos,
    pub end: Nanos,
    /// For each counter above zero, the distance from the last such and the value, in LEB128.
    counters: Box<[u8]>,
    culprits: Box<[NamedWait]>,
    demands: Demands,
}

/// What the allocator adds to each of a step's two blocks, at most.
const BLOCK_OVERHEAD: usize = 24;

impl Step {
    /// The sum of steps that follow each other.
    pub fn sum(steps: &[Self]) -> Usage {
        let mut sum = Usage::default();
        if let Some((first, last)) = steps.first().zip(steps.last()) {
            (sum.start, sum.end) = (first.start, last.end);
        }
        for step in steps {
            let (mut bytes, mut position) = (step.counters.iter(), 0);
            while let Some((distance, value)) = take(&mut bytes).zip(take(&mut bytes)) {
                position += distance as usize;
                add(&mut sum.counters, position, value);
            }
            sum.demands.merge(&step.demands);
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

    pub fn pack(usage: &Usage) -> Self {
        let (mut bytes, mut last) = (Vec::with_capacity(1024), 0);
        for (position, value) in numbers(&usage.counters).filter(|&(_, value)| value > 0) {
            put(&mut bytes, (position - last) as u128);
            put(&mut bytes, value);
            last = position;
        }
        Self {
            start: usage.start,
            end: usage.end,
            counters: bytes[..].into(),
            culprits: usage.culprits[..].into(),
            demands: usage.demands.clone(),
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.demands.bytes()
            + self.counters.len()
            + size_of_val(&*self.culprits)
            + 2 * BLOCK_OVERHEAD
    }
}

/// The counters that are in use, each with the position that [`add`] takes, in ascending order.
fn numbers(counters: &Counters) -> impl Iterator<Item = (usize, u128)> {
    let Counters { time, reasons, histograms, causes, lost, circumstances, migrations } = counters;
    let starts =
        (time.len() + reasons.len() + causes.len() + lost.sums.len() + circumstances.len() + 1..)
            .step_by(buckets::COUNT + 1);
    let histograms = starts.zip(histograms).flat_map(|(start, histogram)| {
        let counts = histogram.buckets().map(move |(bucket, count)| (start + bucket, count.into()));
        counts.chain([(start + buckets::COUNT, histogram.sum)])
    });
    time.iter()
        .chain(reasons)
        .chain(causes)
        .chain(&lost.sums)
        .chain(circumstances)
        .copied()
        .chain([(*migrations).into()])
        .enumerate()
        .chain(histograms)
}

fn add(counters: &mut Counters, position: usize, value: u128) {
    let Counters { time, reasons, histograms, causes, lost, circumstances, migrations } = counters;
    let Some(position) = position.checked_sub(time.len()) else { return time[position] += value };
    let Some(position) = position.checked_sub(reasons.len()) else {
        return reasons[position] += value;
    };
    let Some(position) = position.checked_sub(causes.len()) else {
        return causes[position] += value;
    };
    let Some(position) = position.checked_sub(lost.sums.len()) else {
        return lost.sums[position] += value;
    };
    let Some(position) = position.checked_sub(circumstances.len()) else {
        return circumstances[position] += value;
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
    use std::sync::Arc;

    use schedmon_common::culprit::Cause;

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
            let twice = Step::sum(&[Step::pack(&usage), Step::pack(&usage)]);
            assert_eq!(
                numbers(&twice.counters).filter(|it| it.1 > 0).collect::<Vec<_>>(),
                expected
            );
            assert_eq!(twice.culprits, [culprit(42)]);
        }
    }
}
