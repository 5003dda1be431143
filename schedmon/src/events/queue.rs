//! Puts the records of many CPUs in the order of their times.
//!
//! Records come in rounds, each one pass over all rings. A record can be older than those of the
//! round before its own, but not than those of the round before that. So the end of a round
//! releases everything up to the newest time of the previous one, and memory holds two rounds.

#[derive(Default)]
pub struct Queue {
    /// The round being filled, and the two before it.
    rounds: [Vec<u8>; 3],
    filling: usize,
    entries: Vec<Entry>,
    /// The entries in this range are released, and sorted.
    released: std::ops::Range<usize>,
    newest: u64,
    newest_of_last_round: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub time: u64,
    /// The round in the top two bits, and the offset within it.
    place: u32,
    size: u16,
    /// Whatever the caller wants back with the record.
    pub tag: u16,
}

const OFFSET_BITS: u32 = 30;

impl Queue {
    /// The caller ends a round before it reaches a gibibyte.
    #[inline]
    pub fn push(&mut self, time: u64, tag: u16, record: &[u8]) {
        let round = &mut self.rounds[self.filling];
        let place = (self.filling << OFFSET_BITS | round.len()) as u32;
        self.entries.push(Entry { time, place, size: record.len() as u16, tag });
        round.extend_from_slice(record);
        self.newest = self.newest.max(time);
    }

    #[inline]
    pub fn round_size(&self) -> usize {
        self.rounds[self.filling].len()
    }

    /// Whether every record has been popped.
    pub fn is_empty(&self) -> bool {
        self.released.start == self.entries.len()
    }

    pub fn newest(&self) -> u64 {
        self.newest
    }

    /// Call this once all that was released has been popped. The round counts as reaching at
    /// least `began`. Returns the time up to which records are now released.
    pub fn end_round(&mut self, began: u64) -> u64 {
        self.newest = self.newest.max(began);
        let limit = std::mem::replace(&mut self.newest_of_last_round, self.newest);
        self.entries.drain(..self.released.end);
        // Stable, as perf is, and quick on the sorted run that each ring gives.
        self.entries.sort_by_key(|entry| entry.time);
        self.released = 0..self.entries.partition_point(|entry| entry.time <= limit);
        self.filling = (self.filling + 1) % self.rounds.len();
        self.rounds[self.filling].clear();
        limit
    }

    /// Ends a round after which nothing older can come.
    pub fn release_all(&mut self) {
        self.newest_of_last_round = self.newest;
        self.end_round(0);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Entry> {
        let entry = self.released.next().map(|at| self.entries[at]);
        if entry.is_none() {
            self.reuse_spent_round();
        }
        entry
    }

    /// The third buffer is only needed by a caller that pushes while it pops.
    fn reuse_spent_round(&mut self) {
        if self.rounds[self.filling].capacity() == 0 {
            self.rounds.swap(self.filling, (self.filling + 1) % 3);
            self.rounds[self.filling].clear();
        }
    }

    /// The entries that have not been popped, roughly the newest first.
    pub fn waiting(&self) -> impl Iterator<Item = Entry> {
        self.entries[self.released.start..].iter().rev().copied()
    }

    /// Valid until the next `pop`.
    #[inline]
    pub fn record(&self, entry: Entry) -> &[u8] {
        let offset = entry.place as usize % (1 << OFFSET_BITS);
        &self.rounds[(entry.place >> OFFSET_BITS) as usize]
            [offset..offset + usize::from(entry.size)]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    fn pop_into(queue: &mut Queue, most: usize, popped: &mut Vec<(u64, Vec<u8>)>) {
        for _ in 0..most {
            let Some(entry) = queue.pop() else { break };
            popped.push((entry.time, queue.record(entry).to_vec()));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn rounds_that_overlap_their_neighbours_come_out_as_a_stable_sort_would_give(
            rounds in prop::collection::vec(prop::collection::vec(1..20u64, 0..20), 0..12),
            popped_per_push in 0..3usize,
        ) {
            let (mut queue, mut pushed, mut popped) = (Queue::default(), Vec::new(), Vec::new());
            for (start, round) in (0..).step_by(10).zip(rounds) {
                for delay in round {
                    let record = pushed.len().to_string().into_bytes();
                    queue.push(start + delay, 0, &record);
                    pushed.push((start + delay, record));
                    pop_into(&mut queue, popped_per_push, &mut popped);
                }
                pop_into(&mut queue, usize::MAX, &mut popped);
                queue.end_round(start);
            }
            pop_into(&mut queue, usize::MAX, &mut popped);
            queue.release_all();
            pop_into(&mut queue, usize::MAX, &mut popped);
            pushed.sort_by_key(|&(time, _)| time);
            prop_assert_eq!(popped, pushed);
        }
    }
}
