//! Turns the tasks and wakers in the kernel's records into those of the model.

use schedmon_common::waits::traced::Span;
use schedmon_common::waits::{self as raw, Waking};
use schedmon_common::wakeup::WakeKind;

use crate::model::{Frame, Stacks, Task, Waker, WakerContext};

impl From<&Span> for Task {
    fn from(span: &Span) -> Self {
        Self::new(span.tid, span.pid, &span.identity.thread)
    }
}

impl From<raw::Task> for Task {
    fn from(task: raw::Task) -> Self {
        Self::new(task.tid, task.pid, &task.name)
    }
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
/// These frames lie between the tracepoint and the program that took the stack.
const TRACING: [&str; 4] = ["bpf_", "__bpf_trace_", "__traceiter_", "[unknown]"];

impl Waker {
    /// The kernel side tells an interrupt from the task that it hit, and the stack names its
    /// handler. On a kernel that hides its `preempt_count`, the stack has to tell both.
    pub fn from_stack(waking: &Waking, mut stack: Vec<Frame>) -> Self {
        let is_one_of = |frame: &Frame, starts: &[&str]| {
            starts.iter().any(|start| frame.name().starts_with(start))
        };
        stack.drain(..stack.iter().take_while(|frame| is_one_of(frame, &TRACING)).count());
        let dispatch = stack.array_windows().enumerate().find_map(|(depth, [handler, caller])| {
            let handler = || Some(handler.name().to_owned());
            if is_one_of(caller, &SOFTIRQ_DISPATCHERS) {
                Some((depth + 1, WakerContext::Softirq { handler: handler() }))
            } else {
                is_one_of(caller, &INTERRUPT_DISPATCHERS)
                    .then(|| (depth + 1, WakerContext::Interrupt { handler: handler() }))
            }
        });
        let context = match dispatch {
            Some((depth, context)) => {
                // The frames further out belong to whatever was running.
                stack.truncate(depth + 1);
                context
            }
            None => match WakeKind::from_index(waking.kind as u8) {
                WakeKind::Interrupt => WakerContext::Interrupt { handler: None },
                WakeKind::Softirq => WakerContext::Softirq { handler: None },
                _ => WakerContext::Task(waking.waker.into()),
            },
        };
        Self { context, cpu: waking.cpu, stacks: Stacks { kernel: stack, user: Vec::new() } }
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
        Waker::from_stack(&waking, functions.split(' ').map(frame).collect())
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
