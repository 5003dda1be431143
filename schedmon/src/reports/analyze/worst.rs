//! The longest waits, and who is responsible for them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use schedmon_common::Nanos;
use schedmon_common::culprit::Cause;
use schedmon_common::ledger::Interval;

use crate::model::{Culprit, Stacks, Wait, Waker, WakerContext};
use crate::schedule::{Interrupt, TaskIdentity, Wakeup};

const WAITS_SHOWN: usize = 5;
const CULPRITS_SHOWN: usize = 3;
/// At least this many of each CPU's latest runs are remembered, and at most twice as many.
const RUNS_KEPT: usize = 4096;

/// The longest waits first. There is one per task, so that one victim does not hide the others.
#[derive(Default)]
pub struct LongestWaits(Vec<KeptWait>);

/// The time that a task spent in one CPU's queue.
pub type Stay = (u32, Range<Nanos>);

struct KeptWait {
    serial: u64,
    wait: Wait,
    /// They are empty once the wait's culprits have been found.
    stays: Vec<Stay>,
}

impl LongestWaits {
    #[inline]
    pub fn would_keep(&self, identity: &TaskIdentity, length: Nanos) -> bool {
        length > self.0.get(WAITS_SHOWN - 1).map_or(0, |least| least.wait.length)
            && !self.0.iter().any(|it| it.serial == identity.serial && it.wait.length >= length)
    }

    pub fn insert(&mut self, identity: &TaskIdentity, wait: Wait, stays: Vec<Stay>) {
        self.0.retain(|kept| kept.serial != identity.serial);
        self.0.push(KeptWait { serial: identity.serial, wait, stays });
        self.0.sort_by_key(|kept| Reverse(kept.wait.length));
        self.0.truncate(WAITS_SHOWN);
    }

    /// Call this before any runs are forgotten. It is put off until then, since in a queue that
    /// grows, every wait is the longest so far and has more culprits than the last.
    pub fn find_culprits<'a>(&mut self, runs_of: impl Fn(u32) -> Option<&'a RecentRuns>) {
        for KeptWait { wait, stays, .. } in self.0.iter_mut().filter(|it| !it.stays.is_empty()) {
            wait.culprits =
                culprits(stays.drain(..).filter_map(|(cpu, stay)| Some((runs_of(cpu)?, stay))));
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Wait> {
        self.0.iter().map(|kept| &kept.wait)
    }
}

/// One CPU's latest runs, the idle task's included. The last may have no end yet.
#[derive(Clone, Default)]
pub struct RecentRuns(VecDeque<(Range<Nanos>, Rc<TaskIdentity>)>);

impl RecentRuns {
    #[inline]
    pub fn begin(&mut self, since: Nanos, identity: &Rc<TaskIdentity>) {
        self.forget_open();
        self.0.push_back((since..Nanos::MAX, Rc::clone(identity)));
    }

    /// Ends the open run. It also takes the task again, whose name may have changed meanwhile.
    #[inline]
    pub fn end(&mut self, run: Interval, identity: &Rc<TaskIdentity>) {
        if let Some(last) = self.0.back_mut().filter(|last| last.1.serial == identity.serial) {
            *last = (run.start..run.end(), Rc::clone(identity));
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.0.len() >= 2 * RUNS_KEPT
    }

    pub fn forget_oldest(&mut self) {
        self.0.drain(..RUNS_KEPT);
    }

    pub fn forget_open(&mut self) {
        self.0.pop_back_if(|(run, _)| run.end == Nanos::MAX);
    }
}

/// Sums up who ran on these CPUs at these times, as far back as their runs are kept.
/// A hundredth or more of the time that nobody is known to have held is `unattributed`.
fn culprits<'a>(stays: impl Iterator<Item = (&'a RecentRuns, Range<Nanos>)>) -> Vec<Culprit> {
    let mut holders: FxHashMap<u64, (&TaskIdentity, Nanos)> = FxHashMap::default();
    let mut whole: Nanos = 0;
    for (runs, stay) in stays {
        whole = whole.saturating_add(stay.end - stay.start);
        for (run, identity) in runs.0.iter().rev().take_while(|(run, _)| run.end > stay.start) {
            let (_, held) = holders.entry(identity.serial).or_insert((identity, 0));
            let overlap = run.end.min(stay.end).saturating_sub(run.start.max(stay.start));
            *held = held.saturating_add(overlap);
        }
    }
    let mut holders: Vec<_> = holders.into_values().filter(|&(_, held)| held > 0).collect();
    holders.sort_by_key(|&(identity, held)| (Reverse(held), identity.serial));
    let culprit = |(identity, length): (&TaskIdentity, Nanos)| Culprit {
        cause: identity.is_idle().then_some(Cause::Idle),
        length,
        task: Some(identity.task.clone()),
        labels: BTreeMap::new(),
    };
    let length = holders.iter().fold(whole, |rest, &(_, held)| rest.saturating_sub(held));
    let rest =
        Culprit { cause: Some(Cause::Unattributed), length, task: None, labels: BTreeMap::new() };
    let mut culprits: Vec<_> = holders.into_iter().take(CULPRITS_SHOWN).map(culprit).collect();
    culprits.extend((length > whole / 100).then_some(rest));
    culprits.sort_by_key(|culprit| Reverse(culprit.length));
    culprits
}

pub fn waker(wakeup: &Wakeup) -> Waker {
    let context = match wakeup.interrupt {
        Some(Interrupt::Hard) => WakerContext::Interrupt { handler: None },
        Some(Interrupt::Soft) => WakerContext::Softirq { handler: None },
        None => WakerContext::Task(wakeup.waker.task.clone()),
    };
    Waker { context, cpu: wakeup.cpu, stacks: Stacks::default() }
}
