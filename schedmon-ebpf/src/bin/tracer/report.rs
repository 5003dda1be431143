//! What becomes of an interval: a count in a tally, and if it was long, a record of its own.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use schedmon_common::ledger::Interval;
use schedmon_common::waits::traced::{Loss, Span, Wait};
use schedmon_common::{Nanos, Reason, State};
use schedmon_ebpf::cgroup::Cgroup;
use schedmon_ebpf::iter::TaskIter;
use schedmon_ebpf::kernel::{self, Task};
use schedmon_ebpf::{reason, throttle, waits};

use crate::maps::{self, RECORDS, Record, SPANS, WAITS};
use crate::{is_reported, seen, selection, sockets, user_stack};

/// `previous` is who had the CPU, when a switch-in ends the interval.
#[inline]
pub fn finished(task: Task, record: &mut Record, interval: &Interval, previous: Option<Task>) {
    let mut flags = core::mem::take(&mut record.flags);
    if interval.missed_event {
        // The first state of a thread that predates tracing was only looked at, so it is no loss.
        if flags != Span::PREDATES {
            maps::count(Loss::MissedEvent);
        }
        return;
    }
    if !is_reported(interval.state) {
        return;
    }
    match selection::verdict(task, record) {
        Some(false) => return,
        Some(true) if flags == Span::PREDATES => {}
        Some(true) => add_to_tallies(interval, record.throttled),
        None => {
            flags |= Span::SELECTION_PENDING;
            publish_cgroup(task, record);
        }
    }
    if flags & Span::SELECTION_PENDING != 0 || setting!(per_thread) != 0 {
        send_span(task, record, interval, flags);
    }
    if interval.state != State::Running && interval.length >= setting!(threshold) {
        send_wait(task, record, interval, flags, previous);
    }
}

#[inline]
fn throttled(record: &Record, interval: &Interval) -> Nanos {
    if interval.state.is_runqueue() { record.throttled.min(interval.length) } else { 0 }
}

#[inline]
fn add_to_tallies(interval: &Interval, throttled: Nanos) {
    let [throttled, rest] = interval.split_throttled(throttled);
    throttled.inspect(|part| add_to_tally(part.state, part.length));
    rest.inspect(|part| add_to_tally(part.state, part.length));
}

#[inline(never)]
fn add_to_tally(state: State, length: Nanos) {
    if let Some(tally) = maps::tally(state) {
        tally.add(length);
    }
}

#[inline]
fn publish_cgroup(task: Task, record: &Record) {
    if record.exiting == 0 {
        Cgroup::of(task).publish();
    }
}

#[inline(never)]
fn describe(task: Task, record: &Record, interval: &Interval, flags: u32, span: &mut Span) {
    span.identity = selection::identity(task, record);
    [span.tid, span.pid] =
        if record.exiting == 0 { [task.tid(), task.pid()] } else { record.last_ids };
    (span.length, span.throttled) = (interval.length, throttled(record, interval));
    (span.state, span.reason) = (interval.state as u16, interval.reason as u16);
    span.flags = flags | if task.is_kernel_thread() { Span::KERNEL_THREAD } else { 0 };
}

#[inline(never)]
fn send_span(task: Task, record: &Record, interval: &Interval, flags: u32) {
    let Some(mut entry) = SPANS.reserve(0) else { return maps::count(Loss::Span) };
    describe(task, record, interval, flags, waits::fill(&mut entry));
    entry.submit(BPF_RB_NO_WAKEUP.into());
}

#[inline(never)]
fn send_wait(
    task: Task,
    record: &mut Record,
    interval: &Interval,
    flags: u32,
    previous: Option<Task>,
) {
    let Some(mut entry) = WAITS.reserve(0) else { return maps::count(Loss::Wait) };
    let wait = waits::fill(&mut entry);
    explain(task, record, interval, flags, wait);
    if let Some(previous) = previous {
        wait.switch_in = seen(interval.end(), previous);
    }
    if setting!(stacks) != 0 {
        waits::kernel_stack(task, &mut wait.stack);
        user_stack::ask(task, record, interval.end());
    }
    wait.ticket = record.ticket;
    entry.submit(0);
}

/// Fills in what finished and open waits have in common, and empties the rest.
#[expect(
    clippy::inline_always,
    reason = "older kernels allow eight frames, and this path has them"
)]
#[inline(always)]
fn explain(task: Task, record: &Record, interval: &Interval, flags: u32, wait: &mut Wait) {
    describe(task, record, interval, flags, &mut wait.span);
    if interval.reason == Reason::Socket && sockets::is_serving(task) {
        wait.span.flags |= Span::SERVING;
    }
    (wait.thread, wait.start, wait.switch_out) = (record.id, interval.start, record.switch_out);
    (wait.switch_in.time, wait.stack.0[0], wait.ticket) = (0, 0, 0);
    waits::recall_waking(task, record.switched_in, &mut wait.waking);
}

/// The waits that are over the threshold and have not ended.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn open_waits(iter: &TaskIter) -> i32 {
    let Some(task) = iter.task() else { return 0 };
    let (Some(record), Some(open)) = (RECORDS.get(task), maps::open_wait()) else { return 0 };
    let now = kernel::now();
    let interval = record.ledger.open(now);
    let still_waits = task.present_state().is_some_and(|state| {
        state != State::Running && state.is_asleep() == interval.state.is_asleep()
    });
    if !still_waits
        || interval.state == State::Running
        || !is_reported(interval.state)
        || interval.length < setting!(threshold)
    {
        return 0;
    }
    publish_cgroup(task, record);
    explain(task, record, &interval, record.flags | Span::SELECTION_PENDING, &mut open.wait);
    if let Some(reason) = reason::corrected(task, &record.ledger, now) {
        open.wait.span.reason = reason as u16;
    }
    if interval.state.is_runqueue() {
        open.wait.span.throttled = throttle::so_far(task, &record.throttle, interval.start, now);
    }
    waits::kernel_stack(task, &mut open.wait.stack);
    user_stack::copy_registers(task, &mut open.registers);
    let _ = iter.write(open);
    0
}
