//! Where the parts of a record lie, which depends on the attribute of the event that wrote it.

use super::wire::{self, RECORD_HEADER_SIZE, read, sample};
use crate::events::endian::Cursor;
use crate::events::source::MAX_CPUS;
use crate::events::{Endian, UNKNOWN};

/// The fixed parts of a sample, 8 bytes each, in order.
const SAMPLE_PARTS: [u64; 9] = {
    use sample::{ADDR, CPU, ID, IDENTIFIER, IP, PERIOD, STREAM_ID, TID, TIME};
    [IDENTIFIER, IP, TID, TIME, ADDR, ID, STREAM_ID, CPU, PERIOD]
};
/// The parts that end every other record, last first.
const TRAILER_PARTS: [u64; 6] = {
    use sample::{CPU, ID, IDENTIFIER, STREAM_ID, TID, TIME};
    [IDENTIFIER, CPU, STREAM_ID, ID, TIME, TID]
};

#[derive(Clone, Copy)]
pub struct Layout {
    endian: Endian,
    sample_type: u64,
    read_format: u64,
    /// The ring overwrote its oldest records, as with `perf record --overwrite`.
    pub overwrites: bool,
    in_sample: Places,
    in_trailer: Places,
}

/// How many bytes of parts come before each part.
#[derive(Clone, Copy)]
struct Places {
    id: Option<usize>,
    task: Option<usize>,
    time: Option<usize>,
    cpu: Option<usize>,
    size: usize,
}

impl Places {
    fn new(order: &[u64], present: u64) -> Self {
        let parts = || order.iter().filter(|&&part| present & part != 0);
        let place = |wanted: u64| parts().position(|&part| part & wanted != 0).map(|at| at * 8);
        Self {
            id: place(sample::IDENTIFIER | sample::ID),
            task: place(sample::TID),
            time: place(sample::TIME),
            cpu: place(sample::CPU),
            size: parts().count() * 8,
        }
    }
}

/// What a sample holds past its fixed parts.
pub struct Body<'a> {
    pub call_chain: &'a [u8],
    /// Where the payload starts in the record, and where it ends.
    pub payload: std::ops::Range<usize>,
}

impl Layout {
    pub fn new(endian: Endian, sample_type: u64, read_format: u64, has_trailer: bool) -> Self {
        Self {
            endian,
            sample_type,
            read_format,
            overwrites: false,
            in_sample: Places::new(&SAMPLE_PARTS, sample_type),
            in_trailer: Places::new(&TRAILER_PARTS, if has_trailer { sample_type } else { 0 }),
        }
    }

    /// Reads a `perf_event_attr`. Also gives its tracepoint's id, if its samples have a payload.
    pub fn of_attribute(endian: Endian, attribute: &[u8]) -> Option<(Self, Option<u64>)> {
        let word = |offset| endian.u64(attribute, offset);
        let flag = |place| Some(word(40)? & wire::attribute_flag(endian, place) != 0);
        let mut layout = Self::new(endian, word(24)?, word(32)?, flag(wire::SAMPLE_ID_ALL)?);
        layout.overwrites = flag(wire::WRITE_BACKWARD)?;
        let is_tracepoint = endian.u32(attribute, 0)? == wire::TYPE_TRACEPOINT;
        Some((layout, word(8).filter(|_| is_tracepoint && layout.has(sample::RAW))))
    }

    fn has(&self, part: u64) -> bool {
        self.sample_type & part != 0
    }

    #[inline]
    fn offset(
        &self,
        record: &[u8],
        is_sample: bool,
        of: fn(&Places) -> Option<usize>,
    ) -> Option<usize> {
        if is_sample {
            Some(RECORD_HEADER_SIZE + of(&self.in_sample)?)
        } else {
            record.len().checked_sub(of(&self.in_trailer)? + 8)
        }
    }

    /// perf sees to it that this lies in the same place for all the events of a recording.
    #[inline]
    pub fn id(&self, record: &[u8], is_sample: bool) -> Option<u64> {
        self.endian.u64(record, self.offset(record, is_sample, |places| places.id)?)
    }

    /// Zero if the record has none.
    #[inline]
    pub fn time(&self, record: &[u8], is_sample: bool) -> u64 {
        let offset = self.offset(record, is_sample, |places| places.time);
        let time = offset.and_then(|offset| self.endian.u64(record, offset));
        time.filter(|&time| time != u64::MAX).unwrap_or(0)
    }

    #[inline]
    pub fn cpu(&self, record: &[u8], is_sample: bool) -> u32 {
        let offset = self.offset(record, is_sample, |places| places.cpu);
        let cpu = offset.and_then(|offset| self.endian.u32(record, offset));
        cpu.filter(|&cpu| cpu < MAX_CPUS).unwrap_or(UNKNOWN)
    }

    /// A sample's pid and tid.
    #[inline]
    pub fn task(&self, sample: &[u8]) -> (u32, u32) {
        let offset = self.offset(sample, true, |places| places.task);
        let id = |skip| offset.and_then(|at| self.endian.u32(sample, at + skip)).unwrap_or(UNKNOWN);
        (id(0), id(4))
    }

    #[inline]
    pub fn body<'a>(&self, sample: &'a [u8]) -> Option<Body<'a>> {
        let rest = sample.get(RECORD_HEADER_SIZE + self.in_sample.size..)?;
        let mut cursor = Cursor { rest, endian: self.endian };
        if self.has(sample::READ) {
            let words = |parts: u64| u64::from((self.read_format & parts).count_ones());
            let counters = if words(read::GROUP) == 1 { cursor.u64()? } else { 1 };
            cursor.take(8 * words(read::TIME_ENABLED | read::TIME_RUNNING))?;
            cursor.take(counters.checked_mul(8 + 8 * words(read::ID | read::LOST))?)?;
        }
        let frames = if self.has(sample::CALLCHAIN) { cursor.u64()? } else { 0 };
        let call_chain = cursor.take(frames.checked_mul(8)?)?;
        let size = cursor.u32()?;
        let start = sample.len() - cursor.rest.len();
        Some(Body { call_chain, payload: start..start + cursor.take(size.into())?.len() })
    }
}
