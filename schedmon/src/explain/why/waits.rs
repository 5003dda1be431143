//! Which of the kept waits an answer shows.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use schedmon_common::{Nanos, State};

use super::evidence::Scope;
use crate::explain::{Subject, WAITING};
use crate::groups::{Circumstance, GroupId};
use crate::model::Wait;

/// The selected threads' waits, the worst first.
pub struct WorstWaits<'a>(Vec<(&'a Subject, &'a Arc<Wait>)>);

impl<'a> WorstWaits<'a> {
    /// A sleep that may have been for lack of work is shown only with its root, and only to
    /// someone who asked for its task.
    pub fn new(scope: &Scope<'a>) -> Self {
        let subjects: FxHashMap<_, _> = scope.subjects().map(|it| (it.id.0, it)).collect();
        let waits = scope.evidence.waits.iter();
        let mut waits: Vec<_> = waits
            .filter_map(|wait| Some((*subjects.get(&wait.group?)?, wait)))
            .filter(|(subject, wait)| scope.has_wait(subject, wait) && !scope.is_observer(subject))
            .filter(|(_, wait)| wait.state != State::Sleeping || wait.chain.is_some())
            .filter(|(_, wait)| !wait.may_be_idle() || !scope.is_machine() && wait.has_root())
            .collect();
        waits.sort_by_cached_key(|(_, wait)| Reverse(weight(wait)));
        Self(waits)
    }

    /// Up to `most` of each group's, and as many of its sleeps that may have been idle. If none of
    /// those has a root, the worst that has one is added.
    pub fn of(&self, groups: impl Iterator<Item = GroupId>, most: usize) -> Vec<Arc<Wait>> {
        let mut room: FxHashMap<_, _> = groups.map(|id| (id, [most; 2])).collect();
        let mut explained = FxHashSet::default();
        let has_room = |(subject, wait): &&(&Subject, &Arc<Wait>)| {
            let Some(room) = room.get_mut(&subject.id).filter(|_| most > 0) else { return false };
            let is_first_root = wait.has_root() && explained.insert(subject.id);
            let left = &mut room[usize::from(wait.may_be_idle())];
            std::mem::replace(left, left.saturating_sub(1)) > 0 || is_first_root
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
pub fn weight(wait: &Wait) -> (bool, Nanos, Nanos) {
    let root = wait.chain.as_ref().and_then(|chain| chain.root());
    let held_up = root.filter(|root| wait.may_be_idle() && WAITING.contains(&root.state));
    (!wait.may_be_idle(), held_up.map_or(0, |root| root.length), wait.length)
}
