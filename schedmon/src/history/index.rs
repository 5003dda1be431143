//! Which steps a store holds, where they lie on the wall clock, and which of them goes next.
//!
//! A step's times are on the boot clock, which nobody can set. Each run of the daemon has one offset
//! from there to the wall clock, so a correction of that clock moves the whole run with it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use schedmon_common::Nanos;

use super::recordings::Listed;

pub type RunId = i64;
/// This process, whatever its number is in a database.
pub const THIS_RUN: RunId = RunId::MAX;

/// A step of one level is the sum of several of the level below. Level 0 is as it was recorded.
pub const LEVELS: usize = 8;
/// Recordings are kept beside the steps, as one more level.
pub const RECORDINGS: usize = LEVELS;

/// Nanoseconds since 1970.
pub type WallTime = i64;

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub start: i64,
    pub end: i64,
    /// Adding it to the boot clock gives the wall clock.
    pub wall_offset: i64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    pub run: RunId,
    pub start: i64,
    pub end: i64,
    /// The time that its waits cover. A long one began before the step in which it ended.
    pub reach: (i64, i64),
    /// How far the boot clock was ahead of the monotonic one, on which its contents are.
    pub suspended: i64,
    /// Of each part.
    pub bytes: [u32; 3],
    pub row: i64,
    /// A recording's id, and how much it matters.
    pub recording: (i64, i64),
}

impl Entry {
    pub fn size(&self) -> u64 {
        self.bytes.iter().map(|&bytes| u64::from(bytes)).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// The step that is still growing.
    Open,
    Memory(i64),
    Disk(i64),
}

/// An entry on the wall clock.
#[derive(Clone, Debug)]
pub struct Placed {
    pub time: Range<WallTime>,
    pub reach: Range<WallTime>,
    /// From the monotonic clock of its contents to the wall clock.
    pub wall_offset: i64,
    pub bytes: [u32; 3],
    pub location: Location,
}

impl Placed {
    pub fn new(entry: &Entry, offset: i64, location: Location) -> Self {
        let place = |(from, to): (i64, i64)| from.saturating_add(offset)..to.saturating_add(offset);
        Self {
            time: place((entry.start, entry.end)),
            reach: place(entry.reach),
            wall_offset: offset.saturating_add(entry.suspended),
            bytes: entry.bytes,
            location,
        }
    }
}

/// The steps that reach into some time.
#[derive(Default)]
pub struct Listing {
    /// Each is in the order of time.
    pub levels: [Vec<Placed>; LEVELS],
    /// The start of the oldest step of all.
    pub oldest: Option<WallTime>,
    pub recordings: Vec<Listed>,
}

#[derive(Default)]
pub struct Index {
    pub runs: BTreeMap<RunId, Run>,
    /// Each is in the order of time.
    levels: [VecDeque<Entry>; LEVELS + 1],
    bytes: [u64; LEVELS + 1],
}

impl Index {
    pub fn level(&self, level: usize) -> &VecDeque<Entry> {
        &self.levels[level]
    }

    pub fn bytes(&self, level: usize) -> u64 {
        self.bytes[level]
    }

    pub fn push(&mut self, level: usize, entry: Entry) {
        self.bytes[level] += entry.size();
        self.levels[level].push_back(entry);
    }

    pub fn remove(&mut self, level: usize, position: usize) -> Option<Entry> {
        self.levels[level].remove(position).inspect(|entry| self.bytes[level] -= entry.size())
    }

    pub fn rename_run(&mut self, old: RunId, new: RunId) {
        self.runs.remove(&old);
        self.levels.iter_mut().flatten().filter(|it| it.run == old).for_each(|it| it.run = new);
    }

    /// The runs, the newest first. Where the wall clock was set back between two, the earlier one is
    /// moved back with it, so that no two overlap.
    fn placed_runs(&self) -> impl Iterator<Item = (RunId, Run)> {
        let mut next_start = WallTime::MAX;
        self.runs.iter().rev().map(move |(&id, &run)| {
            let wall_offset = run.wall_offset.min(next_start.saturating_sub(run.end));
            next_start = run.start.saturating_add(wall_offset);
            (id, Run { wall_offset, ..run })
        })
    }

    pub fn list(&self, time: &Range<WallTime>, location: fn(i64) -> Location) -> Listing {
        let runs: BTreeMap<_, _> = self.placed_runs().collect();
        let place =
            |it: &Entry| Some(Placed::new(it, runs.get(&it.run)?.wall_offset, location(it.row)));
        let reaches = |it: &Placed| it.reach.start < time.end && it.reach.end > time.start;
        let firsts = self.levels[..LEVELS].iter().filter_map(|level| place(level.front()?));
        let recordings = self.levels[RECORDINGS].iter().filter_map(|entry| {
            Some((entry.recording.0 as u64, place(entry).filter(reaches)?.reach))
        });
        Listing {
            recordings: recordings.collect(),
            oldest: firsts.map(|first| first.time.start).min(),
            levels: std::array::from_fn(|level| {
                self.levels[level].iter().filter_map(place).filter(reaches).collect()
            }),
        }
    }

    /// What ended before this run and time is past `retention`. A gap between runs counts for at
    /// most half of that, so that one start with a wrong date does not erase everything.
    pub fn expiry(&self, retention: Nanos) -> (RunId, i64) {
        let (mut left, mut next_start) = (retention as i64, None);
        for (id, Run { start, end, wall_offset }) in self.placed_runs() {
            let end_on_wall = end.saturating_add(wall_offset);
            let gap = next_start.map_or(0, |next: i64| next.saturating_sub(end_on_wall));
            left -= gap.min(retention as i64 / 2);
            if left <= end - start {
                return (id, end - left);
            }
            left -= end - start;
            next_start = Some(start.saturating_add(wall_offset));
        }
        (RunId::MIN, 0)
    }

    /// Whether the oldest step of a level can go at `expiry`: it has ended, or it has begun and
    /// shorter steps hold the rest of it.
    pub fn has_expired(&self, level: usize, expiry: (RunId, i64)) -> bool {
        let Some(oldest) = self.levels[level].front() else { return false };
        let holds_the_rest = |steps: &VecDeque<Entry>| {
            let next = steps.get(steps.partition_point(|it| (it.run, it.end) < expiry));
            next.is_some_and(|it| (it.run, it.start) <= expiry)
        };
        (oldest.run, oldest.end) < expiry
            || (oldest.run, oldest.start) < expiry
                && level != RECORDINGS
                && self.levels[..level].iter().any(holds_the_rest)
    }

    /// The level and the position of the step that goes when room is short. While there are steps
    /// that a longer one has summed up, only detail is lost, and the levels get equal room.
    pub fn least_needed(&self) -> Option<(usize, usize)> {
        let is_summed_up = |level: usize, step: &Entry| {
            self.levels[level + 1..LEVELS].iter().any(|sums| {
                let at = sums.partition_point(|it| (it.run, it.end) < (step.run, step.end));
                sums.get(at).is_some_and(|it| it.run == step.run && it.start <= step.start)
            })
        };
        // The last few steps of each run are in no sum.
        let detail = |level: usize| {
            Some((level, self.levels[level].iter().position(|step| is_summed_up(level, step))?))
        };
        let start = |level: usize| self.levels[level].front().map(|it| (it.run, it.start, level));
        let finest = (0..LEVELS).filter_map(detail).max_by_key(|&(level, _)| self.bytes[level]);
        finest.or_else(|| Some(((0..LEVELS).filter_map(start).min()?.2, 0)))
    }
}
