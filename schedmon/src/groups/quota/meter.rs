//! The part that runs in the log's reader: it gives each record to the quotas above its group.

use rustc_hash::FxHashMap;
use schedmon_common::cgroup::CgroupId;
use schedmon_common::{GroupHash, Nanos};

use super::demand::Demand;
use super::timeline::Timeline;

/// Which quotas to measure, and whose records each gets.
#[derive(Default)]
pub struct Plan {
    /// Each one's cgroup and period.
    pub quotas: Vec<(CgroupId, Nanos)>,
    /// Sets of quotas that apply together, as places in `quotas`.
    pub chains: Vec<Vec<u16>>,
    pub by_hash: FxHashMap<GroupHash, Chain>,
    /// For a hash that no poll has met yet, by its pod or cgroup.
    pub by_owner: FxHashMap<u64, Chain>,
}

/// A place in [`Plan::chains`], or `None` for a group that is under no quota.
pub type Chain = Option<u32>;

pub struct Meter {
    cpus: usize,
    plan: Plan,
    /// In the order of the plan's quotas.
    timelines: Vec<Timeline>,
}

impl Meter {
    pub fn new(cpus: usize) -> Self {
        Self { cpus, plan: Plan::default(), timelines: Vec::new() }
    }

    /// It holds until the next [`Self::follow`].
    pub fn chain_of(&self, group: GroupHash) -> Chain {
        *self.plan.by_hash.get(&group).or_else(|| self.plan.by_owner.get(&group.owner()))?
    }

    #[inline]
    pub fn ran(&mut self, chain: u32, cpu: usize, from: Nanos, to: Nanos) {
        for &quota in &self.plan.chains[chain as usize] {
            self.timelines[usize::from(quota)].ran(cpu, from, to);
        }
    }

    #[inline]
    pub fn waited(&mut self, chain: u32, cpu: usize, from: Nanos, to: Nanos, throttled: Nanos) {
        for &quota in &self.plan.chains[chain as usize] {
            self.timelines[usize::from(quota)].waited(cpu, from, to, throttled);
        }
    }

    /// Takes up a new plan, and gives the demand on each of its quotas since the last.
    pub fn follow(&mut self, plan: Plan, now: Nanos, had_gaps: bool) -> Vec<Demand> {
        let old = std::mem::replace(&mut self.plan, plan).quotas;
        let mut old: FxHashMap<_, _> = old.into_iter().zip(self.timelines.drain(..)).collect();
        let timeline =
            |quota| old.remove(quota).unwrap_or_else(|| Timeline::new(quota.1, self.cpus, now));
        self.timelines = self.plan.quotas.iter().map(timeline).collect();
        self.timelines.iter_mut().map(|timeline| timeline.collect(now, had_gaps)).collect()
    }
}
