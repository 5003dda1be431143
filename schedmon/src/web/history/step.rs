//! The packed form in which history keeps what a group or the node did.

use schedmon_common::{Nanos, buckets};

use crate::groups::quota::Demands;
use crate::groups::{Counters, DiskWaits, NamedWait, Usage};

/// A [`Usage`] in some tens to hundreds of bytes.
pub struct Step {
    pub start: Nanos,
    pub end: Nanos,
    /// For each counter above zero, the distance from the last such and the value, in LEB128.
    counters: Box<[u8]>,
    culprits: Box<[NamedWait]>,
    demands: Demands,
    /// Most steps have no wait for a disk.
    disks: Option<Box<(DiskWaits, Box<[NamedWait]>)>>,
}

/// What the allocator adds to each of a step's blocks, at most.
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
            add_culprits(&mut sum.culprits, &step.culprits);
            if let Some((waits, culprits)) = step.disks.as_deref() {
                sum.counters.disks.merge(waits);
                add_culprits(&mut sum.disk_culprits, culprits);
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
        let disks = Some(&usage.counters.disks).filter(|disks| !disks.devices().is_empty());
        Self {
            start: usage.start,
            end: usage.end,
            counters: bytes[..].into(),
            culprits: usage.culprits[..].into(),
            demands: usage.demands.clone(),
            disks: disks.map(|disks| Box::new((disks.clone(), usage.disk_culprits[..].into()))),
        }
    }

    pub fn bytes(&self) -> usize {
        let disks = self.disks.as_deref().map_or(0, |disks @ (waits, culprits)| {
            size_of_val(disks)
                + size_of_val(waits.devices())
                + size_of_val(&**culprits)
                + 3 * BLOCK_OVERHEAD
        });
        disks
            + size_of::<Self>()
            + self.demands.bytes()
            + self.counters.len()
            + size_of_val(&*self.culprits)
            + 2 * BLOCK_OVERHEAD
    }
}

fn add_culprits(sums: &mut Vec<NamedWait>, more: &[NamedWait]) {
    for culprit in more {
        match sums.iter_mut().find(|it| it.cause == culprit.cause && it.labels == culprit.labels) {
            Some(known) => known.wait += culprit.wait,
            None => sums.push(culprit.clone()),
        }
    }
}

/// The counters that are in use, each with the position that [`add`] takes, in ascending order.
fn numbers(counters: &Counters) -> impl Iterator<Item = (usize, u128)> {
    let Counters { time, reasons, histograms, causes, lost, circumstances, migrations, disks: _ } =
        counters;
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
    let Counters { time, reasons, histograms, causes, lost, circumstances, migrations, disks: _ } =
        counters;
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
            usage.disk_culprits.push(culprit(4));
            usage.counters.disks.add(&"sda".into(), Cause::Kernel, 5);
            let twice = Step::sum(&[Step::pack(&usage), Step::pack(&usage)]);
            assert_eq!(
                numbers(&twice.counters).filter(|it| it.1 > 0).collect::<Vec<_>>(),
                expected
            );
            assert_eq!(twice.culprits, [culprit(42)]);
            assert_eq!(twice.disk_culprits, [culprit(8)]);
            assert_eq!(twice.counters.disks.of(Cause::Kernel), 10);
        }
    }
}
