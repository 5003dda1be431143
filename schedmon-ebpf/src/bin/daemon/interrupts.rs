//! Shares each CPU's interrupt and steal time among the threads that held it.
//!
//! Both come from counters that the kernel keeps anyway, since tracing softirqs would cost as much
//! as tracing switches. Steal is in the run queue, so every switch looks at it. Interrupt time is
//! in the counters of `/proc/stat`, which on most kernels move only at a tick. Ticks fall on whole
//! milliseconds, so the first switch of each millisecond reads them, and their growth goes
//! to the thread that leaves.

use schedmon_common::layout::ABSENT;
use schedmon_common::lost::{Coarse, CpuMarks, Lost, LostTo, coarse, growth};
use schedmon_common::{Nanos, unlikely};
use schedmon_ebpf::kernel::{self, Object, Task, read_once, read_word};
use schedmon_ebpf::{global, layout, offset};

use crate::{log, slots};

const SAMPLE_EVERY: Nanos = 1_000_000;

/// At each switch, before the outgoing thread can send its last report. It gives the steal time
/// since the CPU's last switch.
#[inline(always)]
pub fn on_switch(run_queue: Option<Object>, marks: &mut CpuMarks, now: Nanos) -> Coarse {
    let Some(run_queue) = run_queue else { return 0 };
    if unlikely!(now, >=, marks.next_sample) {
        sample_interrupts(now);
    }
    let steal = steal(run_queue);
    steal.wrapping_sub(core::mem::replace(&mut marks.steal, steal))
}

/// The current thread is still the outgoing one.
#[cold]
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn sample_interrupts(now: Nanos) -> u32 {
    let task = kernel::current();
    if let Some(run_queue) = task.run_queue()
        && let Some(cpu) = log::cpu(kernel::this_cpu())
    {
        let (marks, (interrupt, system)) = (&mut cpu.lost, cpu_times(run_queue));
        if marks.next_sample == 0 {
            marks.steal = steal(run_queue);
        } else if let Some(slot) = slots::find(task) {
            add_times(&mut slot.totals.lost, marks, interrupt, system);
        }
        (marks.interrupt, marks.system) = (interrupt, system);
        marks.next_sample = now - now % SAMPLE_EVERY + SAMPLE_EVERY;
    }
    global::no_result()
}

/// Adds what a running thread has lost since its CPU's last switch. `lost` must have been copied
/// before this, so that a switch meanwhile leaves time for the next report and counts none twice.
#[inline(never)]
pub fn add_open_run(task: Task, lost: &mut Lost) {
    let Some(run_queue) = task.run_queue() else { return };
    let Some(cpu) = log::cpu(task.cpu()) else { return };
    let (steal, (interrupt, system)) = (steal(run_queue), cpu_times(run_queue));
    let marks = read_once(&cpu.lost);
    if marks.next_sample != 0 {
        lost.add(LostTo::Steal, growth(marks.steal, steal));
        add_times(lost, &marks, interrupt, system);
    }
}

#[inline]
fn add_times(lost: &mut Lost, marks: &CpuMarks, interrupt: Coarse, system: Coarse) {
    lost.add(LostTo::Interrupt, growth(marks.interrupt, interrupt));
    lost.system = lost.system.wrapping_add(growth(marks.system, system));
}

#[inline(always)]
fn steal(run_queue: Object) -> Coarse {
    if layout!(rq_steal) == ABSENT { 0 } else { coarse(run_queue.field(offset!(rq_steal))) }
}

/// A CPU's time in interrupts of both kinds, and in the rest of the kernel.
#[inline]
fn cpu_times(run_queue: Object) -> (Coarse, Coarse) {
    let distance = layout!(rq_to_system_time);
    if distance == ABSENT {
        return (0, 0);
    }
    let address = run_queue.address().wrapping_add_signed(distance.cast_signed().into());
    let [system, softirq, irq] =
        [read_word(address), read_word(address + 8), read_word(address + 16)];
    (coarse(softirq.wrapping_add(irq)), coarse(system))
}
