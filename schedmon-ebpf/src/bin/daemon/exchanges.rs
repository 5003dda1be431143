//! Finds the slow turns of TCP connections between two tasks of this machine.
//!
//! Over loopback and veth, a packet is received in a softirq of the task that sends it. Each one
//! with data leaves a note of that task, under the client's port. The note holds the sequence
//! number with which the answer will start, so the answer finds it, and only a local peer can have
//! left it. Nothing is loaded from a note or checked until an answer has taken a tick or more.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::{Array, RingBuf};
use aya_ebpf::helpers::generated::{bpf_jiffies64, bpf_ringbuf_query};
use aya_ebpf::macros::{btf_map, btf_tracepoint};
use aya_ebpf::programs::BtfTracePointContext;
use schedmon_common::exchange::{Act, Exchange, RING_BYTES, SHORTEST_WAIT};
use schedmon_common::loss::Loss;
use schedmon_common::wakeup::WakeKind;
use schedmon_common::{GroupHash, Nanos, ThreadId};
use schedmon_ebpf::kernel::{self, Address, Object};
use schedmon_ebpf::waits::{self, value};
use schedmon_ebpf::{direction, global, reason, sockets};

use crate::{losses, slots};

const NOTES: u32 = 8192;
/// The second half of the ring is kept for replies that took this long.
const LONG_REPLY: Nanos = 10_000_000;

#[btf_map]
static SENDERS: Array<Sender, { NOTES as usize }> = Array::new();

#[btf_map]
static EXCHANGES: RingBuf<Exchange, RING_BYTES> = RingBuf::new();

/// The task that was in a call to send when a connection's last data arrived.
#[repr(C)]
struct Sender {
    answer_sequence: u32,
    descriptor: u32,
    files: u64,
    thread: ThreadId,
    group: GroupHash,
}

/// For each packet of an established connection, before the receiving socket takes it.
#[btf_tracepoint(function = "tcp_probe")]
fn tcp_probe(context: BtfTracePointContext) {
    let (sock, packet) = (Object::argument(&context, 0), Object::argument(&context, 1));
    let (tcp, current) = (Address(sock.address()), kernel::current());
    let sequence: u32 = packet.field(sockets!(packet_control));
    let has_data = packet.field::<u32>(sockets!(packet_control) + 4) != sequence;
    if direction::act(current) != if has_data { Act::SEND } else { Act::RECEIVE } {
        return;
    }
    // SAFETY: it takes no arguments.
    let is_late = unsafe { bpf_jiffies64() } as u32 != tcp.field::<u32>(sockets!(tcp_sent_at_tick));
    let next: u32 = tcp.field(sockets!(tcp_send_next));
    if !has_data {
        // A reader makes room for data that has had to wait.
        if is_late && tcp.field::<u32>(sockets!(tcp_written)) != next {
            report_exchange(
                kernel::as_number(tcp.0),
                core::ptr::null_mut(),
                WakeKind::Reply as u32,
            );
        }
        return;
    }
    // An accepted socket inherits its listener's backlog.
    let (port, kind) = match sock.field::<u32>(sockets!(sock_backlog)) {
        0 => (sock.field(sockets!(sock_port)), WakeKind::Reply),
        _ => (u16::from_be(sock.field(sockets!(sock_peer_port))), WakeKind::Request),
    };
    // The kernel gives even ports to those that connect.
    let Some(sender) = value(SENDERS.get_ptr_mut(u32::from(port / 2) % NOTES)) else { return };
    if is_late && sender.answer_sequence == sequence {
        report_exchange(kernel::as_number(tcp.0), sender, kind as u32);
    }
    if let Some(slot) = slots::find(current) {
        *sender = Sender {
            answer_sequence: next,
            descriptor: reason::first_argument(current),
            files: reason::files(current),
            thread: slot.identity.id,
            group: slot.identity.group,
        };
    }
}

/// `asker` is null when the packet has no data.
#[cold]
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_exchange(sock: u64, asker: *mut Sender, kind: u32) -> u32 {
    report(Address(sock), global::argument(asker).as_deref(), kind);
    global::no_result()
}

#[inline(always)]
fn report(sock: Address, asker: Option<&Sender>, kind: u32) {
    let (current, end) = (kernel::current(), kernel::now());
    let start = sock.field::<u64>(sockets!(tcp_sent_at_micros)).wrapping_mul(1000);
    let length = schedmon_common::elapsed(start, end);
    // A softirq may also have interrupted a task that was sending something else.
    let peer = direction::sock(reason::files(current), reason::first_argument(current));
    let in_flight = (sock.field::<u32>(sockets!(tcp_receive_next)))
        .wrapping_sub(peer.field(sockets!(tcp_unacknowledged)));
    if start == 0 || length < SHORTEST_WAIT || peer.0 == 0 || in_flight >= 1 << 16 {
        return;
    }
    let (receiver, receiver_group) = match asker {
        Some(asker) if direction::sock(asker.files, asker.descriptor).0 != sock.0 => return,
        Some(asker) => (asker.thread, asker.group),
        None => (ThreadId::NONE, GroupHash::UNKNOWN),
    };
    let Some(slot) = slots::find(current) else { return };
    // SAFETY: `EXCHANGES` is a ring buffer.
    let waiting = unsafe {
        bpf_ringbuf_query((&raw const EXCHANGES).cast_mut().cast(), BPF_RB_AVAIL_DATA.into())
    };
    let has_room =
        waiting < RING_BYTES as u64 / 2 || kind == WakeKind::Reply as u32 && length >= LONG_REPLY;
    let Some(mut entry) = has_room.then(|| EXCHANGES.reserve(0)).flatten() else {
        return losses::count(Loss::ExchangeRingFull);
    };
    let (sender, cpu) = (slot.identity.id, kernel::this_cpu());
    *waits::fill(&mut entry) = Exchange { start, end, receiver, receiver_group, sender, cpu, kind };
    entry.submit(BPF_RB_NO_WAKEUP.into());
}
