//! The task iterator. It reports every thread, and starts the ledger of those that have none.

use bytemuck::Zeroable;
use schedmon_common::State;
use schedmon_common::record::{Loss, Record, Sample, Totals};
use schedmon_ebpf::iter::TaskIter;
use schedmon_ebpf::kernel::{self, Task};
use schedmon_ebpf::sync::barrier;
use schedmon_ebpf::throttle;
use schedmon_ebpf::waits::copy;

use crate::maps::{self, RECORDS};
use crate::{lifetime, slow};

/// A thread that switches every microsecond tears about one read in five.
const READ_ATTEMPTS: usize = 12;

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn poll(iter: &TaskIter) -> i32 {
    // A zombie is still listed after it has sent its last record.
    if let Some(task) = iter.task().filter(|task| State::is_alive(task.state_bits()))
        && let Some(scratch) = maps::scratch()
        && let Some(record) = RECORDS.get(task).or_else(|| adopt(task, scratch))
    {
        if record.version == 0 {
            correct_first_state(task, record);
        }
        report(iter, task, record, &mut scratch.totals);
    }
    slow::notice_stuck(iter.task());
    0
}

/// For a thread that predates the daemon, or got no memory at its birth.
#[inline]
fn adopt(task: Task, scratch: &mut Record) -> Option<&'static mut Record> {
    note_run_queue(task);
    // The hot path sees a record as soon as it exists, so it must be whole by then.
    copy(&mut scratch.totals, core::ptr::null());
    lifetime::begin(task, scratch, task.present_state()?, kernel::now());
    let record = RECORDS.get_or_create(task, Some(scratch));
    if record.is_none() {
        maps::count(Loss::Allocation);
    }
    record
}

/// The thread may have switched between the look at its state and the creation of its record. Until
/// the hot path has touched the record, the kernel's state is the better one.
#[inline]
fn correct_first_state(task: Task, record: &mut Record) {
    if let Some(state) = task.present_state().filter(|&state| state != record.ledger.state()) {
        barrier();
        if record.version == 0 {
            lifetime::enter(task, record, state, record.ledger.open(0).start);
        }
    }
}

/// Every CPU has threads of its own, so the first poll finds every run queue.
#[inline]
fn note_run_queue(task: Task) {
    if let Some(run_queue) = throttle::run_queue_of(task)
        && let Some(cpu) = throttle::cpu_of(task).and_then(maps::cpu)
    {
        cpu.run_queue = run_queue.address();
    }
}

#[inline]
fn report(iter: &TaskIter, task: Task, record: &mut Record, totals: &mut Totals) {
    let mut sample =
        Sample { who: lifetime::identify(task, record, task.name()), ..Sample::zeroed() };
    let version = (0..READ_ATTEMPTS).find_map(|_| read(task, record, &mut sample, totals));
    if version.is_none() {
        sample.flags = Sample::TORN;
    }
    if record.sent != Record::NEVER_SENT {
        sample.flags |= Sample::SENT_BEFORE;
    }
    if iter.write(&sample)
        && sample.flags & Sample::CHANGED != 0
        && iter.write(totals)
        && let Some(version) = version
    {
        record.sent = version;
    }
}

/// One attempt at a consistent view. It gives the version that it saw.
#[inline(never)]
fn read(task: Task, record: &Record, sample: &mut Sample, totals: &mut Totals) -> Option<u32> {
    let version = kernel::read_once(&record.version);
    barrier();
    let now = kernel::now();
    let open = record.ledger.open(now);
    (sample.state, sample.open, sample.open_throttled, sample.flags) =
        (open.state as u32, open.length, 0, 0);
    if open.state.is_runqueue() {
        sample.open_throttled = record.wait.throttled + throttle::in_leg(task, &record.wait, now);
        sample.flags = if throttle::is_throttled(task) { Sample::THROTTLED } else { 0 };
    }
    if version != record.sent {
        copy(totals, &raw const record.totals);
        sample.flags |= Sample::CHANGED;
    }
    barrier();
    (version.is_multiple_of(2) && version == kernel::read_once(&record.version)).then_some(version)
}
