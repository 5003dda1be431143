//! A pushed stream as a source.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::Part;
use super::endpoint::{Endpoint, open_device};
use super::vm::Vm;
use crate::events::{Format, Input, Machine, Narrowed, PerfData, Record, Request, Source};
use crate::os::clock::monotonic;

/// For a TCP peer to answer, and again to send its header.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The most that a silent sender holds back the events that are merged with its own.
const MAX_HOLD_NANOS: u64 = 500_000_000;
/// Two clocks are taken to drift apart by at most one part in this many.
const DRIFT: u64 = 10_000;

/// Connects to the requests' endpoints. Their events keep the sender's times if they are `alone`
/// and have one sender, and are otherwise put on this machine's clock.
pub fn pull(requests: &[Request], alone: bool) -> Result<Vec<Part>> {
    let vms = requests.iter().map(|request| request.vm.as_deref().map(Vm::find).transpose());
    let vms: Vec<_> = vms.map(|vm| Ok(vm?.map(Arc::new))).collect::<Result<_>>()?;
    let vm_of = |resolved: &Request| {
        requests.iter().zip(&vms).find(|(it, _)| it.origin == resolved.origin)?.1.clone()
    };
    let endpoints = super::by_endpoint(requests, |request| &request.pull);
    let open = |((endpoint, places), sender): (&(&str, Vec<usize>), u16)| {
        let input = connect(endpoint).with_context(|| format!("cannot pull from {endpoint}"))?;
        let name = input.name.clone();
        let wanted: Vec<_> = places.iter().map(|&at| requests[at].clone()).collect();
        let (stream, requests) = Narrowed::new(PerfData::open_strictly(input)?, &name, &wanted)?;
        let source = Pull {
            stream,
            sender,
            vms: requests.iter().map(vm_of).collect(),
            clock: (!alone || endpoints.len() > 1).then(Clock::default),
            time: 0,
            senders_time: 0,
            ends_at: u64::MAX,
        };
        Ok(Part { source: Box::new(source), requests })
    };
    endpoints.iter().zip(1..).map(open).collect()
}

fn connect(endpoint: &str) -> Result<Input> {
    let path = match Endpoint::parse(endpoint)? {
        Endpoint::Tcp(addresses) => return connect_tcp(&addresses),
        Endpoint::Path(path) => path,
    };
    let kind = fs::metadata(path)?.file_type();
    if kind.is_file() || kind.is_dir() {
        return Input::open(path, true);
    }
    tracing::info!("waiting for a sender on {endpoint}");
    if kind.is_socket() {
        Input::stream(endpoint.into(), UnixStream::connect(path)?, None)
    } else {
        Input::stream(endpoint.into(), open_device(path, false)?, None)
    }
}

fn connect_tcp(addresses: &[SocketAddr]) -> Result<Input> {
    let mut failure = anyhow!("the name has no address");
    for address in addresses {
        match TcpStream::connect_timeout(address, CONNECT_TIMEOUT) {
            Ok(socket) => return Input::stream(address.to_string(), socket, Some(CONNECT_TIMEOUT)),
            Err(error) => failure = anyhow!("{error}; start the `push=` side first"),
        }
    }
    Err(failure)
}

struct Pull {
    stream: Narrowed<PerfData>,
    sender: u16,
    /// By an event's index.
    vms: Vec<Option<Arc<Vm>>>,
    clock: Option<Clock>,
    /// The current record's time, and what it was on the sender's clock.
    time: u64,
    senders_time: u64,
    ends_at: u64,
}

impl Source for Pull {
    fn formats(&self) -> &[Arc<Format>] {
        self.stream.formats()
    }

    fn machine(&self) -> &Machine {
        self.stream.machine()
    }

    fn advance(&mut self) -> Result<bool> {
        while self.stream.advance()? {
            let reading = self.stream.inner.take_clock_reading();
            if let (Some(clock), Some((senders, ours))) = (&mut self.clock, reading) {
                clock.observe(senders, ours);
            }
            let (time, is_tick) = match self.stream.current() {
                Record::Tick { time } => (time, true),
                record @ (Record::Event(_) | Record::Lost { .. }) => (record.time(), false),
                // The sender's tasks are not this machine's.
                _ => continue,
            };
            let stalled = std::mem::replace(&mut self.senders_time, time) == time && is_tick;
            self.time = match &self.clock {
                Some(_) if stalled => monotonic().saturating_sub(MAX_HOLD_NANOS),
                Some(clock) if time > 0 => time.saturating_add_signed(clock.offset),
                _ => time,
            };
            if self.clock.as_ref().is_some_and(|it| it.observed.is_none()) && time > monotonic() {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| {
                    tracing::warn!(
                        "pulled events with times ahead of this machine's clock are held back \
                         until then; read that file alone"
                    );
                });
            }
            return Ok(self.time <= self.ends_at);
        }
        Ok(false)
    }

    /// What a sender saw until now is still on its way.
    fn finish(&mut self) -> bool {
        self.ends_at = self.ends_at.min(monotonic());
        self.clock.as_ref().is_some_and(|clock| clock.observed.is_some())
    }

    #[inline]
    fn current(&self) -> Record<'_> {
        let mut record = self.stream.current().at(self.time);
        if let Record::Event(event) = &mut record {
            event.sender = self.sender;
            if let Some(vm) = &self.vms[event.index] {
                vm.put_on_host(event);
            }
        }
        record
    }
}

/// Our clock less the sender's, which the quickest message gives best. A file has no messages, so
/// its times stay as they are.
#[derive(Default)]
struct Clock {
    offset: i64,
    observed: Option<u64>,
}

impl Clock {
    fn observe(&mut self, sent: u64, arrived: u64) {
        let at_most = arrived.wrapping_sub(sent) as i64;
        let drift = self.observed.replace(arrived).map(|last| (arrived - last) / DRIFT);
        self.offset =
            drift.map_or(at_most, |it| at_most.min(self.offset.saturating_add(it as i64)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offset_follows_a_drifting_clock_and_not_the_delays() {
        const SECOND: u64 = 1_000_000_000;
        let mut clock = Clock::default();
        for tick in 0..2000 {
            let ours = 1000 * SECOND + tick * SECOND / 20;
            let senders = 7 * SECOND + tick * (SECOND / 20 - 2500);
            let delay = if tick % 10 == 5 { 100_000 } else { 30_000_000 };
            clock.observe(senders, ours + delay);
            let error = clock.offset - (ours - senders) as i64;
            assert!(tick < 5 || (0..200_000).contains(&error), "{error} ns at tick {tick}");
        }
    }
}
