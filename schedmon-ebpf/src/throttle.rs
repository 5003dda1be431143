//! How much of a run-queue wait a CPU quota caused.
//!
//! No tracepoint marks a throttle. But each `cfs_rq` sums the time for which it or an ancestor was
//! throttled, so the answer is that sum's growth across the wait, with any open throttle included.
//!
//! A wait can change its `cfs_rq` in two ways. A migration has a tracepoint for each thread. A move
//! to another cgroup has one for the whole process, so it notes where the new cgroup's sums stood,
//! and each thread finds that note when its wait is next measured.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use schedmon_common::layout::ABSENT;
use schedmon_common::slot::ThrottleMark;
use schedmon_common::{Nanos, elapsed, unlikely};

use crate::global::argument;
use crate::kernel::{Address, Object, Offset, Task, as_number};
use crate::waits::value;
use crate::{layout, offset};

const MOVES_LOG2: u32 = 11;
/// On a larger machine, a move is noted for this many CPUs.
const MAX_CPUS: u32 = 512;

/// The address of each CPU's `struct rq`. User space sizes it.
#[btf_map]
static RUN_QUEUES: Array<u64, 1> = Array::new();

/// By a hash of the `cfs_rq`'s address. A note that another has replaced is ignored.
#[btf_map]
static MOVES: Array<Move, { 1 << MOVES_LOG2 }> = Array::new();

/// The last time that tasks were moved into a `cfs_rq`'s cgroup.
#[repr(C)]
struct Move {
    cfs_rq: u64,
    time: Nanos,
    throttled_time: Nanos,
}

/// A way to read a kernel structure's fields.
trait Fields: Copy {
    fn field<T: Copy>(self, offset: impl Offset) -> T;
    fn address(self) -> u64;
}

impl Fields for Object {
    #[inline]
    fn field<T: Copy>(self, offset: impl Offset) -> T {
        self.field(offset)
    }
    #[inline]
    fn address(self) -> u64 {
        self.address()
    }
}

impl Fields for Address {
    #[inline]
    fn field<T: Copy>(self, offset: impl Offset) -> T {
        self.field(offset)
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
    task.field(offset!(task_cfs_rq))
}

/// The run queue's clock that throttles are timed by. It stands still while the CPU is idle.
#[inline]
fn clock<F: Fields>(cfs_rq: F) -> Nanos {
    let (rq, lag) = (cfs_rq.field::<F>(offset!(cfs_rq_rq)), layout!(rq_throttle_clock_lag));
    rq.field::<u64>(offset!(rq_throttle_clock)).wrapping_sub(if lag == ABSENT {
        0
    } else {
        rq.field(lag)
    })
}

/// When the open throttle began, if there is one.
#[inline]
fn open_since(cfs_rq: impl Fields) -> Option<Nanos> {
    if unlikely!(cfs_rq.field::<u32>(offset!(cfs_rq_throttle_count)), !=, 0) {
        return Some(cfs_rq.field::<u64>(offset!(cfs_rq_throttled_since)))
            .filter(|&since| since != 0);
    }
    None
}

/// All the time that `cfs_rq` has been throttled, when its run queue's clock reads `clock`.
#[inline]
fn throttled_time(cfs_rq: impl Fields, clock: Nanos) -> Nanos {
    let open = open_since(cfs_rq).map_or(0, |since| elapsed(since, clock));
    cfs_rq.field::<u64>(offset!(cfs_rq_throttled_time)).wrapping_add(open)
}

#[inline]
fn mark_of(cfs_rq: impl Fields, now: Nanos) -> ThrottleMark {
    let clock = clock(cfs_rq);
    ThrottleMark {
        cfs_rq: cfs_rq.address(),
        throttled_time: throttled_time(cfs_rq, clock),
        clock_offset: clock.wrapping_sub(now),
    }
}

/// How far a sum has grown, within what the time allows.
#[inline]
fn growth(from: Nanos, to: Nanos, at_most: Nanos) -> Nanos {
    (to.wrapping_sub(from) as i64).max(0).cast_unsigned().min(at_most)
}

#[inline]
pub fn begin_wait(task: Task, mark: &mut ThrottleMark, now: Nanos) {
    if has_quotas() {
        *mark = mark_of(cfs_rq_of(task), now);
    }
}

/// A quick look that is false for nearly every wait: nothing was throttled since its start.
#[inline]
pub fn has_changed(task: Task, mark: &ThrottleMark) -> bool {
    if layout!(cfs_rq_throttled_time) == ABSENT {
        return false;
    }
    let cfs_rq = cfs_rq_of(task);
    unlikely!(cfs_rq.address(), !=, mark.cfs_rq)
        || unlikely!(cfs_rq.field::<u64>(offset!(cfs_rq_throttled_time)), !=, mark.throttled_time)
        || unlikely!(cfs_rq.field::<u32>(offset!(cfs_rq_throttle_count)), !=, 0)
}

/// The throttled part of a wait that began at `start`.
#[inline]
pub fn so_far(task: Task, mark: &ThrottleMark, start: Nanos, now: Nanos) -> Nanos {
    if !has_quotas() {
        return 0;
    }
    let cfs_rq = cfs_rq_of(task);
    let throttled = if cfs_rq.address() == mark.cfs_rq {
        // A poll may find the CPU idle and its clock stale, so the clock is worked out instead.
        let total = throttled_time(cfs_rq, now.wrapping_add(mark.clock_offset));
        growth(mark.throttled_time, total, elapsed(start, now))
    } else {
        across_move(as_number(cfs_rq.address()), mark, start, now)
    };
    if throttled == 0 || task.is_real_time() { 0 } else { throttled }
}

/// The same for a thread that has moved to another cgroup during its wait.
#[cold]
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn across_move(
    cfs_rq: u64,
    mark: *const ThrottleMark,
    start: Nanos,
    now: Nanos,
) -> Nanos {
    let Some(mark) = argument(mark.cast_mut()) else { return 0 };
    let cfs_rq = Address(cfs_rq);
    let total = throttled_time(cfs_rq, now.wrapping_add(mark.clock_offset));
    // With no note, the move is still under way, and the whole wait was in the old cgroup.
    let (moved, after) = match last_move(cfs_rq.address()) {
        Some(last) if last.cfs_rq == cfs_rq.address() && (start..now).contains(&last.time) => {
            (last.time, growth(last.throttled_time, total, now - last.time))
        }
        _ => (now, 0),
    };
    let total = throttled_time(Address(mark.cfs_rq), moved.wrapping_add(mark.clock_offset));
    growth(mark.throttled_time, total, moved.saturating_sub(start)) + after
}

#[inline]
fn last_move(cfs_rq: u64) -> Option<&'static mut Move> {
    let hash = cfs_rq.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - MOVES_LOG2);
    value(MOVES.get_ptr_mut(hash as u32))
}

#[inline]
pub fn is_throttled(task: Task) -> bool {
    has_quotas() && open_since(cfs_rq_of(task)).is_some() && !task.is_real_time()
}

/// At `cgroup_attach_task`. Its other threads may be waiting on any CPU.
#[inline]
pub fn note_move(task: Task, now: Nanos) {
    if !has_quotas() {
        return;
    }
    let cfs_rqs = PerCpu::of(task);
    note_move_on(&cfs_rqs, task.cpu(), now);
    if task.has_siblings() {
        for cpu in 0..layout!(possible_cpus).min(MAX_CPUS) {
            note_move_on(&cfs_rqs, cpu, now);
        }
    }
}

#[inline(never)]
fn note_move_on(cfs_rqs: &PerCpu, cpu: u32, now: Nanos) {
    if let Some(cfs_rq) = cfs_rqs.on(cpu)
        && let Some(last) = last_move(cfs_rq.0)
    {
        let ThrottleMark { cfs_rq, throttled_time, .. } = mark_of(cfs_rq, now);
        *last = Move { cfs_rq, time: now, throttled_time };
    }
}

/// At `sched_migrate_task`, for a wait that began at `start`.
#[inline]
pub fn follow_to_cpu(task: Task, mark: &mut ThrottleMark, cpu: u32, start: Nanos, now: Nanos) {
    if has_quotas()
        && let Some(cfs_rq) = PerCpu::of(task).on(cpu)
    {
        let before = so_far(task, mark, start, now);
        *mark = mark_of(cfs_rq, now);
        mark.throttled_time = mark.throttled_time.wrapping_sub(before);
    }
}

/// A task group's `cfs_rq` on each CPU.
struct PerCpu {
    /// The address of its array of them. Where they are per-CPU data instead, it is their distance
    /// from the run queues, as all per-CPU data of two CPUs lies the same distance apart.
    place: u64,
}

impl PerCpu {
    #[inline]
    fn of(task: Task) -> Self {
        let (cfs_rq, array) = (cfs_rq_of(task), layout!(tg_cfs_rqs));
        let place = if array == ABSENT {
            cfs_rq.address().wrapping_sub(cfs_rq.field::<u64>(offset!(cfs_rq_rq)))
        } else {
            cfs_rq.field::<Object>(offset!(cfs_rq_tg)).field(array)
        };
        Self { place }
    }

    #[inline]
    fn on(&self, cpu: u32) -> Option<Address> {
        if layout!(tg_cfs_rqs) != ABSENT {
            return Some(Address(self.place).field(cpu % (1 << 13) * 8));
        }
        let run_queue = *RUN_QUEUES.get(cpu).filter(|&&address| address != 0)?;
        Some(Address(run_queue.wrapping_add(self.place)))
    }
}

/// Every CPU has threads of its own, so a walk over all threads finds every run queue.
#[inline]
pub fn note_run_queue(task: Task) {
    if let Some(run_queue) = task.run_queue()
        && let Some(address) = value(RUN_QUEUES.get_ptr_mut(task.cpu()))
    {
        *address = run_queue.address();
    }
}

/// That walk sees only schedmon's pid namespace, which may have no thread on some CPU.
#[inline]
pub fn note_run_queue_at_switch(task: Task) {
    if crate::pids::are_namespaced() && RUN_QUEUES.get(task.cpu()) == Some(&0) {
        note_run_queue(task);
    }
}
