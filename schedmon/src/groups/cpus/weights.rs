//! Where each thread stands in the scheduler's tree of weights.
//!
//! Two threads compete where their paths through the `cpu` controller's cgroups part. Only the
//! weights at that level decide between them, so raising one further down changes nothing.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use schedmon_common::cgroup::CgroupId;
use schedmon_common::quota::Bandwidth;
use schedmon_common::slot::Listed;
use schedmon_common::{GroupHash, Nanos, State};

use crate::groups::counters::Delta;
use crate::groups::quota::with_paths;

/// The kernel's priority of a thread with nice 0, and the first that is not real-time.
const PRIORITY_OF_NICE_0: i32 = 120;
const MAX_RT_PRIO: i32 = 100;

/// A setting that decides a share of a CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Weight {
    /// `shares` is on the scale of `cpu.shares` in either version, where the default is 1,024.
    Cgroup {
        path: Arc<str>,
        shares: u32,
        is_v2: bool,
    },
    Nice(i32),
    /// A real-time thread comes before every weight.
    RealTime,
}

#[derive(Clone, Copy)]
struct Position {
    task_group: CgroupId,
    priority: i32,
}

/// As of the last poll.
#[derive(Default)]
pub struct Weights {
    /// The weights of each task group's ancestors and its own, the outermost first.
    paths: FxHashMap<CgroupId, Vec<Weight>>,
    /// Each with the time awake of the thread that it is from. The busiest speaks for a hash.
    by_hash: FxHashMap<GroupHash, (Position, Nanos)>,
    /// A thread that no poll has listed is taken to be where the others of its cgroup are.
    by_cgroup: FxHashMap<CgroupId, CgroupId>,
}

impl Weights {
    pub fn begin_poll(&mut self) {
        *self = Self::default();
    }

    /// A task group's first thread in a poll brings its `bandwidths`.
    pub fn add_task_group(&mut self, id: CgroupId, bandwidths: &[Bandwidth]) {
        if !bandwidths.is_empty() && id != Bandwidth::AUTOGROUP {
            let weight = |(bandwidth, path): (&Bandwidth, _)| Weight::Cgroup {
                path,
                shares: bandwidth.shares,
                is_v2: bandwidth.hierarchy == 0,
            };
            self.paths.insert(id, with_paths(bandwidths).map(weight).collect());
        }
    }

    pub fn add_thread(&mut self, listed: &Listed, delta: &Delta) {
        let awake = delta.time[State::Running as usize] + delta.runqueue();
        let identity = &listed.report.identity;
        let position = Position { task_group: listed.task_group.id, priority: listed.priority };
        let known = self.by_hash.entry(identity.group).or_insert_with(|| {
            if position.priority >= MAX_RT_PRIO {
                self.by_cgroup.insert(identity.cgroup, position.task_group);
            }
            (position, awake)
        });
        if awake > known.1 {
            *known = (position, awake);
        }
    }

    fn position(&self, (hash, cgroup): (GroupHash, CgroupId)) -> Option<Position> {
        self.by_hash.get(&hash).map(|&(position, _)| position).or_else(|| {
            let task_group = *self.by_cgroup.get(&cgroup)?;
            Some(Position { task_group, priority: PRIORITY_OF_NICE_0 })
        })
    }

    fn path(&self, position: Position) -> &[Weight] {
        self.paths.get(&position.task_group).map_or(&[], Vec::as_slice)
    }

    /// The weight of its cgroup, or its own where it has none.
    pub fn of(&self, thread: (GroupHash, CgroupId)) -> Option<Weight> {
        let position = self.position(thread)?;
        Some(match self.path(position).last() {
            _ if position.priority < MAX_RT_PRIO => Weight::RealTime,
            Some(weight) => weight.clone(),
            None => Weight::Nice(position.priority - PRIORITY_OF_NICE_0),
        })
    }

    /// The waiter's weight that counts against the holder, or `RealTime` if the holder is that.
    /// A real-time waiter has none, and nor has one whose session the kernel weighs as a whole.
    pub fn deciding(
        &self,
        waiter: (GroupHash, CgroupId),
        holder: (GroupHash, CgroupId),
    ) -> Option<Weight> {
        let waiter = self.position(waiter).filter(|it| it.priority >= MAX_RT_PRIO)?;
        let holder = self.position(holder);
        if holder.is_some_and(|holder| holder.priority < MAX_RT_PRIO) {
            return Some(Weight::RealTime);
        }
        let (ours, theirs) = (self.path(waiter), self.path(holder?));
        let shared = ours.iter().zip(theirs).take_while(|(ours, theirs)| ours == theirs).count();
        let nice = Weight::Nice(waiter.priority - PRIORITY_OF_NICE_0);
        ours.get(shared).cloned().or((waiter.task_group != Bandwidth::AUTOGROUP).then_some(nice))
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn the_weight_that_decides_is_the_one_where_two_paths_part() {
        let threads = [("a/x", 120), ("a/y", 120), ("b", 120), ("a/x", 125), ("a", 130), ("b", 50)];
        let mut weights = Weights::default();
        let thread = |number: usize| (GroupHash(number as u64), CgroupId(number as u64));
        for (number, (path, priority)) in threads.into_iter().enumerate() {
            let level = |name: &str| {
                let mut level = Bandwidth { is_topmost: 1, ..Bandwidth::zeroed() };
                level.name[0] = name.as_bytes()[0];
                level
            };
            let mut listed = Listed { priority, ..Listed::zeroed() };
            listed.report.identity.group = thread(number).0;
            listed.task_group.id = CgroupId(path.bytes().map(u64::from).sum());
            let levels: Vec<_> = path.rsplit('/').map(level).collect();
            weights.add_task_group(listed.task_group.id, &levels);
            weights.add_thread(&listed, &Delta::default());
        }
        let deciding = |(waiter, holder)| match weights.deciding(thread(waiter), thread(holder)) {
            Some(Weight::Cgroup { path, .. }) => path.to_string(),
            other => format!("{other:?}"),
        };
        assert_eq!(
            [(0, 1), (0, 2), (3, 0), (4, 0), (0, 4), (0, 5), (5, 0)].map(deciding),
            ["/a/x", "/a", "Some(Nice(5))", "Some(Nice(10))", "/a/x", "Some(RealTime)", "None"]
        );
    }
}
