//! Sends the waits that are over their state's threshold, each with what explains it.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::{Array, RingBuf};
use aya_ebpf::helpers::generated::bpf_ringbuf_query;
use aya_ebpf::macros::btf_map;
use aya_ebpf::programs::BtfTracePointContext;
use schedmon_common::ledger::Interval;
use schedmon_common::log::{Flag, Length, Record};
use schedmon_common::loss::Loss;
use schedmon_common::slot::Slot;
use schedmon_common::waits::Waking;
use schedmon_common::waits::slow::{Settings, SlowWait, SlowWaitRateLimit, age_has_doubled};
use schedmon_common::wakeup::WakeKind;
use schedmon_common::{Nanos, State, Tid, unlikely};
use schedmon_ebpf::kernel::{self, Task, read_once};
use schedmon_ebpf::waits::{self, value};

use crate::{losses, slots};

const RING_BYTES: usize = 512 << 10;
const LIMITS: usize = 2048;

#[unsafe(no_mangle)]
// SAFETY: it is all integers.
static SLOW: Settings = unsafe { core::mem::zeroed() };

#[btf_map]
static SLOW_WAITS: RingBuf<SlowWait, RING_BYTES> = RingBuf::new();

/// By a hash of group and state. Those that collide share one, and a race costs a wait either way.
#[btf_map]
static RATE_LIMITS: Array<SlowWaitRateLimit, LIMITS> = Array::new();

#[btf_map]
static POLLS: Array<Polls, 1> = Array::new();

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

#[inline(always)]
pub fn is_slow(interval: &Interval) -> bool {
    unlikely!(interval.length, >=, threshold(interval.state))
}

/// Whether a slow wait is one too many for its group, which it then counts. On an overloaded machine
/// most are, and they stay on the usual path.
#[inline(always)]
pub fn is_past_limit(slot: &Slot, wait: &Interval) -> bool {
    let is_past = rate_limit(slot, wait.state, false, wait.length, wait.end()).is_none();
    if is_past {
        losses::count(Loss::SlowWaitLimit);
    }
    is_past
}

#[inline]
pub fn on_wakeup(task: Task, slot: &Slot, sleep: &Interval) {
    if is_slow(sleep) {
        // It is rounded as the slot's longest is, so that the two can be matched.
        send(task, slot, sleep.start, Length::new(sleep.length).nanos(), kind_of(sleep));
    }
}

/// `record` has the wait's parts.
#[inline(always)]
pub fn on_switch_in(task: Task, slot: &Slot, wait: &Interval, record: &mut Record) {
    if wait.length >= threshold(State::Woken).min(threshold(State::Throttled))
        && !wait.missed_event
        && send_parts(task, slot, record.time() - wait.length, record)
    {
        record.mark(Flag::Slow);
    }
}

/// It is true when the part that has culprits was sent.
#[cold]
#[inline(never)]
fn send_parts(task: Task, slot: &Slot, start: Nanos, record: &Record) -> bool {
    if let Some((state, length)) = record.throttled()
        && length >= threshold(state)
    {
        send(task, slot, start, length, state as u32);
    }
    record.wait().is_some_and(|(state, length)| {
        length >= threshold(state) && send(task, slot, record.time() - length, length, state as u32)
    })
}

/// For each thread of a poll, so that one in D is logged while it is stuck.
#[inline]
pub fn on_poll(task: Task, slot: &Slot) {
    let Some(polls) = value(POLLS.get_ptr_mut(0)) else { return };
    if polls.current == 0 {
        polls.current = kernel::now();
    }
    if core::mem::replace(&mut polls.last_tid, task.host_tid()) != task.host_tid() && is_in_d(task)
    {
        let ledger = slot.present_ledger();
        let (earlier, wait) = (ledger.open(polls.previous), ledger.open(polls.current));
        if wait.state.is_uninterruptible()
            && age_has_doubled(earlier.length, wait.length, threshold(wait.state))
        {
            send(task, slot, wait.start, wait.length, kind_of(&wait) | OPEN);
        }
    }
}

#[inline]
pub fn on_end_of_poll() {
    if let Some(polls) = value(POLLS.get_ptr_mut(0)) {
        *polls = Polls { previous: polls.current, current: 0, last_tid: 0 };
    }
}

/// In the waker, whose stack explains a long wait in D. Nearly every wakee is in S.
#[inline]
pub fn on_waking(context: &BtfTracePointContext, wakee: Task) {
    let Some(slot) = is_in_d(wakee).then(|| slots::find(wakee)).flatten() else { return };
    let now = kernel::now();
    let wait = slot.present_ledger().open(now);
    if Waking::is_wanted(wait.length, threshold(wait.state))
        && rate_limit(slot, wait.state, false, wait.length, now).is_some()
    {
        waits::note_waking(context, wakee, now, WakeKind::Unknown as u8);
    }
}

#[inline]
fn is_in_d(task: Task) -> bool {
    let bits = task.state_bits();
    unlikely!(bits & 1, ==, 0) && State::off_cpu(bits) == Some(State::Blocked)
}

/// The rate limit of the thread's group, if it lets such a wait pass. Open waits have limits of
/// their own, or a wait that a poll has sent could use up the room for its own end.
#[inline(always)]
fn rate_limit(
    slot: &Slot,
    state: State,
    is_open: bool,
    length: Nanos,
    now: Nanos,
) -> Option<&'static mut SlowWaitRateLimit> {
    let kind = state as u32 + u32::from(is_open) * State::COUNT as u32;
    let index = (slot.identity.group.0 as u32 ^ kind) % LIMITS as u32;
    value(RATE_LIMITS.get_ptr_mut(index))
        .filter(|limit| limit.covers(length, now, read_once(&SLOW.burst)))
}

/// It shares an argument with the state and the reason, since a function takes at most five.
const OPEN: u32 = 1 << 16;

#[inline]
fn kind_of(sleep: &Interval) -> u32 {
    sleep.state as u32 | (sleep.reason as u32) << 8
}

#[inline(never)]
fn send(task: Task, slot: &Slot, start: Nanos, length: Nanos, how: u32) -> bool {
    let (state, end) = (State::from_index(how as u8), start + length);
    let Some(limit) = rate_limit(slot, state, how & OPEN != 0, length, end) else {
        losses::count(Loss::SlowWaitLimit);
        return false;
    };
    let Some(mut entry) = SLOW_WAITS.reserve(0) else {
        losses::count(Loss::SlowWaitRingFull);
        return false;
    };
    limit.spend(length, end);
    let wait = waits::fill(&mut entry);
    waits::copy(wait, core::ptr::null());
    (wait.identity, wait.start, wait.length) = (slot.identity, start, length);
    wait.identity.group = crate::identity::rehash(&wait.identity);
    (wait.state, wait.reason) = (state as u16, u16::from((how >> 8) as u8));
    // A start that was worked out from a rounded length is late by less than a millionth of it.
    if slot.adopted != 0 && start <= slot.born + (length >> 20) {
        wait.flags = SlowWait::PREDATES;
    }
    if how & OPEN != 0 {
        wait.flags |= SlowWait::OPEN;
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
    true
}
