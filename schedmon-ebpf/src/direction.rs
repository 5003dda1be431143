//! What a waker is to the thread that it wakes, from the system call that the waker is in.
//!
//! The sleeper's own call cannot tell: an event loop waits for requests and for replies at once.

#![expect(clippy::inline_always, reason = "a call costs as much as the usual way through")]

use schedmon_common::calls::CALLS;
use schedmon_common::exchange::{Act, ActTable};
use schedmon_common::layout::ABSENT;
use schedmon_common::wakeup::WakeKind;

use crate::kernel::{Address, Task, read_once};
use crate::reason;

/// A field of the [`SocketLayout`](schedmon_common::exchange::SocketLayout).
#[macro_export]
macro_rules! sockets {
    ($field:ident) => {
        $crate::kernel::layout_at::<
            { core::mem::offset_of!($crate::kernel::Layout, sockets.$field) },
        >()
    };
}

pub const AF_UNIX: u16 = 1;

#[unsafe(no_mangle)]
static CALL_ACTS: ActTable = [Act::NONE; CALLS];

/// What the task's system call does to others.
#[inline(always)]
pub fn act(task: Task) -> Act {
    let mut number = reason::native_call(task) as usize;
    if number >= CALLS {
        return Act::NONE;
    }
    // SAFETY: it emits nothing. Older verifiers need the bound on the very copy that is used.
    unsafe { core::arch::asm!("", inout("r1") number, options(nomem, nostack)) };
    read_once(&CALL_ACTS[number % CALLS])
}

/// For a wakeup that the running task itself makes.
#[inline(always)]
pub fn of_waker(waker: Task, wakee: Task) -> WakeKind {
    match act(waker) {
        Act::NONE => WakeKind::Task,
        Act::SIGNAL => WakeKind::Signal,
        Act::CONNECT => WakeKind::Request,
        Act::RECEIVE if act(wakee) == Act::SEND => WakeKind::Reply,
        // Reading a Unix socket also wakes a peer that waits to read.
        _ => {
            let kind = direction_of_socket(reason::files(waker), reason::first_argument(waker));
            WakeKind::from_index(kind as u8)
        }
    }
}

/// A Unix socket that was accepted has its listener's address, and one that connected has none.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn direction_of_socket(files: u64, descriptor: u32) -> u32 {
    let sock = sock(files, descriptor);
    if sockets!(unix_peer) == ABSENT || sock.field::<u16>(sockets!(sock_family)) != AF_UNIX {
        return WakeKind::Task as u32;
    }
    let peer: Address = sock.field(sockets!(unix_peer));
    let has_address = |sock: Address| sock.field::<u64>(sockets!(unix_address)) != 0;
    match (has_address(sock), has_address(peer)) {
        (true, false) if peer.0 != 0 => WakeKind::Reply as u32,
        (false, true) => WakeKind::Request as u32,
        _ => WakeKind::Task as u32,
    }
}

/// The `struct sock` that a descriptor names, or zero.
#[inline(always)]
pub fn sock(files: u64, descriptor: u32) -> Address {
    let file = reason::file(Address(files), descriptor);
    let socket: Address = file.field(sockets!(file_private));
    let is_socket =
        file.0 != 0 && socket.0 != 0 && socket.field::<u64>(sockets!(socket_file)) == file.0;
    if is_socket { socket.field(sockets!(socket_sock)) } else { Address(0) }
}
