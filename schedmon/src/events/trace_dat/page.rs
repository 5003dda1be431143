//! A page of ftrace's ring buffer: a timestamp, a length, and events that each say how much time
//! passed since the one before. `include/linux/ring_buffer.h` describes them.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use crate::events::{Abi, Endian};

// The bits of a page's `commit` field.
const MISSED_EVENTS: u64 = 1 << 31;
const MISSED_STORED: u64 = 1 << 30;
const LENGTH: u64 = (1 << 27) - 1;

// An event's `type_len`. From 1 to 28 it is the payload's length in words.
const LONG_EVENT: u32 = 0;
const PADDING: u32 = 29;
const TIME_EXTEND: u32 = 30;
const TIME_STAMP: u32 = 31;

const DELTA_BITS: u32 = 27;
/// An absolute stamp has no room for these bits, which stay as they were.
const STAMP_TOP: u64 = 0x1f << 59;

#[derive(Default)]
pub struct Page {
    /// The time of the last event given, on the buffer's clock.
    pub stamp: u64,
    /// How many events were lost before this page; zero if the page had no room to say.
    pub lost: Option<u64>,
    /// The events still to come.
    rest: Range<usize>,
}

impl Page {
    /// Begins on the page of `size` bytes at `start`. `bytes` may end before the page does.
    pub fn open(bytes: &[u8], start: usize, size: usize, abi: Abi) -> Result<Self> {
        let long = |offset| abi.endian.unsigned(bytes, offset, abi.long_size);
        let (stamp, commit) =
            abi.endian.u64(bytes, start).zip(long(start + 8)).context("a page is cut short")?;
        let first = start + 8 + abi.long_size;
        let end = first + (commit & LENGTH) as usize;
        ensure!(end <= start + size, "a page claims more than it can hold");
        let count = if commit & MISSED_STORED == 0 { None } else { long(end) };
        let lost = (commit & MISSED_EVENTS != 0).then(|| count.unwrap_or(0));
        Ok(Self { stamp, lost, rest: first..end })
    }

    /// Where the next event's payload lies.
    #[inline]
    pub fn next(&mut self, bytes: &[u8], endian: Endian) -> Result<Option<Range<usize>>> {
        const CUT: &str = "an event is cut short";
        while !self.rest.is_empty() {
            let body = self.rest.start + 4;
            let word = endian.u32(bytes, self.rest.start).context(CUT)?;
            let (kind, delta) = match endian {
                Endian::Little => (word & 31, u64::from(word >> 5)),
                Endian::Big => (word >> DELTA_BITS, u64::from(word & ((1 << DELTA_BITS) - 1))),
            };
            let argument = || endian.u32(bytes, body).context(CUT);
            let (payload, end) = match kind {
                // Without a delta it fills the page. With one it is an event that was withdrawn.
                PADDING if delta == 0 => break,
                PADDING => (None, body + argument()? as usize),
                TIME_EXTEND | TIME_STAMP => {
                    let kept = if kind == TIME_STAMP { STAMP_TOP } else { u64::MAX };
                    let high = u64::from(argument()?) << DELTA_BITS;
                    self.stamp = (self.stamp & kept).wrapping_add(high);
                    (None, body + 4)
                }
                LONG_EVENT => (Some(body + 4), body + (argument()? as usize).next_multiple_of(4)),
                words => (Some(body), body + 4 * words as usize),
            };
            self.stamp = self.stamp.wrapping_add(delta);
            self.rest.start = end;
            if let Some(start) = payload {
                ensure!(start <= end && end <= self.rest.end.min(bytes.len()), CUT);
                return Ok(Some(start..end));
            }
        }
        self.rest = 0..0;
        Ok(None)
    }
}
