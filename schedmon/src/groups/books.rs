//! One poll, from the kernel's records to a [`Snapshot`].

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustc_hash::FxHashMap;
use schedmon_common::culprit::Cause;
use schedmon_common::record::Loss;
use schedmon_common::waits::slow::Settings;
use schedmon_common::{Nanos, Tag, Tagging, Who};

use super::counters::{Counters, Delta};
use super::labels::{Dimension, Labels};
use super::placement::Placements;
use super::table::{Group, GroupId, Table};
use super::threads::{Thread, Threads};
use crate::identity::{Names, Selection, Workload};
use crate::os::clock;
use crate::probe::ThreadProbe;
use crate::probe::waits::SlowProbe;

/// How many tags' time can wait for their cgroups' names. Past that, a path has to do.
const MOST_HELD: usize = 512;

pub struct Options {
    pub group_by: Vec<Dimension>,
    pub selection: Selection,
    pub max_groups: usize,
    /// Named neighbors per group.
    pub max_neighbors: usize,
    /// How long a group with no tasks stays.
    pub expiry: Duration,
    pub kubelet_links: PathBuf,
}

impl Options {
    fn tagging(&self) -> Result<Tagging> {
        let by = |dimension| self.group_by.contains(&dimension);
        let mask = |wanted: bool| if wanted { u64::MAX } else { 0 };
        Ok(Tagging {
            seed: getrandom::u64().map_err(|error| anyhow::anyhow!("no randomness: {error}"))?,
            thread_mask: mask(by(Dimension::Thread) || self.selection.by_name()),
            pid_mask: mask(by(Dimension::Pid) || !self.selection.pids.is_empty()) as u32,
            tid_mask: mask(by(Dimension::Tid) || !self.selection.tids.is_empty()) as u32,
        })
    }
}

/// Everything as of one poll.
pub struct Snapshot {
    /// When the poll began, on the monotonic clock.
    pub at: Nanos,
    /// Every thread of the machine, selected or not.
    pub node: Counters,
    /// In the order of their ids.
    pub groups: Vec<Group>,
    /// The labels of the group, and of the culprit, that stands for the rest.
    pub other: Arc<Labels>,
    /// Time in `node` whose thread is unknown.
    pub unattributed: u128,
    /// By reason.
    pub losses: Vec<(&'static str, u64)>,
}

impl Snapshot {
    pub fn group(&self, id: GroupId) -> Option<&Group> {
        self.groups.get(self.groups.binary_search_by_key(&id, |group| group.id).ok()?)
    }
}

pub enum Placed {
    In(GroupId, Arc<Workload>),
    /// Its cgroup awaits its name.
    Later,
    Unselected,
}

pub struct Books {
    probe: ThreadProbe,
    threads: Threads,
    accounts: Accounts,
    other: Arc<Labels>,
    max_neighbors: usize,
    expiry: Nanos,
    unattributed: u128,
    late_exits: u64,
}

/// Where a delta goes.
struct Accounts {
    node: Counters,
    placements: Placements,
    table: Table,
    /// The time of threads whose cgroup awaits its name, so that no nameless series appears.
    held: FxHashMap<Tag, Box<(Who, Counters)>>,
}

impl Books {
    pub fn attach(options: Options, slow: &Settings) -> Result<(Self, SlowProbe)> {
        let (probe, paths, slow) = ThreadProbe::attach_with_slow_waits(&options.tagging()?, slow)?;
        let other = Arc::new(Labels::other(&options.group_by));
        let names = Names::new(options.kubelet_links);
        let accounts = Accounts {
            node: Counters::default(),
            placements: Placements::new(options.group_by, options.selection, paths, names),
            table: Table::new(options.max_groups, other.clone()),
            held: FxHashMap::default(),
        };
        let books = Self {
            probe,
            threads: Threads::default(),
            accounts,
            other,
            max_neighbors: options.max_neighbors,
            expiry: options.expiry.as_nanos() as Nanos,
            unattributed: 0,
            late_exits: 0,
        };
        Ok((books, slow))
    }

    pub fn probe(&self) -> &ThreadProbe {
        &self.probe
    }

    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.threads.live()
    }

    /// Where a thread belongs, whether or not a poll has seen it.
    pub fn place(&mut self, who: &Who, now: Nanos, insist: bool) -> Placed {
        let Accounts { placements, table, .. } = &mut self.accounts;
        let Some(placement) = placements.place(who, now, insist) else { return Placed::Later };
        let Some(group) = placement.join(table, who.cgroup, now) else { return Placed::Unselected };
        let workload = placements.resolve(who.cgroup, now, insist);
        workload.map_or(Placed::Later, |(workload, _)| Placed::In(group.id, workload))
    }

    pub fn labels(&self, tag: Tag) -> Option<Arc<Labels>> {
        Some(self.accounts.placements.of_tag(tag)?.labels.clone())
    }

    pub fn poll(&mut self) -> Result<Snapshot> {
        let now = clock::monotonic();
        let spills = self.probe.spills()?;
        self.threads.begin_poll(spills.iter().map(|spill| &spill.totals));
        self.probe.poll(|sample, totals| {
            let (thread, delta) = self.threads.observe(sample, totals);
            thread.group = self.accounts.book(&sample.who, delta, now);
        })?;
        self.drain_exits(now);
        let spilled = self.threads.end_poll(now);
        self.accounts.node.merge(&spilled);
        self.unattributed += spilled.time.iter().sum::<u128>();
        self.accounts.release_held(now);
        self.accounts.table.expire(now.saturating_sub(self.expiry));
        self.accounts.table.polled_at = now;
        self.count_threads();
        self.blame_neighbors(now)?;

        let in_kernel = |loss: Loss| {
            (loss.name(), spills.iter().map(|spill| spill.losses[loss as usize]).sum())
        };
        let in_daemon = [
            ("late_exit", self.late_exits),
            ("cgroup_path", self.accounts.placements.unknown_cgroups),
        ];
        Ok(Snapshot {
            at: now,
            node: self.accounts.node.clone(),
            groups: self.accounts.table.iter_mut().map(|group| group.clone()).collect(),
            other: self.other.clone(),
            unattributed: self.unattributed,
            losses: Loss::ALL.into_iter().map(in_kernel).chain(in_daemon).collect(),
        })
    }

    pub fn drain_exits(&mut self, now: Nanos) {
        self.probe.drain_exits(|record| match self.threads.bury(record) {
            Some(delta) => drop(self.accounts.book(&record.who, delta, now)),
            None => self.late_exits += 1,
        });
    }

    fn count_threads(&mut self) {
        for group in self.accounts.table.iter_mut() {
            (group.threads, group.longest_open) = ([0; _], [0; _]);
        }
        for thread in self.threads.live() {
            if let Some(group) = thread.group.and_then(|id| self.accounts.table.get_mut(id)) {
                let state = thread.state as usize;
                group.threads[state] += 1;
                group.longest_open[state] = group.longest_open[state].max(thread.open);
            }
        }
    }

    fn blame_neighbors(&mut self, now: Nanos) -> Result<()> {
        let Accounts { placements, table, .. } = &mut self.accounts;
        let mut waits: FxHashMap<GroupId, HashMap<Arc<Labels>, Nanos>> = FxHashMap::default();
        for (pair, wait) in self.probe.drain_pairs()? {
            if let Some(victim) = placements.of_tag(pair.victim).and_then(|victim| victim.group)
                && let Some(culprit) =
                    placements.of_tag(pair.culprit).filter(|culprit| culprit.labels != self.other)
            {
                *waits.entry(victim).or_default().entry(culprit.labels.clone()).or_default() +=
                    wait;
            }
        }
        for group in table.iter_mut() {
            if let Some(waits) = waits.remove(&group.id) {
                group.neighbors.add(waits.into_iter().collect(), self.max_neighbors, now);
            }
            group.neighbors.balance(
                group.counters.causes[Cause::Neighbor as usize],
                now.saturating_sub(self.expiry),
            );
        }
        Ok(())
    }
}

impl Accounts {
    fn book(&mut self, who: &Who, delta: &Delta, now: Nanos) -> Option<GroupId> {
        self.node.add(delta);
        let insist = self.held.len() >= MOST_HELD && !self.held.contains_key(&who.tag);
        let Some(placement) = self.placements.place(who, now, insist) else {
            self.held
                .entry(who.tag)
                .or_insert_with(|| Box::new((*who, Counters::default())))
                .1
                .add(delta);
            return None;
        };
        let group = placement.join(&mut self.table, who.cgroup, now)?;
        group.counters.add(delta);
        Some(group.id)
    }

    fn release_held(&mut self, now: Nanos) {
        self.held.retain(|_, held| {
            let (who, counters) = &**held;
            let Some(placement) = self.placements.place(who, now, false) else { return true };
            if let Some(group) = placement.join(&mut self.table, who.cgroup, now) {
                group.counters.merge(counters);
            }
            false
        });
    }
}
