//! The longest waits, and who is responsible for them.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use schedmon_common::Nanos;
use schedmon_common::ledger::Interval;
use serde::Serialize;

use crate::reports::schedule::{Wakeup, Who};

const WAITS_SHOWN: usize = 5;
const HOLDERS_SHOWN: usize = 3;
/// How many of each CPU's latest runs are remembered.
const RUNS_KEPT: usize = 4096;

pub struct Wait {
    pub who: Rc<Who>,
    pub interval: Interval,
    /// It had not ended when the recording did.
    pub unfinished: bool,
    pub cpu: u32,
    pub wakeup: Option<Wakeup>,
    /// Who ran during a wait for a CPU, the longest first.
    pub holders: Vec<Holder>,
}

#[derive(Serialize)]
pub struct Holder {
    pub task: Rc<Who>,
    pub held_ns: Nanos,
}

/// The longest first, and one per task, so that one victim does not hide the others.
#[derive(Default)]
pub struct Worst(pub Vec<Wait>);

impl Worst {
    #[inline]
    pub fn admits(&self, who: &Who, length: Nanos) -> bool {
        let beats_it =
            |wait: &Wait| wait.who.serial == who.serial && wait.interval.length >= length;
        length > self.0.get(WAITS_SHOWN - 1).map_or(0, |least| least.interval.length)
            && !self.0.iter().any(beats_it)
    }

    pub fn insert(&mut self, wait: Wait) {
        self.0.retain(|other| other.who.serial != wait.who.serial);
        self.0.push(wait);
        self.0.sort_by_key(|wait| Reverse(wait.interval.length));
        self.0.truncate(WAITS_SHOWN);
    }
}

/// One CPU's latest runs, the idle task's included. The last may have no end yet.
#[derive(Clone, Default)]
pub struct History(VecDeque<(Range<Nanos>, Rc<Who>)>);

impl History {
    #[inline]
    pub fn begin(&mut self, since: Nanos, who: &Rc<Who>) {
        self.forget_open();
        if self.0.len() == RUNS_KEPT {
            self.0.pop_front();
        }
        self.0.push_back((since..Nanos::MAX, Rc::clone(who)));
    }

    /// The task may have taken another name since it began.
    #[inline]
    pub fn end(&mut self, run: Interval, who: &Rc<Who>) {
        if let Some(last) = self.0.back_mut().filter(|last| last.1.serial == who.serial) {
            *last = (run.start..run.end(), Rc::clone(who));
        }
    }

    pub fn forget_open(&mut self) {
        self.0.pop_back_if(|(run, _)| run.end == Nanos::MAX);
    }
}

/// Who ran on these CPUs at these times, as far as they remember.
pub fn holders<'a>(stays: impl Iterator<Item = (&'a History, Range<Nanos>)>) -> Vec<Holder> {
    let mut holders = FxHashMap::default();
    for (history, stay) in stays {
        for (run, who) in history.0.iter().rev().take_while(|(run, _)| run.end > stay.start) {
            let new = || Holder { task: Rc::clone(who), held_ns: 0 };
            let holder = holders.entry(who.serial).or_insert_with(new);
            let overlap = run.end.min(stay.end).saturating_sub(run.start.max(stay.start));
            holder.held_ns = holder.held_ns.saturating_add(overlap);
        }
    }
    let mut holders: Vec<_> = holders.into_values().filter(|holder| holder.held_ns > 0).collect();
    holders.sort_by_key(|holder| (Reverse(holder.held_ns), holder.task.serial));
    holders.truncate(HOLDERS_SHOWN);
    holders
}
