//! A slow wait as the log and the API give it.

use std::cmp::Reverse;
use std::sync::Arc;

use schedmon_common::culprit::{Cause, Holder};
use schedmon_common::waits::slow::{Blame, SlowWait as Raw};
use schedmon_common::{Nanos, State};
use serde::Serialize;

use crate::groups::books::Books;
use crate::groups::{GroupId, Labels};
use crate::identity::Workload;
use crate::probe::waits::{KernelFrames, Moment, Task, Waker, name, seconds, state_name};
use crate::symbols::Stacks;

#[derive(Serialize)]
pub struct SlowWait {
    /// When it ended, or was seen to be still open.
    pub time: Moment,
    start: Moment,
    #[serde(flatten)]
    pub task: Task,
    process: String,
    #[serde(flatten)]
    workload: Arc<Workload>,
    pub group: GroupId,
    #[serde(serialize_with = "state_name")]
    pub state: State,
    #[serde(rename = "duration_seconds", serialize_with = "seconds")]
    pub length: Nanos,
    open: bool,
    lower_bound: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    waker: Option<Waker>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    culprits: Vec<Culprit>,
    #[serde(flatten)]
    stacks: Stacks,
}

#[derive(Serialize)]
pub struct Culprit {
    cause: &'static str,
    #[serde(serialize_with = "seconds")]
    seconds: Nanos,
    #[serde(flatten)]
    labels: Option<Arc<Labels>>,
}

impl SlowWait {
    /// Those of its thread, its process and its workload.
    pub fn names(&self) -> [&str; 7] {
        let Workload { cgroup, namespace, pod, container, unit } = &*self.workload;
        [&self.task.name, &self.process, cgroup, namespace, pod, container, unit]
            .map(String::as_str)
    }

    pub(super) fn new(
        raw: &Raw,
        group: GroupId,
        workload: Arc<Workload>,
        culprits: Vec<Culprit>,
        frames: &mut KernelFrames,
    ) -> Self {
        let mut waker = frames.waker(&raw.waking);
        let mut stacks = Stacks { kernel: frames.name(&raw.stack), user: Vec::new() };
        // Whoever reads the log or the API need not learn where the kernel was loaded.
        let wakers = waker.iter_mut().flat_map(|waker| &mut waker.stacks.kernel);
        stacks.kernel.iter_mut().chain(wakers).for_each(|frame| frame.address = 0);
        let time = Moment::at(raw.start + raw.length);
        Self {
            time,
            start: time.moved_to(raw.start),
            task: Task { tid: raw.who.tid, pid: raw.who.pid, name: name(&raw.who.thread) },
            process: name(&raw.who.process),
            workload,
            group,
            state: State::from_index(raw.state as u8),
            length: raw.length,
            open: raw.flags & Raw::OPEN != 0,
            lower_bound: raw.flags & Raw::PREDATES != 0,
            waker,
            culprits,
            stacks,
        }
    }
}

fn samples(raw: &Raw) -> impl Iterator<Item = &Blame> {
    raw.culprits.as_flattened().iter().filter(|sample| sample.length > 0)
}

pub(super) fn has_unseen_culprit(raw: &Raw, books: &Books) -> bool {
    let is_a_task = |holder: &Holder| ![Holder::UNKNOWN, Holder::IDLE].contains(holder);
    samples(raw).any(|Blame { holder, .. }| is_a_task(holder) && books.labels(holder.tag).is_none())
}

/// Of a run-queue wait, the worst first. They add up to the wait.
pub(super) fn culprits(raw: &Raw, books: &Books) -> Vec<Culprit> {
    if !State::from_index(raw.state as u8).is_runqueue() {
        return Vec::new();
    }
    let sampled: Nanos = samples(raw).map(|sample| sample.length).sum();
    let rest = Blame { holder: Holder::UNKNOWN, length: raw.length.saturating_sub(sampled) };
    let mut culprits: Vec<Culprit> = Vec::new();
    for Blame { holder, length } in samples(raw).chain([&rest]).filter(|part| part.length > 0) {
        let cause = Cause::name(holder.cause_for(&raw.victim));
        let labels = books.labels(holder.tag);
        match culprits.iter_mut().find(|known| known.cause == cause && known.labels == labels) {
            Some(known) => known.seconds += length,
            None => culprits.push(Culprit { cause, seconds: *length, labels }),
        }
    }
    culprits.sort_by_key(|culprit| Reverse(culprit.seconds));
    culprits
}
