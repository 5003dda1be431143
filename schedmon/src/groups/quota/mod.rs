//! The CPU quotas above each group, and the demand on each.
//!
//! A quota covers all tasks in and below its cgroup, so its demand is measured once, and every group
//! under it gets a copy. `registry` learns from the polls who is under which. `meter` gives the
//! log's records to each quota's `timeline`, which turns them into a [`Demand`].

mod demand;
mod meter;
mod registry;
mod timeline;

use std::sync::Arc;

use schedmon_common::Nanos;
use schedmon_common::cgroup::CgroupId;
use schedmon_common::quota::Bandwidth;

pub use self::demand::{Demand, Millicpus, PHASES, Tally, round_up};
pub(super) use self::meter::{Chain, Meter, Plan};
pub(super) use self::registry::Registry;
use crate::text::{printable, until_nul};

/// The cgroups that a poll gave for a task group, each with its path, the outermost first.
pub(super) fn with_paths(bandwidths: &[Bandwidth]) -> impl Iterator<Item = (&Bandwidth, Arc<str>)> {
    let is_whole = bandwidths.last().is_some_and(|outermost| outermost.is_topmost != 0);
    let mut path = String::from(if is_whole { "" } else { "/..." });
    bandwidths.iter().rev().map(move |bandwidth| {
        path.extend(["/", &printable(until_nul(&bandwidth.name))]);
        (bandwidth, path.as_str().into())
    })
}

/// One cgroup's setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub cgroup: CgroupId,
    /// In the hierarchy of the `cpu` controller.
    pub path: Arc<str>,
    pub quota: Nanos,
    pub period: Nanos,
}

impl Limit {
    pub fn cpus(&self) -> f64 {
        self.quota as f64 / self.period as f64
    }

    pub fn millicpus(&self) -> Millicpus {
        (self.cpus() * 1e3).round() as Millicpus
    }
}

/// The demand on each of a group's quotas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demands(pub Vec<(CgroupId, Demand)>);

impl Demands {
    pub fn of(&self, cgroup: CgroupId) -> Option<&Demand> {
        self.0.iter().find(|(known, _)| *known == cgroup).map(|(_, demand)| demand)
    }

    pub fn add(&mut self, cgroup: CgroupId, demand: &Demand) {
        match self.0.iter_mut().find(|(known, _)| *known == cgroup) {
            Some((_, sum)) => sum.merge(demand),
            None if *demand == Demand::default() => {}
            None => self.0.push((cgroup, demand.clone())),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(cgroup, demand)| self.add(*cgroup, demand));
    }

    pub fn since(&self, earlier: Option<&Self>) -> Self {
        let mut growth = Self::default();
        for (cgroup, demand) in &self.0 {
            match earlier.and_then(|earlier| earlier.of(*cgroup)) {
                Some(earlier) => growth.add(*cgroup, &demand.since(earlier)),
                None => growth.add(*cgroup, demand),
            }
        }
        growth
    }
}

/// What a group knows of the quotas above its threads.
#[derive(Clone, Debug, Default)]
pub struct Quotas {
    /// The tightest first. Of two that are equal, the inner one is first.
    pub limits: Vec<Limit>,
    /// Since the group came under each.
    pub demands: Demands,
}
