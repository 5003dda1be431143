//! The parts of a wait's record, in the form that people and JSON get them.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schedmon_common::waits::traced::Span;
use schedmon_common::waits::{self as raw, Waking};
use schedmon_common::{Comm, Nanos, Pid, State, Tid};
use serde::{Serialize, Serializer};

use crate::os::clock;
use crate::symbols::{Frame, Stacks};
use crate::text::{printable, until_nul};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Task {
    pub tid: Tid,
    pub pid: Pid,
    pub name: String,
}

impl Task {
    pub fn of(span: &Span) -> Self {
        Self { tid: span.tid, pid: span.pid, name: name(&span.identity.thread) }
    }
}

impl From<raw::Task> for Task {
    fn from(task: raw::Task) -> Self {
        Self { tid: task.tid, pid: task.pid, name: name(&task.name) }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {}", self.name, self.tid)
    }
}

pub fn name(comm: &Comm) -> String {
    printable(until_nul(comm)).into_owned()
}

/// An instant on the wall clock: local time for people, RFC 3339 in JSON.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub monotonic: Nanos,
    wall: Timestamp,
}

impl Moment {
    pub fn at(monotonic: Nanos) -> Self {
        let ago = Duration::from_nanos(clock::monotonic().saturating_sub(monotonic));
        Self { monotonic, wall: Timestamp::now() - ago }
    }

    pub fn now() -> Self {
        Self::at(clock::monotonic())
    }

    pub fn since(self, earlier: Self) -> Nanos {
        self.monotonic.saturating_sub(earlier.monotonic)
    }

    /// Another instant by the same reading of the two clocks, so that differences are exact.
    pub fn moved_to(self, monotonic: Nanos) -> Self {
        let by = jiff::SignedDuration::from_nanos(monotonic.wrapping_sub(self.monotonic) as i64);
        Self { monotonic, wall: self.wall + by }
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.6}", self.wall.to_zoned(TimeZone::system()).time())
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:.6}", self.wall))
    }
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde's signature")]
pub fn seconds<S: Serializer>(nanos: &Nanos, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(*nanos as f64 / 1e9)
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde's signature")]
pub fn state_name<S: Serializer>(state: &State, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(state.name())
}

#[derive(Debug, Serialize)]
pub struct Waker {
    #[serde(flatten)]
    pub context: Context,
    pub cpu: u32,
    #[serde(flatten)]
    pub stacks: Stacks,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "context", rename_all = "lowercase")]
pub enum Context {
    Task(Task),
    Interrupt { handler: String },
    Softirq { handler: String },
}

/// The functions that call interrupt handlers. The entry stubs would not do: a task also passes
/// through them when it takes a signal or is preempted on its way out.
const INTERRUPT_DISPATCHERS: [&str; 7] = [
    "__handle_irq_event_percpu",
    "handle_irq_event",
    "handle_percpu_devid_irq",
    "gic_handle_irq",
    "__common_interrupt",
    "__sysvec_",
    "__xen_pv_evtchn_do_upcall",
];
const SOFTIRQ_DISPATCHERS: [&str; 2] = ["handle_softirqs", "__do_softirq"];
/// What lies between the tracepoint and the program that took the stack.
const TRACING: [&str; 4] = ["bpf_", "__bpf_trace_", "__traceiter_", "[unknown]"];

impl Waker {
    /// The stack tells an interrupt from the task that it hit. `preempt_count` would too, but
    /// where it lives and what its bits mean both change from one kernel to the next.
    pub fn new(waking: &Waking, mut stack: Vec<Frame>) -> Self {
        let is_one_of = |frame: &Frame, starts: &[&str]| {
            starts.iter().any(|start| frame.name().starts_with(start))
        };
        stack.drain(..stack.iter().take_while(|frame| is_one_of(frame, &TRACING)).count());
        let dispatch = stack.array_windows().enumerate().find_map(|(depth, [handler, caller])| {
            let handler = || handler.name().to_owned();
            if is_one_of(caller, &SOFTIRQ_DISPATCHERS) {
                Some((depth + 1, Context::Softirq { handler: handler() }))
            } else {
                is_one_of(caller, &INTERRUPT_DISPATCHERS)
                    .then(|| (depth + 1, Context::Interrupt { handler: handler() }))
            }
        });
        let context = match dispatch {
            Some((depth, context)) => {
                // The frames further out belong to whatever was running.
                stack.truncate(depth + 1);
                context
            }
            None => Context::Task(waking.waker.into()),
        };
        Self { context, cpu: waking.cpu, stacks: Stacks { kernel: stack, user: Vec::new() } }
    }

    /// Without the thread's id, so that equal wakers fold together.
    pub fn name(&self) -> &str {
        match &self.context {
            Context::Task(task) => &task.name,
            Context::Interrupt { .. } => "[interrupt]",
            Context::Softirq { .. } => "[softirq]",
        }
    }
}

impl fmt::Display for Waker {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.context {
            Context::Task(task) => task.fmt(out),
            Context::Interrupt { handler } => write!(out, "an interrupt ({handler})"),
            Context::Softirq { handler } => write!(out, "a softirq ({handler})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    fn waker(functions: &str) -> Waker {
        let frame = |name| Frame::from_backtrace_text(1, format!("{name}+0x1/0x2").as_bytes());
        let mut waking = Waking::zeroed();
        waking.waker.name[..3].copy_from_slice(b"hit");
        Waker::new(&waking, functions.split(' ').map(frame).collect())
    }

    #[test]
    fn the_innermost_dispatcher_decides_and_the_interrupted_frames_go() {
        let nested = waker(
            "bpf_prog_1 bpf_trace_run1 try_to_wake_up nvme_irq __handle_irq_event_percpu \
             __common_interrupt net_rx_action handle_softirqs do_syscall_64",
        );
        assert_eq!(nested.to_string(), "an interrupt (nvme_irq)");
        let frames: Vec<_> = nested.stacks.kernel.iter().map(Frame::name).collect();
        assert_eq!(frames, ["try_to_wake_up", "nvme_irq", "__handle_irq_event_percpu"]);
        let soft = waker("try_to_wake_up net_rx_action __do_softirq common_interrupt");
        assert_eq!(soft.to_string(), "a softirq (net_rx_action)");
    }

    #[test]
    fn a_task_that_dies_on_its_way_out_of_an_interrupt_wakes_its_parent_itself() {
        let dying = waker(
            "try_to_wake_up do_exit get_signal irqentry_exit_to_user_mode \
             asm_sysvec_reschedule_ipi",
        );
        assert_eq!(dying.to_string(), "hit 0");
    }
}
