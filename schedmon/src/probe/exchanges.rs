//! The program on TCP, and what the programs need to tell a request from a reply.

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use schedmon_common::exchange::{Act, ActTable, Exchange, RING_BYTES, SocketLayout};
use schedmon_common::layout::ABSENT;

use super::btf::Btf;
use super::calls;
use super::layout::Structure;
use super::object::Object;

/// Each of those that send or receive has the descriptor as its first argument.
const ACTS: [(Act, &str); 4] = [
    (Act::SEND, "write writev pwritev2 send sendto sendmsg sendmmsg sendfile"),
    (Act::RECEIVE, "read readv preadv2 recv recvfrom recvmsg recvmmsg"),
    (Act::CONNECT, "connect"),
    (Act::SIGNAL, "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal"),
];

pub(super) fn acts() -> ActTable {
    let mut table = [Act::NONE; _];
    for (act, names) in ACTS {
        names.split(' ').filter_map(calls::native_number).for_each(|number| table[number] = act);
    }
    table
}

pub(super) fn layout(btf: &Btf) -> SocketLayout {
    let [socket, sock, unix, tcp] =
        ["socket", "sock", "unix_sock", "tcp_sock"].map(|name| Structure::new(btf, name));
    SocketLayout {
        file_private: Structure::new(btf, "file").optional("private_data"),
        socket_file: socket.optional("file"),
        socket_sock: socket.optional("sk"),
        sock_family: sock.optional("__sk_common.skc_family"),
        sock_port: sock.optional("__sk_common.skc_num"),
        sock_peer_port: sock.optional("__sk_common.skc_dport"),
        sock_backlog: sock.optional("sk_max_ack_backlog"),
        packet_control: Structure::new(btf, "sk_buff").optional("cb"),
        tcp_receive_next: tcp.optional("rcv_nxt"),
        tcp_send_next: tcp.optional("snd_nxt"),
        tcp_unacknowledged: tcp.optional("snd_una"),
        tcp_written: tcp.optional("write_seq"),
        tcp_sent_at_tick: tcp.optional("lsndtime"),
        tcp_sent_at_micros: tcp.optional("first_tx_mstamp"),
        unix_address: unix.optional("addr"),
        unix_peer: unix.optional("peer"),
    }
}

/// On a kernel whose TCP the programs cannot read, it attaches nothing.
pub(super) fn attach_to_tcp(object: &mut Object) -> Result<()> {
    let of_tcp = SocketLayout { unix_address: 0, unix_peer: 0, ..object.layout.sockets };
    if !bytemuck::cast_slice(&[of_tcp]).contains(&ABSENT) {
        object.attach_if_present(&["tcp_probe"])?;
    }
    Ok(())
}

pub struct ExchangeProbe(RingBuf<MapData>);

impl ExchangeProbe {
    pub(super) fn attach(object: &mut Object) -> Result<Self> {
        attach_to_tcp(object)?;
        Ok(Self(object.take_map("EXCHANGES")?))
    }

    /// Those since the last call. It ends even while the ring refills.
    pub fn drain(&mut self) -> impl Iterator<Item = Exchange> {
        let all = std::iter::from_fn(|| Some(*bytemuck::from_bytes(&self.0.next()?)));
        all.take(RING_BYTES / size_of::<Exchange>())
    }
}
