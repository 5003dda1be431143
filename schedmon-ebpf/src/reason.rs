//! Why a thread sleeps, with no stack walk and no tracing of system calls.
//!
//! A thread's saved registers hold the number and the first argument of the call that it is in. A
//! table from user space turns the number into a reason, or into a rule that looks a little further.
//! A user thread that sleeps outside any call has taken a page fault.
//!
//! The registers stay as they are for as long as the thread sleeps, so this works from any context.
//! Only the commonest sleeps are classified in line. The rest is in [global](crate::global) functions.

#![expect(
    clippy::inline_always,
    reason = "every sleep comes here, and a call costs as much as all this"
)]

use aya_ebpf::helpers::generated::bpf_task_pt_regs;
use schedmon_common::calls::{CALLS, KnownDescriptor, Rule, RuleTable};
use schedmon_common::layout::ABSENT;
use schedmon_common::ledger::Ledger;
use schedmon_common::{Nanos, Reason, State, unlikely};

use crate::kernel::{Address, Layout, Task, current, layout_at, read_once};
use crate::{apply_layout, layout, offset};

/// A field of the [`CallLayout`](schedmon_common::calls::CallLayout).
macro_rules! calls {
    ($field:ident) => {
        layout_at::<{ core::mem::offset_of!(Layout, calls.$field) }>()
    };
}

#[unsafe(no_mangle)]
// SAFETY: it is all integers.
static CALL_RULES: RuleTable = unsafe { core::mem::zeroed() };

/// The saved registers of such a thread are its creator's, or those of a call that is over. The
/// flags are `PF_EXITING`, `PF_IO_WORKER`, `PF_SIGNALED`, `PF_USER_WORKER` and `PF_KTHREAD`.
const MAKES_NO_CALLS: u32 = 0x4 | 0x10 | 0x400 | 0x4000 | 0x20_0000;

// The types in an inode's mode.
const TYPE_MASK: u16 = 0o170_000;
const FIFO: u16 = 0o010_000;
const CHARACTER_DEVICE: u16 = 0o020_000;
const SOCKET: u16 = 0o140_000;
const ANON_INODE_FS_MAGIC: u64 = 0x0904_1934;

/// How far a thread's saved registers lie from the start of its stack.
static mut REGISTERS_IN_STACK: u32 = 0;

/// Before a ledger begins. It spares each sleep a helper's call.
#[inline]
pub fn prepare() {
    let task = current();
    // SAFETY: the verifier has checked the task. All that write the integer write the same.
    unsafe {
        let distance = (bpf_task_pt_regs(task.as_ptr()) as u32).wrapping_sub(task.stack() as u32);
        if (&raw const REGISTERS_IN_STACK).read_volatile() == 0 {
            (&raw mut REGISTERS_IN_STACK).write_volatile(distance);
        }
    }
}

/// At a switch-out, notes the reason in the ledger, which has just entered the sleep.
#[inline(always)]
pub fn note(task: Task, ledger: &mut Ledger, known: &mut KnownDescriptor, now: Nanos) {
    let state = ledger.state();
    if state == State::Sleeping {
        let number = native_call(task);
        if !unlikely!(number, >=, CALLS) {
            let rule = rule_at(number as usize, State::Sleeping);
            if !unlikely!(rule.0, >=, Reason::COUNT) {
                return ledger.set_reason(Reason::from_index(rule.0));
            }
            if rule == Rule::DESCRIPTOR {
                let descriptor = first_argument(task);
                if let Some(reason) = known.recall(descriptor, now) {
                    return ledger.set_provisional_reason(reason);
                }
                let reason = reason_of_descriptor(files(task), descriptor);
                let reason = Reason::from_index(reason as u8);
                *known = KnownDescriptor::new(descriptor, now, reason);
                return ledger.set_reason(reason);
            }
        }
    }
    if state != State::Other {
        ledger.set_reason(of(task, state));
    }
}

/// The number of the thread's system call. It is past the tables for a 32-bit call, and for none.
#[inline(always)]
pub fn native_call(task: Task) -> u32 {
    let compat = task.field::<u32>(offset!(calls.task_compat));
    let unusual = u64::from(task.field::<u32>(offset!(task_flags)) & MAKES_NO_CALLS)
        | apply_layout!(compat.into(), &=, calls.compat_mask);
    if unlikely!(unusual, !=, 0) || calls!(regs_number) == ABSENT {
        return u32::MAX;
    }
    registers(task.stack()).field(offset!(calls.regs_number))
}

/// The low half of a native call's first argument.
#[inline(always)]
pub fn first_argument(task: Task) -> u32 {
    registers(task.stack()).field(offset!(calls.regs_argument))
}

/// The address of its open files, as a number that a global function can take.
#[inline(always)]
pub fn files(task: Task) -> u64 {
    Address(task.as_ptr() as u64).field(offset!(calls.task_files))
}

/// Before a wakeup ends the ledger's sleep.
#[inline]
pub fn confirm(task: Task, ledger: &mut Ledger, now: Nanos) {
    if let Some(reason) = corrected(task, ledger, now) {
        ledger.set_reason(reason);
    }
}

/// A second look at an open sleep that has outlasted its provisional reason. One that finds nothing
/// changes nothing: another thread has closed the descriptor.
#[inline]
pub fn corrected(task: Task, ledger: &Ledger, now: Nanos) -> Option<Reason> {
    (unlikely!(ledger.open(now).length, >=, KnownDescriptor::LIFETIME) && ledger.is_provisional())
        .then(|| of(task, State::Sleeping))
        .filter(|&reason| reason != Reason::Other)
}

/// The reason of a thread that is asleep in `state`, or is about to be.
#[inline]
pub fn of(task: Task, state: State) -> Reason {
    Reason::from_index(reason_of_task(task.address(), state as u32) as u8)
}

/// The address of the inode that the system call of a sleeping thread names by its descriptor.
#[inline]
pub fn named_inode(task: Task) -> Option<u64> {
    Some(inode_of_call(task.address())).filter(|&inode| inode != 0)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn reason_of_task(task: u64, state: u32) -> u32 {
    classify(Address(task), State::from_index(state as u8)) as u32
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn reason_of_descriptor(files: u64, descriptor: u32) -> u32 {
    type_of(file(Address(files), descriptor)) as u32
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn inode_of_call(task: u64) -> u64 {
    // `sync` and `msync` have no descriptor, but what they leave in its place seldom is one.
    let (rule, descriptor) = call(Address(task), State::Sleeping);
    if rule != Rule::DESCRIPTOR && rule != Rule::always(Reason::Sync) {
        return 0;
    }
    inode(file(Address(task).field(calls!(task_files)), descriptor)).0
}

#[inline(always)]
fn classify(task: Address, state: State) -> Reason {
    if !state.has_reasons() {
        return Reason::Other;
    }
    if state != State::Sleeping && task.field::<u64>(layout!(task_reclaim_state)) != 0 {
        return Reason::Memory;
    }
    let is_blocked = state == State::Blocked;
    if is_blocked && waits_for_lock(task) {
        return Reason::Lock;
    }
    match call(task, state) {
        (rule @ (Rule::DESCRIPTOR | Rule::SPLICE), descriptor) => {
            let file = file(task.field(calls!(task_files)), descriptor);
            match type_of(file) {
                Reason::Other => Reason::Other,
                Reason::File if is_blocked && !waits_for_inode(task, inode(file)) => Reason::File,
                // In D, a pipe or a socket can only make it wait for a lock.
                _ if is_blocked => Reason::Lock,
                Reason::File if rule == Rule::SPLICE => Reason::Pipe,
                reason => reason,
            }
        }
        (Rule::RESTART, _) => restarted(task),
        (Rule::FORK, _) if youngest_child_is_vforked(task) => Reason::Child,
        (Rule::FORK, _) => Reason::Lock,
        (Rule(reason), _) => Reason::from_index(reason),
    }
}

/// The rule for the thread's system call, and the low half of its first argument.
#[inline(always)]
fn call(task: Address, state: State) -> (Rule, u32) {
    let always = |reason| (Rule::always(reason), 0);
    if task.field::<u32>(layout!(task_flags)) & MAKES_NO_CALLS != 0 || calls!(regs_number) == ABSENT
    {
        return always(if state == State::IoWait { Reason::File } else { Reason::Other });
    }
    let registers = registers(task.field(layout!(task_stack)));
    let number: u32 = registers.field(calls!(regs_number));
    if number as usize >= CALLS {
        return always(if number == u32::MAX { Reason::Fault } else { Reason::Other });
    }
    let (table, argument) = match task.field::<u32>(calls!(task_compat)) & calls!(compat_mask) {
        0 => (0, calls!(regs_argument)),
        _ => (CALLS, calls!(regs_compat_argument)),
    };
    (rule_at(table + number as usize, state), registers.field(argument))
}

/// The compiler may check one copy of an index and use another, which older verifiers refuse. So
/// this hides from it what the caller has checked, and bounds the index once more.
#[inline(always)]
fn rule_at(mut index: usize, state: State) -> Rule {
    const { assert!((2 * CALLS).is_power_of_two()) };
    // SAFETY: it emits nothing.
    unsafe { core::arch::asm!("", inout("r1") index, options(nomem, nostack)) };
    read_once(&CALL_RULES[index % (2 * CALLS)]).of(state)
}

/// A thread's `pt_regs`, as they were when it last left user mode.
#[inline(always)]
fn registers(stack: u64) -> Address {
    // SAFETY: it is an aligned integer.
    Address(stack.wrapping_add(unsafe { (&raw const REGISTERS_IN_STACK).read_volatile() }.into()))
}

/// An open file's address, or zero. All fields read as zero from there.
#[inline(always)]
pub fn file(files: Address, descriptor: u32) -> Address {
    let table: Address = files.field(calls!(files_table));
    if descriptor >= table.field::<u32>(calls!(table_length)) {
        return Address(0);
    }
    let entries: u64 = table.field(calls!(table_files));
    Address(entries.wrapping_add(u64::from(descriptor) * 8)).field(0_u32)
}

#[inline(always)]
fn inode(file: Address) -> Address {
    file.field(calls!(file_inode))
}

/// What a thread waits for when it sleeps on this file.
#[inline(always)]
fn type_of(file: Address) -> Reason {
    let inode = inode(file);
    match inode.field::<u16>(calls!(inode_mode)) & TYPE_MASK {
        FIFO => return Reason::Pipe,
        SOCKET => return Reason::Socket,
        CHARACTER_DEVICE => return Reason::Other,
        _ => {}
    }
    // On some kernels an eventfd, a timerfd and the like have the mode of a regular file.
    match inode.field::<Address>(calls!(inode_superblock)).field(calls!(superblock_magic)) {
        0 => Reason::Other,
        ANON_INODE_FS_MAGIC => {
            let name: Address =
                file.field::<Address>(calls!(file_dentry)).field(calls!(dentry_name));
            if name.field::<u64>(0_u32) == u64::from_ne_bytes(*b"[timerfd") {
                Reason::Timer
            } else {
                Reason::Other
            }
        }
        _ => Reason::File,
    }
}

#[inline(always)]
fn waits_for_lock(task: Address) -> bool {
    let is_set = |offset| offset != ABSENT && task.field::<u64>(offset) != 0;
    is_set(calls!(task_blocker))
        || is_set(calls!(task_blocked_on))
        || is_set(calls!(task_pi_blocked_on))
}

/// Older kernels don't record which lock a thread waits for. But if another thread has the file
/// locked for writing and there are waiters, one that sleeps in a call on that file is among them.
#[inline(always)]
fn waits_for_inode(task: Address, inode: Address) -> bool {
    const WRITER_AND_WAITERS: u64 = 0b11;
    const OWNER_FLAGS: u64 = 0b111;
    calls!(inode_lock_count) != ABSENT
        && inode.field::<u64>(calls!(inode_lock_count)) & WRITER_AND_WAITERS == WRITER_AND_WAITERS
        && inode.field::<u64>(calls!(inode_lock_owner)) & !OWNER_FLAGS != task.0
}

/// Three kinds of call go on as `restart_syscall` after a stop, and their saved arguments share a
/// union. The function beside it would name the kind, but its address means nothing without symbols.
///
/// | Kind | Bytes 0 to 8 | Bytes 12 to 16 |
/// |---|---|---|
/// | `nanosleep` | A clock, small or no multiple of 4, and a type up to 2 | |
/// | `poll` | An aligned address, or zero | 0 or 1 |
/// | `futex` | An aligned address | Flags, with a higher bit set for the timeout |
#[inline(always)]
fn restarted(task: Address) -> Reason {
    let arguments = calls!(task_restart_arguments);
    let (first, second): (u64, u64) = (task.field(arguments), task.field(arguments + 8));
    match (first as u32, first >> 32, second >> 32) {
        (1..16, 0..=2, _) => Reason::Timer,
        (clock, ..) if clock % 4 != 0 => Reason::Timer,
        (.., 0 | 1) => Reason::Poll,
        _ => Reason::Futex,
    }
}

/// `clone3` keeps its flags in user memory, so the child is asked instead.
#[inline(always)]
fn youngest_child_is_vforked(task: Address) -> bool {
    let link: u64 = task.field(calls!(task_youngest_child));
    let child = Address(link.wrapping_sub(calls!(task_sibling).into()));
    link != task.0.wrapping_add(calls!(task_children).into())
        && child.field::<u64>(calls!(task_vfork_done)) != 0
}
