//! Turns the kernel's record of a slow wait, and what the log adds to it, into a [`Wait`].

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytemuck::Zeroable;
use schedmon_common::exchange::SHORTEST_WAIT;
use schedmon_common::waits::slow::SlowWait;
use schedmon_common::wakeup::{WakeKind, Wakeup};
use schedmon_common::{GroupHash, Nanos, Reason, State};

use crate::groups::GroupId;
use crate::groups::aggregator::Aggregator;
use crate::groups::log::{SlowDetails, WorstWait};
use crate::model::{Culprit, Moment, Stacks, Task, Wait, Waker, WakerContext, Workload, task_name};
use crate::probe::waits::KernelFrames;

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
        let details = self.details.as_ref();
        let is_followed = self.state() == State::Blocked
            && flags & SlowWait::OPEN == 0
            && *length >= SHORTEST_WAIT;
        Wait {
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
            cpu: details.map(|details| details.cpu),
            waker: details.and_then(|details| waker(&details.wakeup?, aggregator)),
            culprits: self.culprits(aggregator),
            ..Wait::new(task, self.state(), Moment::at(*start), *length)
        }
    }

    pub fn add_stacks(&self, wait: &mut Wait, frames: &mut KernelFrames) {
        wait.waker = wait.waker.take().or_else(|| frames.waker(&self.record.waking));
        wait.stacks.kernel = frames.name(&self.record.stack);
        // Whoever reads the log or the API need not learn where the kernel was loaded.
        let wakers = wait.waker.iter_mut().flat_map(|waker| &mut waker.stacks.kernel);
        wait.stacks.kernel.iter_mut().chain(wakers).for_each(|frame| frame.address = 0);
    }

    /// Who held the CPU during a run-queue wait, the worst first. Their times add up to the wait.
    fn culprits(&self, aggregator: &Aggregator) -> Vec<Culprit> {
        if !self.state().is_runqueue() {
            return Vec::new();
        }
        let unknown = [(GroupHash::UNKNOWN, self.record.length)];
        let holders = self.details.iter().flat_map(|it| it.holders.iter().map(|(&a, &b)| (a, b)));
        let mut culprits: Vec<Culprit> = Vec::new();
        for (holder, length) in
            holders.chain(unknown.into_iter().filter(|_| self.details.is_none()))
        {
            let cause = Some(holder.cause_for(self.record.identity.group));
            let labels = aggregator.labels(holder).into_iter().flat_map(|labels| labels.iter());
            let labels: BTreeMap<_, _> =
                labels.map(|(by, value)| (by.name(), value.into())).collect();
            match culprits.iter_mut().find(|known| known.cause == cause && known.labels == labels) {
                Some(known) => known.length += length,
                None => culprits.push(Culprit { cause, length, task: None, labels }),
            }
        }
        culprits.sort_by_key(|culprit| Reverse(culprit.length));
        culprits
    }
}

/// `None` where it is not known: the task that an interrupt may have hit is never named instead.
fn waker(wakeup: &Wakeup, aggregator: &Aggregator) -> Option<Waker> {
    let context = match wakeup.kind {
        WakeKind::Unknown => return None,
        WakeKind::Interrupt => WakerContext::Interrupt { handler: None },
        WakeKind::Softirq => WakerContext::Softirq { handler: None },
        _ => {
            let identity = aggregator.identity(wakeup.waker)?;
            WakerContext::Task(Task::new(identity.tid, identity.pid, &identity.thread))
        }
    };
    Some(Waker { context, cpu: wakeup.cpu, stacks: Stacks::default() })
}
