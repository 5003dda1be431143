//! Puts a wait together from the records that the kernel sends about it.
//!
//! They come in this order: the waker's user stack, the wait, and once the thread runs again, its
//! own user stack. Either stack may never come.

use std::mem;
use std::num::NonZeroUsize;

use lru::LruCache;
use rustc_hash::FxHashMap;
use schedmon_common::waits::traced::{self, OpenWait, Span, StackHead};
use schedmon_common::wakeup::WakeKind;
use schedmon_common::{Nanos, State, ThreadId};

use super::user_frames::UserFrames;
use crate::model::{Frame, Moment, Stacks, Switch, Timeline, Wait, Waker, WakerContext, task_name};
use crate::probe::waits::Tracer;

/// A waker's stack is needed until its wakee runs.
const MAX_WAKER_STACKS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// A wait whose thread has not run for this long is printed without its user stack.
const STACK_TIMEOUT: Nanos = 5_000_000_000;

pub struct TracedWait {
    pub wait: Wait,
    /// The key is the same while the wait is open and once it has ended.
    pub key: (ThreadId, Nanos),
    /// A stack that was asked for could not be had.
    pub lacks_stack: bool,
    /// What the wakeup was to the thread, and whether it slept on the server's end of a socket.
    pub direction: WakeKind,
    pub is_serving: bool,
}

impl TracedWait {
    fn set_user_stack(&mut self, stack: Vec<Frame>) {
        self.lacks_stack |= stack.is_empty();
        self.wait.stacks.user = stack;
    }
}

pub struct WaitAssembler {
    /// This is `None` when stacks are off.
    user_frames: Option<UserFrames>,
    /// The wakers' user stacks are kept by wakee, each with the ticket that ties it to its wait.
    waker_stacks: LruCache<ThreadId, (u64, Vec<Frame>)>,
    /// These waits still lack their user stack. A thread may have a sleep and the run-queue wait
    /// after it here, which share one stack and its ticket.
    awaiting_stack: FxHashMap<ThreadId, (u64, Vec<TracedWait>)>,
    ready: Vec<TracedWait>,
}

impl WaitAssembler {
    pub fn new(user_frames: Option<UserFrames>) -> Self {
        Self {
            user_frames,
            waker_stacks: LruCache::new(MAX_WAKER_STACKS),
            awaiting_stack: FxHashMap::default(),
            ready: Vec::new(),
        }
    }

    pub fn add_wait(&mut self, tracer: &mut Tracer, raw: &traced::Wait) {
        let wait = self.name(tracer, raw, false);
        if raw.ticket == 0 {
            return self.ready.push(wait);
        }
        let (ticket, awaiting_stack) = self.awaiting_stack.entry(raw.thread).or_default();
        if mem::replace(ticket, raw.ticket) != raw.ticket {
            self.ready.extend(with_user_stack(mem::take(awaiting_stack), &[]));
        }
        awaiting_stack.push(wait);
    }

    pub fn add_user_stack(&mut self, head: &StackHead, memory: &[u8]) {
        let Some(user_frames) = &mut self.user_frames else { return };
        if head.of_waker != 0 {
            self.waker_stacks
                .put(head.thread, (head.ticket, user_frames.name(head, memory, head.time)));
        } else if let Some((ticket, waits)) = self.awaiting_stack.remove(&head.thread) {
            let since = waits.first().map_or(head.time, |first| first.wait.start.monotonic);
            let stack =
                if ticket == head.ticket { user_frames.name(head, memory, since) } else { vec![] };
            self.ready.extend(with_user_stack(waits, &stack));
        }
    }

    /// Everything that the kernel sent before `time` has been added.
    pub fn caught_up(&mut self, time: Moment) {
        let Some(user_frames) = &mut self.user_frames else { return };
        user_frames.advance_to(time.monotonic);
        // A ticket is the time at which the wait ended.
        let overdue = self
            .awaiting_stack
            .extract_if(|_, (ticket, _)| *ticket + STACK_TIMEOUT < time.monotonic);
        self.ready.extend(overdue.flat_map(|(_, (_, waits))| with_user_stack(waits, &[])));
    }

    pub fn take_ready(&mut self) -> Vec<TracedWait> {
        mem::take(&mut self.ready)
    }

    pub fn take_all(&mut self) -> Vec<TracedWait> {
        let awaiting_stack =
            self.awaiting_stack.drain().flat_map(|(_, (_, waits))| with_user_stack(waits, &[]));
        self.ready.drain(..).chain(awaiting_stack).collect()
    }

    pub fn name_open(&mut self, tracer: &mut Tracer, open: &OpenWait) -> TracedWait {
        let mut traced = self.name(tracer, &open.wait, true);
        if let Some(user_frames) = &mut self.user_frames
            && !open.wait.span.has(Span::KERNEL_THREAD)
        {
            let (pid, since) = (open.wait.span.pid, open.wait.start);
            traced.set_user_stack(user_frames.name_in_place(pid, &open.registers, since));
        }
        traced
    }

    fn name(&mut self, tracer: &mut Tracer, raw: &traced::Wait, open: bool) -> TracedWait {
        let (span, start) = (&raw.span, Moment::at(raw.start));
        let switch = |switch: &traced::Switch| {
            let (time, cpu) = (start.moved_to(switch.time), switch.cpu as u32);
            (switch.time != 0).then(|| Switch { time, cpu, other: switch.other.into() })
        };
        let woken_at = match span.state() {
            State::Woken if !span.has(Span::PREDATES) => Some(start),
            // A sleep that a switch-in ended has lost its wakeup.
            state if state.is_asleep() && !open && raw.switch_in.time == 0 => {
                Some(start.moved_to(raw.start + span.length))
            }
            _ => None,
        };
        let timeline = Timeline {
            switch_out: switch(&raw.switch_out),
            wakeup: woken_at,
            switch_in: switch(&raw.switch_in),
            throttled: span.throttled,
        };
        let wait = Wait {
            process: Some(task_name(&span.identity.process)),
            reason: span.state().has_reasons().then(|| span.reason()),
            lower_bound: span.has(Span::PREDATES),
            open,
            waker: woken_at.and_then(|_| self.waker(tracer, raw)),
            timeline: Some(timeline),
            stacks: Stacks { kernel: tracer.frames.name(&raw.stack), user: Vec::new() },
            ..Wait::new(span.into(), span.state(), start, span.length)
        };
        let wants_stack = open || self.user_frames.is_some();
        TracedWait {
            key: raw.key(),
            direction: WakeKind::from_index(raw.waking.direction as u8),
            is_serving: span.has(Span::SERVING),
            lacks_stack: wants_stack && wait.stacks.kernel.is_empty(),
            wait,
        }
    }

    fn waker(&mut self, tracer: &mut Tracer, raw: &traced::Wait) -> Option<Waker> {
        let mut waker = tracer.frames.waker(&raw.waking)?;
        if let WakerContext::Task(_) = waker.context
            && let Some((ticket, stack)) = self.waker_stacks.get(&raw.thread)
            && *ticket == raw.waking.time
        {
            waker.stacks.user.clone_from(stack);
        }
        Some(waker)
    }
}

fn with_user_stack(mut waits: Vec<TracedWait>, stack: &[Frame]) -> Vec<TracedWait> {
    for wait in &mut waits {
        wait.set_user_stack(stack.to_vec());
    }
    waits
}
