//! The kernel's structures, read at the offsets that user space found in BTF.

use core::ptr::NonNull;

use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::bpf_probe_read_kernel;
use aya_ebpf::helpers::generated::{
    bpf_get_current_task_btf, bpf_get_smp_processor_id, bpf_ktime_get_ns,
};
use aya_ebpf::programs::BtfTracePointContext;
use schedmon_common::layout::{ABSENT, CAST_PLACEHOLDER, DISTANCE_PLACEHOLDER, FIELD_PLACEHOLDER};
use schedmon_common::{Comm, Nanos, Pid, State, Tid, unlikely};

use crate::pids;

pub use schedmon_common::layout::Layout;

/// A field of the [`Layout`].
#[macro_export]
macro_rules! layout {
    ($($field:ident).+) => {
        $crate::kernel::layout_at::<{ core::mem::offset_of!($crate::kernel::Layout, $($field).+) }>()
    };
}

#[inline]
pub fn layout_at<const OFFSET: usize>() -> u32 {
    let value;
    // SAFETY: it only sets a register.
    unsafe {
        core::arch::asm!(
            "{value} = {placeholder}",
            value = out(wreg) value,
            placeholder = const FIELD_PLACEHOLDER + OFFSET as u32,
            options(nomem, nostack),
        );
    }
    value
}

/// Applies an operator such as `>>=` to a `u64` and a field of the [`Layout`], in one instruction.
/// The field is taken for an `i32`.
#[macro_export]
macro_rules! apply_layout {
    ($value:expr, $operator:tt, $($field:ident).+) => {
        $crate::apply_layout!(@ $value, $operator, core::mem::offset_of!($crate::kernel::Layout, $($field).+))
    };
    (@ $value:expr, $operator:tt, $offset:expr) => {{
        let mut value: u64 = $value;
        // SAFETY: it only computes in a register.
        unsafe {
            core::arch::asm!(
                concat!("{value} ", stringify!($operator), " {placeholder}"),
                value = inout(reg) value,
                placeholder = const schedmon_common::layout::FIELD_PLACEHOLDER + $offset as u32,
                options(nomem, nostack),
            );
        }
        value
    }};
}

/// A field of the [`Layout`] as an [`Offset`] that is written into the load itself. That takes one
/// instruction where [`layout!`] takes four.
#[macro_export]
macro_rules! offset {
    ($($field:ident).+) => {
        $crate::kernel::Fixed::<{ core::mem::offset_of!($crate::kernel::Layout, $($field).+) }>
    };
}

#[derive(Clone, Copy)]
pub struct Fixed<const OFFSET: usize>;

/// Where a field is in its structure.
pub trait Offset: Copy {
    fn add_to(self, address: u64) -> u64;
    fn load<T: Copy>(self, object: Object) -> T;
}

impl Offset for u32 {
    #[inline]
    fn add_to(self, address: u64) -> u64 {
        address.wrapping_add(self.into())
    }

    #[inline]
    fn load<T: Copy>(self, object: Object) -> T {
        // SAFETY: the verifier refuses a load that is not within a field of this structure.
        unsafe { object.0.add(self as usize).cast::<T>().read_volatile() }
    }
}

impl<const OFFSET: usize> Offset for Fixed<OFFSET> {
    #[inline]
    fn add_to(self, address: u64) -> u64 {
        apply_layout!(@ address, +=, OFFSET)
    }

    #[inline]
    #[expect(clippy::pointers_in_nomem_asm_block, reason = "we never write the kernel's memory")]
    fn load<T: Copy>(self, object: Object) -> T {
        let word: u64;
        // SAFETY: the verifier checks the load as above, and on a little-endian machine a narrower
        // `T` starts the word. The load clears the rest.
        unsafe {
            core::arch::asm!(
                "{word} = *(u{bits} *)({object} - {distance})",
                word = lateout(reg) word,
                bits = const 8 * size_of::<T>(),
                object = in(reg) object.0,
                distance = const -(DISTANCE_PLACEHOLDER as i32) - OFFSET as i32,
                options(nomem, nostack),
            );
            core::hint::assert_unchecked(word <= u64::MAX >> (64 - 8 * size_of::<T>()));
            core::mem::transmute_copy(&word)
        }
    }
}

/// A load that the compiler cannot fold: of a global that user space overrides, or of a word that
/// another CPU writes.
#[inline]
pub fn read_once<T: Copy>(place: &T) -> T {
    // SAFETY: a reference is valid and aligned.
    unsafe { core::ptr::read_volatile(place) }
}

/// The word at any kernel address, or zero if there is none.
///
/// From Linux 6.2 this is a plain load, as the verifier removes the cast. Before that it is a
/// helper's call, which costs up to 40 ns on a CPU whose returns are guarded against speculation.
#[inline]
pub fn read_word(address: u64) -> u64 {
    if layout!(cast_function) == ABSENT {
        // SAFETY: the helper fails on a bad address, and any bits are a `u64`.
        return unsafe { bpf_probe_read_kernel(address as *const u64) }.unwrap_or(0);
    }
    // SAFETY: the loader makes this a call of `bpf_rdonly_cast`, which has this signature.
    let cast: extern "C" fn(u64, u32) -> Object =
        unsafe { core::mem::transmute(CAST_PLACEHOLDER as usize) };
    cast(address, layout!(word_type)).field(0_u32)
}

/// A pointer to a kernel structure whose type the verifier knows. A load through it cannot fault.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Object(*const u8);

impl Object {
    /// The tracepoint's argument at `index`.
    #[inline]
    pub fn argument(context: &BtfTracePointContext, index: usize) -> Self {
        Self(context.arg(index))
    }

    /// `T` is an integer or an [`Object`]. A narrower integer than the field gives its low bytes.
    #[inline]
    pub fn field<T: Copy>(self, offset: impl Offset) -> T {
        offset.load(self)
    }

    #[inline]
    pub fn address(self) -> u64 {
        self.0 as u64
    }
}

/// A kernel structure that the verifier has lost track of, as in a global function.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    /// `T` is an integer or an [`Address`].
    #[inline]
    pub fn field<T: Copy>(self, offset: impl Offset) -> T {
        let word = read_word(offset.add_to(self.0));
        // SAFETY: any bits are such a `T`, and on a little-endian machine it starts the word.
        unsafe { core::mem::transmute_copy(&word) }
    }

    #[inline]
    pub fn address(self) -> u64 {
        self.0
    }
}

/// A pointer's address as a number, which the verifier no longer takes for a pointer. It costs a
/// helper's call.
#[inline]
pub fn as_number(address: u64) -> u64 {
    // SAFETY: it reads a word of this function's own.
    unsafe { bpf_probe_read_kernel(&raw const address) }.unwrap_or(0)
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Task(NonNull<u8>);

impl Task {
    /// The tracepoint's argument at `index`.
    #[inline]
    pub fn argument(context: &BtfTracePointContext, index: usize) -> Self {
        Self::from_ptr(context.arg::<*const u8>(index))
    }

    #[inline]
    pub fn from_ptr(task: *const u8) -> Self {
        // SAFETY: the kernel passes no null task, and the verifier would refuse a use of one.
        Self(unsafe { NonNull::new_unchecked(task.cast_mut()) })
    }

    /// For a global function, which can take no pointer to a task.
    #[inline]
    pub fn address(self) -> u64 {
        as_number(self.0.as_ptr() as u64)
    }

    #[inline]
    pub fn as_ptr(self) -> *mut task_struct {
        self.0.as_ptr().cast()
    }

    #[inline]
    pub fn field<T: Copy>(self, offset: impl Offset) -> T {
        Object(self.0.as_ptr()).field(offset)
    }

    #[inline]
    fn frozen_bit(self) -> u64 {
        apply_layout!(self.field::<u8>(offset!(task_frozen.byte)).into(), &=, task_frozen.mask)
    }

    #[inline]
    fn is_in_iowait(self) -> bool {
        self.field::<u8>(offset!(task_in_iowait.byte)) & layout!(task_in_iowait.mask) as u8 != 0
    }

    /// In schedmon's pid namespace. It is 0 for a thread outside that, and for an idle task.
    #[inline]
    pub fn tid(self) -> Tid {
        if pids::are_namespaced() {
            pids::tid_in_namespace(self.address())
        } else {
            self.host_tid()
        }
    }

    #[inline]
    pub fn pid(self) -> Pid {
        if pids::are_namespaced() { self.leader().tid() } else { self.field(offset!(task_tgid)) }
    }

    #[inline]
    pub fn host_tid(self) -> Tid {
        self.field(offset!(task_pid))
    }

    #[inline]
    pub fn is_leader(self) -> bool {
        self.host_tid() == self.field::<Pid>(offset!(task_tgid))
    }

    /// Whether schedmon's pid namespace hides it. That is not known of a thread that has been reaped.
    #[inline]
    pub fn is_outside(self) -> bool {
        pids::are_namespaced()
            && self.host_tid() != 0
            && self.tid() == 0
            && Address(self.address()).field::<u64>(layout!(task_thread_pid)) != 0
    }

    /// The address of its kernel stack, which it keeps from its fork to its last switch. Some time
    /// after that, it is zero.
    #[inline]
    pub fn stack(self) -> u64 {
        self.field(offset!(task_stack))
    }

    #[inline]
    pub fn has_siblings(self) -> bool {
        self.field::<Object>(offset!(task_signal)).field::<u32>(offset!(signal_thread_count)) > 1
    }

    #[inline]
    pub fn leader(self) -> Self {
        self.field(offset!(task_group_leader))
    }

    #[inline]
    pub fn name(self) -> Comm {
        let offset = layout!(task_comm);
        bytemuck::cast([self.field::<u64>(offset), self.field(offset + 8)])
    }

    #[inline]
    pub fn is_kernel_thread(self) -> bool {
        const PF_KTHREAD: u32 = 0x0020_0000;
        self.field::<u32>(offset!(task_flags)) & PF_KTHREAD != 0
    }

    /// A CPU's idle task. A thread that injects idle time has its flag too, but also a tid.
    #[inline]
    pub fn is_idle(self) -> bool {
        self.host_tid() == 0
    }

    /// Real-time and deadline tasks are not subject to CPU quotas.
    #[inline]
    pub fn is_real_time(self) -> bool {
        const MAX_RT_PRIO: i32 = 100;
        self.field::<i32>(offset!(task_prio)) < MAX_RT_PRIO
    }

    /// The raw `__state`.
    #[inline]
    pub fn state_bits(self) -> u32 {
        self.field(offset!(task_state))
    }

    /// On a run queue and able to run. From Linux 6.12 a sleeper can stay queued for a while.
    #[inline]
    pub fn is_queued(self) -> bool {
        let delayed = layout!(task_sched_delayed);
        self.field::<u8>(offset!(task_on_rq)) != 0
            && (delayed == ABSENT || self.field::<u8>(delayed) == 0)
    }

    /// The same without the run-queue lock. When such a sleeper leaves the queue at last, its
    /// entity's flag is cleared first, then `sched_delayed`, and then the task's flag.
    #[inline]
    fn is_surely_queued(self) -> bool {
        self.is_queued()
            && (self.is_real_time() || self.field::<u8>(offset!(task_entity_on_rq)) != 0)
    }

    /// The run queue that it is on. `None` on a kernel without group scheduling.
    #[inline]
    pub fn run_queue(self) -> Option<Object> {
        (layout!(task_cfs_rq) != ABSENT)
            .then(|| self.field::<Object>(offset!(task_cfs_rq)).field(offset!(cfs_rq_rq)))
    }

    /// The CPU that it is on, or was on last.
    #[inline]
    pub fn cpu(self) -> u32 {
        self.field(offset!(task_cpu))
    }

    /// When a thread that leaves its CPU `now` got it, by the kernel's own statistics.
    #[inline]
    pub fn arrival(self, now: Nanos) -> Option<Nanos> {
        let arrival = layout!(task_last_arrival);
        let clock: Nanos = self.run_queue().filter(|_| arrival != ABSENT)?.field(offset!(rq_clock));
        Some(now.saturating_sub(clock.saturating_sub(self.field(arrival))))
    }

    /// Its state right now, for a thread whose past is unknown. `None` when it is dead.
    #[inline]
    pub fn present_state(self) -> Option<State> {
        if self.field::<u8>(offset!(task_on_cpu)) != 0 {
            return Some(State::Running);
        }
        let bits = if self.is_surely_queued() { 0 } else { self.state_bits() };
        State::off_cpu(bits).map(|state| self.refine(state))
    }

    /// Adds what the state bits leave out.
    #[inline]
    fn refine(self, state: State) -> State {
        match state {
            State::Blocked if self.is_in_iowait() => State::IoWait,
            // The freezer of cgroup v2 parks a thread in an ordinary sleep.
            State::Sleeping if self.frozen_bit() != 0 => State::Other,
            state => state,
        }
    }
}

/// The arguments of `sched_switch`.
pub struct Switch<'a>(pub &'a BtfTracePointContext);

impl Switch<'_> {
    #[inline]
    pub fn outgoing(&self) -> Task {
        Task::argument(self.0, 1)
    }

    #[inline]
    pub fn incoming(&self) -> Task {
        Task::argument(self.0, 2)
    }

    /// Whether the outgoing thread enters a plain sleep, as at most switches. It is quicker than
    /// [`Self::outgoing_state`], which has the last word when this is false.
    #[inline]
    pub fn is_plain_sleep(&self) -> bool {
        let task = self.outgoing();
        let live = task.state_bits();
        let decided = if layout!(switch_has_prev_state) == 0 { live } else { self.0.arg(3) };
        let odd = State::beyond_sleep([live, decided]);
        !unlikely!(u64::from(odd) | self.0.arg::<u64>(0) | task.frozen_bit(), !=, 0)
    }

    /// Whether it stays on its run queue.
    #[inline]
    pub fn is_preemption(&self) -> bool {
        State::stays_queued(self.0.arg::<u8>(0) != 0, self.outgoing().state_bits())
    }

    /// The state that the outgoing thread enters, or `None` at its last switch.
    #[inline]
    pub fn outgoing_state(&self) -> Option<State> {
        let task = self.outgoing();
        let live = task.state_bits();
        let decided = if layout!(switch_has_prev_state) == 0 { live } else { self.0.arg(3) };
        State::at_switch(self.0.arg::<u8>(0) != 0, decided, live).map(|state| task.refine(state))
    }
}

#[inline]
pub fn current() -> Task {
    // SAFETY: it takes no arguments.
    Task::from_ptr(unsafe { bpf_get_current_task_btf() }.cast())
}

/// The monotonic clock.
#[inline]
pub fn now() -> Nanos {
    // SAFETY: it takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline]
pub fn this_cpu() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { bpf_get_smp_processor_id() }
}
