//! Sends the waits that are over their state's threshold, each with what explains it.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::{Array, RingBuf};
use aya_ebpf::helpers::generated::bpf_ringbuf_query;
use aya_ebpf::macros::{btf_map, btf_tracepoint};
use aya_ebpf::programs::BtfTracePointContext;
use schedmon_common::ledger::Interval;
use schedmon_common::record::{Loss, Record};
use schedmon_common::waits::Waking;
use schedmon_common::waits::slow::{
    Allowance, Blame, SAMPLES_LOG2, Samples, Settings, SlowWait, is_news,
};
use schedmon_common::{Nanos, State, Tid};
use schedmon_ebpf::kernel::{self, Task, read_once};
use schedmon_ebpf::throttle;
use schedmon_ebpf::waits::{self, value};

use crate::maps::{self, RECORDS};

const RING_BYTES: usize = 512 << 10;
const SLOTS: usize = 2048;

#[unsafe(no_mangle)]
// SAFETY: it is all integers.
static SLOW: Settings = unsafe { core::mem::zeroed() };

#[btf_map]
static SLOW_WAITS: RingBuf<SlowWait, RING_BYTES> = RingBuf::new();

/// By a hash of group and state. Those that collide share one, and a race costs a wait either way.
#[btf_map]
static ALLOWANCES: Array<Allowance, SLOTS> = Array::new();

/// By tid. One that another thread has taken over is ignored.
#[btf_map]
static LEGS: Array<Leg, SLOTS> = Array::new();

#[btf_map]
static POLLS: Array<Polls, 1> = Array::new();

/// The longest part of a run-queue wait that ended in a migration.
#[repr(C)]
struct Leg {
    tid: Tid,
    cpu: u32,
    end: Nanos,
    length: Nanos,
}

/// When the last poll began, and the one under way.
#[repr(C)]
struct Polls {
    previous: Nanos,
    current: Nanos,
    /// The iterator runs on a thread again when its buffer was full.
    last_tid: Tid,
}

#[inline]
fn threshold(state: State) -> Nanos {
    read_once(&SLOW.thresholds[state as usize])
}

/// For each wait that ends.
#[inline]
pub fn notice(task: Task, record: &Record, wait: &Interval) {
    if wait.length >= threshold(wait.state) {
        send(task, record, wait.start, wait.length, wait.state as u32);
    }
}

/// Before a queued thread migrates. A long wait often ends so, when another CPU falls idle.
#[inline]
pub fn notice_migration(task: Task, record: &Record, now: Nanos) {
    let length = now.saturating_sub(record.wait.leg_start);
    if length >= threshold(State::Woken) / 8
        && let (Some(leg), Some(cpu)) = (leg_of(task), throttle::cpu_of(task))
        && (length > leg.length || !leg.is_of(task, record.ledger.open(now).start))
    {
        *leg = Leg { tid: task.tid(), cpu, end: now, length };
    }
}

/// For each step of a poll, so that a thread in D is logged while it is stuck.
#[inline]
pub fn notice_stuck(task: Option<Task>) {
    let Some(polls) = value(POLLS.get_ptr_mut(0)) else { return };
    let Some(task) = task else {
        *polls = Polls { previous: polls.current, current: 0, last_tid: 0 };
        return;
    };
    if polls.current == 0 {
        polls.current = kernel::now();
    }
    if core::mem::replace(&mut polls.last_tid, task.tid()) != task.tid()
        && let Some(record) = record_in_d(task)
    {
        let (earlier, wait) =
            (record.ledger.open(polls.previous), record.ledger.open(polls.current));
        if wait.state.is_uninterruptible()
            && is_news(earlier.length, wait.length, threshold(wait.state))
        {
            send(task, record, wait.start, wait.length, wait.state as u32 | OPEN);
        }
    }
}

/// In the waker. Nearly every wakee is in S, and costs one load.
#[btf_tracepoint(function = "sched_waking")]
fn sched_waking(context: BtfTracePointContext) {
    let wakee = Task::argument(&context, 0);
    let Some(record) = record_in_d(wakee) else { return };
    let now = kernel::now();
    let wait = record.ledger.open(now);
    if Waking::is_wanted(wait.length, threshold(wait.state))
        && allowance(record, wait.state, wait.length, now).is_some()
    {
        waits::note_waking(&context, wakee, now);
    }
}

#[inline]
fn record_in_d(task: Task) -> Option<&'static mut Record> {
    (State::off_cpu(task.state_bits()) == Some(State::Blocked)).then(|| RECORDS.get(task))?
}

/// The allowance of the thread's group, if it covers such a wait.
#[inline]
fn allowance(
    record: &Record,
    state: State,
    length: Nanos,
    now: Nanos,
) -> Option<&'static mut Allowance> {
    let slot = (record.who.tag.0 as u32 ^ state as u32) % SLOTS as u32;
    value(ALLOWANCES.get_ptr_mut(slot))
        .filter(|allowance| allowance.covers(length, now, read_once(&SLOW.burst)))
}

/// Joins the state in one argument, since a function takes five and the hot path passes no pointer
/// to its own stack.
const OPEN: u32 = 1 << 8;

#[inline(never)]
fn send(task: Task, record: &Record, start: Nanos, length: Nanos, how: u32) {
    let (state, end) = (State::from_index(how as u8), start + length);
    let Some(allowance) = allowance(record, state, length, end) else {
        return maps::count(Loss::SlowWaitLimit);
    };
    let Some(mut entry) = SLOW_WAITS.reserve(0) else {
        return maps::count(Loss::SlowWaitRingFull);
    };
    allowance.spend(length, end);
    let wait = waits::fill(&mut entry);
    waits::copy(wait, core::ptr::null());
    (wait.who, wait.start, wait.length, wait.state) = (record.who, start, length, state as u32);
    wait.victim = record.holder;
    if record.version <= 1 {
        wait.flags = SlowWait::PREDATES;
    }
    if how & OPEN != 0 {
        wait.flags |= SlowWait::OPEN;
    } else if state.is_runqueue() {
        blame(task, record, wait);
    } else if state.is_asleep() {
        waits::recall_waking(task, start, &mut wait.waking);
    }
    waits::kernel_stack(task, &mut wait.stack);
    // SAFETY: `SLOW_WAITS` is a ring buffer.
    let waiting = unsafe {
        bpf_ringbuf_query((&raw const SLOW_WAITS).cast_mut().cast(), BPF_RB_AVAIL_DATA.into())
    };
    let urgent = waiting >= RING_BYTES as u64 / 4;
    entry.submit(if urgent { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into());
}

#[inline]
fn blame(task: Task, record: &Record, wait: &mut SlowWait) {
    let end = wait.start + wait.length;
    let here = end.saturating_sub(record.wait.leg_start).min(wait.length);
    sample(kernel::this_cpu(), end, here, &mut wait.culprits[0]);
    if let Some(leg) = leg_of(task).filter(|leg| leg.is_of(task, wait.start)) {
        sample(leg.cpu, leg.end, leg.length.min(wait.length - here), &mut wait.culprits[1]);
    }
}

/// Another CPU's history is read without its lock. At worst, a sample names the next holder.
#[inline(never)]
fn sample(cpu: u32, end: Nanos, length: Nanos, samples: &mut Samples) {
    let Some(cpu) = maps::cpu(cpu) else { return };
    let mut samples = samples.iter_mut();
    cpu.history.share(end, length, SAMPLES_LOG2, |holder, length| {
        if let Some(sample) = samples.next() {
            *sample = Blame { holder, length };
        }
    });
}

#[inline]
fn leg_of(task: Task) -> Option<&'static mut Leg> {
    value(LEGS.get_ptr_mut(task.tid() % SLOTS as Tid))
}

impl Leg {
    #[inline]
    fn is_of(&self, task: Task, wait_start: Nanos) -> bool {
        self.tid == task.tid() && self.end > wait_start
    }
}
