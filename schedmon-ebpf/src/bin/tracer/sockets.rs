//! Which end of a connection a thread waited on. A server that waits for a request is idle, and a
//! client that waits for its reply is not.

use aya_ebpf::btf_maps::PerCpuArray;
use aya_ebpf::macros::{btf_map, btf_tracepoint};
use aya_ebpf::programs::BtfTracePointContext;
use schedmon_common::layout::ABSENT;
use schedmon_common::wakeup::WakeKind;
use schedmon_ebpf::direction::{self, AF_UNIX};
use schedmon_ebpf::kernel::{self, Object, Task};
use schedmon_ebpf::waits::value;
use schedmon_ebpf::{reason, sockets, wakeup};

/// What the last TCP packet that this CPU received was to its socket, as a `WakeKind`.
#[btf_map]
static LAST_PACKET: PerCpuArray<u8, 1> = PerCpuArray::new();

/// For each packet of an established connection, before it wakes anyone. An accepted socket inherits
/// its listener's backlog.
#[btf_tracepoint(function = "tcp_probe")]
fn tcp_probe(context: BtfTracePointContext) {
    let is_accepted = Object::argument(&context, 0).field::<u32>(sockets!(sock_backlog)) != 0;
    if let Some(last) = value(LAST_PACKET.get_ptr_mut(0)) {
        *last = if is_accepted { WakeKind::Request } else { WakeKind::Reply } as u8;
    }
}

/// At `sched_waking`. For a softirq it holds only if the stack shows that a TCP packet is the cause.
#[inline]
pub fn direction(wakee: Task) -> u8 {
    let current = kernel::current();
    match wakeup::kind(current) {
        WakeKind::Task => direction::of_waker(current, wakee) as u8,
        WakeKind::Softirq => value(LAST_PACKET.get_ptr_mut(0)).map_or(0, |last| *last),
        _ => WakeKind::Unknown as u8,
    }
}

/// Whether the thread's system call names a socket that listens or was accepted.
#[inline]
pub fn is_serving(task: Task) -> bool {
    is_server_s(reason::files(task), reason::first_argument(task)) != 0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn is_server_s(files: u64, descriptor: u32) -> u32 {
    let sock = direction::sock(files, descriptor);
    if sock.field::<u16>(sockets!(sock_family)) == AF_UNIX {
        let has_address = || sock.field::<u64>(sockets!(unix_address)) != 0;
        (sockets!(unix_peer) != ABSENT && has_address()).into()
    } else {
        (sockets!(sock_backlog) != ABSENT && sock.field::<u32>(sockets!(sock_backlog)) != 0).into()
    }
}
