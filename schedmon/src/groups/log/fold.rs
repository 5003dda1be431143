//! Folds the records of the logs into histograms and culprits.
//!
//! Each CPU's records are folded on their own. Only a wait that migrated needs another CPU's, so it
//! is put aside until every log has been read as far.

#![expect(clippy::inline_always, reason = "a call would hide what is known of a usual record")]

use std::num::NonZeroUsize;

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap};
use schedmon_common::log::{Flag, Record};
use schedmon_common::wakeup::Wakeup;
use schedmon_common::{GroupHash, Nanos, ThreadId};

use super::holders::Holders;
use super::queues::{CpuSums, Queues};
use super::sums::{GroupSums, Sums};
use super::worst::WorstWaits;
use crate::chains::Picker;
use crate::groups::quota::Meter;

/// More than the ring of slow waits holds.
const MOST_SLOW: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// The migrations of so many waiting threads are kept, and so many for each.
const MOST_MIGRATING: usize = 16_384;
const MOST_MIGRATIONS: usize = 32;
/// Most waits are shorter than this, and say nothing about the demand on a quota.
const SHORTEST_METERED_WAIT: Nanos = 50_000;

/// What the log adds to a slow wait for a CPU.
pub struct SlowDetails {
    pub cpu: u32,
    /// Their lengths add up to the wait.
    pub holders: FxHashMap<GroupHash, Nanos>,
    pub wakeup: Option<Wakeup>,
}

struct Migration {
    time: Nanos,
    from: usize,
}

pub struct Folder {
    pub sums: Sums,
    pub meter: Meter,
    pub picker: Picker,
    /// By the thread and the end of its wait.
    pub slow: LruCache<(ThreadId, Nanos), SlowDetails, FxBuildHasher>,
    pub worst: WorstWaits,
    holders: Vec<Holders>,
    queues: Queues,
    migrations: FxHashMap<ThreadId, Vec<Migration>>,
    /// The records of slow, migrated and worst waits, each with its CPU and whether it is a worst.
    deferred: Vec<(usize, Record, bool)>,
}

impl Folder {
    pub fn new(cpus: usize, sums: Sums) -> Self {
        Self {
            sums,
            meter: Meter::new(cpus),
            picker: Picker::default(),
            slow: LruCache::with_hasher(MOST_SLOW, FxBuildHasher),
            holders: std::iter::repeat_with(Holders::default).take(cpus).collect(),
            queues: Queues::new(cpus),
            worst: WorstWaits::default(),
            migrations: FxHashMap::default(),
            deferred: Vec::new(),
        }
    }

    /// The usual record gets a copy of the code to itself, with most of the branches gone.
    #[inline(always)]
    pub fn fold(&mut self, cpu: usize, record: &Record) {
        match record.if_usual() {
            Some(usual) => self.fold_switch(cpu, &usual),
            None => self.fold_unusual(cpu, *record),
        }
    }

    #[inline(never)]
    fn fold_unusual(&mut self, cpu: usize, record: Record) {
        if record.has(Flag::Migration) {
            self.note_migration(&record);
        } else {
            self.fold_switch(cpu, &record);
        }
    }

    #[inline(always)]
    fn fold_switch(&mut self, cpu: usize, record: &Record) {
        let holders = &mut self.holders[cpu];
        holders.switch(record);
        if let run @ Some(_) = record.run() {
            let sums = self.sums.of(record.outgoing_group(), &self.meter);
            sums.record(run);
            if let Some(chain) = sums.chain {
                let end = record.time();
                self.meter.ran(chain, cpu, end.saturating_sub(record.held()), end);
            }
        }
        if !record.incoming_group().is_thread() {
            return;
        }
        self.picker.offer(cpu, record);
        let sums = self.sums.of(record.incoming_group(), &self.meter);
        let is_worst = sums.record(record.sleep())
            | sums.record(record.throttled())
            | sums.record(record.wait());
        if let Some(chain) = sums.chain
            && record.delay() >= SHORTEST_METERED_WAIT
            && !record.has_missed_wakeup()
        {
            let (end, throttled) = (record.time(), record.throttled().map_or(0, |(_, it)| it));
            self.meter.waited(chain, cpu, end.saturating_sub(record.delay()), end, throttled);
        }
        if is_worst || record.has(Flag::Migrated) || record.has(Flag::Slow) {
            self.deferred.push((cpu, *record, is_worst));
        } else if let Some(span) = runqueue_wait(record) {
            self.queues.add(cpu, span, sums.group, &mut sums.samples);
            holders.share(span, false, |holder, wait| sums.blame(holder, wait));
        }
    }

    #[cold]
    fn note_migration(&mut self, record: &Record) {
        // An entry stays when its wait's last record is lost. The waits of those that go with such
        // leftovers are unattributed.
        if self.migrations.len() == MOST_MIGRATING {
            self.migrations.clear();
        }
        let migrations = self.migrations.entry(record.incoming()).or_default();
        if migrations.len() < MOST_MIGRATIONS {
            migrations
                .push(Migration { time: record.time(), from: record.migrated_from() as usize });
        }
    }

    /// A thread that has a CPU to itself leaves no record for as long as it runs.
    pub fn meter_open_runs(&mut self, now: Nanos) {
        for (cpu, (group, since)) in self.holders.iter().map(Holders::current).enumerate() {
            if let Some(chain) = self.meter.chain_of(group) {
                self.meter.ran(chain, cpu, since, now);
            }
        }
    }

    /// For when every log has been read up to one instant.
    pub fn finish_pass(&mut self) {
        let mut deferred = std::mem::take(&mut self.deferred);
        deferred.sort_unstable_by_key(|(_, record, _)| record.time());
        for (_, record, _) in deferred.iter().filter(|&&(.., is_worst)| is_worst) {
            self.worst.offer(record);
        }
        for (cpu, record, was_worst) in deferred.drain(..) {
            let is_worst = was_worst && self.worst.find(&record).is_some();
            self.blame_across_cpus(cpu, &record, is_worst);
        }
        self.deferred = deferred;
        let holder_at = |cpu: usize, instant| self.holders[cpu].at(instant);
        for (group, wait, is_beside_idle_cpu) in self.queues.take_samples(holder_at) {
            self.sums.of(group, &self.meter).samples.add(wait, is_beside_idle_cpu);
        }
    }

    pub fn poll_cpus(&mut self, now: Nanos, online: &[usize]) -> Vec<CpuSums> {
        self.queues.poll(now, online, |cpu, instant| self.holders[cpu].at(instant))
    }

    fn blame_across_cpus(&mut self, cpu: usize, record: &Record, is_worst: bool) {
        let migrations = self.take_migrations(record);
        let Some((mut from, end)) = runqueue_wait(record) else { return };
        let sums = self.sums.of(record.incoming_group(), &self.meter);
        let is_kept = is_worst || record.has(Flag::Slow);
        let mut holders = FxHashMap::default();
        let mut blame = |sums: &mut GroupSums, holder, wait| {
            sums.blame(holder, wait);
            if is_kept {
                *holders.entry(holder).or_default() += wait;
            }
        };
        if record.has(Flag::Migrated) && migrations.is_empty() {
            self.queues.add(cpu, (from, end), sums.group, &mut sums.samples);
            blame(sums, GroupHash::UNKNOWN, end - from);
        } else {
            let legs = migrations.iter().map(|migration| (migration.from, migration.time));
            for (cpu, to) in legs.chain([(cpu, end)]) {
                if to > from {
                    self.queues.add(cpu, (from, to), sums.group, &mut sums.samples);
                    self.holders[cpu]
                        .share((from, to), is_kept, |holder, wait| blame(sums, holder, wait));
                    from = to;
                }
            }
        }
        let details = SlowDetails { cpu: cpu as u32, holders, wakeup: record.wakeup() };
        if record.has(Flag::Slow) {
            self.slow.put((record.incoming(), end), details);
        } else if is_worst && let Some(worst) = self.worst.find(record) {
            worst.details = Some(details);
        }
    }

    /// The thread's migrations up to this record, oldest first. Later ones are its next wait's.
    fn take_migrations(&mut self, record: &Record) -> Vec<Migration> {
        let Some(mut migrations) = self.migrations.remove(&record.incoming()) else {
            return Vec::new();
        };
        migrations.sort_unstable_by_key(|migration| migration.time);
        // A migration reads the monotonic clock, and a switch may take the run queue's short cut,
        // so their order can be off by a microsecond.
        let ours = migrations.partition_point(|migration| migration.time <= record.time() + 2000);
        if ours < migrations.len() {
            self.migrations.insert(record.incoming(), migrations.split_off(ours));
        }
        for migration in &mut migrations {
            migration.time = migration.time.min(record.time());
        }
        migrations
    }
}

/// When the incoming thread's wait for a CPU began and ended, less what a quota caused.
#[inline]
fn runqueue_wait(record: &Record) -> Option<(Nanos, Nanos)> {
    let (_, length) = record.wait().filter(|(state, _)| state.is_runqueue())?;
    Some((record.time().saturating_sub(length), record.time()))
}

#[cfg(test)]
mod tests {
    use schedmon_common::State;
    use schedmon_common::cgroup::CgroupId;
    use schedmon_common::log::Length;

    use super::*;
    use crate::groups::quota::Plan;

    #[test]
    fn a_sleep_whose_wakeup_was_missed_is_no_worst_wait_and_no_demand_on_a_quota() {
        let (group, second) = (GroupHash(1 << 50), 1_000_000_000);
        let plan = || Plan {
            quotas: vec![(CgroupId(1), second / 10)],
            chains: vec![vec![0]],
            by_hash: [(group, Some(0))].into_iter().collect(),
            ..Plan::default()
        };
        // The group is throttled, and then spends two seconds in `state`.
        let worst_waits_and_idle_spells = |state| {
            let mut folder = Folder::new(1, Sums::new(10));
            folder.meter.follow(plan(), 0, false);
            folder.meter.waited(0, 0, 0, second, second);
            let mut record = Record::at(3 * second);
            record.set_incoming(ThreadId(1), group);
            record.set_wait(state, Length::new(2 * second));
            folder.fold(0, &record);
            folder.finish_pass();
            folder.worst.end_poll();
            (folder.worst.take().len(), folder.meter.follow(plan(), 3 * second, false)[0].caught_up)
        };
        assert_eq!(worst_waits_and_idle_spells(State::Woken), (1, 0));
        assert_eq!(worst_waits_and_idle_spells(State::Sleeping), (0, 1));
    }

    #[test]
    fn a_wait_that_migrated_is_divided_among_the_holders_of_each_cpu() {
        let [victim, first, second, third] = [1, 2, 3, 4].map(|owner| GroupHash(owner << 50));
        let switch = |time, outgoing, held, incoming: GroupHash| {
            let mut record = Record::at(time);
            record.set_outgoing(outgoing);
            record.set_held(Length::new(held));
            record.set_incoming(ThreadId(incoming.0 >> 50), incoming);
            record
        };
        let mut arrival = switch(900_000, third, 900_000, victim);
        arrival.set_wait(State::Woken, Length::new(800_000));
        arrival.mark(Flag::Migrated);
        arrival.mark(Flag::Slow);
        let thread = arrival.incoming();

        // The CPU that it arrives on is read first.
        let mut folder = Folder::new(2, Sums::new(10));
        folder.fold(0, &Record::migration(600_000, thread, 1));
        folder.fold(0, &arrival);
        folder.fold(1, &switch(300_000, first, 300_000, second));
        folder.finish_pass();
        let expected = [(first, 200_000), (second, 300_000), (third, 300_000)];
        let details = folder.slow.pop(&(thread, 900_000)).unwrap();
        assert_eq!(details.holders, expected.into_iter().collect());
        assert!(folder.migrations.is_empty());
    }
}
