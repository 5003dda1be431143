//! What a group or the node did over a stretch of time, and the packed form that history keeps.

use std::sync::Arc;

use schedmon_common::{Nanos, buckets};

use crate::groups::{Counters, Group, Labels};

#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub start: Nanos,
    pub end: Nanos,
    pub counters: Counters,
    /// The wait for each named neighbor.
    pub neighbors: Vec<(Arc<Labels>, u128)>,
}

/// A [`Usage`] in some tens to hundreds of bytes, where its counters take 3 KiB.
pub struct Step {
    pub start: Nanos,
    pub end: Nanos,
    /// For each counter above zero, the distance from the last such and the value, in LEB128.
    counters: Box<[u8]>,
    neighbors: Box<[(Arc<Labels>, Nanos)]>,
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
        let known = earlier.map_or(&[][..], |earlier| &earlier.neighbors.named);
        let neighbors = group.neighbors.named.iter().map(|now| {
            let before = known.iter().find(|before| before.labels == now.labels);
            // A neighbor that lost its place and came back starts from zero.
            let growth = before.and_then(|before| now.wait.checked_sub(before.wait));
            (now.labels.clone(), growth.unwrap_or(now.wait))
        });
        Self { start, end, counters, neighbors: neighbors.filter(|(_, wait)| *wait > 0).collect() }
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
            for (labels, wait) in &step.neighbors {
                match sum.neighbors.iter_mut().find(|(known, _)| known == labels) {
                    Some((_, sum)) => *sum += u128::from(*wait),
                    None => sum.neighbors.push((labels.clone(), (*wait).into())),
                }
            }
        }
        sum
    }

    pub fn pack(&self) -> Step {
        let (mut bytes, mut last) = (Vec::with_capacity(1024), 0);
        for (position, value) in numbers(&self.counters).enumerate().filter(|&(_, value)| value > 0)
        {
            put(&mut bytes, (position - last) as u128);
            put(&mut bytes, value);
            last = position;
        }
        let neighbors =
            self.neighbors.iter().map(|(labels, wait)| (labels.clone(), *wait as Nanos));
        Step {
            start: self.start,
            end: self.end,
            counters: bytes[..].into(),
            neighbors: neighbors.collect(),
        }
    }
}

impl Step {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.counters.len() + size_of_val(&*self.neighbors) + 2 * BLOCK_OVERHEAD
    }
}

/// Every counter, in the order of the positions that [`add`] takes.
fn numbers(counters: &Counters) -> impl Iterator<Item = u128> {
    let Counters { time, histograms, causes, migrations } = counters;
    let histograms = histograms.iter().flat_map(|histogram| {
        histogram.counts.iter().map(|&count| count.into()).chain([histogram.sum])
    });
    time.iter().chain(causes).copied().chain([(*migrations).into()]).chain(histograms)
}

fn add(counters: &mut Counters, position: usize, value: u128) {
    let Counters { time, histograms, causes, migrations } = counters;
    let Some(position) = position.checked_sub(time.len()) else { return time[position] += value };
    let Some(position) = position.checked_sub(causes.len()) else {
        return causes[position] += value;
    };
    let Some(position) = position.checked_sub(1) else { return *migrations += value as u64 };
    let histogram = &mut histograms[position / (buckets::COUNT + 1)];
    match histogram.counts.get_mut(position % (buckets::COUNT + 1)) {
        Some(count) => *count += value as u64,
        None => histogram.sum += value,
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
        let count = numbers(&Counters::default()).count();
        for stride in [1, 2, 7, 200] {
            let mut usage = Usage::default();
            let mut expected = vec![0; count];
            for position in (stride - 1..count).step_by(stride) {
                let value = (1 << (position % 60)) + position as u128;
                add(&mut usage.counters, position, value);
                expected[position] = 2 * value;
            }
            usage.neighbors.push((Arc::default(), 21));
            let twice = Usage::sum(&[usage.pack(), usage.pack()]);
            assert_eq!(numbers(&twice.counters).collect::<Vec<_>>(), expected);
            assert_eq!(twice.neighbors, [(Arc::default(), 42)]);
        }
    }
}
