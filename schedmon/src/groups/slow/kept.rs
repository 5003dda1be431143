//! The waits that are worth keeping. Each group has room of its own, so a noisy workload cannot
//! erase what a quiet one suffered.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use schedmon_common::{Nanos, PerState, State};

use crate::groups::{GroupId, Labels};
use crate::model::Wait;

/// The groups share this many waits equally, within these bounds for each.
const SHARED: usize = 2048;
const EACH: (usize, usize) = (6, 100);
/// Of the waits below their threshold, a group keeps so many of each kind. All but the longest must
/// be noticeable.
const MOST_SHORT: usize = 3;
const NOTICEABLE: Nanos = 1_000_000;

/// From which length a wait in each state is slow.
pub type Thresholds = PerState<Nanos>;

#[derive(Clone)]
pub struct GroupWaits {
    pub id: GroupId,
    pub labels: Arc<Labels>,
    /// The slow waits that it had besides these.
    pub dropped: u64,
    /// Longest first.
    pub waits: Vec<Arc<Wait>>,
}

#[derive(Clone, Default)]
pub struct KeptWaits(BTreeMap<GroupId, GroupWaits>);

pub fn is_slow(wait: &Wait, thresholds: &Thresholds) -> bool {
    wait.length >= thresholds[wait.state as usize]
}

impl KeptWaits {
    pub fn group(&mut self, id: GroupId, labels: &Arc<Labels>) -> &mut GroupWaits {
        let new = || GroupWaits { id, labels: labels.clone(), dropped: 0, waits: Vec::new() };
        self.0.entry(id).or_insert_with(new)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn waits_of(&self, id: GroupId) -> &[Arc<Wait>] {
        self.0.get(&id).map_or(&[], |group| &group.waits)
    }

    pub fn groups(&self) -> impl Iterator<Item = &GroupWaits> {
        self.0.values()
    }

    pub fn into_groups(mut self) -> Vec<GroupWaits> {
        self.0.values_mut().for_each(GroupWaits::put_in_order);
        self.0.into_values().collect()
    }

    pub fn merge(&mut self, other: Self) {
        for GroupWaits { id, labels, dropped, waits } in other.0.into_values() {
            let mine = self.group(id, &labels);
            mine.dropped += dropped;
            mine.waits.extend(waits);
        }
    }

    /// Forgets the waits that are not `wanted`, and the counts of dropped ones unless `with_counts`.
    pub fn retain(&mut self, with_counts: bool, wanted: impl Fn(&Wait, &Labels) -> bool) {
        for group in self.0.values_mut() {
            group.waits.retain(|wait| wanted(wait, &group.labels));
            group.dropped *= u64::from(with_counts);
        }
    }

    /// Past `most` waits, the groups that have the most give up their mildest.
    pub fn keep_about(&mut self, most: usize, thresholds: &Thresholds) {
        let mut counts: Vec<_> = self.0.values().map(|group| group.waits.len()).collect();
        if counts.iter().sum::<usize>() <= most {
            return;
        }
        counts.sort_unstable();
        let (mut room, mut each) = (most * 3 / 4, 0);
        for (left, count) in (1..=counts.len()).rev().zip(counts) {
            each = count.min(room / left);
            room -= each;
        }
        let large = self.0.values_mut().filter(|group| group.waits.len() > each);
        large.for_each(|group| group.keep_longest(thresholds, each, |_, _| true));
        self.keep_groups(most);
    }

    /// Cuts each group down to its share, and keeps the `most_groups` with the longest waits.
    pub fn trim(&mut self, thresholds: &Thresholds, most_groups: usize) {
        let each = (SHARED / self.0.len().max(1)).clamp(EACH.0, EACH.1);
        self.0.values_mut().for_each(|group| group.trim(thresholds, each));
        self.keep_groups(most_groups);
    }

    fn keep_groups(&mut self, most_groups: usize) {
        if self.0.len() > most_groups {
            let mut all: Vec<_> = std::mem::take(&mut self.0).into_values().collect();
            all.sort_by_cached_key(|group| Reverse(group.waits.iter().map(|it| it.length).max()));
            *self = all.into_iter().take(most_groups).collect();
        }
    }
}

impl FromIterator<GroupWaits> for KeptWaits {
    fn from_iter<I: IntoIterator<Item = GroupWaits>>(groups: I) -> Self {
        Self(groups.into_iter().map(|group| (group.id, group)).collect())
    }
}

impl GroupWaits {
    /// It stays bounded when nobody takes the waits.
    pub fn add(&mut self, wait: Arc<Wait>, thresholds: &Thresholds) {
        self.waits.push(wait);
        if self.waits.len() > 2 * EACH.1 {
            self.trim(thresholds, EACH.1);
        }
    }

    /// Of a wait that was seen while it was open, only the last sight stays.
    fn put_in_order(&mut self) {
        self.waits.sort_by_key(|wait| (wait.open, Reverse(wait.length)));
        let open = self.waits.split_off(self.waits.partition_point(|wait| !wait.open));
        for wait in open {
            if !self.waits.iter().any(|known| is_same(known, &wait)) {
                self.waits.push(wait);
            }
        }
        self.waits.sort_by_key(|wait| Reverse(wait.length));
    }

    fn trim(&mut self, thresholds: &Thresholds, most: usize) {
        let matters = |wait: &Wait, rank| rank < MOST_SHORT && wait.length >= NOTICEABLE;
        self.keep_longest(thresholds, most, matters);
    }

    /// The longest of each kind always stays. A short one that is not must matter at its rank.
    fn keep_longest(
        &mut self,
        thresholds: &Thresholds,
        most: usize,
        matters: impl Fn(&Wait, usize) -> bool,
    ) {
        self.put_in_order();
        let (mut seen, mut kept) = ([0; KINDS], 0);
        self.waits.retain(|wait| {
            let (rank, is_slow) = (seen[kind(wait)], is_slow(wait, thresholds));
            seen[kind(wait)] += 1;
            let stays = rank == 0 || kept < most && (is_slow || matters(wait, rank));
            kept += usize::from(stays);
            self.dropped += u64::from(!stays && is_slow && !wait.open);
            stays
        });
    }
}

const KINDS: usize = State::COUNT + 1;

/// Waits of one kind compete for a place. An idle pool must not push out a real wait.
fn kind(wait: &Wait) -> usize {
    match wait.state {
        _ if wait.may_be_idle() => State::COUNT,
        State::Preempted => State::Woken as usize,
        state => state as usize,
    }
}

/// A start is worked out from a length that was rounded by a millionth.
fn is_same(a: &Wait, b: &Wait) -> bool {
    let slack = 1000 + (a.length.max(b.length) >> 18);
    (a.task.tid, a.state) == (b.task.tid, b.state)
        && a.start.monotonic.abs_diff(b.start.monotonic) <= slack
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Moment, Task};

    const MILLI: Nanos = 1_000_000;
    const THRESHOLDS: Thresholds = [50 * MILLI; _];

    fn add(all: &mut KeptWaits, group: u64, state: State, (start, millis): (Nanos, Nanos)) {
        add_wait(all, group, wait(state, start, millis));
    }

    fn wait(state: State, start: Nanos, millis: Nanos) -> Wait {
        let task = Task { tid: 7, pid: None, name: String::new() };
        Wait::new(task, state, Moment::default().moved_to(start * MILLI), millis * MILLI)
    }

    fn add_wait(all: &mut KeptWaits, group: u64, wait: Wait) {
        all.group(GroupId(group), &Arc::default()).add(wait.into(), &THRESHOLDS);
    }

    fn millis(group: &GroupWaits) -> Vec<Nanos> {
        group.waits.iter().map(|wait| wait.length / MILLI).collect()
    }

    #[test]
    fn a_noisy_group_loses_its_own_mildest_waits_and_they_are_counted() {
        let mut all = KeptWaits::default();
        add(&mut all, 1, State::Blocked, (0, 60));
        add(&mut all, 2, State::Woken, (0, 2));
        (0..1000).for_each(|at| add(&mut all, 2, State::Throttled, (at, 100 + at)));
        all.trim(&THRESHOLDS, 10);
        let [quiet, noisy] = &all.into_groups()[..] else { panic!("two groups") };
        assert_eq!((millis(quiet), quiet.dropped), (vec![60], 0));
        let expected: Vec<_> = (1000..1100).rev().chain([2]).collect();
        assert_eq!((millis(noisy), noisy.dropped), (expected, 900));
    }

    #[test]
    fn an_answer_that_is_too_large_takes_from_the_groups_that_have_the_most() {
        let mut all = KeptWaits::default();
        for (group, count) in [(1, 5), (2, 150), (3, 90)] {
            (0..count).for_each(|at| add(&mut all, group, State::Blocked, (at, 100 + at)));
        }
        all.keep_about(100, &THRESHOLDS);
        let kept = all.groups().map(|group| (group.waits.len(), group.dropped));
        assert!(kept.eq([(5, 0), (35, 115), (35, 55)]));
    }

    #[test]
    fn a_wait_that_is_seen_again_and_again_is_one_wait() {
        let mut all = KeptWaits::default();
        for (start, length) in [(5, 200), (5, 400), (5, 800), (9000, 300), (9000, 600)] {
            add_wait(&mut all, 1, Wait { open: true, ..wait(State::Blocked, start, length) });
        }
        add(&mut all, 1, State::Blocked, (5, 900));
        let group = &all.into_groups()[0];
        assert_eq!(millis(group), [900, 600]);
        assert!(!group.waits[0].open && group.waits[1].open);
    }
}
