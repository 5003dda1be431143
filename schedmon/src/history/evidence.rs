//! A span as the evidence for an answer, and the bytes in which that travels.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::History;
use super::codec::{self, Reader, Stored, Writer};
use super::span::{Detail, Past, Span};
use crate::explain::why::Evidence;
use crate::model::{Period, Wait};

/// Fields may be appended without a change to the number.
const MAGIC: &[u8] = b"schedmon evidence 1\n";

impl History {
    pub fn evidence(&self, span: Span) -> Result<Evidence> {
        let Past { coverage, window } = self.past(span)?;
        let period = Period { start: coverage.from, end: coverage.to };
        // Sums cover whole steps, but a wait has a time of its own.
        let asked = if let Span::Between(..) = span { span } else { Span::of(period)? };
        let groups = self.waits(asked, Detail::Worst, &|_, _| true)?.groups;
        Ok(Evidence {
            period,
            window,
            waits: groups.into_iter().flat_map(|group| group.waits).collect(),
            gaps: coverage.gaps.iter().map(|gap| Period { start: gap.from, end: gap.to }).collect(),
            oldest: coverage.oldest,
            notes: Vec::from_iter(coverage.warning),
            live: Vec::new(),
        })
    }
}

impl Evidence {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok([MAGIC, &codec::pack(|out| self.put(out))?].concat())
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.starts_with(MAGIC), "it is from another version of schedmon");
        codec::unpack(&bytes[MAGIC.len()..], None, Self::take).context("it is damaged")
    }
}

/// Moments are stored without the wall clock, and these may be from several boots. So each part
/// follows its own offset.
impl Stored for Evidence {
    fn put(&self, out: &mut Writer) {
        let Self { period, window, waits, gaps, oldest, notes, live } = self;
        let put_offset = |offset: Option<i64>, out: &mut Writer| {
            offset.map(i64::cast_unsigned).put(out);
        };
        out.sized(|out| {
            put_offset(period.start.wall_offset, out);
            (*period, *oldest).put(out);
            gaps.put(out);
            put_offset(window.period.end.wall_offset, out);
            window.put(out);
            waits.len().put(out);
            for wait in waits {
                put_offset(wait.start.wall_offset, out);
                wait.put(out);
            }
            notes.put(out);
            live.put(out);
        });
    }

    fn take(input: &mut Reader) -> Self {
        fn after_offset<T: Stored>(input: &mut Reader) -> T {
            input.wall_offset = <Option<u64> as Stored>::take(input).map(u64::cast_signed);
            T::take(input)
        }
        let input = &mut input.sized();
        let ((period, oldest), gaps) = (after_offset(input), Stored::take(input));
        let window = after_offset(input);
        let waits = (0..input.count()).map(|_| Arc::<Wait>::new(after_offset(input))).collect();
        let (notes, live) = (Stored::take(input), Stored::take(input));
        Self { period, window, waits, gaps, oldest, notes, live }
    }
}
