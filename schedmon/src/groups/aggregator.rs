//! One poll, from the kernel's reports and logs to a [`Snapshot`].

use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap};
use schedmon_common::loss::{Loss, Unlogged};
use schedmon_common::lost::LostTo;
use schedmon_common::slot::{Listed, Report};
use schedmon_common::waits::slow;
use schedmon_common::{GroupHash, GroupHasher, Nanos, ThreadId, ThreadIdentity};

use super::accounts::Accounts;
use super::chains::Chains;
use super::contention::CpuRoom;
use super::counters::Counters;
use super::cpus::{LoadCounters, LoadMeter};
use super::labels::{Dimension, Labels};
use super::log::LogReader;
use super::placement::Placements;
use super::quota::Registry;
use super::table::{Group, GroupId, Scraped};
use super::threads::{Thread, Threads};
use crate::identity::{Names, Selection};
use crate::model::Workload;
use crate::os::clock;
use crate::probe::waits::SlowProbe;
use crate::probe::{Attached, DiskProbe, Settings, ThreadProbe};
use crate::schedule::timeline::{self, ThreadName};

/// Between polls, what has gathered is booked when it has this many group hashes.
const MOST_PENDING: usize = 512;
/// So many dead threads are remembered, as a waker is often gone before its wakee's wait is read.
const MOST_DEAD: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub struct Options {
    pub group_by: Vec<Dimension>,
    pub selection: Selection,
    /// All tasks get groups, and the selected ones share none with the rest.
    pub keeps_unselected: bool,
    pub max_groups: usize,
    /// Named neighbors per group.
    pub max_neighbors: usize,
    /// How long a group with no tasks stays.
    pub expiry: Duration,
    pub kubelet_links: PathBuf,
    /// The size of the kernel's table of threads, if not the usual one.
    pub thread_slots: Option<u32>,
}

impl Options {
    fn hasher(&self) -> Result<GroupHasher> {
        let by = |dimension| self.group_by.contains(&dimension);
        let mask = |wanted: bool| if wanted { u64::MAX } else { 0 };
        Ok(GroupHasher {
            seed: getrandom::u64().map_err(|error| anyhow::anyhow!("no randomness: {error}"))?,
            thread_mask: mask(
                by(Dimension::Thread) || by(Dimension::Pool) || self.selection.by_name(),
            ),
            pid_mask: mask(by(Dimension::Pid) || !self.selection.pids.is_empty()) as u32,
            tid_mask: mask(by(Dimension::Tid) || !self.selection.tids.is_empty()) as u32,
            command: self.selection.command.map_or(0, u64::from),
        })
    }
}

/// Everything as of one poll.
pub struct Snapshot {
    /// When the poll began, on the monotonic clock.
    pub at: Nanos,
    /// Every thread of the machine, selected or not.
    pub node: Counters,
    pub load: LoadCounters,
    /// In the order of their ids.
    pub groups: Vec<Group>,
    /// The labels of the group, and of the culprit, that stands for the rest.
    pub other: Arc<Labels>,
    /// Time in `node` whose thread is unknown.
    pub unattributed: u128,
    /// Time in `node` whose group has expired or was evicted.
    pub removed: u128,
    pub max_groups: usize,
    pub evictions: u64,
    /// Threads whose slot is in task storage.
    pub colliding_threads: u32,
    /// The losses of running time that this kernel shows.
    pub lost_to: Vec<LostTo>,
    /// By reason.
    pub losses: Vec<(&'static str, u64)>,
}

impl Snapshot {
    pub fn group(&self, id: GroupId) -> Option<&Group> {
        self.groups.get(self.groups.binary_search_by_key(&id, |group| group.id).ok()?)
    }

    /// A group of a later snapshot as it was in this one. One that was removed and came back has
    /// started from zero.
    pub fn earlier(&self, group: &Group) -> Option<&Group> {
        self.group(group.id).filter(|earlier| earlier.born_at == group.born_at)
    }
}

pub enum Placed {
    In(GroupId, Arc<Workload>),
    /// Its cgroup awaits its name.
    Later,
    Unselected,
}

pub struct Aggregator {
    probe: ThreadProbe,
    disks: DiskProbe,
    pub log: LogReader,
    pub chains: Chains,
    threads: Threads,
    dead: LruCache<ThreadId, ThreadIdentity, FxBuildHasher>,
    accounts: Accounts,
    quotas: Registry,
    load: LoadMeter,
    /// The intervals that the logs have refused, and how many records that was.
    unlogged: (Counters, u64),
    live_hashes: usize,
    expiry: Nanos,
    unattributed: u128,
    late_exits: u64,
    measures_lost: [bool; LostTo::COUNT],
}

impl Aggregator {
    pub fn attach(options: Options, slow: &slow::Settings) -> Result<(Self, SlowProbe)> {
        let settings =
            Settings { hasher: options.hasher()?, slow: *slow, slots: options.thread_slots };
        let Attached { threads: probe, logs, paths, slow, disks, exchanges } =
            ThreadProbe::attach(&settings)?;
        let (other, names) = (Labels::other(&options.group_by), Names::new(options.kubelet_links));
        let placements = Placements::new(
            options.group_by,
            options.selection,
            options.keeps_unselected,
            paths,
            names,
        );
        let aggregator = Self {
            measures_lost: probe.measures_lost(),
            probe,
            disks,
            load: LoadMeter::new(logs.len()),
            chains: Chains::new(logs.clone(), exchanges),
            log: LogReader::new(logs),
            threads: Threads::default(),
            dead: LruCache::with_hasher(MOST_DEAD, FxBuildHasher),
            accounts: Accounts::new(
                placements,
                CpuRoom::new()?,
                other,
                options.max_groups,
                options.max_neighbors,
            ),
            quotas: Registry::default(),
            unlogged: Default::default(),
            live_hashes: 0,
            expiry: options.expiry.as_nanos() as Nanos,
            unattributed: 0,
            late_exits: 0,
        };
        Ok((aggregator, slow))
    }

    /// Wakes a `poll(2)` when [`Self::catch_up`] has much to do.
    pub fn report_signal(&self) -> Result<OwnedFd> {
        self.probe.report_signal()
    }

    /// The live threads that are in a group.
    pub fn threads(&mut self) -> impl Iterator<Item = (&Thread, &Workload)> {
        let mut groups = FxHashMap::default();
        let accounts = &self.accounts;
        self.threads.live().filter_map(move |thread| {
            let hash = thread.identity.group;
            thread.group = *groups.entry(hash).or_insert_with(|| accounts.group_of(hash));
            thread.group.and(Some((&*thread, &*accounts.placements.of_hash(hash)?.workload)))
        })
    }

    pub fn set_limits(&mut self, max_groups: usize, expiry: Duration) {
        (self.accounts.table.most, self.expiry) = (max_groups, expiry.as_nanos() as Nanos);
    }

    /// A thread that has reported, and is alive or died lately.
    pub fn identity(&self, id: ThreadId) -> Option<&ThreadIdentity> {
        self.threads.get(id).map(|thread| &thread.identity).or_else(|| self.dead.peek(&id))
    }

    /// A live thread, as of the last poll.
    pub fn thread(&self, id: ThreadId) -> Option<&Thread> {
        self.threads.get(id)
    }

    /// The labels of the group that a hash is booked in.
    pub fn group_labels(&self, id: GroupId, hash: GroupHash) -> Arc<Labels> {
        self.labels(hash).filter(|_| id != GroupId::OTHER).unwrap_or(&self.accounts.other).clone()
    }

    pub fn labels(&self, hash: GroupHash) -> Option<&Arc<Labels>> {
        Some(&self.accounts.placements.of_hash(hash)?.labels)
    }

    pub fn is_dead(&self, id: ThreadId) -> bool {
        self.dead.contains(&id)
    }

    pub fn workload(&self, hash: GroupHash) -> Option<&Arc<Workload>> {
        Some(&self.accounts.placements.of_hash(hash)?.workload)
    }

    pub fn group_of(&self, hash: GroupHash) -> Option<GroupId> {
        self.accounts.group_of(hash)
    }

    /// Also gives labels to the thread's group, if no poll has yet.
    pub fn place_and_name(&mut self, id: ThreadId) -> Option<ThreadName> {
        let identity = *self.identity(id)?;
        self.accounts.placements.place(&identity, clock::monotonic(), false);
        timeline::Names::thread(self, id)
    }

    /// Where a thread belongs, whether or not a poll has seen it.
    pub fn place(
        &mut self,
        identity: &ThreadIdentity,
        now: Nanos,
        allow_unresolved: bool,
    ) -> Placed {
        let Accounts { placements, table, .. } = &mut self.accounts;
        let Some(placement) = placements.place(identity, now, allow_unresolved) else {
            return Placed::Later;
        };
        if !placement.selected {
            return Placed::Unselected;
        }
        let group = table.find_or_add(&placement.labels, identity.cgroup, now);
        let workload = placements.resolve(identity.cgroup, now, allow_unresolved);
        let group = group.unwrap_or(GroupId::OTHER);
        workload.map_or(Placed::Later, |(workload, _)| Placed::In(group, workload))
    }

    /// `scraped` is the last snapshot that a scrape has had.
    pub fn poll(&mut self, scraped: Option<&Snapshot>) -> Result<Snapshot> {
        let now = clock::monotonic();
        // The log comes first, so that each hash in it has a report by the end of the poll.
        self.accounts.add_log(self.log.collect(self.live_hashes));
        self.chains.round(&self.log, now);
        self.accounts.add_disk_waits(self.disks.collect(now)?);
        let spills = self.probe.spills()?;
        let lost = |loss: Loss| spills.iter().map(|spill| spill.losses[loss as usize]).sum();
        self.read_unlogged(lost(Loss::LogFull))?;
        self.threads.begin_poll(spills.iter().map(|spill| spill.exited));
        self.quotas.begin_poll(now);
        self.accounts.weights.begin_poll();
        let colliding_threads = self.list_threads()?;
        self.accounts.cpu_room.measure(now)?;
        let cpus = self.log.poll_cpus(now, &self.accounts.cpu_room.online);
        let spilled = self.threads.end_poll(now);
        self.accounts.node.merge(&Counters { time: spilled, ..Counters::default() });
        self.unattributed += spilled.iter().sum::<u128>();

        let counters = |group: &Group| Some(&scraped?.earlier(group)?.counters);
        let scraped = Scraped { at: scraped.map_or(0, |scraped| scraped.at), counters: &counters };
        self.live_hashes = self.accounts.book(now, Some(&scraped));
        let stale = now.saturating_sub(self.expiry);
        self.accounts.end_poll(now, stale);
        let Accounts { cpu_room, placements, .. } = &mut self.accounts;
        self.load.end_poll(cpus, cpu_room, placements, (now, stale));
        self.chains.end_poll(&mut self.accounts, now);
        self.quotas.end_poll(&mut self.accounts, &self.log, lost(Loss::LogFull));

        let Accounts { node, table, other, placements, unknown_intervals, .. } = &mut self.accounts;
        let mut node = node.clone();
        node.merge(&self.unlogged.0);
        let in_daemon = [
            ("late_exit", self.late_exits),
            ("chain_budget", self.chains.skipped),
            ("unknown_group", *unknown_intervals),
            ("cgroup_path", placements.unknown_cgroups),
        ];
        // A machine that has just booted may have seen no steal yet.
        let is_known = |&to: &LostTo| self.measures_lost[to as usize] || node.lost.to(to) > 0;
        Ok(Snapshot {
            lost_to: LostTo::ALL.into_iter().filter(is_known).collect(),
            at: now,
            node,
            load: self.load.counters.clone(),
            groups: table.iter_mut().map(|group| group.clone()).collect(),
            other: other.clone(),
            unattributed: self.unattributed,
            removed: table.removed,
            max_groups: table.most,
            evictions: table.evictions,
            colliding_threads,
            losses: Loss::ALL
                .map(|loss| (loss.name(), lost(loss)))
                .into_iter()
                .chain(in_daemon)
                .collect(),
        })
    }

    /// Takes every live thread's report and those in the ring, each thread's in their true order.
    /// It gives the number of colliding threads.
    fn list_threads(&mut self) -> Result<u32> {
        let (mut ahead, mut colliding) = (FxHashMap::default(), 0);
        let listed = self.probe.poll(|listed, bandwidths| {
            let report = &listed.report;
            self.quotas.add_listed(&report.identity, listed.task_group.id, bandwidths);
            self.accounts.weights.add_task_group(listed.task_group.id, bandwidths);
            self.load.add_listed(listed);
            colliding += u32::from(report.has(Report::COLLIDED));
            if self.threads.is_ahead(report) {
                ahead.insert(report.identity.id, Box::new(*listed));
            } else {
                add_listed(&mut self.threads, &mut self.accounts, listed);
            }
        });
        self.drain_reports(&mut ahead);
        for listed in ahead.values() {
            add_listed(&mut self.threads, &mut self.accounts, listed);
        }
        listed.map(|()| colliding)
    }

    /// `ahead` has a poll's reports that must come after some of the ring's.
    fn drain_reports(&mut self, ahead: &mut FxHashMap<ThreadId, Box<Listed>>) {
        self.probe.drain_reports(|report| {
            let identity = &report.identity;
            self.quotas.add_passing(identity);
            if ahead.get(&identity.id).is_some_and(|listed| listed.report.epoch == report.epoch)
                && let Some(listed) = ahead.remove(&identity.id)
            {
                add_listed(&mut self.threads, &mut self.accounts, &listed);
            }
            let delta = if report.has(Report::DEAD) {
                ahead.remove(&identity.id);
                self.dead.put(identity.id, *identity);
                self.threads.on_exit(report)
            } else {
                Some(self.threads.observe(report).1)
            };
            match delta {
                Some(delta) => self.accounts.add_report(identity, &delta, None),
                None => self.late_exits += 1,
            }
        });
    }

    /// Between polls, keeps the ring from filling and what has gathered within its bounds.
    pub fn catch_up(&mut self, now: Nanos) {
        let is_crowded =
            self.accounts.pending_hashes() > MOST_PENDING || self.log.needs_collecting();
        if is_crowded {
            self.accounts.add_log(self.log.collect(self.live_hashes));
        }
        self.drain_reports(&mut FxHashMap::default());
        if is_crowded {
            self.accounts.book(now, None);
        }
    }

    /// They take 22 KiB for each CPU, so they are read only when they have grown.
    fn read_unlogged(&mut self, refused: u64) -> Result<()> {
        if refused == self.unlogged.1 {
            return Ok(());
        }
        let mut all = Counters::default();
        self.probe.unlogged(|cpu, Unlogged { sums, counts }| {
            self.load.set_refused(cpu, sums);
            for (state, histogram) in all.histograms.iter_mut().enumerate() {
                histogram.sum += u128::from(sums[state]);
                counts[state].iter().enumerate().for_each(|(at, &count)| histogram.add(at, count));
            }
        })?;
        self.unlogged = (all, refused);
        Ok(())
    }
}

fn add_listed(
    threads: &mut Threads,
    accounts: &mut Accounts,
    listed @ Listed { report, .. }: &Listed,
) {
    let (thread, delta) = threads.observe(report);
    accounts.add_report(&report.identity, &delta, Some((thread, listed)));
}
