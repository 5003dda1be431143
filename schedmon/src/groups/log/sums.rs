//! What the log says of each group hash, since it was last collected.

use rustc_hash::FxHashMap;
use schedmon_common::culprit::Cause;
use schedmon_common::{GroupHash, Nanos, State};

use super::queues::WaitSamples;
use crate::groups::Counters;
use crate::groups::quota::{Chain, Meter};

/// How many other groups a group's wait is divided among between two polls. One that causes more
/// than this share of it keeps its place, whatever the others do.
const MOST_HOLDERS: usize = 32;
const RECENT: usize = 256;

pub struct GroupSums {
    pub group: GroupHash,
    /// Only the histograms and the causes.
    pub counters: Counters,
    pub holders: Vec<Holder>,
    pub samples: WaitSamples,
    /// The quotas above it, so that a record needs no lookup to find that there are none.
    pub chain: Chain,
}

#[derive(Clone, Copy)]
pub struct Holder {
    pub group: GroupHash,
    /// The wait for it since it got its place.
    pub wait: Nanos,
    /// That wait, and the claim of the holder that it replaced.
    claim: Nanos,
}

impl GroupSums {
    fn new(group: GroupHash) -> Self {
        let (counters, samples) = Default::default();
        Self { group, chain: None, counters, holders: Vec::new(), samples }
    }

    /// It is true for the longest interval in its state so far.
    #[inline]
    pub fn record(&mut self, interval: Option<(State, Nanos)>) -> bool {
        let Some((state, length)) = interval else { return false };
        self.counters.histograms.get_mut(state as usize).is_some_and(|it| it.record(length))
    }

    #[inline(always)]
    #[expect(clippy::inline_always, reason = "every wait comes here")]
    pub fn blame(&mut self, holder: GroupHash, wait: Nanos) {
        let cause = holder.cause_for(self.group);
        self.counters.causes[cause as usize] += u128::from(wait);
        if holder != self.group && matches!(cause, Cause::Own | Cause::Neighbor | Cause::Kernel) {
            self.name(holder, wait);
        }
    }

    /// This is the Space-Saving algorithm: a newcomer takes over the weakest claim.
    fn name(&mut self, group: GroupHash, wait: Nanos) {
        if let Some(known) = self.holders.iter_mut().find(|known| known.group == group) {
            known.wait += wait;
            known.claim += wait;
        } else if self.holders.len() < MOST_HOLDERS {
            self.holders.push(Holder { group, wait, claim: wait });
        } else if let Some(weakest) = self.holders.iter_mut().min_by_key(|known| known.claim) {
            *weakest = Holder { group, wait, claim: weakest.claim + wait };
        }
    }
}

pub struct Sums {
    /// The first is for the threads that have no slot, and for the hashes past `most`.
    groups: Vec<GroupSums>,
    places: FxHashMap<GroupHash, usize>,
    /// The places that were last looked up, by the low bits of the hash.
    recent: [(GroupHash, usize); RECENT],
    most: usize,
}

impl Sums {
    pub fn new(most: usize) -> Self {
        let places = [(GroupHash::UNKNOWN, 0), (GroupHash::IDLE, 0)].into_iter().collect();
        let recent = [(GroupHash::UNKNOWN, 0); _];
        Self { groups: vec![GroupSums::new(GroupHash::UNKNOWN)], places, recent, most }
    }

    pub fn is_half_full(&self) -> bool {
        self.groups.len() > self.most / 2
    }

    #[inline]
    pub fn of(&mut self, group: GroupHash, meter: &Meter) -> &mut GroupSums {
        let recent = group.0 as usize % RECENT;
        if self.recent[recent].0 != group {
            self.recent[recent] = (group, self.place_of(group, meter));
        }
        &mut self.groups[self.recent[recent].1]
    }

    #[inline(never)]
    fn place_of(&mut self, group: GroupHash, meter: &Meter) -> usize {
        self.places.get(&group).copied().unwrap_or_else(|| self.add(group, meter))
    }

    #[cold]
    fn add(&mut self, group: GroupHash, meter: &Meter) -> usize {
        if self.groups.len() > self.most {
            return 0;
        }
        self.places.insert(group, self.groups.len());
        self.groups.push(GroupSums { chain: meter.chain_of(group), ..GroupSums::new(group) });
        self.groups.len() - 1
    }

    /// For when the meter has a new plan.
    pub fn find_chains(&mut self, meter: &Meter) {
        self.groups.iter_mut().for_each(|sums| sums.chain = meter.chain_of(sums.group));
    }

    pub fn into_groups(self) -> Vec<GroupSums> {
        self.groups
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hog_that_comes_after_a_thousand_small_neighbors_is_counted_whole() {
        let neighbor = |number: u64| GroupHash(1 << 50 | number);
        let mut sums = GroupSums::new(GroupHash(1 << 51));
        for number in 1..=2000 {
            sums.blame(neighbor(number), 10);
            if number > 1000 {
                sums.blame(neighbor(0), 5);
            }
        }
        let hog = sums.holders.iter().find(|holder| holder.group == neighbor(0)).unwrap();
        assert!(hog.wait >= 4950 && sums.holders.len() == MOST_HOLDERS, "{}", hog.wait);
        assert_eq!(sums.counters.causes[Cause::Neighbor as usize], 25_000);
    }
}
