//! Takes the kernel's records in any order, and gives them back in order as [`Record`]s.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::layout::Layout;
use super::queue::{Entry, Queue};
use super::wire::{RECORD_HEADER_SIZE, context, kind, misc};
use crate::events::endian::Cursor;
use crate::events::source::MonotonicTime;
use crate::events::{Endian, Event, Format, Map, Record, Stack, TaskNames};
use crate::symbols::FileId;
use crate::text::until_nul;

pub struct Decoder {
    pub formats: Vec<Arc<Format>>,
    pub queue: Queue,
    endian: Endian,
    attributes: Vec<Attribute>,
    /// From the id in a record to its place in `attributes`.
    ids: FxHashMap<u64, u16>,
    names: TaskNames,
    monotonic: MonotonicTime,
    malformed: u64,
    current: Current,
    entry: Entry,
    /// Where the current record's payload, name or path lies.
    data: Range<usize>,
    kernel_frames: Vec<u64>,
    user_frames: Vec<u64>,
}

struct Attribute {
    layout: Layout,
    /// The place in `formats`, for a tracepoint.
    format: Option<usize>,
}

/// A record without its references.
enum Current {
    Sample { time: u64, cpu: u32, pid: u32, tid: u32, index: usize },
    Other(Record<'static>),
}

impl Decoder {
    /// Several times the tracepoints that a kernel has.
    pub const MAX_ATTRIBUTES: usize = 16_384;

    pub fn new(endian: Endian, formats: Vec<Arc<Format>>) -> Self {
        Self {
            formats,
            queue: Queue::default(),
            endian,
            attributes: Vec::new(),
            ids: FxHashMap::default(),
            names: TaskNames::default(),
            monotonic: MonotonicTime::default(),
            malformed: 0,
            current: Current::Other(Record::Tick { time: 0 }),
            entry: Entry::default(),
            data: 0..0,
            kernel_frames: Vec::new(),
            user_frames: Vec::new(),
        }
    }

    /// Tells how to read the records that carry one of `ids`.
    pub fn describe(&mut self, layout: Layout, format: Option<usize>, ids: &[u64]) {
        let place = self.attributes.len() as u16;
        self.ids.extend(ids.iter().map(|&id| (id, place)));
        self.attributes.push(Attribute { layout, format });
    }

    /// Queues a whole record if it is of a kind that matters.
    #[inline]
    pub fn accept(&mut self, record_kind: u32, record: &[u8]) {
        use kind::{COMM, EXIT, FORK, LOST, MMAP, MMAP2, SAMPLE};
        let (Some(first), SAMPLE | LOST | COMM | FORK | EXIT | MMAP | MMAP2) =
            (self.attributes.first(), record_kind)
        else {
            return;
        };
        let is_sample = record_kind == SAMPLE;
        let place = match first.layout.id(record, is_sample).map(|id| self.ids.get(&id)) {
            Some(Some(&place)) => place,
            Some(None) if is_sample && self.attributes.len() > 1 => return self.malformed += 1,
            // What a recorder makes up about the tasks that it found has no id.
            _ => 0,
        };
        let attribute = &self.attributes[usize::from(place)];
        if !is_sample || attribute.format.is_some() {
            self.queue.push(attribute.layout.time(record, is_sample), place, record);
        }
    }

    /// Steps to the next record that the queue has released.
    #[inline]
    pub fn advance(&mut self) -> bool {
        while let Some(entry) = self.queue.pop() {
            self.entry = entry;
            let decoded = match self.endian.u32(self.queue.record(entry), 0) {
                Some(kind::SAMPLE) => self.decode_sample(),
                _ => self.decode_other().map(Current::Other),
            };
            if let Some(current) = decoded {
                self.current = current;
                return true;
            }
            self.malformed += 1;
        }
        false
    }

    /// Makes a tick the current record.
    pub fn tick(&mut self, time: u64) {
        self.current = Current::Other(Record::Tick { time: self.monotonic.pass(time) });
    }

    #[expect(
        clippy::inline_always,
        reason = "a caller that reads two fields then builds no record"
    )]
    #[inline(always)]
    pub fn current(&self) -> Record<'_> {
        let data = || &self.queue.record(self.entry)[self.data.clone()];
        match self.current {
            Current::Sample { time, cpu, pid, tid, index } => Record::Event(Event {
                time,
                cpu,
                pid,
                tid,
                index,
                format: &self.formats[index],
                payload: data(),
                stack: Stack { kernel: &self.kernel_frames, user: &self.user_frames },
                guest: false,
                vcpu: None,
                names: &self.names,
            }),
            Current::Other(Record::Name { time, pid, tid, exec, .. }) => {
                Record::Name { time, pid, tid, name: data(), exec }
            }
            Current::Other(Record::Map(map)) => Record::Map(Map { path: data(), ..map }),
            Current::Other(record) => record,
        }
    }

    #[inline]
    fn decode_sample(&mut self) -> Option<Current> {
        let sample = self.queue.record(self.entry);
        let Attribute { layout, format } = &self.attributes[usize::from(self.entry.tag)];
        let body = layout.body(sample)?;
        self.data = body.payload;
        self.kernel_frames.clear();
        self.user_frames.clear();
        let mut owner = context::KERNEL;
        for entry in body.call_chain.chunks_exact(8) {
            match (self.endian.u64(entry, 0)?, owner) {
                (marker @ context::LOWEST.., _) => owner = marker,
                (address, context::KERNEL) => self.kernel_frames.push(address),
                (address, context::USER) => self.user_frames.push(address),
                _ => {}
            }
        }
        let (pid, tid) = layout.task(sample);
        let time = self.monotonic.pass_event(self.entry.time);
        Some(Current::Sample { time, cpu: layout.cpu(sample, true), pid, tid, index: (*format)? })
    }

    fn decode_other(&mut self) -> Option<Record<'static>> {
        let record = self.queue.record(self.entry);
        let (record_kind, flags) = (self.endian.u32(record, 0)?, self.endian.u16(record, 4)?);
        let mut body = Cursor { rest: &record[RECORD_HEADER_SIZE..], endian: self.endian };
        let time = self.monotonic.pass(self.entry.time);
        let mut keep_text = |body: Cursor| {
            let start = record.len() - body.rest.len();
            self.data = start..start + until_nul(body.rest).len();
        };
        Some(match record_kind {
            kind::LOST => {
                let (_id, count) = (body.u64()?, body.u64()?);
                let cpu = self.attributes[usize::from(self.entry.tag)].layout.cpu(record, false);
                Record::Lost { time, cpu, count }
            }
            kind::COMM => {
                let (pid, tid) = (body.u32()?, body.u32()?);
                self.names.set(tid, until_nul(body.rest));
                keep_text(body);
                Record::Name { time, pid, tid, name: b"", exec: flags & misc::COMM_EXEC != 0 }
            }
            kind::FORK | kind::EXIT => {
                let (pid, parent_pid) = (body.u32()?, body.u32()?);
                let (tid, parent_tid) = (body.u32()?, body.u32()?);
                if record_kind == kind::EXIT {
                    self.names.exit(tid);
                    return Some(Record::Exit { time, pid, tid });
                }
                self.names.fork(tid, parent_tid);
                Record::Fork { time, pid, tid, parent_pid, parent_tid }
            }
            _ => {
                let (pid, _tid) = (body.u32()?, body.u32()?);
                let (start, length, offset) = (body.u64()?, body.u64()?, body.u64()?);
                let mut file = FileId::default();
                if record_kind == kind::MMAP2 {
                    // The device, the inode and its generation (or a build id), then protections.
                    let identity = body.take(32)?;
                    if flags & misc::MMAP_BUILD_ID == 0 {
                        file.device =
                            self.endian.u32(identity, 0).zip(self.endian.u32(identity, 4))?;
                        file.inode = self.endian.u64(identity, 8)?;
                    }
                }
                keep_text(body);
                Record::Map(Map { time, pid, start, length, offset, file, path: b"" })
            }
        })
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        if self.malformed > 0 {
            tracing::warn!("{} records were malformed, and were skipped", self.malformed);
        }
    }
}
