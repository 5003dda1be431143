//! Which of the kept waits an answer shows.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use schedmon_common::Nanos;

use super::evidence::Scope;
use crate::explain::{Subject, WAITING};
use crate::groups::{Circumstance, GroupId};
use crate::model::Wait;

/// The selected threads' waits, the worst first.
pub struct WorstWaits<'a>(Vec<(&'a Subject, &'a Arc<Wait>)>);

impl<'a> WorstWaits<'a> {
    /// A sleep that may have been for lack of work is shown only to someone who asked for its task.
    pub fn new(scope: &Scope<'a>) -> Self {
        let subjects: FxHashMap<_, _> = scope.subjects().map(|it| (it.id.0, it)).collect();
        let waits = scope.evidence.waits.iter();
        let mut waits: Vec<_> = waits
            .filter_map(|wait| Some((*subjects.get(&wait.group?)?, wait)))
            .filter(|(subject, wait)| scope.has_wait(subject, wait))
            .filter(|(_, wait)| !(scope.is_machine() && wait.may_be_idle()))
            .collect();
        waits.sort_by_cached_key(|(_, wait)| Reverse(weight(wait)));
        Self(waits)
    }

    /// Up to `most` of each group's, and as many of its sleeps that may have been idle.
    pub fn of(&self, groups: impl Iterator<Item = GroupId>, most: usize) -> Vec<Arc<Wait>> {
        let mut room: FxHashMap<_, _> = groups.map(|id| (id, [most; 2])).collect();
        let has_room = |(subject, wait): &&(&Subject, &Arc<Wait>)| {
            let left = room.get_mut(&subject.id).map(|it| &mut it[usize::from(wait.may_be_idle())]);
            left.filter(|left| **left > 0).map(|left| *left -= 1).is_some()
        };
        self.0.iter().filter(has_room).map(|&(_, wait)| wait.clone()).collect()
    }

    /// Those that may have hurt. A kernel thread and work of low priority wait by design.
    pub fn longest(&self) -> impl Iterator<Item = &'a Arc<Wait>> {
        let by_design = |subject: &Subject, wait: &Wait| {
            let sums = &subject.usage.counters.circumstances;
            subject.is_kernel
                || wait.state.is_runqueue() && sums[Circumstance::LowPriority as usize] > 0
        };
        let waits = self.0.iter().filter(move |(subject, wait)| !by_design(subject, wait));
        waits.map(|&(_, wait)| wait).filter(|wait| !wait.may_be_idle())
    }
}

/// An idle sleep is long for no fault of anybody's. It tells the most when its root was held up.
fn weight(wait: &Wait) -> (bool, Nanos, Nanos) {
    let root = wait.chain.as_ref().and_then(|chain| chain.root());
    let held_up = root.filter(|root| wait.may_be_idle() && WAITING.contains(&root.state));
    (!wait.may_be_idle(), held_up.map_or(0, |root| root.length), wait.length)
}
