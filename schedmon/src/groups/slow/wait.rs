//! Turns the kernel's record of a slow wait into a [`Wait`].

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use schedmon_common::culprit::Holder;
use schedmon_common::waits::slow::{Blame, SlowWait as Raw};
use schedmon_common::{Nanos, State};

use crate::groups::GroupId;
use crate::groups::books::Books;
use crate::model::{Culprit, Moment, Stacks, Task, Wait, Workload, task_name};
use crate::probe::waits::KernelFrames;

pub(super) fn from_record(
    raw: &Raw,
    group: GroupId,
    workload: Arc<Workload>,
    culprits: Vec<Culprit>,
    frames: &mut KernelFrames,
) -> Wait {
    let mut waker = frames.waker(&raw.waking);
    let mut stacks = Stacks { kernel: frames.name(&raw.stack), user: Vec::new() };
    // Whoever reads the log or the API need not learn where the kernel was loaded.
    let wakers = waker.iter_mut().flat_map(|waker| &mut waker.stacks.kernel);
    stacks.kernel.iter_mut().chain(wakers).for_each(|frame| frame.address = 0);
    let task = Task::new(raw.who.tid, raw.who.pid, &raw.who.thread);
    Wait {
        process: Some(task_name(&raw.who.process)),
        workload: Some(workload),
        group: Some(group.0),
        open: raw.flags & Raw::OPEN != 0,
        lower_bound: raw.flags & Raw::PREDATES != 0,
        waker,
        culprits,
        stacks,
        ..Wait::new(task, State::from_index(raw.state as u8), Moment::at(raw.start), raw.length)
    }
}

fn samples(raw: &Raw) -> impl Iterator<Item = &Blame> {
    raw.culprits.as_flattened().iter().filter(|sample| sample.length > 0)
}

pub(super) fn has_unseen_culprit(raw: &Raw, books: &Books) -> bool {
    let is_a_task = |holder: &Holder| ![Holder::UNKNOWN, Holder::IDLE].contains(holder);
    samples(raw).any(|Blame { holder, .. }| is_a_task(holder) && books.labels(holder.tag).is_none())
}

/// Who held the CPU during a run-queue wait, the worst first. Their times add up to the wait.
pub(super) fn culprits(raw: &Raw, books: &Books) -> Vec<Culprit> {
    if !State::from_index(raw.state as u8).is_runqueue() {
        return Vec::new();
    }
    let sampled: Nanos = samples(raw).map(|sample| sample.length).sum();
    let rest = Blame { holder: Holder::UNKNOWN, length: raw.length.saturating_sub(sampled) };
    let mut culprits: Vec<Culprit> = Vec::new();
    for Blame { holder, length } in samples(raw).chain([&rest]).filter(|part| part.length > 0) {
        let cause = Some(holder.cause_for(&raw.victim));
        let group = books.labels(holder.tag);
        let labels = group.iter().flat_map(|labels| labels.iter());
        let labels: BTreeMap<_, _> = labels.map(|(by, value)| (by.name(), value.into())).collect();
        match culprits.iter_mut().find(|known| known.cause == cause && known.labels == labels) {
            Some(known) => known.length += length,
            None => culprits.push(Culprit { cause, length: *length, task: None, labels }),
        }
    }
    culprits.sort_by_key(|culprit| Reverse(culprit.length));
    culprits
}
