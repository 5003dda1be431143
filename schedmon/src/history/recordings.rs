//! The flight recorder's recordings. A wait finds its recording by time when it is read, so it
//! never names one that is gone.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use schedmon_common::Nanos;

use super::index::{RECORDINGS, WallTime};
use super::span::{Span, moment, wall};
use super::step::Part;
use super::store::Store;
use super::{History, codec, lock};
use crate::groups::slow::GroupWaits;
use crate::model::{Moment, Period};

/// A recording's id, and the time that it covers.
pub type Listed = (u64, Range<WallTime>);

impl History {
    /// Keeps a recording of this part of the monotonic clock, unless those that matter more have
    /// taken all the room. It gives the size at which it is kept.
    pub fn keep_recording(
        &self,
        time: Range<Nanos>,
        severity: Nanos,
        bytes: &[u8],
    ) -> Result<Option<usize>> {
        let packed = codec::compress(bytes)?;
        // Microseconds since 1970 differ between runs, and JavaScript can hold them.
        let (id, size) = (wall(Moment::now()) as u64 / 1000, packed.len());
        let entry = lock(&self.recorder).recording(id, time, severity);
        let is_kept = lock(&self.memory).insert(RECORDINGS, entry, &[packed, vec![], vec![]])?;
        self.disk.iter().for_each(super::Disk::catch_up);
        Ok(is_kept.then_some(size))
    }

    pub fn recording(&self, id: u64) -> Result<Option<(Period, Vec<u8>)>> {
        let Some((_, time)) = self.recordings(Span::ALL)?.into_iter().find(|it| it.0 == id) else {
            return Ok(None);
        };
        let read = move |store: &mut Store| {
            store.find_recording(id).map_or(Ok(None), |row| store.read(row, Part::Node))
        };
        let mut packed = read(&mut lock(&self.memory))?;
        if packed.is_none() && self.disk.is_some() {
            packed = self.on_disk(read)?;
        }
        let period = Period { start: moment(time.start), end: moment(time.end) };
        packed.map(|packed| Ok((period, codec::decompress(&packed)?))).transpose()
    }
}

/// Gives each wait the recording that has its end, and most of the rest.
pub(super) fn attach(groups: &mut [GroupWaits], recordings: &[Listed]) {
    for wait in groups.iter_mut().flat_map(|group| &mut group.waits) {
        let (start, end) = (wall(wait.start), wall(wait.end()));
        let fitting = recordings.iter().filter(|(_, time)| time.contains(&end));
        if let Some(&(id, _)) = fitting.min_by_key(|(_, time)| time.start.max(start)) {
            Arc::make_mut(wait).recording = Some(id);
        }
    }
}
