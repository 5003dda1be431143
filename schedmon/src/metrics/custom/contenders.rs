//! The busiest of the keys that have no series, found in bounded memory.
//!
//! This is the summary of Misra and Gries. A count is never too high, and is too low by at most
//! one part in [`CAPACITY`] of all the events, so a key that matters cannot be crowded out.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;

const CAPACITY: usize = 256;

#[derive(Default)]
pub struct Contenders<K>(FxHashMap<K, u64>);

impl<K: Clone + Eq + Hash> Contenders<K> {
    pub fn add(&mut self, key: &K) {
        if let Some(count) = self.0.get_mut(key) {
            *count += 1;
        } else if self.0.len() < CAPACITY {
            self.0.insert(key.clone(), 1);
        } else {
            self.0.retain(|_, count| {
                *count -= 1;
                *count > 0
            });
        }
    }

    /// Gives the keys with their counts, the busiest first, and starts afresh.
    pub fn take(&mut self) -> Vec<(K, u64)> {
        let mut ranked: Vec<_> = self.0.drain().collect();
        ranked.sort_by_key(|&(_, count)| Reverse(count));
        ranked
    }
}
