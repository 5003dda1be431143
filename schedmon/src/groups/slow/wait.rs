//! Turns the kernel's record of a slow wait, and what the log adds to it, into a [`Wait`].

use std::cmp::Reverse;
use std::sync::Arc;

use bytemuck::Zeroable;
use schedmon_common::waits::slow::SlowWait;
use schedmon_common::wakeup::{WakeKind, Wakeup};
use schedmon_common::{GroupHash, Nanos, Reason, State};

use crate::groups::GroupId;
use crate::groups::aggregator::Aggregator;
use crate::groups::log::{SlowDetails, WorstWait};
use crate::model::{Culprit, Moment, Stacks, Task, Wait, Waker, WakerContext, Workload, task_name};
use crate::probe::waits::KernelFrames;
use crate::schedule::timeline::Names;

/// A busy machine has many shorter waits in D, and each takes a search of the log.
const SHORTEST_FOLLOWED: Nanos = 5_000_000;

pub(super) struct RawWait {
    pub record: SlowWait,
    /// Only a wait for a CPU has them.
    pub details: Option<SlowDetails>,
}

impl RawWait {
    /// A wait that only the log has, so it has no stack. `None` when its thread is not known, or has
    /// left the group since.
    pub fn of_worst(worst: WorstWait, aggregator: &Aggregator) -> Option<Self> {
        let WorstWait { thread, group, state, reason, start, length, details } = worst;
        let identity = *aggregator.identity(thread).filter(|identity| identity.group == group)?;
        let (state, reason) = (state as u16, reason as u16);
        let record = SlowWait { identity, start, length, state, reason, ..SlowWait::zeroed() };
        Some(Self { record, details })
    }

    pub fn state(&self) -> State {
        State::from_index(self.record.state as u8)
    }

    pub fn end(&self) -> Nanos {
        self.record.start + self.record.length
    }

    /// Whether it names a group or a thread that has not reported yet.
    pub fn names_the_unknown(&self, aggregator: &Aggregator) -> bool {
        self.details.as_ref().is_some_and(|SlowDetails { holders, wakeup, .. }| {
            holders.keys().any(|&holder| holder.is_thread() && aggregator.labels(holder).is_none())
                || wakeup.is_some_and(|it| {
                    it.kind.is_by_task() && aggregator.identity(it.waker).is_none()
                })
        })
    }

    /// All but the stacks, which need no aggregator.
    pub fn describe(
        &self,
        group: GroupId,
        workload: Arc<Workload>,
        aggregator: &mut Aggregator,
    ) -> Wait {
        let SlowWait { identity, start, length, flags, .. } = &self.record;
        let task = Task::new(identity.tid, identity.pid, &identity.thread);
        let is_followed = self.state() == State::Blocked
            && flags & SlowWait::OPEN == 0
            && *length >= SHORTEST_FOLLOWED;
        let mut wait = Wait {
            chain: is_followed.then(|| aggregator.chain_of(identity.id, self.end())).flatten(),
            process: Some(task_name(&identity.process)),
            workload: Some(workload),
            group: Some(group.0),
            reason: self
                .state()
                .has_reasons()
                .then(|| Reason::from_index(self.record.reason as u8)),
            open: flags & SlowWait::OPEN != 0,
            lower_bound: flags & SlowWait::PREDATES != 0,
            ..Wait::new(task, self.state(), Moment::at(*start), *length)
        };
        add_details(&mut wait, identity.group, self.details.as_ref(), aggregator);
        wait
    }

    pub fn add_stacks(&self, wait: &mut Wait, frames: &mut KernelFrames) {
        wait.waker = wait.waker.take().or_else(|| frames.waker(&self.record.waking));
        wait.stacks.kernel = frames.name(&self.record.stack);
        // Whoever reads the log or the API need not learn where the kernel was loaded.
        let wakers = wait.waker.iter_mut().flat_map(|waker| &mut waker.stacks.kernel);
        wait.stacks.kernel.iter_mut().chain(wakers).for_each(|frame| frame.address = 0);
    }
}

/// Adds the CPU, the waker and the culprits to a wait of a thread in `group`.
pub fn add_details(
    wait: &mut Wait,
    group: GroupHash,
    details: Option<&SlowDetails>,
    names: &dyn Names,
) {
    wait.cpu = details.map(|details| details.cpu);
    wait.waker = details.and_then(|details| waker(&details.wakeup?, names));
    if !wait.state.is_runqueue() {
        return;
    }
    // Their times add up to the wait.
    let unknown = details.is_none().then_some((GroupHash::UNKNOWN, wait.length));
    let holders = details.iter().flat_map(|it| it.holders.iter().map(|(&a, &b)| (a, b)));
    let culprits = &mut wait.culprits;
    for (holder, length) in holders.chain(unknown) {
        let (cause, labels) = (Some(holder.cause_for(group)), names.labels(holder));
        match culprits.iter_mut().find(|known| known.cause == cause && known.labels == labels) {
            Some(known) => known.length += length,
            None => culprits.push(Culprit { cause, length, task: None, labels }),
        }
    }
    culprits.sort_by_key(|culprit| Reverse(culprit.length));
}

/// `None` where it is not known: the task that an interrupt may have hit is never named instead.
fn waker(wakeup: &Wakeup, names: &dyn Names) -> Option<Waker> {
    let context = match wakeup.kind {
        WakeKind::Unknown => return None,
        WakeKind::Interrupt => WakerContext::Interrupt { handler: None },
        WakeKind::Softirq => WakerContext::Softirq { handler: None },
        _ => WakerContext::Task(names.thread(wakeup.waker)?.task),
    };
    Some(Waker { context, cpu: wakeup.cpu, stacks: Stacks::default() })
}
