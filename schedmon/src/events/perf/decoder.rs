//! Takes the kernel's records in any order, and gives them back in order as [`Record`]s.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::layout::Layout;
use super::wire::{RECORD_HEADER_SIZE, context, kind, misc};
use crate::events::endian::Cursor;
use crate::events::queue::{Entry, Queue};
use crate::events::source::MonotonicTime;
use crate::events::{Endian, Event, Format, Map, Record, Stack, TaskNames};
use crate::symbols::FileId;
use crate::text::until_nul;

/// This bit of an entry's tag marks the copy of a `LOST` record that stands at the start of its gap.
const GAP_BEGINS: u16 = 1 << 15;
/// The start of a gap is looked for among this many records, so that many losses stay cheap.
const MAX_LOOK_BACK: usize = 1 << 16;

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
    /// The CPUs whose events have begun, in a recording whose rings overwrote their oldest ones.
    begun: Option<FxHashSet<u32>>,
    /// The sample that follows the current record, which is the loss before it.
    owed: Option<Current>,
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
    /// A longer round is cut here, which bounds memory at about three times this. perf's rounds are
    /// as large as its rings together.
    pub const MAX_ROUND: usize = 256 << 20;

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
            begun: None,
            owed: None,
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
        if layout.overwrites {
            self.begun.get_or_insert_default();
        }
    }

    /// Does what `describe` does, but a format that has been described only gets more ids.
    pub fn describe_once(&mut self, layout: Layout, format: Option<usize>, ids: &[u64]) {
        match self.attributes.iter().position(|known| known.format == format) {
            Some(place) => self.ids.extend(ids.iter().map(|&id| (id, place as u16))),
            None => self.describe(layout, format, ids),
        }
    }

    /// From now on, the samples of this format are not even queued.
    pub fn skip(&mut self, format: usize) {
        for attribute in &mut self.attributes {
            attribute.format.take_if(|place| *place == format);
        }
    }

    /// The place of the attribute that describes a record. A sample with an unknown id has none.
    #[inline]
    fn place(&self, record: &[u8], is_sample: bool) -> Option<u16> {
        match self.attributes.first()?.layout.id(record, is_sample).map(|id| self.ids.get(&id)) {
            Some(Some(&place)) => Some(place),
            Some(None) if is_sample && self.attributes.len() > 1 => None,
            // What a recorder makes up about the tasks that it found has no id.
            _ => Some(0),
        }
    }

    /// The time of one of the kernel's records, or zero.
    pub fn time_of(&self, record_kind: u32, record: &[u8]) -> u64 {
        let is_sample = record_kind == kind::SAMPLE;
        let time = |place| self.attributes[usize::from(place)].layout.time(record, is_sample);
        self.place(record, is_sample).map_or(0, time)
    }

    /// Queues a whole record if it is of a kind that matters.
    #[inline]
    pub fn accept(&mut self, record_kind: u32, record: &[u8]) {
        use kind::{COMM, EXIT, FORK, LOST, MMAP, MMAP2, SAMPLE};
        if !matches!(record_kind, SAMPLE | LOST | COMM | FORK | EXIT | MMAP | MMAP2) {
            return;
        }
        let is_sample = record_kind == SAMPLE;
        let Some(place) = self.place(record, is_sample) else { return self.malformed += 1 };
        let attribute = &self.attributes[usize::from(place)];
        if !is_sample || attribute.format.is_some() {
            self.queue.push(attribute.layout.time(record, is_sample), place, record);
        }
        if record_kind == LOST {
            self.mark_start_of_gap(place, record);
        }
    }

    /// The kernel reports a loss when it ends. It began after that CPU's last record, which is still
    /// in the queue unless the gap was long. Then it is marked as early as it can be.
    #[cold]
    fn mark_start_of_gap(&mut self, place: u16, lost: &[u8]) {
        let layout = |tag: u16| &self.attributes[usize::from(tag & !GAP_BEGINS)].layout;
        let (cpu, end) = (layout(place).cpu(lost, false), layout(place).time(lost, false));
        let is_last = |entry: &Entry| {
            let record = self.queue.record(*entry);
            let found = self.endian.u32(record, 0).unwrap_or_default();
            (found == kind::SAMPLE || found == kind::LOST && entry.tag & GAP_BEGINS == 0)
                && entry.time < end
                && layout(entry.tag).cpu(record, found == kind::SAMPLE) == cpu
        };
        let start = self.queue.waiting().take(MAX_LOOK_BACK).find(is_last).map_or(0, |it| it.time);
        if start < end {
            self.queue.push(start, place | GAP_BEGINS, lost);
        }
    }

    /// Steps to the next record that the queue has released.
    #[inline]
    pub fn advance(&mut self) -> bool {
        if self.owed.is_some() {
            self.current = self.owed.take().expect("it was just seen");
            return true;
        }
        while let Some(entry) = self.queue.pop() {
            self.entry = entry;
            let decoded = match self.endian.u32(self.queue.record(entry), 0) {
                Some(kind::SAMPLE) => self.decode_sample(),
                _ => self.decode_other().map(Current::Other),
            };
            if let Some(current) = decoded {
                self.current = current;
                if self.begun.is_some() {
                    self.mark_late_start();
                }
                return true;
            }
            self.malformed += 1;
        }
        false
    }

    /// Each ring that overwrites begins at another time, so its first event follows a gap.
    #[cold]
    fn mark_late_start(&mut self) {
        if let (Some(begun), &Current::Sample { time, cpu, .. }) = (&mut self.begun, &self.current)
            && begun.insert(cpu)
            && begun.len() > 1
        {
            let loss = Current::Other(Record::Lost { time, cpu, count: 0 });
            self.owed = Some(std::mem::replace(&mut self.current, loss));
        }
    }

    /// Whether a CPU's events can begin later than the recording.
    pub fn overwrites(&self) -> bool {
        self.begun.is_some()
    }

    #[inline]
    pub fn event_index(&self) -> Option<usize> {
        if let Current::Sample { index, .. } = self.current { Some(index) } else { None }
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
                sender: 0,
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
                let attribute = &self.attributes[usize::from(self.entry.tag & !GAP_BEGINS)];
                let cpu = attribute.layout.cpu(record, false);
                if self.entry.tag & GAP_BEGINS != 0 {
                    return Some(Record::GapBegins { time, cpu });
                }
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
