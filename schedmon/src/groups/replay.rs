//! Groups from a recording. Its switches go through the daemon's own fold and walk, a step at a
//! time, so memory does not grow with its length.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use bytemuck::Zeroable;
use rustc_hash::{FxBuildHasher, FxHashMap};
use schedmon_common::cgroup::CgroupId;
use schedmon_common::culprit::Cause;
use schedmon_common::ledger::Interval;
use schedmon_common::log::{Flag, Record};
use schedmon_common::reason::Pair;
use schedmon_common::{GroupHash, GroupHasher, Nanos, PerState, State, ThreadId, ThreadIdentity};

use super::contention::{BriefWaits, Circumstance, FULL};
use super::log::{BatchFolder, GroupSums, WorstWait};
use super::slow::{self, KeptWaits, Thresholds};
use super::{GroupId, Labels, NamedWait, Root, Usage};
use crate::chains;
use crate::model::{Moment, Wait, Workload};
use crate::schedule::timeline::{Names, ThreadName, Timeline};

/// The tasks of any more groups count as `(other)`.
const MOST_GROUPS: usize = 4096;
const RECORDS_PER_PASS: usize = 2048;
/// A step ends after this long, or after so many records.
const STEP: (Nanos, usize) = (250_000_000, 65_536);
/// Chains can look back over at least so many switches, and at most twice as many, in 32 MiB.
const RETAINED: usize = 256 << 10;
/// The same while a critical path needs them, in 256 MiB.
const RETAINED_FOR_A_PATH: usize = 2 << 20;
/// A step's walks read this many records, and one more for each that it has.
const LEAST_READS: u64 = 20_000;
/// Each group keeps more of its waits from this length on.
const SLOW: Thresholds = [50_000_000; _];

pub struct ReplayedGroup {
    pub id: GroupId,
    pub labels: Arc<Labels>,
    pub hash: GroupHash,
    pub usage: Usage,
    /// These two are as at the end.
    pub threads: PerState<u32>,
    pub longest_open: PerState<Nanos>,
    brief_waits: BriefWaits,
    /// Its waits for a CPU in this step, less those of low priority.
    waited: Nanos,
}

#[derive(Clone, Copy, Default)]
struct Cpu {
    /// How many of its records have been folded.
    folded: usize,
    /// While it is not idle, since when that has yet to be counted.
    busy_since: Option<Nanos>,
    busy: Nanos,
}

pub struct Replay {
    pub groups: Vec<ReplayedGroup>,
    pub waits: KeptWaits,
    by_labels: FxHashMap<Arc<Labels>, usize>,
    by_hash: FxHashMap<GroupHash, usize>,
    timeline: Timeline,
    folder: BatchFolder,
    cpus: Vec<Cpu>,
    /// The threads that have exited, the earliest first. Their names stay as long as their records.
    exited: VecDeque<(Nanos, ThreadId)>,
    step_start: Nanos,
    /// How many records this pass and this step have.
    new: (usize, usize),
    /// Switches before this time only give context.
    pub from: Nanos,
    /// A critical path will be made from the switches.
    pub keeps_more: bool,
}

impl Replay {
    pub fn new(cpus: usize, clock: Moment) -> Self {
        let mut replay = Self {
            groups: Vec::new(),
            waits: KeptWaits::default(),
            by_labels: FxHashMap::default(),
            by_hash: FxHashMap::default(),
            timeline: Timeline { clock, ..Timeline::default() },
            folder: BatchFolder::new(0),
            cpus: Vec::new(),
            exited: VecDeque::new(),
            step_start: 0,
            new: (0, 0),
            from: 0,
            keeps_more: false,
        };
        replay.know_cpus(cpus);
        replay
    }

    /// The place in `groups` of the group with these labels.
    pub fn place(&mut self, labels: Labels, workload: Option<&Workload>, is_kernel: bool) -> usize {
        if let Some(&place) = self.by_labels.get(&labels) {
            return place;
        }
        let place = self.groups.len();
        if place > MOST_GROUPS {
            return MOST_GROUPS;
        }
        let (id, labels) = match place {
            MOST_GROUPS => (GroupId::OTHER, Labels::other(&Labels::OF_RECORDINGS)),
            _ => (GroupId::of(&labels), labels),
        };
        // Where cgroups are not known, each process is a neighbor of every other.
        let owner = CgroupId(match workload {
            Some(Workload { namespace, pod, .. }) if !pod.is_empty() => {
                FxBuildHasher.hash_one((namespace, pod))
            }
            Some(workload) => FxBuildHasher.hash_one(&workload.cgroup),
            None => place as u64,
        });
        let identity = ThreadIdentity { cgroup: CgroupId(place as u64), ..Zeroable::zeroed() };
        let hasher = GroupHasher { seed: 0x2545_f491_4f6c_dd1d, ..Zeroable::zeroed() };
        let (hash, labels) =
            (hasher.hash(&identity, (!is_kernel).then_some(owner)), Arc::new(labels));
        let named = labels.iter().map(|(by, value)| (by.name(), value.into()));
        self.timeline.groups.insert(hash, named.collect());
        self.by_labels.insert(labels.clone(), place);
        self.by_hash.insert(hash, place);
        self.groups.push(ReplayedGroup {
            id,
            labels,
            hash,
            usage: Usage::default(),
            threads: [0; _],
            longest_open: [0; _],
            brief_waits: BriefWaits::default(),
            waited: 0,
        });
        place
    }

    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// Puts the turn that `thread` is in on `cpu` into this group, which it may have entered since.
    pub fn regroup_turn(&mut self, cpu: usize, thread: ThreadId, group: GroupHash) {
        let records = self.timeline.cpus.get_mut(cpu).into_iter().flatten();
        let switch = records.rev().find(|record| !record.has(Flag::Migration));
        if let Some(record) = switch.filter(|record| record.incoming() == thread) {
            record.set_incoming(thread, group);
        }
    }

    pub fn name(&mut self, thread: ThreadId, name: ThreadName) {
        self.timeline.threads.insert(thread, name);
    }

    pub fn on_exit(&mut self, thread: ThreadId, time: Nanos) {
        self.exited.push_back((time, thread));
    }

    #[inline]
    pub fn add_time(&mut self, place: usize, interval: Interval, is_low_priority: bool) {
        let (group, Interval { state, reason, length, .. }) = (&mut self.groups[place], interval);
        let counters = &mut group.usage.counters;
        counters.time[state as usize] += u128::from(length);
        if let Some(pair) = Pair::index(state, reason) {
            counters.reasons[pair] += u128::from(length);
        }
        if state.is_runqueue() && is_low_priority {
            counters.circumstances[Circumstance::LowPriority as usize] += u128::from(length);
        } else if state.is_runqueue() {
            group.waited = group.waited.saturating_add(length);
        }
    }

    /// Notes what a thread is doing at the end.
    pub fn add_open(&mut self, place: usize, thread: ThreadId, interval: Interval) {
        let (group, state) = (&mut self.groups[place], interval.state);
        group.threads[state as usize] += 1;
        let longest = &mut group.longest_open[state as usize];
        *longest = interval.length.max(*longest);
        if interval.length >= SLOW[state as usize]
            && !matches!(state, State::Running | State::Sleeping | State::Other)
        {
            let (group, Interval { reason, start, length, .. }) = (group.hash, interval);
            let open = WorstWait { thread, group, state, reason, start, length, details: None };
            if let Some(wait) = self.describe(&open) {
                self.keep(Wait { open: true, ..wait }, group);
            }
        }
    }

    /// Records come in the order of their times.
    #[inline]
    pub fn push(&mut self, cpu: usize, record: Record) {
        let (time, start) = (record.time(), self.step_start);
        if start == 0 {
            self.step_start = time;
        } else if time >= start + STEP.0 || self.new.1 >= STEP.1 {
            self.step(time);
        } else if start < self.from && time >= self.from {
            self.step(self.from);
        } else if self.new.0 >= RECORDS_PER_PASS {
            self.pass();
        }
        self.new = (self.new.0 + 1, self.new.1 + 1);
        self.know_cpus(cpu + 1);
        if record.has(Flag::Migration) {
            self.know_cpus(record.migrated_from() as usize + 1);
        } else {
            self.cpus[cpu].count_until(time);
            self.cpus[cpu].busy_since = record.incoming_group().is_thread().then_some(time);
        }
        self.timeline.push(cpu, record);
    }

    #[inline]
    fn know_cpus(&mut self, count: usize) {
        if count > self.cpus.len() {
            self.cpus.resize(count, Cpu::default());
            self.timeline.cpus.resize(count, Vec::new());
        }
    }

    fn pass(&mut self) {
        // Some recordings do not say how many CPUs there are.
        if self.folder.cpus < self.cpus.len() {
            self.collect();
            self.folder = BatchFolder::new(self.cpus.len());
        }
        let batches = self.cpus.iter_mut().zip(&self.timeline.cpus);
        self.folder.fold(
            batches.map(|(cpu, records)| {
                &records[std::mem::replace(&mut cpu.folded, records.len())..]
            }),
        );
        self.new.0 = 0;
    }

    /// Ends a step. The last call is at the end of the recording.
    pub fn step(&mut self, now: Nanos) {
        self.pass();
        self.collect();
        // A recording does not say which CPUs a task may use, so all of them must be full.
        let length = now.saturating_sub(std::mem::replace(&mut self.step_start, now));
        let busy = self.cpus.iter_mut().map(|cpu| {
            cpu.count_until(now);
            std::mem::take(&mut cpu.busy) as f64
        });
        let is_full = busy.sum::<f64>() > (1.0 - FULL) * length as f64 * self.cpus.len() as f64;
        for ReplayedGroup { usage: Usage { counters, .. }, brief_waits, waited, .. } in
            self.groups.iter_mut().filter(|group| group.waited > 0)
        {
            let on_full_cpus = u128::from(std::mem::take(waited)) * u128::from(is_full);
            counters.circumstances[Circumstance::CpusFull as usize] += on_full_cpus;
            brief_waits.book(counters);
        }
        self.new.1 = 0;
        self.waits.trim(&SLOW, MOST_GROUPS);
        let retained = if self.keeps_more { RETAINED_FOR_A_PATH } else { RETAINED };
        if self.timeline.record_count() > 2 * retained {
            self.forget_older_half();
        }
    }

    fn forget_older_half(&mut self) {
        let busiest = self.timeline.cpus.iter().max_by_key(|records| records.len());
        let middle = busiest.map_or(0, |records| records[records.len() / 2].time());
        self.timeline.forget_before(middle);
        for (cpu, records) in self.cpus.iter_mut().zip(&self.timeline.cpus) {
            cpu.folded = records.len();
        }
        while let Some((_, thread)) = self.exited.pop_front_if(|(time, _)| *time < middle) {
            self.timeline.threads.remove(&thread);
        }
    }

    fn collect(&mut self) {
        let (sums, worst, picker) = self.folder.collect(self.groups.len());
        if self.step_start < self.from {
            return;
        }
        for sums in sums {
            self.add_sums(sums);
        }
        for worst in worst {
            let Some(mut wait) = self.describe(&worst) else { continue };
            if worst.state == State::Blocked {
                let path = chains::path_of(&self.timeline, worst.thread, wait.end().monotonic).0;
                wait.chain = path.map(|path| path.chain(&self.timeline));
            }
            self.keep(wait, worst.group);
        }
        let explained = chains::explain(
            &self.timeline,
            picker,
            chains::Budget::in_all(LEAST_READS + self.new.1 as u64),
        );
        for path in explained.paths {
            self.keep(path.wait(&self.timeline), path.spans[0].group);
        }
        for credit in explained.credits {
            let [waiter, root] = [credit.waiter, credit.root].map(|it| self.by_hash.get(&it));
            if let Some((&waiter, &root)) = waiter.zip(root) {
                let root = Root::new(self.groups[root].labels.clone(), &credit);
                self.groups[waiter].usage.roots.add(&root);
            }
        }
    }

    fn add_sums(&mut self, GroupSums { group, counters, holders, .. }: GroupSums) {
        let Some(&place) = self.by_hash.get(&group) else { return };
        let culprits = holders.iter().filter_map(|holder| {
            let cause = Some(holder.group.cause_for(group)).filter(|&it| it != Cause::Kernel)?;
            let labels = self.groups[*self.by_hash.get(&holder.group)?].labels.clone();
            Some(NamedWait { cause, labels, wait: holder.wait.into() })
        });
        let usage = Usage { counters, culprits: culprits.collect(), ..Usage::default() };
        self.groups[place].usage.merge(&usage);
    }

    fn describe(&self, worst: &WorstWait) -> Option<Wait> {
        let &WorstWait { thread, group, state, reason, start, length, ref details } = worst;
        let ThreadName { task, process, workload } = self.timeline.thread(thread)?;
        let mut wait = Wait {
            process,
            workload,
            reason: state.has_reasons().then_some(reason),
            ..Wait::new(task, state, self.timeline.moment(start), length)
        };
        slow::add_details(&mut wait, group, details.as_ref(), &self.timeline);
        Some(wait)
    }

    fn keep(&mut self, wait: Wait, hash: GroupHash) {
        if let Some(group) = self.by_hash.get(&hash).map(|&place| &self.groups[place]) {
            let wait = Arc::new(Wait { group: Some(group.id.0), ..wait });
            self.waits.group(group.id, &group.labels).add(wait, &SLOW);
        }
    }
}

impl Cpu {
    #[inline]
    fn count_until(&mut self, now: Nanos) {
        if let Some(since) = &mut self.busy_since {
            self.busy += now.saturating_sub(std::mem::replace(since, now));
        }
    }
}
