//! The starts that wait for their ends, in bounded memory.

use rustc_hash::FxHashMap;

use super::saved::Saved;

/// This is under half of what a table of 2²⁰ slots holds, so churn never makes that grow further.
pub const MAX_OPEN: usize = 450_000;
/// The copies of the starts' events take at most this much memory.
pub const MAX_SAVED_BYTES: usize = 128 << 20;

pub struct Start {
    pub time: u64,
    /// The index of the start's format.
    pub index: usize,
    pub bytes: u64,
    /// The event is copied only if it may be printed, or has a stack to report.
    pub saved: Option<Box<Saved>>,
}

#[derive(Default)]
pub struct Starts {
    open: FxHashMap<u64, Start>,
    saved_bytes: usize,
    /// This many starts were followed by another with the same key, with no end between.
    pub replaced: u64,
    /// This many starts were dropped to make room, and they held so many bytes.
    pub dropped: u64,
    pub dropped_bytes: u64,
}

impl Start {
    fn saved_bytes(&self) -> usize {
        self.saved.as_deref().map_or(0, Saved::size)
    }
}

impl Starts {
    pub fn insert(&mut self, key: u64, start: Start) {
        if self.open.len() >= MAX_OPEN || self.saved_bytes >= MAX_SAVED_BYTES {
            self.drop_oldest_quarter();
        }
        self.saved_bytes += start.saved_bytes();
        if let Some(earlier) = self.open.insert(key, start) {
            self.saved_bytes -= earlier.saved_bytes();
            self.replaced += 1;
        }
    }

    pub fn remove(&mut self, key: u64) -> Option<Start> {
        let start = self.open.remove(&key)?;
        self.saved_bytes -= start.saved_bytes();
        Some(start)
    }

    /// Starts whose ends never come would otherwise keep all later ones out. Dropping many at once
    /// spares each event the upkeep of an order.
    #[cold]
    fn drop_oldest_quarter(&mut self) {
        let mut ages: Vec<_> = self.open.iter().map(|(&key, start)| (start.time, key)).collect();
        let (oldest, ..) = ages.select_nth_unstable(self.open.len() / 4);
        for &mut (_, key) in oldest {
            let bytes = self.remove(key).map_or(0, |start| start.bytes);
            self.dropped += 1;
            self.dropped_bytes = self.dropped_bytes.saturating_add(bytes);
        }
    }

    pub fn open(&self) -> impl ExactSizeIterator<Item = &Start> {
        self.open.values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::language::sample::Sample;

    #[test]
    fn the_oldest_make_room_and_are_counted() {
        let mut starts = Starts::default();
        let total = MAX_OPEN as u64 + 1;
        for time in 0..total {
            starts.insert(time, Start { time, index: 0, bytes: 2, saved: None });
        }
        assert_eq!((starts.dropped, starts.dropped_bytes), (total / 4, total / 4 * 2));
        assert_eq!(starts.open().len() as u64 + starts.dropped, total);
        assert!(starts.remove(total / 4 - 1).is_none() && starts.remove(total / 4).is_some());
    }

    #[test]
    fn large_events_fill_it_sooner() {
        let sample = Sample { payload: vec![0; 8192], ..Sample::typical() };
        let mut starts = Starts::default();
        for time in 0..20_000 {
            let saved = Some(Saved::new(&sample.event()).into());
            starts.insert(time, Start { time, index: 0, bytes: 0, saved });
        }
        assert!(starts.dropped > 0);
        assert_eq!(starts.open().map(Start::saved_bytes).sum::<usize>(), starts.saved_bytes);
        assert!(starts.saved_bytes < MAX_SAVED_BYTES + 9000);
    }
}
