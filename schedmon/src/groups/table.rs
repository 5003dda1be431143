//! The groups, and the rules that bound their number.
//!
//! While there is room, groups get places in the order in which they appear. After that, a newcomer
//! can take the place of a dead or a trivial group, and otherwise its time goes to `(other)`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ring::digest;
use rustc_hash::FxHashMap;
use schedmon_common::cgroup::CgroupId;
use schedmon_common::culprit::Cause;
use schedmon_common::{Nanos, PerState};

use super::chains::Roots;
use super::contention::BriefWaits;
use super::counters::Counters;
use super::cpus::GroupAccess;
use super::culprits::Culprits;
use super::disks::GroupDisks;
use super::labels::Labels;
use super::quota::Quotas;

/// The last quarter of the table is only for cgroups that have made fewer groups than this, so
/// that one cgroup's churn of names cannot keep the others out.
const FEW: usize = 4;

/// Demand is time awake per second. Below this, a group is trivial.
const TRIVIAL: f64 = 0.01;
/// A live group gives way only to one with this many times its demand, and at least so much.
const MARGIN: (f64, f64) = (4.0, 0.0025);
/// A group's past demand counts half after this long.
const HALF_LIFE: f64 = 60e9;
/// A dead group's last values wait this long for a scrape.
const SCRAPE_PATIENCE: Nanos = 60_000_000_000;
/// What no scrape has seen of an evicted group goes to `(other)`, unless it is older than this and
/// would make a spike there.
const FOLD_WITHIN: Nanos = 300_000_000_000;

/// A hash of the labels, so that a group keeps its id after it expires and after a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct GroupId(pub u64);

impl GroupId {
    /// The group whose labels read `(other)`.
    pub const OTHER: Self = Self(0);

    /// Tasks choose their own names, so the hash is one that they cannot aim. It has 52 bits, which
    /// every reader of JSON takes exactly.
    pub fn of(labels: &Labels) -> Self {
        let mut hash = digest::Context::new(&digest::SHA256);
        for text in labels.iter().flat_map(|(dimension, value)| [dimension.name(), value]) {
            hash.update(text.as_bytes());
            hash.update(b"\0");
        }
        let number = |sum, &byte| sum << 8 | u64::from(byte);
        Self(hash.finish().as_ref()[..8].iter().fold(0, number) >> 12)
    }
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
    /// The groups of other cgroups and pods that it waits for.
    pub neighbors: Culprits,
    /// The groups of its own cgroup or pod that it waits for.
    pub siblings: Culprits,
    pub quotas: Quotas,
    pub disks: GroupDisks,
    pub roots: Roots,
    pub access: GroupAccess,
    /// It has only had kernel threads.
    pub is_kernel: bool,
    pub(super) brief_waits: BriefWaits,
    /// The last poll before it appeared, or zero.
    pub born_at: Nanos,
    /// The cgroup whose thread made it.
    founder: CgroupId,
    /// When it last had a thread or got time.
    pub used_at: Nanos,
    /// The peak of its demand, which fades, and its time awake at the last poll.
    demand: f64,
    awake_at_poll: u128,
}

impl Group {
    /// `cause` is `Neighbor` or `Own`.
    pub fn culprits(&self, cause: Cause) -> &Culprits {
        if cause == Cause::Own { &self.siblings } else { &self.neighbors }
    }

    fn is_alive(&self) -> bool {
        self.threads.iter().any(|&count| count > 0)
    }
}

/// Labels that found the table full.
pub struct Applicant {
    pub labels: Arc<Labels>,
    pub cgroup: CgroupId,
    pub is_alive: bool,
    /// Its time awake since the last poll.
    pub awake: u128,
}

/// The groups as the last scrape had them.
pub struct Scraped<'a> {
    pub at: Nanos,
    pub counters: &'a dyn Fn(&Group) -> Option<&'a Counters>,
}

/// The order in which groups give way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    DeadAndScraped,
    Dead,
    Alive,
}

pub struct Table {
    /// When the last finished poll began.
    pub polled_at: Nanos,
    groups: BTreeMap<GroupId, Box<Group>>,
    ids: HashMap<Arc<Labels>, GroupId>,
    founded: FxHashMap<CgroupId, usize>,
    other: Arc<Labels>,
    pub most: usize,
    pub evictions: u64,
    /// The time of the groups that are gone, less what went to `(other)`.
    pub removed: u128,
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
            evictions: 0,
            removed: 0,
        }
    }

    pub fn find(&self, labels: &Arc<Labels>) -> Option<GroupId> {
        self.ids.get(labels).copied()
    }

    /// The group with these labels, or a new one if there is room.
    pub fn find_or_add(
        &mut self,
        labels: &Arc<Labels>,
        cgroup: CgroupId,
        now: Nanos,
    ) -> Option<GroupId> {
        self.find(labels).or_else(|| {
            let reserve = self.most / 4;
            let has_few = self.founded.get(&cgroup).is_none_or(|&count| count < FEW.min(reserve));
            let has_room = self.ids.len() <= self.most - if has_few { 0 } else { reserve };
            has_room.then(|| self.add(labels, cgroup, now))
        })
    }

    fn add(&mut self, labels: &Arc<Labels>, cgroup: CgroupId, now: Nanos) -> GroupId {
        let mut id = GroupId::of(labels);
        while id == GroupId::OTHER || self.groups.contains_key(&id) {
            id.0 += 1;
        }
        self.ids.insert(labels.clone(), id);
        *self.founded.entry(cgroup).or_default() += 1;
        self.groups.insert(id, new_group(id, labels, cgroup, (self.polled_at, now)));
        id
    }

    /// A group that exists, or `(other)`, which appears when it is first used.
    pub fn use_group(&mut self, id: GroupId, now: Nanos) -> &mut Group {
        let id = if self.groups.contains_key(&id) { id } else { GroupId::OTHER };
        let other = || new_group(id, &self.other, CgroupId::NONE, (self.polled_at, now));
        let group = self.groups.entry(id).or_insert_with(other);
        group.used_at = now;
        group
    }

    /// Time awake since the last poll, as a demand. Polls in quick succession must not inflate it.
    fn demand(&self, awake: u128, now: Nanos) -> f64 {
        awake as f64 / (now - self.polled_at).max(1_000_000_000) as f64
    }

    /// Once a poll has booked every group's time and threads, this lets the applicants that deserve
    /// it take the places of others.
    pub fn evict_for(&mut self, mut applicants: Vec<Applicant>, scraped: &Scraped, now: Nanos) {
        let (fade, per_nano) =
            ((-((now - self.polled_at) as f64) / HALF_LIFE).exp2(), self.demand(1, now));
        for group in self.groups.values_mut() {
            let awake = group.counters.awake();
            let growth = awake - std::mem::replace(&mut group.awake_at_poll, awake);
            group.demand = (group.demand * fade).max(growth as f64 * per_nano);
        }
        if applicants.is_empty() {
            return;
        }
        applicants
            .sort_by_key(|applicant| std::cmp::Reverse((applicant.is_alive, applicant.awake)));
        let standing = |group: &Group| match group.is_alive() {
            true => Standing::Alive,
            false if scraped.at >= group.used_at || now - group.used_at > SCRAPE_PATIENCE => {
                Standing::DeadAndScraped
            }
            false => Standing::Dead,
        };
        let others = self.groups.values().filter(|group| group.id != GroupId::OTHER);
        let mut weakest: Vec<_> = others.map(|it| (standing(it), it.demand, it.id)).collect();
        weakest.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        for applicant in applicants {
            let demand = applicant.awake as f64 * per_nano;
            // Each short command would otherwise make series that live for one scrape.
            if !applicant.is_alive && demand < TRIVIAL {
                break;
            }
            let gives_way = |&(standing, theirs, _): &(Standing, f64, GroupId)| match standing {
                Standing::DeadAndScraped => true,
                Standing::Dead => theirs < TRIVIAL || applicant.is_alive && demand >= TRIVIAL,
                Standing::Alive => applicant.is_alive && demand > MARGIN.1.max(MARGIN.0 * theirs),
            };
            let Some(index) = weakest.iter().position(gives_way) else { continue };
            self.evict(weakest.remove(index).2, scraped, now);
            let id = self.add(&applicant.labels, applicant.cgroup, now);
            self.use_group(id, now).demand = demand;
        }
    }

    fn evict(&mut self, id: GroupId, scraped: &Scraped, now: Nanos) {
        let Some(mut group) = self.remove(id) else { return };
        self.evictions += 1;
        let seen = (scraped.counters)(&group);
        if now - if seen.is_some() { scraped.at } else { group.born_at } <= FOLD_WITHIN {
            seen.inspect(|seen| group.counters.subtract(seen));
            let unseen: u128 = group.counters.time.iter().sum();
            if unseen > 0 {
                self.removed -= unseen;
                self.use_group(GroupId::OTHER, now).counters.merge(&group.counters);
            }
        }
    }

    fn remove(&mut self, id: GroupId) -> Option<Box<Group>> {
        let group = self.groups.remove(&id)?;
        self.removed += group.counters.time.iter().sum::<u128>();
        if id != GroupId::OTHER {
            self.ids.remove(&group.labels);
            self.founded.entry(group.founder).and_modify(|count| *count -= 1);
        }
        Some(group)
    }

    /// Ends a poll, and removes the groups that have had no task since `stale`.
    pub fn end_poll(&mut self, now: Nanos, stale: Nanos) {
        let expired = self.groups.values().filter(|group| group.used_at < stale);
        for id in expired.map(|group| group.id).collect::<Vec<_>>() {
            self.remove(id);
        }
        self.founded.retain(|_, count| *count > 0);
        self.polled_at = now;
    }

    /// In the order of their ids.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Group> {
        self.groups.values_mut().map(Box::as_mut)
    }
}

fn new_group(
    id: GroupId,
    labels: &Arc<Labels>,
    founder: CgroupId,
    (born_at, used_at): (Nanos, Nanos),
) -> Box<Group> {
    Box::new(Group {
        id,
        labels: labels.clone(),
        counters: Counters::default(),
        threads: [0; _],
        longest_open: [0; _],
        neighbors: Culprits::default(),
        siblings: Culprits::default(),
        quotas: Quotas::default(),
        disks: GroupDisks::default(),
        roots: Roots::default(),
        access: GroupAccess::default(),
        is_kernel: true,
        brief_waits: BriefWaits::default(),
        born_at,
        founder,
        used_at,
        demand: 0.0,
        awake_at_poll: 0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::groups::Dimension;

    const MILLI: Nanos = 1_000_000;
    const SECOND: Nanos = 1000 * MILLI;

    fn table(most: usize) -> Table {
        Table::new(most, labels("(other)"))
    }

    fn labels(name: &str) -> Arc<Labels> {
        Arc::new(Labels::from_fn(|dimension| {
            if dimension == Dimension::Process { name } else { "" }.into()
        }))
    }

    fn id(table: &mut Table, name: &str, cgroup: u64) -> Option<GroupId> {
        table.find_or_add(&labels(name), CgroupId(cgroup), 0)
    }

    /// A poll a second after the last. Each name is alive or not, and ran for so many milliseconds.
    /// It gives the names that have a place.
    fn poll(table: &mut Table, is_scraped: bool, work: &[(&str, bool, Nanos)]) -> String {
        let (now, before) = (table.polled_at + SECOND, table.groups.clone());
        table.iter_mut().for_each(|group| group.threads = [0; _]);
        let book = |table: &mut Table, id, is_alive: bool, millis: Nanos| {
            let group = table.use_group(id, now);
            group.threads[0] += u32::from(is_alive);
            group.counters.time[0] += u128::from(millis * MILLI);
        };
        let (mut applicants, mut waiting) = (Vec::new(), Vec::new());
        for (cgroup, &(name, is_alive, millis)) in (now..).map(CgroupId).zip(work) {
            if let Some(id) = table.find_or_add(&labels(name), cgroup, now) {
                book(table, id, is_alive, millis);
            } else {
                let awake = (millis * MILLI).into();
                applicants.push(Applicant { labels: labels(name), cgroup, is_alive, awake });
                waiting.push((name, is_alive, millis));
            }
        }
        let counters = |it: &Group| Some(&before.get(&it.id).filter(|_| is_scraped)?.counters);
        let at = if is_scraped { table.polled_at } else { 0 };
        table.evict_for(applicants, &Scraped { at, counters: &counters }, now);
        for (name, is_alive, millis) in waiting {
            book(table, table.find(&labels(name)).unwrap_or(GroupId::OTHER), is_alive, millis);
        }
        table.end_poll(now, 0);
        let names = table.groups.values().map(|group| group.labels.iter().next().unwrap().1);
        let mut names: Vec<_> = names.collect();
        names.sort_unstable();
        names.join(" ")
    }

    fn millis(table: &Table) -> [u128; 2] {
        let in_groups: u128 = table.groups.values().map(|group| group.counters.time[0]).sum();
        [in_groups, table.removed].map(|time| time / u128::from(MILLI))
    }

    #[test]
    fn one_cgroup_s_churn_leaves_room_for_the_others() {
        let mut table = table(16);
        assert_eq!((0..1000).filter_map(|name| id(&mut table, &name.to_string(), 1)).count(), 12);
        assert_eq!(
            (2..10).filter_map(|cgroup| id(&mut table, &format!("c{cgroup}"), cgroup)).count(),
            4
        );
    }

    #[test]
    fn equal_labels_are_one_group() {
        let mut table = table(16);
        assert_eq!(id(&mut table, "sh", 1), id(&mut table, "sh", 2));
        assert_eq!(id(&mut table, "(other)", 1), Some(GroupId::OTHER));
    }

    #[test]
    fn an_expired_group_frees_its_place() {
        let mut table = table(1);
        assert_eq!(id(&mut table, "first", 1), Some(GroupId::of(&labels("first"))));
        assert_eq!(id(&mut table, "second", 1), None);
        table.end_poll(20, 15);
        assert_eq!(id(&mut table, "second", 1), Some(GroupId::of(&labels("second"))));
    }

    #[test]
    fn a_service_takes_a_dead_group_s_place_and_no_time_is_lost_or_scraped_twice() {
        for (is_scraped, expected) in [(false, [511, 0]), (true, [509, 2])] {
            let mut table = table(2);
            let commands = [("a", false, 2), ("b", false, 5), ("c", false, 4)];
            assert_eq!(poll(&mut table, is_scraped, &commands), "(other) a b");
            assert_eq!(
                poll(&mut table, is_scraped, &[("service", true, 500)]),
                "(other) b service"
            );
            assert_eq!((millis(&table), table.evictions), (expected, 1));
        }
    }

    #[test]
    fn a_dead_group_that_mattered_waits_for_its_scrape_unless_a_busy_one_needs_the_place() {
        for (is_scraped, millis, expected) in
            [(false, 1, "(other) hog"), (true, 1, "new"), (false, 500, "(other) new")]
        {
            let mut table = table(1);
            poll(&mut table, false, &[("hog", false, 900)]);
            assert_eq!(poll(&mut table, is_scraped, &[("new", true, millis)]), expected);
        }
    }

    #[test]
    fn a_live_group_gives_way_only_to_a_far_busier_one() {
        let mut table = table(2);
        let steady = [("idle", true, 0), ("busy", true, 300)];
        let mut beside = |newcomer| poll(&mut table, true, &[&steady[..], &[newcomer]].concat());
        assert_eq!(beside(("sleeper", true, 1)), "(other) busy idle");
        assert_eq!(beside(("command", false, 900)), "(other) busy idle");
        assert_eq!(beside(("worker", true, 400)), "(other) busy worker");
        let all = [("busy", true, 300), ("worker", true, 400), ("rival", true, 1000)];
        assert_eq!(poll(&mut table, true, &all), "(other) busy worker");
    }
}
