//! The groups that one group waits for most, in a bounded number of series.
//!
//! A few have a name, and so a series. Some more are watched, to see which of them should have one.

use std::sync::Arc;

use schedmon_common::Nanos;

use super::labels::Labels;

const MOST_WATCHED: usize = 24;
/// Less than this is not worth a series.
const NOTICEABLE: f64 = 1e6;
/// A wait counts half after this long.
const HALF_LIFE: f64 = 20e9;
/// A culprit takes the place of one that it has lately outdone by this factor. Without a margin,
/// equal ones would swap places at every poll.
const MARGIN: f64 = 1.5;
/// It does so at once when it caused a third of one poll's wait, and at least this much.
const SURGE: Nanos = 10_000_000;

#[derive(Clone, Debug)]
struct Culprit {
    labels: Arc<Labels>,
    /// Its series' value. If it loses its place and comes back, the series goes on from here.
    wait: u128,
    /// The wait for it, with older waits counting less.
    recent: f64,
    /// The wait for it in the last poll.
    latest: Nanos,
    mattered_at: Nanos,
    is_named: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Culprits {
    watched: Vec<Culprit>,
    /// The wait for all that had no name at the time.
    pub other: u128,
    /// All that was ever given to a named one.
    given: u128,
    updated_at: Nanos,
}

impl Culprits {
    /// Each named culprit's counter.
    pub fn named(&self) -> impl Iterator<Item = (&Arc<Labels>, u128)> {
        self.watched.iter().filter(|it| it.is_named).map(|it| (&it.labels, it.wait))
    }

    /// What each named culprit's counter has grown by, if at all.
    pub fn since(&self, earlier: Option<&Self>) -> impl Iterator<Item = (Arc<Labels>, u128)> {
        self.named().filter_map(move |(labels, wait)| {
            // A culprit that was forgotten and came back starts from zero.
            let before = earlier.map_or(0, |earlier| earlier.wait_for(labels));
            let growth = wait.checked_sub(before).unwrap_or(wait);
            (growth > 0).then(|| (labels.clone(), growth))
        })
    }

    /// One culprit's counter, whether or not it has a series now.
    fn wait_for(&self, labels: &Arc<Labels>) -> u128 {
        self.watched.iter().find(|it| it.labels == *labels).map_or(0, |it| it.wait)
    }

    /// Takes one poll's waits, and names at most `most` culprits.
    pub(super) fn add(&mut self, waits: Vec<(Arc<Labels>, Nanos)>, most: usize, now: Nanos) {
        let age = now.saturating_sub(std::mem::replace(&mut self.updated_at, now));
        let decay = (-(age as f64) / HALF_LIFE).exp2();
        self.watched.iter_mut().for_each(|it| (it.recent, it.latest) = (it.recent * decay, 0));
        for (labels, wait) in waits {
            let culprit = self.watch(labels, now);
            culprit.latest += wait;
            culprit.recent += wait as f64;
        }
        self.watched.sort_by(|a, b| b.recent.total_cmp(&a.recent));
        self.choose_names(most);
        for culprit in &mut self.watched {
            if culprit.latest as f64 >= NOTICEABLE {
                culprit.mattered_at = now;
            }
            if culprit.is_named {
                culprit.wait += u128::from(culprit.latest);
                self.given += u128::from(culprit.latest);
            }
        }
        // One that has had a series stays longest, so that the series does not start again lower.
        self.watched.sort_by_key(|it| (!it.is_named, it.wait == 0));
        let had_series = self.watched.iter().filter(|it| it.wait > 0).count();
        self.watched
            .drain(had_series.min(MOST_WATCHED * 2 / 3).max(most.min(had_series))..had_series);
        self.watched.truncate(MOST_WATCHED);
    }

    fn watch(&mut self, labels: Arc<Labels>, now: Nanos) -> &mut Culprit {
        let index = self.watched.iter().position(|it| it.labels == labels).unwrap_or_else(|| {
            let new = Culprit {
                labels,
                wait: 0,
                recent: 0.0,
                latest: 0,
                mattered_at: now,
                is_named: false,
            };
            self.watched.push(new);
            self.watched.len() - 1
        });
        &mut self.watched[index]
    }

    /// The watched are in order, the worst first.
    fn choose_names(&mut self, most: usize) {
        let total: Nanos = self.watched.iter().map(|it| it.latest).sum();
        let is_surging = |it: &Culprit| it.latest >= SURGE.max(total / 3);
        for index in 0..self.watched.len() {
            let candidate = &self.watched[index];
            if candidate.is_named || candidate.latest == 0 || candidate.recent < NOTICEABLE {
                continue;
            }
            if self.named().count() >= most {
                let is_outdone = |named: &Culprit| {
                    let lately = candidate.recent > MARGIN * named.recent && !is_surging(named);
                    lately || is_surging(candidate) && candidate.latest > 2 * named.latest
                };
                let mildest = self.watched.iter().rposition(|it| it.is_named && is_outdone(it));
                let Some(mildest) = mildest else { continue };
                self.watched[mildest].is_named = false;
            }
            self.watched[index].is_named = true;
        }
    }

    /// Gives `other` whatever no named culprit got of the `whole` wait, and forgets those that have
    /// not mattered since `stale`.
    pub(super) fn balance(&mut self, whole: u128, stale: Nanos) {
        self.other = self.other.max(whole.saturating_sub(self.given));
        self.watched.retain(|culprit| culprit.mattered_at >= stale);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLI: Nanos = 1_000_000;
    const SMALL: [(&str, Nanos); 3] = [("a", 32), ("b", 31), ("c", 30)];

    #[derive(Default)]
    struct Victim {
        culprits: Culprits,
        seconds: Nanos,
    }

    impl Victim {
        /// One poll, a second after the last. It gives the names, in order.
        fn poll(&mut self, millis: &[(&str, Nanos)]) -> String {
            let wait = |&(name, millis): &(&str, Nanos)| {
                (Arc::new(Labels::from_fn(|_| name.into())), millis * MILLI)
            };
            self.seconds += 1;
            self.culprits.add(millis.iter().map(wait).collect(), 3, self.seconds * 1000 * MILLI);
            let names = self.culprits.named().map(|(labels, _)| labels.iter().next().unwrap().1);
            let mut names: Vec<_> = names.collect();
            names.sort_unstable();
            names.join(" ")
        }

        fn beside_small_neighbors() -> Self {
            let mut victim = Self::default();
            (0..100).for_each(|_| assert_eq!(victim.poll(&SMALL), "a b c"));
            victim
        }
    }

    #[test]
    fn the_worst_are_named_and_the_rest_add_up() {
        let mut victim = Victim::default();
        assert_eq!(victim.poll(&[("d", 5), ("c", 20), ("a", 45), ("b", 30)]), "a b c");
        victim.culprits.balance((100 * MILLI).into(), 0);
        assert_eq!(victim.culprits.other, (5 * MILLI).into());
    }

    #[test]
    fn a_steady_hog_is_named_in_its_first_poll() {
        let storm = [&SMALL[..], &[("hog", 400)]].concat();
        assert_eq!(Victim::beside_small_neighbors().poll(&storm), "a b hog");
    }

    #[test]
    fn a_bursty_hog_is_named_in_each_burst_and_its_counter_never_goes_back() {
        let (mut victim, hog) =
            (Victim::beside_small_neighbors(), Arc::new(Labels::from_fn(|_| "hog".into())));
        for burst in 1..=10 {
            assert!(victim.poll(&[&SMALL[..], &[("hog", 300)]].concat()).contains("hog"));
            assert_eq!(victim.culprits.wait_for(&hog), (burst * 300 * MILLI).into());
            (0..30).for_each(|_| drop(victim.poll(&SMALL)));
        }
    }

    #[test]
    fn equal_neighbors_do_not_swap_places_and_a_stream_of_new_ones_stays_bounded() {
        let mut victim = Victim::beside_small_neighbors();
        for poll in 0..200 {
            let passing = format!("passing{poll}");
            let waits = [&SMALL[..], &[("d", 25 + poll % 2 * 15), (&passing, 3)]].concat();
            assert_eq!(victim.poll(&waits), "a b c");
        }
        assert_eq!(victim.culprits.watched.len(), MOST_WATCHED);
    }
}
