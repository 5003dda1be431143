//! What a group or the node did over a stretch of time.

use std::sync::Arc;

use schedmon_common::Nanos;
use schedmon_common::culprit::Cause;

use super::counters::Counters;
use super::culprits::Culprits;
use super::labels::Labels;
use super::quota::Demands;
use super::table::Group;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub start: Nanos,
    pub end: Nanos,
    pub counters: Counters,
    /// Those that held a CPU while it waited, and those that held a disk.
    pub culprits: Vec<NamedWait>,
    pub disk_culprits: Vec<NamedWait>,
    pub demands: Demands,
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
        Self { start, end, counters, demands, culprits, disk_culprits: on_disks.collect() }
    }
}

fn growth(
    cause: Cause,
    culprits: &Culprits,
    earlier: Option<&Culprits>,
) -> impl Iterator<Item = NamedWait> {
    culprits.since(earlier).map(move |(labels, wait)| NamedWait { cause, labels, wait })
}
