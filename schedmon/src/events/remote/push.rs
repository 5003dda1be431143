//! Sends copies of a source's events to its endpoints, and never waits for a receiver.

use std::fs::{self, File};
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::poll::{PollFd, PollFlags, poll};
use rustc_hash::FxHashSet;

use super::client::{Client, hung_up, is_departure};
use super::endpoint::{Endpoint, open_device};
use crate::events::perf::Encoder;
use crate::events::{
    Copies, Event, Format, Machine, Record, Request, Source, UNKNOWN, create_recording,
};

const BATCH_SIZE: usize = 64 << 10;
const MAX_CLIENTS: usize = 16;
/// Tasks whose names are known to have been sent.
const MAX_INTRODUCED: usize = 65_536;
/// At the end, clients get this long to take what they are owed, and are left if they stall.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
const STALL_MILLIS: u16 = 2000;

pub struct Push {
    source: Box<dyn Source>,
    /// Taken at the first step, so that a command that only prints help truncates no file.
    unopened: Option<Vec<Request>>,
    destinations: Vec<Destination>,
}

impl Push {
    /// `requests` are those of the source's formats.
    pub fn new(source: Box<dyn Source>, requests: Vec<Request>) -> Self {
        Self { source, unopened: Some(requests), destinations: Vec::new() }
    }

    fn close(&mut self) -> Result<()> {
        let closed: Vec<_> = self.destinations.drain(..).map(Destination::close).collect();
        closed.into_iter().collect()
    }
}

impl Source for Push {
    fn formats(&self) -> &[Arc<Format>] {
        self.source.formats()
    }

    fn machine(&self) -> &Machine {
        self.source.machine()
    }

    fn advance(&mut self) -> Result<bool> {
        if let Some(requests) = self.unopened.take() {
            for (endpoint, places) in super::by_endpoint(&requests, |request| &request.push) {
                let destination = Destination::open(endpoint, &places, &requests, &*self.source);
                self.destinations
                    .push(destination.with_context(|| format!("cannot push to {endpoint}"))?);
            }
        }
        if !self.source.advance()? {
            return self.close().map(|()| false);
        }
        let record = self.source.current();
        for destination in &mut self.destinations {
            destination.take(&record, self.source.machine())?;
        }
        Ok(true)
    }

    #[inline]
    fn current(&self) -> Record<'_> {
        self.source.current()
    }

    fn finish(&mut self) -> bool {
        self.source.finish()
    }
}

impl Drop for Push {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!("{error:#}");
        }
    }
}

/// One endpoint. Its clients all get the same batches, each after a header of its own.
struct Destination {
    transport: Transport,
    clients: Vec<Client>,
    encoder: Encoder,
    /// From the source's index of an event to the stream's.
    indices: Vec<Option<usize>>,
    copies: Copies,
    introduced: FxHashSet<u32>,
    /// The events that the batch holds or tells of, and the times that it spans.
    batch_events: u64,
    batch_start: u64,
    time: u64,
}

/// Where new clients come from.
enum Transport {
    Listener(TcpListener),
    /// A device or FIFO, with its handle while it waits for the other end.
    Device(PathBuf, Option<File>),
    /// A regular file is its only client.
    File,
}

impl Destination {
    fn open(
        text: &str,
        places: &[usize],
        requests: &[Request],
        source: &dyn Source,
    ) -> Result<Self> {
        let events =
            places.iter().map(|&at| (source.formats()[at].clone(), requests[at].max_stack > 0));
        let mut destination = Self {
            transport: Transport::File,
            clients: Vec::new(),
            encoder: Encoder::new(events.collect())?,
            indices: (0..requests.len()).map(|at| places.binary_search(&at).ok()).collect(),
            copies: Copies::among(source.formats(), requests, |at| places.contains(&at)),
            introduced: FxHashSet::default(),
            batch_events: 0,
            batch_start: 0,
            time: 0,
        };
        match Endpoint::parse(text)? {
            Endpoint::Tcp(addresses) => {
                let listener = TcpListener::bind(&addresses[..])?;
                listener.set_nonblocking(true)?;
                tracing::info!("pushing to whoever connects to {}", listener.local_addr()?);
                destination.transport = Transport::Listener(listener);
            }
            Endpoint::Path(path) => match fs::metadata(path).map(|it| it.file_type()) {
                Ok(kind) if kind.is_fifo() => {
                    destination.transport = Transport::Device(path.into(), None);
                }
                Ok(kind) if kind.is_char_device() => {
                    destination.transport =
                        Transport::Device(path.into(), Some(open_device(path, true)?));
                }
                Ok(kind) if !kind.is_file() => bail!("it is no file, FIFO or character device"),
                Err(_) if path.starts_with("/dev") && !path.starts_with("/dev/shm") => {
                    bail!("there is no such device");
                }
                _ => {
                    let file = create_recording(path)?;
                    destination.greet(Client::new(text.into(), file), source.machine())?;
                }
            },
        }
        destination.admit(source.machine())?;
        Ok(destination)
    }

    #[inline]
    fn take(&mut self, record: &Record, machine: &Machine) -> Result<()> {
        self.time = record.time();
        match *record {
            Record::Tick { time } => {
                self.encoder.horizon(time, machine);
                self.broadcast(false)?;
                self.admit(machine)?;
            }
            _ if self.clients.is_empty() => {}
            Record::Event(ref event) => {
                if let Some(index) = self.indices[event.index]
                    && !self.copies.is_spare(event)
                {
                    self.introduce(event);
                    self.encoder.sample(event, index);
                    self.batch_events += 1;
                }
            }
            Record::Lost { count, .. } => {
                self.encoder.record(record);
                self.batch_events = self.batch_events.saturating_add(count);
            }
            Record::Name { tid, .. } | Record::Fork { tid, .. } => {
                self.introduced.remove(&tid);
            }
            Record::Exit { tid, .. } if self.introduced.contains(&tid) => {
                self.encoder.record(record);
            }
            Record::Exit { .. } | Record::Map(_) | Record::GapBegins { .. } => {}
        }
        if self.encoder.out.bytes.len() >= BATCH_SIZE {
            self.encoder.end_round();
            self.broadcast(false)?;
        }
        Ok(())
    }

    /// A task's name and its process's go out before its first event, so only those that matter do.
    #[inline]
    fn introduce(&mut self, &Event { time, pid, tid, names, .. }: &Event) {
        if self.introduced.len() >= MAX_INTRODUCED {
            self.introduced.clear();
        }
        for tid in [pid, tid] {
            if self.introduced.insert(tid)
                && let Some(name) = names.get(tid)
            {
                self.encoder.record(&Record::Name { time, pid, tid, name, exec: false });
            }
        }
    }

    fn broadcast(&mut self, is_last: bool) -> Result<()> {
        let mut batch = std::mem::take(&mut self.encoder.out.bytes);
        let events = std::mem::take(&mut self.batch_events);
        for mut client in std::mem::take(&mut self.clients) {
            let sent = if client.has_room() || is_last {
                if let count @ 1.. = std::mem::take(&mut client.untold) {
                    self.encoder.record(&Record::Lost {
                        time: self.batch_start,
                        cpu: UNKNOWN,
                        count,
                    });
                }
                let notice = std::mem::take(&mut self.encoder.out.bytes);
                client.send(&notice).and_then(|()| client.send(&batch))
            } else {
                client.miss(events);
                self.introduced.clear();
                client.send(&[])
            };
            match (sent, &self.transport) {
                (Err(error), Transport::File) => bail!("cannot push to {}: {error}", client.name),
                (Ok(()), _) if !hung_up(&client) => self.clients.push(client),
                _ if is_last => {}
                _ => tracing::info!("{} has left", client.name),
            }
        }
        self.batch_start = self.time;
        batch.clear();
        self.encoder.out.bytes = batch;
        Ok(())
    }

    /// Lets in whoever has come. The batch is empty.
    fn admit(&mut self, machine: &Machine) -> Result<()> {
        for _ in 0..MAX_CLIENTS {
            let Some(client) = self.transport.knock(self.clients.is_empty()) else { break };
            let name = client.name.clone();
            if self.clients.len() == MAX_CLIENTS {
                tracing::warn!("{name} is turned away, since {MAX_CLIENTS} are attached");
                continue;
            }
            match self.greet(client, machine) {
                Ok(()) => tracing::info!("{name} has attached"),
                Err(error) if is_departure(&error) => break,
                Err(error) => return Err(error).context(format!("cannot write to {name}")),
            }
        }
        Ok(())
    }

    fn greet(&mut self, mut client: Client, machine: &Machine) -> io::Result<()> {
        self.encoder.pipe_header(machine);
        self.encoder.horizon(self.time, machine);
        client.send(&std::mem::take(&mut self.encoder.out.bytes))?;
        self.introduced.clear();
        self.clients.push(client);
        Ok(())
    }

    fn close(mut self) -> Result<()> {
        self.encoder.end_of_stream();
        self.broadcast(true)?;
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        loop {
            self.clients.retain_mut(|client| client.send(&[]).is_ok() && client.is_behind());
            let mut sinks: Vec<_> =
                self.clients.iter().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLOUT)).collect();
            if sinks.is_empty()
                || Instant::now() > deadline
                || poll(&mut sinks, STALL_MILLIS) == Ok(0)
            {
                break;
            }
            drop(sinks);
            self.clients.retain(|client| !hung_up(client));
        }
        for client in &self.clients {
            tracing::warn!("{} did not take the end of the stream", client.name);
        }
        Ok(())
    }
}

impl Transport {
    /// A new client, if one is waiting. A device has one at a time.
    fn knock(&mut self, vacant: bool) -> Option<Client> {
        match self {
            Self::Listener(listener) => {
                let (socket, peer) = listener.accept().ok()?;
                socket.set_nonblocking(true).and_then(|()| socket.set_nodelay(true)).ok()?;
                Some(Client::new(format!("the client at {peer}"), OwnedFd::from(socket).into()))
            }
            Self::Device(path, handle) if vacant => {
                if handle.is_none() {
                    *handle = open_device(path, true).ok();
                }
                let device = handle.take_if(|device| !hung_up(device))?;
                Some(Client::new(format!("the reader of {}", path.display()), device))
            }
            Self::Device(..) | Self::File => None,
        }
    }
}
