//! A group's worst neighbors, in a bounded number of series.

use std::sync::Arc;

use schedmon_common::Nanos;

use super::labels::Labels;

/// A culprit matters in a poll when it caused at least this much, and a tenth of the group's wait
/// for neighbors.
const NOTICEABLE: Nanos = 1_000_000;
/// A pair is active, and keeps its series, for this long after it last mattered.
const ACTIVE_FOR: Nanos = 60_000_000_000;

#[derive(Clone, Debug)]
pub struct Neighbor {
    pub labels: Arc<Labels>,
    pub wait: u128,
    mattered_at: Nanos,
}

#[derive(Clone, Debug, Default)]
pub struct Neighbors {
    pub named: Vec<Neighbor>,
    /// The wait for all the others.
    pub other: u128,
    /// All that was ever given to a named neighbor.
    given: u128,
}

impl Neighbors {
    /// `waits` are one poll's, one per culprit.
    pub(super) fn add(&mut self, mut waits: Vec<(Arc<Labels>, Nanos)>, most: usize, now: Nanos) {
        waits.sort_by_key(|&(_, wait)| std::cmp::Reverse(wait));
        let bar = NOTICEABLE.max(waits.iter().map(|(_, wait)| wait / 10).sum());
        waits.retain(|(labels, wait)| {
            let Some(known) = self.named.iter_mut().find(|known| known.labels == *labels) else {
                return true;
            };
            known.wait += u128::from(*wait);
            self.given += u128::from(*wait);
            if *wait >= bar {
                known.mattered_at = now;
            }
            false
        });
        for (labels, wait) in waits.into_iter().take_while(|&(_, wait)| wait >= NOTICEABLE) {
            if self.named.len() >= most {
                let stalest =
                    (0..self.named.len()).min_by_key(|&index| self.named[index].mattered_at);
                match stalest.filter(|&index| {
                    wait >= bar && now - self.named[index].mattered_at >= ACTIVE_FOR
                }) {
                    Some(index) => drop(self.named.remove(index)),
                    None => return,
                }
            }
            let mattered_at = if wait >= bar { now } else { now.saturating_sub(ACTIVE_FOR) };
            self.named.push(Neighbor { labels, wait: wait.into(), mattered_at });
            self.given += u128::from(wait);
        }
    }

    /// Gives `other` whatever no named neighbor got of the group's whole wait for neighbors, and
    /// drops those that have not mattered since `stale`.
    pub(super) fn balance(&mut self, whole: u128, stale: Nanos) {
        self.other = self.other.max(whole.saturating_sub(self.given));
        self.named.retain(|neighbor| neighbor.mattered_at >= stale);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLI: Nanos = 1_000_000;
    const SECOND: Nanos = 1000 * MILLI;

    fn waits(list: &[(&str, Nanos)]) -> Vec<(Arc<Labels>, Nanos)> {
        list.iter()
            .map(|&(name, millis)| (Arc::new(Labels::from_fn(|_| name.into())), millis * MILLI))
            .collect()
    }

    fn names(neighbors: &Neighbors) -> Vec<&str> {
        neighbors.named.iter().map(|neighbor| neighbor.labels.iter().next().unwrap().1).collect()
    }

    #[test]
    fn the_worst_are_named_and_the_rest_add_up() {
        let mut neighbors = Neighbors::default();
        neighbors.add(waits(&[("c", 20), ("a", 50), ("b", 30)]), 2, 100 * SECOND);
        neighbors.balance((100 * MILLI).into(), 0);
        assert_eq!((names(&neighbors), neighbors.other), (vec!["a", "b"], (20 * MILLI).into()));
    }

    #[test]
    fn a_new_hog_displaces_a_mild_neighbor_but_never_an_active_one() {
        let mut neighbors = Neighbors::default();
        neighbors.add(waits(&[("steady", 300), ("mild", 100)]), 2, 100 * SECOND);
        let storm = [("steady", 300), ("mild", 100), ("hog", 1500)];
        neighbors.add(waits(&storm), 2, 130 * SECOND);
        assert_eq!(names(&neighbors), ["steady", "mild"]);
        neighbors.add(waits(&storm), 2, 161 * SECOND);
        assert_eq!(names(&neighbors), ["steady", "hog"]);
    }
}
