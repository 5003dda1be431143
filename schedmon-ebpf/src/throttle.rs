//! How much of a run-queue wait a CPU quota caused.
//!
//! No tracepoint marks a throttle. But each `cfs_rq` sums the time for which it or an ancestor was
//! throttled, so the answer is that sum's growth across the wait, with any open throttle included.

use aya_ebpf::helpers::bpf_probe_read_kernel;
use schedmon_common::Nanos;
use schedmon_common::layout::ABSENT;
use schedmon_common::record::Wait;

use crate::kernel::{Object, Task};
use crate::layout;

/// A way to read a kernel structure's fields.
trait Fields: Copy {
    fn word(self, offset: u32) -> u64;
    fn int(self, offset: u32) -> u32;
    fn follow(self, offset: u32) -> Self;
    fn address(self) -> u64;
}

impl Fields for Object {
    #[inline]
    fn word(self, offset: u32) -> u64 {
        self.field(offset)
    }
    #[inline]
    fn int(self, offset: u32) -> u32 {
        self.field(offset)
    }
    #[inline]
    fn follow(self, offset: u32) -> Self {
        self.field(offset)
    }
    #[inline]
    fn address(self) -> u64 {
        Object::address(self)
    }
}

/// A structure that the verifier has lost track of. Each read is a call, so it is for rare paths.
#[derive(Clone, Copy)]
struct Address(u64);

impl Fields for Address {
    #[inline]
    fn word(self, offset: u32) -> u64 {
        // SAFETY: the helper fails on a bad address, and any bits are a `u64`.
        unsafe { bpf_probe_read_kernel(self.0.wrapping_add(offset.into()) as *const u64) }
            .unwrap_or(0)
    }
    #[inline]
    fn int(self, offset: u32) -> u32 {
        self.word(offset) as u32
    }
    #[inline]
    fn follow(self, offset: u32) -> Self {
        Self(self.word(offset))
    }
    #[inline]
    fn address(self) -> u64 {
        self.0
    }
}

#[inline]
fn has_quotas() -> bool {
    layout!(cfs_rq_throttle_count) != ABSENT
}

#[inline]
fn cfs_rq_of(task: Task) -> Object {
    task.field(layout!(task_cfs_rq))
}

/// The run queue's clock that throttles are timed by. It stands still while the CPU is idle.
#[inline]
fn clock(cfs_rq: impl Fields) -> Nanos {
    let (rq, lag) = (cfs_rq.follow(layout!(cfs_rq_rq)), layout!(rq_throttle_clock_lag));
    rq.word(layout!(rq_throttle_clock)).wrapping_sub(if lag == ABSENT { 0 } else { rq.word(lag) })
}

/// When the open throttle began, if there is one.
#[inline]
fn open_since(cfs_rq: impl Fields) -> Option<Nanos> {
    if cfs_rq.int(layout!(cfs_rq_throttle_count)) == 0 {
        return None;
    }
    Some(cfs_rq.word(layout!(cfs_rq_throttled_since))).filter(|&since| since != 0)
}

/// All the time that `cfs_rq` has been throttled, when its run queue's clock reads `clock`.
#[inline]
fn throttled_time(cfs_rq: impl Fields, clock: Nanos) -> Nanos {
    let open = open_since(cfs_rq).map_or(0, |since| clock.saturating_sub(since));
    cfs_rq.word(layout!(cfs_rq_throttled_time)).wrapping_add(open)
}

#[inline]
fn snapshot(wait: &mut Wait, cfs_rq: impl Fields) {
    wait.cfs_rq = cfs_rq.address();
    wait.clock_at_start = clock(cfs_rq);
    wait.throttled_at_start = throttled_time(cfs_rq, wait.clock_at_start);
}

#[inline]
pub fn begin_wait(task: Task, wait: &mut Wait, now: Nanos) {
    (wait.throttled, wait.leg_start) = (0, now);
    if has_quotas() {
        snapshot(wait, cfs_rq_of(task));
    }
}

/// The throttled part of the open leg.
#[inline]
pub fn in_leg(task: Task, wait: &Wait, now: Nanos) -> Nanos {
    if !has_quotas() {
        return 0;
    }
    let length = now.saturating_sub(wait.leg_start);
    // A poll may find the CPU idle and its clock stale, so the clock is worked out instead.
    let clock = wait.clock_at_start.wrapping_add(length);
    let cfs_rq = cfs_rq_of(task);
    let total = if cfs_rq.address() == wait.cfs_rq {
        throttled_time(cfs_rq, clock)
    } else {
        throttled_time_at(wait.cfs_rq, clock)
    };
    let growth = total.wrapping_sub(wait.throttled_at_start) as i64;
    if growth <= 0 || task.is_real_time() { 0 } else { length.min(growth as Nanos) }
}

/// For a thread that has moved to another cgroup during its wait.
#[inline(never)]
fn throttled_time_at(cfs_rq: u64, clock: Nanos) -> Nanos {
    throttled_time(Address(cfs_rq), clock)
}

#[inline]
pub fn is_throttled(task: Task) -> bool {
    has_quotas() && open_since(cfs_rq_of(task)).is_some() && !task.is_real_time()
}

/// Goes on with the wait in the cgroup that the thread has just moved to. The leg itself goes on,
/// since the CPU is the same.
#[inline]
pub fn follow_to_cgroup(task: Task, wait: &mut Wait, now: Nanos) {
    if has_quotas() {
        let (so_far, length) = (in_leg(task, wait, now), now.saturating_sub(wait.leg_start));
        let (cfs_rq, clock) = (cfs_rq_of(task), wait.clock_at_start.wrapping_add(length));
        wait.cfs_rq = cfs_rq.address();
        wait.throttled_at_start = throttled_time(cfs_rq, clock).wrapping_sub(so_far);
    }
}

/// The thread still points at its old `cfs_rq`, so the new one is found through their task group.
/// `from` and `to` are the addresses of the two run queues, or 0 where unknown.
#[inline]
pub fn begin_leg_after_migration(
    task: Task,
    wait: &mut Wait,
    from: u64,
    (number, to): (u32, u64),
    now: Nanos,
) {
    wait.leg_start = now;
    if !has_quotas() {
        return;
    }
    let array = layout!(tg_cfs_rqs);
    let old = Address(wait.cfs_rq);
    let new = if array != ABSENT {
        let group = cfs_rq_of(task).follow(layout!(cfs_rq_tg));
        Address(group.word(array)).follow(number.wrapping_mul(8))
    } else if from != 0 && to != 0 {
        // All per-CPU data of two CPUs lies the same distance apart.
        Address(old.0.wrapping_sub(from).wrapping_add(to))
    } else {
        old
    };
    snapshot(wait, new);
}

/// The run queue that the thread is on. `None` on a kernel without group scheduling.
#[inline]
pub fn run_queue_of(task: Task) -> Option<Object> {
    (layout!(task_cfs_rq) != ABSENT).then(|| cfs_rq_of(task).follow(layout!(cfs_rq_rq)))
}

#[inline]
pub fn cpu_of(task: Task) -> Option<u32> {
    run_queue_of(task).map(|rq| rq.field(layout!(rq_cpu)))
}
