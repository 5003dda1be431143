//! The daemon's chains: it walks what the reader has picked, within a budget, while the retained
//! log still has it. What it finds waits for the names that a poll brings.

mod copy;
mod retained;
mod roots;

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use schedmon_common::exchange::Exchange;
use schedmon_common::{GroupHash, Nanos, State, ThreadId};

use self::retained::Retained;
pub use self::roots::{Root, Roots};
use super::accounts::Accounts;
use super::aggregator::Aggregator;
use super::labels::Labels;
use super::log::LogReader;
use crate::chains::{self, Budget, Credit, Path};
use crate::model::{Chain, Moment, Task, Wait, task_name};
use crate::os::clock;
use crate::probe::{CpuLog, ExchangeProbe};
use crate::schedule::timeline::{Names, ThreadName};

/// Walks read at most so many records a second for every 8 CPUs, and can save up for so many seconds.
const BUDGET: (u64, u64) = (40_000, 3);
/// Of that, one sample gets so many a second, which take about 0.02 % of a CPU.
const BUDGET_OF_A_SAMPLE: u64 = 2000;
/// They take 48 bytes each.
const MOST_EXCHANGES: usize = 32_768;
/// So many sleeps, and so many credits, can wait for a poll.
const MOST_PENDING: usize = 4096;
/// A round comes when a third of the busiest ring is new, within these bounds.
const ROUND_EVERY_MILLIS: (u64, u64) = (100, 1000);

pub struct Chains {
    logs: Vec<CpuLog>,
    probe: ExchangeProbe,
    /// In the order of their ends.
    exchanges: Vec<Exchange>,
    /// The exchanges that have yet to be offered for walking.
    unoffered: Vec<Exchange>,
    tick: Nanos,
    /// How many records it may read, as of the last round.
    budget: u64,
    last_round: Nanos,
    /// Each group's longest sleeps, by whether they may have been idle.
    sleeps: FxHashMap<(GroupHash, bool), Path>,
    credits: FxHashMap<(GroupHash, GroupHash, State), Credit>,
    polled_at: Nanos,
    /// The waits for whose walk there was no budget or no room.
    pub skipped: u64,
}

impl Chains {
    pub fn new(logs: Vec<CpuLog>, probe: ExchangeProbe) -> Self {
        Self {
            logs,
            probe,
            exchanges: Vec::new(),
            unoffered: Vec::new(),
            tick: clock::tick(),
            budget: 0,
            last_round: 0,
            sleeps: FxHashMap::default(),
            credits: FxHashMap::default(),
            polled_at: 0,
            skipped: 0,
        }
    }

    /// All that are kept, up to now.
    fn exchanges(&mut self) -> &[Exchange] {
        let known = self.exchanges.len();
        self.exchanges.extend(self.probe.drain());
        self.unoffered.extend(&self.exchanges[known..]);
        if !self.exchanges[known.saturating_sub(1)..].is_sorted_by_key(|it| it.end) {
            self.exchanges.sort_by_key(|exchange| exchange.end);
        }
        if self.exchanges.len() > MOST_EXCHANGES {
            self.exchanges.drain(..self.exchanges.len() - MOST_EXCHANGES / 2);
        }
        &self.exchanges
    }

    pub fn pause_millis(&self) -> u16 {
        let reach = Retained::new(&self.logs, &[]).reach().unwrap_or(Nanos::MAX);
        (reach / 3_000_000).clamp(ROUND_EVERY_MILLIS.0, ROUND_EVERY_MILLIS.1) as u16
    }

    pub fn round(&mut self, reader: &LogReader, now: Nanos) {
        let mut picker = reader.take_picks();
        self.exchanges();
        self.unoffered.drain(..).for_each(|exchange| picker.offer_exchange(&exchange, self.tick));
        let online = self.logs.iter().filter(|log| !log.retained().is_empty()).count();
        let millis = now.saturating_sub(std::mem::replace(&mut self.last_round, now)) / 1_000_000;
        let earned = |rate, millis: u64| rate * online.div_ceil(8) as u64 * millis / 1000;
        self.budget =
            (self.budget + earned(BUDGET.0, millis)).min(earned(BUDGET.0, BUDGET.1 * 1000));
        let for_each_sample =
            earned(BUDGET_OF_A_SAMPLE, millis.clamp(ROUND_EVERY_MILLIS.0, BUDGET.1 * 1000));
        let budget = Budget { in_all: self.budget, for_each_sample };

        let explained =
            chains::explain(&Retained::new(&self.logs, &self.exchanges), picker, budget);
        self.budget = self.budget.saturating_sub(explained.reads);
        self.skipped += explained.skipped;
        for path in explained.paths {
            let key = (path.spans[0].group, path.may_be_idle);
            match self.sleeps.get(&key) {
                None if self.sleeps.len() == MOST_PENDING => self.skipped += 1,
                Some(known) if known.spans[0].length() >= path.spans[0].length() => {}
                _ => drop(self.sleeps.insert(key, path)),
            }
        }
        for credit in explained.credits {
            let key = (credit.waiter, credit.root, credit.state);
            if self.credits.len() == MOST_PENDING && !self.credits.contains_key(&key) {
                self.skipped += 1;
                continue;
            }
            self.credits.entry(key).and_modify(|sum| sum.add(&credit)).or_insert(credit);
        }
    }

    /// For when the poll that began at `now` has placed every group.
    pub fn end_poll(&mut self, accounts: &mut Accounts, now: Nanos) {
        self.polled_at = now;
        let mut roots = FxHashMap::<_, Vec<_>>::default();
        for ((waiter, root, _), credit) in self.credits.drain() {
            if let Some((id, root)) =
                accounts.group_of(waiter).zip(accounts.placements.of_hash(root))
            {
                roots.entry(id).or_default().push(Root::new(root.labels.clone(), &credit));
            }
        }
        for group in accounts.table.iter_mut() {
            let mut roots = roots.remove(&group.id).unwrap_or_default();
            roots.sort_by_key(|root| root.wall);
            for root in &roots {
                group.roots.add(root);
            }
        }
    }
}

impl Aggregator {
    /// Each group's longest sleeps since the last call, with their chains. One that names a thread
    /// younger than the last poll waits for the next.
    pub fn take_sleeps(&mut self) -> Vec<(Wait, Arc<Labels>)> {
        let mut sleeps = std::mem::take(&mut self.chains.sleeps);
        let is_named = |path: &Path| {
            let mut spans = path.spans.iter();
            path.spans[0].end < self.chains.polled_at
                || spans.all(|it| self.identity(it.thread).and(self.labels(it.group)).is_some())
                    && path.holders.keys().all(|&it| !it.is_thread() || self.labels(it).is_some())
        };
        let named = sleeps.extract_if(|_, path| is_named(path)).filter_map(|((hash, _), path)| {
            let group = self.group_of(hash)?;
            // The thread may have moved since.
            let workload = self.workload(hash).cloned();
            let wait = Wait { group: Some(group.0), workload, ..path.wait(self) };
            Some((wait, self.group_labels(group, hash)))
        });
        let named = named.collect();
        self.chains.sleeps = sleeps;
        named
    }

    /// The chain of the sleep that `thread` ended at `end`, if there is budget for it.
    pub fn chain_of(&mut self, thread: ThreadId, end: Nanos) -> Option<Chain> {
        let chains = &mut self.chains;
        if chains.budget == 0 {
            chains.skipped += 1;
            return None;
        }
        chains.exchanges();
        let (path, reads) =
            chains::path_of(&Retained::new(&chains.logs, &chains.exchanges), thread, end);
        chains.budget = chains.budget.saturating_sub(reads);
        Some(path?.chain(self))
    }
}

impl Names for Aggregator {
    fn thread(&self, id: ThreadId) -> Option<ThreadName> {
        let identity = self.identity(id)?;
        Some(ThreadName {
            task: Task::new(identity.tid, identity.pid, &identity.thread),
            process: Some(task_name(&identity.process)),
            workload: self.workload(identity.group).cloned(),
        })
    }

    fn labels(&self, group: GroupHash) -> BTreeMap<&'static str, String> {
        let labels = self.labels(group).into_iter().flat_map(|labels| labels.iter());
        labels.map(|(dimension, value)| (dimension.name(), value.into())).collect()
    }

    fn moment(&self, time: Nanos) -> Moment {
        Moment::at(time)
    }
}
