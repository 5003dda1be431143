//! A map from tids, which is looked into several times for each event.

use schedmon_common::Tid;

use super::decode::TID_LIMIT;
use crate::events::MAX_CPUS;

/// A tid, or an id past all tids for an idle task, since those share tid 0.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(u32);

impl Key {
    /// Both numbers must be below their limits.
    #[inline]
    pub fn new(tid: Tid, cpu: u32) -> Self {
        Self(if tid == 0 { TID_LIMIT + cpu } else { tid })
    }

    #[inline]
    pub fn of_thread(tid: Tid) -> Option<Self> {
        (1..TID_LIMIT).contains(&tid).then_some(Self(tid))
    }

    #[inline]
    pub fn tid(self) -> Tid {
        if self.0 < TID_LIMIT { self.0 } else { 0 }
    }
}

pub struct TidMap<T> {
    /// For each key, one more than its place in `entries`, or zero. Of these 16 MiB, only the
    /// pages of tids in use are ever touched.
    places: Vec<u32>,
    entries: Vec<(Key, T)>,
}

impl<T> TidMap<T> {
    pub fn new() -> Self {
        Self { places: vec![0; (TID_LIMIT + MAX_CPUS) as usize], entries: Vec::new() }
    }

    #[inline]
    fn place(&self, key: Key) -> Option<usize> {
        (self.places[key.0 as usize] as usize).checked_sub(1)
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<&T> {
        Some(&self.entries[self.place(key)?].1)
    }

    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let place = self.place(key)?;
        Some(&mut self.entries[place].1)
    }

    /// `key` must not be there yet.
    pub fn insert(&mut self, key: Key, value: T) {
        self.entries.push((key, value));
        self.places[key.0 as usize] = self.entries.len() as u32;
    }

    pub fn remove(&mut self, key: Key) -> Option<T> {
        let place = self.place(key)?;
        let (_, value) = self.entries.swap_remove(place);
        self.places[key.0 as usize] = 0;
        if let Some((moved, _)) = self.entries.get(place) {
            self.places[moved.0 as usize] = place as u32 + 1;
        }
        Some(value)
    }

    pub fn keys(&self) -> Vec<Key> {
        self.entries.iter().map(|&(key, _)| key).collect()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().map(|(_, value)| value)
    }
}
