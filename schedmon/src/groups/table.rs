//! The groups, and the rules that bound their number.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use schedmon_common::cgroup::CgroupId;
use schedmon_common::{Nanos, PerState};

use super::counters::Counters;
use super::labels::Labels;
use super::neighbors::Neighbors;

/// The last quarter of the table is only for cgroups that have made fewer groups than this, so
/// that one cgroup's churn of names cannot keep the others out.
const FEW: usize = 4;

/// Never reused: a group that expires and comes back starts from zero with a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct GroupId(pub u64);

impl GroupId {
    /// The group whose labels read `(other)`.
    pub const OTHER: Self = Self(0);
}

#[derive(Clone, Debug)]
pub struct Group {
    pub id: GroupId,
    pub labels: Arc<Labels>,
    pub counters: Counters,
    /// How many of its threads are in each state now.
    pub threads: PerState<u32>,
    /// The age of its oldest open interval in each state.
    pub longest_open: PerState<Nanos>,
    pub neighbors: Neighbors,
    /// The last poll before it appeared, or zero.
    pub born_at: Nanos,
    /// The cgroup whose thread made it.
    founder: CgroupId,
    used_at: Nanos,
}

pub struct Table {
    /// When the last finished poll began.
    pub polled_at: Nanos,
    groups: BTreeMap<GroupId, Box<Group>>,
    ids: HashMap<Arc<Labels>, GroupId>,
    founded: FxHashMap<CgroupId, usize>,
    other: Arc<Labels>,
    most: usize,
    last_id: u64,
}

impl Table {
    pub fn new(most: usize, other: Arc<Labels>) -> Self {
        // A task that names itself `(other)` must not make a second series with those labels.
        let ids = HashMap::from([(other.clone(), GroupId::OTHER)]);
        Self {
            polled_at: 0,
            groups: BTreeMap::new(),
            ids,
            founded: FxHashMap::default(),
            other,
            most,
            last_id: 0,
        }
    }

    /// The group with these labels, a new one if there is room, or else `(other)`. `hint` is what
    /// these labels got last time.
    pub fn group(
        &mut self,
        hint: Option<GroupId>,
        labels: &Arc<Labels>,
        cgroup: CgroupId,
        now: Nanos,
    ) -> &mut Group {
        let id = hint
            .filter(|id| *id != GroupId::OTHER && self.groups.contains_key(id))
            .or_else(|| self.ids.get(labels).copied())
            .unwrap_or_else(|| self.admit(labels, cgroup));
        let group = self.groups.entry(id).or_insert_with(|| {
            Box::new(Group {
                id,
                labels: if id == GroupId::OTHER { &self.other } else { labels }.clone(),
                counters: Counters::default(),
                threads: [0; _],
                longest_open: [0; _],
                neighbors: Neighbors::default(),
                born_at: self.polled_at,
                founder: cgroup,
                used_at: now,
            })
        });
        group.used_at = now;
        group
    }

    fn admit(&mut self, labels: &Arc<Labels>, cgroup: CgroupId) -> GroupId {
        let reserve = self.most / 4;
        let has_few = self.founded.get(&cgroup).is_none_or(|&count| count < FEW.min(reserve));
        if self.ids.len() > self.most - if has_few { 0 } else { reserve } {
            return GroupId::OTHER;
        }
        self.last_id += 1;
        self.ids.insert(labels.clone(), GroupId(self.last_id));
        *self.founded.entry(cgroup).or_default() += 1;
        GroupId(self.last_id)
    }

    /// Removes the groups that have had no task since `stale`.
    pub fn expire(&mut self, stale: Nanos) {
        for (id, group) in self.groups.extract_if(.., |_, group| group.used_at < stale) {
            if id != GroupId::OTHER {
                self.ids.remove(&group.labels);
                self.founded.entry(group.founder).and_modify(|count| *count -= 1);
            }
        }
        self.founded.retain(|_, count| *count > 0);
    }

    pub fn get_mut(&mut self, id: GroupId) -> Option<&mut Group> {
        self.groups.get_mut(&id).map(Box::as_mut)
    }

    /// In the order of their ids.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Group> {
        self.groups.values_mut().map(Box::as_mut)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::groups::Dimension;

    fn table(most: usize) -> Table {
        Table::new(most, labels("(other)"))
    }

    fn labels(name: &str) -> Arc<Labels> {
        Arc::new(Labels::from_fn(|dimension| {
            if dimension == Dimension::Process { name } else { "" }.into()
        }))
    }

    fn id(table: &mut Table, name: &str, cgroup: u64, now: Nanos) -> GroupId {
        table.group(None, &labels(name), CgroupId(cgroup), now).id
    }

    #[test]
    fn one_cgroup_s_churn_leaves_room_for_the_others() {
        let mut table = table(16);
        let admitted = (0..1000)
            .filter(|name| id(&mut table, &name.to_string(), 1, 0) != GroupId::OTHER)
            .count();
        assert_eq!(admitted, 12);
        let newcomers = (2..10)
            .filter(|&cgroup| id(&mut table, &format!("c{cgroup}"), cgroup, 0) != GroupId::OTHER);
        assert_eq!(newcomers.count(), 4);
    }

    #[test]
    fn equal_labels_are_one_group() {
        let mut table = table(16);
        assert_eq!(id(&mut table, "sh", 1, 0), id(&mut table, "sh", 2, 0));
        assert_eq!(id(&mut table, "(other)", 1, 0), GroupId::OTHER);
    }

    #[test]
    fn an_expired_group_frees_its_place() {
        let mut table = table(1);
        let first = id(&mut table, "first", 1, 10);
        assert_eq!(id(&mut table, "second", 1, 20), GroupId::OTHER);
        table.expire(15);
        let second = table.group(Some(GroupId::OTHER), &labels("second"), CgroupId(1), 30).id;
        assert!(second != first && second != GroupId::OTHER);
    }
}
