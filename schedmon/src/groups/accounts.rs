//! From what was gathered under each group hash to the groups' counters.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use schedmon_common::cgroup::CgroupId;
use schedmon_common::culprit::Cause;
use schedmon_common::slot::Listed;
use schedmon_common::{GroupHash, Nanos, PerState, ThreadIdentity};

use super::contention::{Circumstance, CpuRoom};
use super::counters::{Counters, Delta};
use super::cpus::{Round, Weights};
use super::labels::Labels;
use super::log::{GroupSums, Holder};
use super::placement::Placements;
use super::table::{Applicant, GroupId, Scraped, Table};
use super::threads::Thread;
use crate::probe::DiskWait;

/// How many hashes can wait for their cgroups' names, or for a place. Past that, a path has to do.
const MOST_HELD: usize = 512;
/// How many hashes from the log can wait for a report that says whose they are, and for how many
/// polls. A dying thread is in no poll, and reports only at its last switch.
const MOST_UNKNOWN: (usize, u32) = (2048, 2);
/// Between polls, a hash with less time awake than this does not wait for a place.
const WORTH_A_PLACE: u128 = 10_000_000;

/// What has been gathered under one hash, and is in no group yet.
#[derive(Default)]
struct Pending {
    identity: Option<ThreadIdentity>,
    /// Its place in the order of appearance.
    number: u64,
    polls_waited: u32,
    counters: Counters,
    access: Round,
    holders: Vec<Holder>,
    /// The neighbors whose requests it waited behind.
    disk_holders: Vec<(GroupHash, Nanos)>,
    /// The threads that the poll under way has listed.
    threads: PerState<u32>,
    longest_open: PerState<Nanos>,
}

/// One group's waits for others since the last booking: for neighbors and for siblings on a
/// CPU, and for neighbors on a disk.
type NamedWaits = [Vec<(Arc<Labels>, Nanos)>; 3];

pub struct Accounts {
    /// Every thread of the machine, selected or not.
    pub node: Counters,
    pub placements: Placements,
    pub table: Table,
    pub cpu_room: CpuRoom,
    pub weights: Weights,
    pub other: Arc<Labels>,
    /// How many intervals in the log were of a group that no report named.
    pub unknown_intervals: u64,
    pending: FxHashMap<GroupHash, Box<Pending>>,
    arrivals: u64,
    max_culprits: usize,
}

impl Accounts {
    pub fn new(
        placements: Placements,
        cpu_room: CpuRoom,
        other: Labels,
        max_groups: usize,
        max_culprits: usize,
    ) -> Self {
        let other = Arc::new(other);
        Self {
            node: Counters::default(),
            placements,
            cpu_room,
            weights: Weights::default(),
            table: Table::new(max_groups, other.clone()),
            other,
            unknown_intervals: 0,
            pending: FxHashMap::default(),
            arrivals: 0,
            max_culprits,
        }
    }

    pub fn pending_hashes(&self) -> usize {
        self.pending.len()
    }

    fn pending(&mut self, hash: GroupHash) -> &mut Pending {
        self.pending.entry(hash).or_default()
    }

    /// `listed` is the thread and all that the poll said of it, when this is a poll's report.
    pub fn add_report(
        &mut self,
        identity: &ThreadIdentity,
        delta: &Delta,
        listed: Option<(&Thread, &Listed)>,
    ) {
        self.node.add(delta);
        self.cpu_room.add(identity.group, delta, listed.map(|(_, listed)| listed));
        if let Some((_, listed)) = listed {
            self.weights.add_thread(listed, delta);
        }
        self.arrivals += 1;
        let (number, pending) = (self.arrivals, self.pending(identity.group));
        if pending.identity.is_none() {
            (pending.identity, pending.number) = (Some(*identity), number);
        }
        pending.counters.add(delta);
        pending.access.add_thread(delta, listed.map(|(_, listed)| &listed.cpus));
        if let Some((thread, _)) = listed {
            let state = thread.state as usize;
            pending.threads[state] += 1;
            pending.longest_open[state] = pending.longest_open[state].max(thread.open);
        }
    }

    pub fn add_log(&mut self, all: Vec<GroupSums>) {
        for GroupSums { group, counters, holders, samples, .. } in all {
            self.node.merge(&counters);
            if group.is_thread() {
                let pending = self.pending(group);
                pending.counters.merge(&counters);
                pending.holders.extend(holders);
                pending.access.add_samples(&samples);
            } else {
                self.unknown_intervals += intervals(&counters);
            }
        }
    }

    pub fn add_disk_waits(&mut self, all: Vec<DiskWait>) {
        for DiskWait { waiter, device, cause, neighbor, wait } in all {
            let pending = self.pending(waiter);
            pending.counters.disks.add(&device, cause, wait.into());
            if cause == Cause::Neighbor {
                pending.disk_holders.push((neighbor, wait));
            }
        }
    }

    /// Books all that can be. With `poll`, every live thread has just reported, so this also counts
    /// threads and decides on evictions. It gives the number of hashes that have live threads.
    pub fn book(&mut self, now: Nanos, poll: Option<&Scraped>) -> usize {
        if poll.is_some() {
            for group in self.table.iter_mut() {
                (group.threads, group.longest_open) = ([0; _], [0; _]);
            }
        }
        for (hash, wait, room) in self.cpu_room.take_waits() {
            let pending = self.pending(hash);
            if room.is_full {
                pending.counters.circumstances[Circumstance::CpusFull as usize] += u128::from(wait);
            }
            if let Some(pinning) = room.pinning {
                pending.access.add_pinned(wait, pinning);
            }
        }
        let known = self.take_known(now, poll.is_some());
        let live_hashes = known.iter().filter(|(_, pending)| pending.is_alive()).count();
        let (mut waits, mut homeless) = (FxHashMap::default(), Vec::new());
        for (hash, pending) in known {
            let Some(placement) = self.placements.of_hash(hash).filter(|it| it.selected) else {
                continue;
            };
            match self.table.find_or_add(&placement.labels, placement.cgroup, now) {
                Some(id) => self.book_in(id, (hash, pending), now, poll.is_none(), &mut waits),
                None => homeless.push((hash, pending)),
            }
        }
        if let Some(scraped) = poll {
            self.table.evict_for(self.applicants(&homeless), scraped, now);
        }
        for (hash, pending) in homeless {
            let can_wait = poll.is_none() && self.pending.len() < MOST_HELD;
            if can_wait && pending.counters.awake() >= WORTH_A_PLACE {
                self.pending.insert(hash, pending);
            } else {
                let id = self.group_of(hash).unwrap_or(GroupId::OTHER);
                self.book_in(id, (hash, pending), now, poll.is_none(), &mut waits);
            }
        }
        for group in self.table.iter_mut() {
            if let Some([neighbors, siblings, on_disks]) = waits.remove(&group.id) {
                group.neighbors.add(neighbors, self.max_culprits, now);
                group.siblings.add(siblings, self.max_culprits, now);
                group.disks.neighbors.add(on_disks, self.max_culprits.saturating_sub(1), now);
            }
        }
        live_hashes
    }

    /// Takes out the hashes that have a placement, in the order of their appearance. The others
    /// wait, so that no nameless series appears.
    fn take_known(&mut self, now: Nanos, is_poll: bool) -> Vec<(GroupHash, Box<Pending>)> {
        let mut all: Vec<_> = std::mem::take(&mut self.pending).into_iter().collect();
        all.sort_unstable_by_key(|(_, pending)| pending.number);
        self.placements.make_room(all.len());
        let (mut known, mut held, mut unknown) = (Vec::with_capacity(all.len()), 0, 0);
        for (hash, mut pending) in all {
            let placement = match &pending.identity {
                Some(identity) => self.placements.place(identity, now, held >= MOST_HELD),
                None => self.placements.of_hash(hash),
            };
            if placement.is_some() {
                known.push((hash, pending));
                continue;
            }
            pending.polls_waited += u32::from(is_poll);
            (pending.threads, pending.longest_open) = ([0; _], [0; _]);
            if pending.identity.is_some() {
                held += 1;
            } else if unknown < MOST_UNKNOWN.0 && pending.polls_waited <= MOST_UNKNOWN.1 {
                unknown += 1;
            } else {
                self.unknown_intervals += intervals(&pending.counters);
                continue;
            }
            self.pending.insert(hash, pending);
        }
        known
    }

    fn applicants(&self, homeless: &[(GroupHash, Box<Pending>)]) -> Vec<Applicant> {
        let mut by_labels: HashMap<&Arc<Labels>, Applicant> = HashMap::new();
        for (hash, pending) in homeless {
            let Some(placement) = self.placements.of_hash(*hash) else { continue };
            let (labels, cgroup) = (&placement.labels, placement.cgroup);
            let first = || Applicant { labels: labels.clone(), cgroup, is_alive: false, awake: 0 };
            let applicant = by_labels.entry(labels).or_insert_with(first);
            applicant.is_alive |= pending.is_alive();
            applicant.awake += pending.counters.awake();
        }
        by_labels.into_values().collect()
    }

    /// With `keep_unknown`, the wait for a holder that has not reported yet stays pending.
    fn book_in(
        &mut self,
        id: GroupId,
        (hash, mut pending): (GroupHash, Box<Pending>),
        now: Nanos,
        keep_unknown: bool,
        waits: &mut FxHashMap<GroupId, NamedWaits>,
    ) {
        let group = self.table.use_group(id, now);
        group.counters.merge(&pending.counters);
        let waiter = (hash, self.placements.of_hash(hash).map_or(CgroupId::NONE, |it| it.cgroup));
        group.access.round.add_hash(&pending.access, &pending.counters, self.weights.of(waiter));
        group.is_kernel &= hash.is_kernel_thread();
        for (state, count) in pending.threads.into_iter().enumerate() {
            group.threads[state] += count;
            group.longest_open[state] = group.longest_open[state].max(pending.longest_open[state]);
        }
        pending.holders.retain(|holder| {
            let Some(culprit) = self.placements.of_hash(holder.group) else { return keep_unknown };
            let cause = holder.group.cause_for(hash);
            if cause == Cause::Kernel {
                if culprit.runs_softirqs {
                    group.counters.lost.add_wait_for_softirqs(holder.wait);
                }
                return false;
            }
            let is_sibling = cause == Cause::Own;
            if !is_sibling
                && let Some(weight) = self.weights.deciding(waiter, (holder.group, culprit.cgroup))
            {
                group.access.round.add_neighbor(weight, holder.wait);
            }
            if culprit.labels != self.other && !(is_sibling && culprit.labels == group.labels) {
                let wait = (culprit.labels.clone(), holder.wait);
                waits.entry(id).or_default()[usize::from(is_sibling)].push(wait);
            }
            false
        });
        pending.disk_holders.retain(|&(holder, wait)| {
            let Some(culprit) = self.placements.of_hash(holder) else { return keep_unknown };
            if culprit.labels != self.other {
                let [.., on_disks] = waits.entry(id).or_default();
                on_disks.push((culprit.labels.clone(), wait));
            }
            false
        });
        let Pending { holders, disk_holders, .. } = *pending;
        if holders.len() + disk_holders.len() > 0 && self.pending.len() < MOST_HELD {
            let kept = self.pending(hash);
            (kept.holders, kept.disk_holders) = (holders, disk_holders);
        }
    }

    /// The group that a hash is booked in. `None` when it is not selected, or awaits its name.
    pub fn group_of(&self, hash: GroupHash) -> Option<GroupId> {
        let placement = self.placements.of_hash(hash).filter(|placement| placement.selected)?;
        Some(self.table.find(&placement.labels).unwrap_or(GroupId::OTHER))
    }

    /// Ends a poll. What has had no task since `stale` is removed.
    pub fn end_poll(&mut self, now: Nanos, stale: Nanos) {
        let span = now - self.table.polled_at;
        self.table.end_poll(now, stale);
        for group in self.table.iter_mut() {
            group.access.end_poll(&self.cpu_room.online, span);
            group.brief_waits.book(&mut group.counters);
            group.neighbors.balance(group.counters.causes[Cause::Neighbor as usize], stale);
            group.siblings.balance(group.counters.causes[Cause::Own as usize], stale);
            group.disks.end_poll(&group.counters.disks, now, stale);
        }
    }
}

impl Pending {
    fn is_alive(&self) -> bool {
        self.threads.iter().any(|&count| count > 0)
    }
}

fn intervals(counters: &Counters) -> u64 {
    counters.histograms.iter().map(super::Histogram::count).sum()
}
