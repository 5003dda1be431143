//! What a group or the node did over a stretch of time.

use std::sync::Arc;

use schedmon_common::Nanos;
use schedmon_common::culprit::Cause;

use super::aggregator::Snapshot;
use super::chains::Roots;
use super::counters::Counters;
use super::cpus::{Constraints, Entitlement, Load};
use super::culprits::Culprits;
use super::labels::Labels;
use super::quota::Demands;
use super::table::Group;

/// A sum of stretches names this many culprits.
const MOST_CULPRITS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub start: Nanos,
    pub end: Nanos,
    pub counters: Counters,
    /// Those that held a CPU while it waited, and those that held a disk.
    pub culprits: Vec<NamedWait>,
    pub disk_culprits: Vec<NamedWait>,
    pub demands: Demands,
    pub roots: Roots,
    /// A group's CPUs and weight when it last had a thread, and what they cost it.
    pub entitlement: Entitlement,
    pub constraints: Constraints,
    /// Only the node has this.
    pub load: Load,
}

/// The wait for one other group.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedWait {
    pub cause: Cause,
    pub labels: Arc<Labels>,
    pub wait: u128,
}

impl Usage {
    /// What `group` did since it was `earlier`, or else since it appeared.
    pub fn of(group: &Group, earlier: Option<&Group>, start: Nanos, end: Nanos) -> Self {
        let mut counters = group.counters.clone();
        if let Some(earlier) = earlier {
            counters.subtract(&earlier.counters);
        }
        let on_cpus =
            |cause| growth(cause, group.culprits(cause), earlier.map(|it| it.culprits(cause)));
        let culprits = on_cpus(Cause::Neighbor).chain(on_cpus(Cause::Own)).collect();
        let on_disks =
            growth(Cause::Neighbor, &group.disks.neighbors, earlier.map(|it| &it.disks.neighbors));
        let demands = group.quotas.demands.since(earlier.map(|it| &it.quotas.demands));
        Self {
            start,
            end,
            counters,
            demands,
            culprits,
            disk_culprits: on_disks.collect(),
            entitlement: group.access.entitlement.clone(),
            constraints: group.access.constraints.since(earlier.map(|it| &it.access.constraints)),
            load: Load::default(),
            roots: group.roots.since(earlier.map(|it| &it.roots)),
        }
    }

    /// What the node did since `earlier`, or else since the daemon attached at `start`.
    pub fn of_node(snapshot: &Snapshot, earlier: Option<&Snapshot>, start: Nanos) -> Self {
        let mut counters = snapshot.node.clone();
        if let Some(earlier) = earlier {
            counters.subtract(&earlier.node);
        }
        let load = snapshot.load.since(earlier.map(|it| &it.load));
        Self { start, end: snapshot.at, counters, load, ..Self::default() }
    }

    /// Adds a later stretch. It grows by that stretch's length, so that a gap does not count.
    pub fn merge(&mut self, later: &Self) {
        let Self {
            start,
            end,
            counters,
            culprits,
            disk_culprits,
            demands,
            entitlement,
            constraints,
            load,
            roots,
        } = later;
        self.end += end.saturating_sub(*start);
        self.counters.merge(counters);
        add_culprits(&mut self.culprits, culprits);
        add_culprits(&mut self.disk_culprits, disk_culprits);
        self.demands.merge(demands);
        self.roots.merge(roots);
        if entitlement.cpus.count() > 0 {
            self.entitlement.clone_from(entitlement);
        }
        self.constraints.merge(constraints);
        self.load.merge(load);
    }
}

/// The wait for those that lose their place still counts under its cause.
fn add_culprits(sums: &mut Vec<NamedWait>, more: &[NamedWait]) {
    for culprit in more {
        match sums.iter_mut().find(|it| it.cause == culprit.cause && it.labels == culprit.labels) {
            Some(known) => known.wait += culprit.wait,
            None => sums.push(culprit.clone()),
        }
    }
    if sums.len() > MOST_CULPRITS {
        sums.sort_by_key(|culprit| std::cmp::Reverse(culprit.wait));
        sums.truncate(MOST_CULPRITS);
    }
}

fn growth(
    cause: Cause,
    culprits: &Culprits,
    earlier: Option<&Culprits>,
) -> impl Iterator<Item = NamedWait> {
    culprits.since(earlier).map(move |(labels, wait)| NamedWait { cause, labels, wait })
}
