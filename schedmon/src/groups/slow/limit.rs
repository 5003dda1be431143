//! A rate limit that keeps the worst.
//!
//! Half of a key's allowance for a window goes to the first waits, which pass at once. The other
//! half goes to the longest of the rest, which pass when the window ends.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use schedmon_common::Nanos;

pub const WINDOW: Nanos = 10_000_000_000;

pub struct Limit<Key, Wait> {
    allowance: usize,
    windows: FxHashMap<Key, Window<Wait>>,
}

struct Window<Wait> {
    end: Nanos,
    passed: usize,
    /// Longest first.
    held: Vec<(Nanos, Wait)>,
}

pub enum Verdict<Wait> {
    Pass(Wait),
    Held,
    /// This wait, or a shorter one that it displaced.
    Dropped,
}

impl<Key: Hash + Eq, Wait> Limit<Key, Wait> {
    pub fn new(allowance: usize) -> Self {
        Self { allowance, windows: FxHashMap::default() }
    }

    pub fn offer(&mut self, key: Key, length: Nanos, wait: Wait, now: Nanos) -> Verdict<Wait> {
        let opened = || Window { end: now + WINDOW, passed: 0, held: Vec::new() };
        let window = self.windows.entry(key).or_insert_with(opened);
        if window.passed < self.allowance / 2 {
            window.passed += 1;
            return Verdict::Pass(wait);
        }
        let rank = window.held.partition_point(|&(held, _)| held >= length);
        window.held.insert(rank, (length, wait));
        if window.passed + window.held.len() <= self.allowance {
            return Verdict::Held;
        }
        window.held.pop();
        Verdict::Dropped
    }

    /// What was held in the windows that have ended by `now`.
    pub fn release(&mut self, now: Nanos) -> Vec<Wait> {
        let ended = self.windows.extract_if(|_, window| window.end <= now);
        ended.flat_map(|(_, window)| window.held).map(|(_, wait)| wait).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_and_the_worst_pass_and_one_key_does_not_crowd_out_another() {
        let mut limit = Limit::new(4);
        let (mut passed, mut dropped) = (Vec::new(), 0);
        let noisy = [1, 2, 3, 9, 4, 8, 5].map(|length| ("noisy", length));
        for (key, length) in noisy.into_iter().chain([("quiet", 6)]) {
            match limit.offer(key, length, length, 0) {
                Verdict::Pass(wait) => passed.push(wait),
                Verdict::Held => {}
                Verdict::Dropped => dropped += 1,
            }
        }
        assert_eq!((passed, dropped), (vec![1, 2, 6], 3));
        assert!(limit.release(WINDOW - 1).is_empty());
        assert_eq!(limit.release(WINDOW), [9, 8]);
        assert!(limit.windows.is_empty());
    }
}
