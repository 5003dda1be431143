//! Writes [`Record`]s as the kernel would have, and the parts of a header as perf would have.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::tracing_data;
use super::wire::{self, RECORD_HEADER_SIZE, context, feature, kind, misc, sample};
use crate::events::endian::Output;
use crate::events::{Abi, Event, Format, Machine, Record, UNKNOWN};
use crate::os::clock::monotonic;

const SAMPLE_TYPE: u64 =
    sample::IDENTIFIER | sample::IP | sample::TID | sample::TIME | sample::CPU | sample::RAW;
/// Task, time, CPU and id, which end every record but a sample.
const TRAILER_SIZE: usize = 32;
/// The version of `perf_event_attr` that has the clock's id.
pub const ATTRIBUTE_SIZE: usize = 96;
/// These keep a record within its 16-bit size. The kernel's own limits are lower.
const MAX_DATA: usize = 48 << 10;
const MAX_FRAMES: usize = 1024;

/// An event's id on the wire is one more than its index here.
pub struct Encoder {
    pub out: Output,
    abi: Abi,
    formats: Vec<Arc<Format>>,
    with_stack: Vec<bool>,
}

impl Encoder {
    /// Takes each event's format, and whether its call chain is to be written.
    pub fn new(events: Vec<(Arc<Format>, bool)>) -> Result<Self> {
        let (formats, with_stack): (Vec<Arc<Format>>, _) = events.into_iter().unzip();
        let abi = formats.first().map_or(Abi::NATIVE, |format| format.abi);
        let clash = |a: &Format, b: &Format| a.abi != b.abi || a.id == b.id && a.text != b.text;
        ensure!(
            !formats.iter().any(|a| formats.iter().any(|b| clash(a, b))),
            "events from different kernels cannot share one stream; give each its own"
        );
        Ok(Self { out: Output::new(abi.endian), abi, formats, with_stack })
    }

    pub fn event_count(&self) -> usize {
        self.formats.len()
    }

    /// A tick and the start of a gap write nothing.
    #[inline]
    pub fn record(&mut self, record: &Record) {
        let (time, mut cpu, mut task) = (record.time(), 0, (UNKNOWN, UNKNOWN));
        match *record {
            Record::Event(ref event) => return self.sample(event, event.index),
            Record::Tick { .. } | Record::GapBegins { .. } => return,
            Record::Lost { cpu: lost_on, count, .. } => {
                cpu = lost_on;
                self.start(kind::LOST, 0, 16 + TRAILER_SIZE).u64(1).u64(count);
            }
            Record::Name { pid, tid, name, exec, .. } => {
                task = (pid, tid);
                let (name, size) = text(name);
                let flags = if exec { misc::COMM_EXEC } else { 0 };
                self.start(kind::COMM, flags, 8 + size + TRAILER_SIZE);
                self.out.u32(pid).u32(tid).padded(name, size);
            }
            Record::Fork { pid, tid, parent_pid, parent_tid, .. } => {
                task = (parent_pid, parent_tid);
                self.start(kind::FORK, 0, 24 + TRAILER_SIZE);
                self.out.u32(pid).u32(parent_pid).u32(tid).u32(parent_tid).u64(time);
            }
            Record::Exit { pid, tid, .. } => {
                task = (pid, tid);
                self.start(kind::EXIT, 0, 24 + TRAILER_SIZE);
                self.out.u32(pid).u32(pid).u32(tid).u32(tid).u64(time);
            }
            Record::Map(map) => {
                task = (map.pid, map.pid);
                let (path, size) = text(map.path);
                let flags = if map.pid == UNKNOWN { misc::KERNEL } else { misc::USER };
                self.start(kind::MMAP, flags, 32 + size + TRAILER_SIZE).u32(map.pid).u32(map.pid);
                self.out.u64(map.start).u64(map.length).u64(map.offset).padded(path, size);
            }
        }
        self.out.u32(task.0).u32(task.1).u64(time).u32(cpu).u32(0).u64(0);
    }

    /// `index` is the event's in this stream.
    #[inline]
    pub fn sample(&mut self, event: &Event, index: usize) {
        let payload = &event.payload[..event.payload.len().min(MAX_DATA)];
        let payload_size = (4 + payload.len()).next_multiple_of(8) - 4;
        let stack = event.stack.limited(MAX_FRAMES);
        let chain = [(context::KERNEL, stack.kernel), (context::USER, stack.user)];
        let chain = chain.iter().filter(|(_, frames)| !frames.is_empty());
        let entries = self.with_stack[index]
            .then(|| chain.clone().map(|(_, frames)| 1 + frames.len()).sum::<usize>());
        let size = 40 + entries.map_or(0, |entries| 8 + 8 * entries) + 4 + payload_size;
        let address = stack.kernel.first().copied().unwrap_or(0);

        let out = self.start(kind::SAMPLE, misc::KERNEL, size);
        out.u64(index as u64 + 1).u64(address).u32(event.pid).u32(event.tid);
        out.u64(event.time).u32(event.cpu).u32(0);
        if let Some(entries) = entries {
            out.u64(entries as u64);
            for &(marker, frames) in chain {
                frames.iter().fold(out.u64(marker), |out, &frame| out.u64(frame));
            }
        }
        out.u32(payload_size as u32).padded(payload, payload_size);
    }

    /// Says, as perf would, that all tasks on these CPUs are watched.
    pub fn whole_cpus(&mut self, cpus: &[u32]) {
        let (count, all_tasks, name) = (1, u64::MAX, b"");
        self.start(kind::THREAD_MAP, 0, 32).u64(count).u64(all_tasks).padded(name, 16);
        let (list, size) = (0, (4 + 2 * cpus.len()).next_multiple_of(8));
        let out = self.start(kind::CPU_MAP, 0, size).u16(list).u16(cpus.len() as u16);
        cpus.iter()
            .fold(out, |out, &cpu| out.u16(cpu as u16))
            .padded(b"", size - 4 - 2 * cpus.len());
    }

    pub fn end_round(&mut self) {
        self.start(kind::FINISHED_ROUND, 0, 0);
    }

    /// Everything up to `time` has been written. Tells the time on a live machine's clock too.
    pub fn horizon(&mut self, time: u64, machine: &Machine) {
        self.end_round();
        if let Some(clocks) = self.clock_data(machine).filter(|_| machine.live) {
            self.feature_record(feature::CLOCK_DATA, &clocks);
        }
        self.start(kind::HEADER_FEATURE, 0, 24).u64(feature::SAMPLE_TIME).u64(0).u64(time);
    }

    /// Everything has been written.
    pub fn end_of_stream(&mut self) {
        self.horizon(wire::END_OF_TIME, &Machine::default());
    }

    /// The header of perf's pipe format.
    pub fn pipe_header(&mut self, machine: &Machine) {
        self.out.u64(wire::MAGIC).u64(wire::PIPE_HEADER_SIZE);
        for index in 0..self.formats.len() {
            self.start(kind::HEADER_ATTR, 0, ATTRIBUTE_SIZE + 8);
            self.attribute(index, machine);
            self.out.u64(index as u64 + 1);
        }
        for (id, contents) in self.features(machine) {
            self.feature_record(id, &contents);
        }
        let formats = self.tracing_data(machine);
        self.start(kind::HEADER_TRACING_DATA, 0, 8).u32(formats.len() as u32).u32(0).raw(&formats);
    }

    /// A `perf_event_attr`.
    pub fn attribute(&mut self, index: usize, machine: &Machine) {
        let stack = if self.with_stack[index] { sample::CALLCHAIN } else { 0 };
        let flag = |place| wire::attribute_flag(self.abi.endian, place);
        let flags =
            flag(wire::SAMPLE_ID_ALL) | if machine.live { flag(wire::USE_CLOCKID) } else { 0 };
        let (period, read_format) = (1, 0);
        self.out.u32(wire::TYPE_TRACEPOINT).u32(ATTRIBUTE_SIZE as u32);
        self.out.u64(self.formats[index].id.into()).u64(period).u64(SAMPLE_TYPE | stack);
        self.out.u64(read_format).u64(flags).padded(b"", 44).u32(libc::CLOCK_MONOTONIC as u32);
    }

    pub fn tracing_data(&self, machine: &Machine) -> Vec<u8> {
        tracing_data::write(&self.formats, self.abi, machine)
    }

    /// All but the tracing data, in the order of their ids. Each is a multiple of 8 bytes.
    pub fn features(&self, machine: &Machine) -> Vec<(u64, Vec<u8>)> {
        let string = |value: &str| {
            let (value, size) = text(value.as_bytes());
            self.bytes(|out| out.u32(size as u32 + 4).padded(value, size + 4))
        };
        let host = nix::unistd::gethostname().ok().filter(|_| machine.live).unwrap_or_default();
        let mut features = vec![
            (feature::HOSTNAME, string(&host.to_string_lossy())),
            (feature::OSRELEASE, string(&machine.release)),
            (
                feature::VERSION,
                string(&format!("{} {}", wire::OUR_NAME, env!("CARGO_PKG_VERSION"))),
            ),
            (feature::NRCPUS, self.bytes(|out| out.u32(machine.cpus).u32(machine.cpus))),
        ];
        features.extend(self.clock_data(machine).map(|clocks| (feature::CLOCK_DATA, clocks)));
        features
    }

    fn clock_data(&self, machine: &Machine) -> Option<Vec<u8>> {
        let (version, now) = (1, monotonic());
        let wall = now.wrapping_add_signed(machine.wall_clock_offset?);
        Some(
            self.bytes(|out| out.u32(version).u32(libc::CLOCK_MONOTONIC as u32).u64(wall).u64(now)),
        )
    }

    fn bytes(&self, write: impl FnOnce(&mut Output) -> &mut Output) -> Vec<u8> {
        std::mem::take(&mut write(&mut Output::new(self.abi.endian)).bytes)
    }

    fn feature_record(&mut self, id: u64, contents: &[u8]) {
        self.start(kind::HEADER_FEATURE, 0, 8 + contents.len()).u64(id).raw(contents);
    }

    #[inline]
    fn start(&mut self, record_kind: u32, flags: u16, body_size: usize) -> &mut Output {
        self.out.u32(record_kind).u16(flags).u16((RECORD_HEADER_SIZE + body_size) as u16)
    }
}

/// The text that fits, and the room that it takes with its NUL and padding.
fn text(bytes: &[u8]) -> (&[u8], usize) {
    let bytes = &bytes[..bytes.len().min(MAX_DATA)];
    (bytes, (bytes.len() + 1).next_multiple_of(8))
}
