//! Questions about a span of time, and what their answers cover.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use schedmon_common::Nanos;
use serde::Serialize;

use super::History;
use super::index::{LEVELS, Listing, Location, Placed, THIS_RUN, WallTime};
use super::lock;
use super::plan::{Edges, length};
use super::recordings;
use super::step::{self, Part};
use super::store::Damaged;
use crate::explain::Window;
use crate::groups::slow::{GroupWaits, KeptWaits, Thresholds};
use crate::groups::{GroupId, Labels};
use crate::model::{Moment, Period, Wait, seconds};

/// One question unpacks about this many bytes at most, and takes longer steps to keep to that.
const MOST_WAIT_BYTES: u64 = 1 << 20;
const MOST_SERIES_BYTES: u64 = 24 << 20;
/// An answer holds about this many waits, at a kilobyte or two each.
const MOST_WAITS: usize = 4096;
/// A sum holds this many times `--max-groups`, and the rest goes to `(other)`.
const GROUPS_FACTOR: usize = 4;

#[derive(Clone, Copy, Debug)]
pub enum Span {
    /// Up to now, in the steps that lie mostly inside.
    Last(Nanos),
    /// It is widened to whole steps.
    Between(Timestamp, Timestamp),
    /// In the steps that lie mostly inside, so that two spans that meet share none.
    Near(Timestamp, Timestamp),
}

impl Span {
    pub const ALL: Self = Self::Last(Nanos::MAX >> 2);
    pub const RECENT: Self = Self::Last(15 * 60 * 1_000_000_000);

    pub fn nearest(self) -> Self {
        match self {
            Self::Between(from, to) => Self::Near(from, to),
            other => other,
        }
    }

    pub fn of(period: Period) -> Result<Self> {
        let (from, to) =
            period.start.wall().zip(period.end.wall()).context("it has no wall clock")?;
        Ok(Self::Between(from, to))
    }
}

/// How many of the kept waits are wanted.
#[derive(Clone, Copy)]
pub enum Detail<'a> {
    /// Each group's worst.
    Worst,
    /// As many of those that pass this test as can be read quickly.
    Matching(&'a dyn Fn(&Wait, &Labels) -> bool),
}

/// The time that an answer describes.
#[derive(Clone, Default, Serialize)]
pub struct Coverage {
    pub from: Moment,
    pub to: Moment,
    /// The time between those, less the gaps.
    pub seconds: f64,
    /// Where nothing was recorded, as the daemon was not running.
    pub gaps: Vec<Gap>,
    /// Where the history begins.
    pub oldest: Option<Moment>,
    /// Why the database on disk had no part in the answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Gap {
    pub from: Moment,
    pub to: Moment,
}

/// What every group did in a span.
pub struct Past {
    pub coverage: Coverage,
    pub window: Window,
}

pub struct Waits {
    pub coverage: Coverage,
    pub groups: Vec<GroupWaits>,
}

/// One attempt at an answer.
struct Question<'a> {
    history: &'a History,
    time: Range<WallTime>,
    /// Waits that have just ended are ahead of the last poll.
    waits_until: WallTime,
    edges: Edges,
    thresholds: Thresholds,
    listing: Listing,
    open: Option<Arc<step::Parts>>,
    warning: Option<String>,
}

impl History {
    pub fn past(&self, span: Span) -> Result<Past> {
        self.ask(span, |question| {
            let steps = question.listing.cover(&question.time, LEVELS, question.edges);
            let coverage = question.coverage(&steps);
            let mut window = Window::default();
            for step in steps {
                let subjects = question.unpack(step, Part::Groups, |packed, offset| {
                    step::unpack_groups(packed, offset, None)
                })?;
                let node = question.unpack(step, Part::Node, step::unpack_node)?;
                window.merge(Window { subjects, ..node });
                window.keep_busiest(GROUPS_FACTOR * window.max_groups.max(512));
            }
            if coverage.seconds == 0.0 {
                window.period = Period { start: coverage.from, end: coverage.to };
            }
            Ok(Past { coverage, window })
        })
    }

    /// The kept waits that lie at least partly in the span, of the groups that are `wanted`.
    pub fn waits(
        &self,
        span: Span,
        detail: Detail,
        wanted: &dyn Fn(GroupId, &Labels) -> bool,
    ) -> Result<Waits> {
        self.ask(span, |question| {
            let fits = |steps: &[&Placed]| bytes(steps, Part::Waits) <= MOST_WAIT_BYTES;
            let mut steps = match detail {
                Detail::Worst => question.listing.cover(&question.time, LEVELS, Edges::Widen),
                Detail::Matching(_) => question.listing.finest(&question.time, Edges::Widen, fits),
            };
            let coverage = question.coverage(&steps);
            question.listing.add_reaching(&mut steps);
            let mut all = KeptWaits::default();
            for step in steps {
                let mut waits = question.unpack(step, Part::Waits, |packed, offset| {
                    step::unpack_waits(packed, offset, wanted)
                })?;
                let is_outside =
                    step.time.start >= question.time.end || step.time.end <= question.time.start;
                waits.retain(!is_outside, |wait, labels| {
                    wall(wait.start) < question.waits_until
                        && wall(wait.end()) > question.time.start
                        && !matches!(detail, Detail::Matching(test) if !test(wait, labels))
                });
                all.merge(waits);
                all.keep_about(MOST_WAITS, &question.thresholds);
            }
            let mut groups = all.into_groups();
            recordings::attach(&mut groups, &question.listing.recordings);
            Ok(Waits { coverage, groups })
        })
    }

    pub(super) fn recordings(&self, span: Span) -> Result<Vec<recordings::Listed>> {
        self.ask(span, |question| Ok(question.listing.recordings.clone()))
    }

    /// The span in about `points` windows or fewer, oldest first. No window lies across a gap. They
    /// have the node's part, and of the subjects only `group`.
    pub fn series(
        &self,
        span: Span,
        group: Option<GroupId>,
        points: usize,
    ) -> Result<(Coverage, Vec<Window>)> {
        self.ask(span, |question| {
            let part = if group.is_some() { Part::Groups } else { Part::Node };
            let fits = |steps: &[&Placed]| {
                steps.len() <= 4 * points && bytes(steps, part) <= MOST_SERIES_BYTES
            };
            let steps = question.listing.finest(&question.time, question.edges, fits);
            let coverage = question.coverage(&steps);
            let whole: i64 = steps.iter().map(|step| length(&step.time)).sum();
            let least = if steps.len() > points { whole / points.max(1) as i64 } else { 0 };
            let (mut windows, mut last) = (Vec::<Window>::new(), 0..0);
            for step in steps {
                let mut window = question.unpack(step, Part::Node, step::unpack_node)?;
                if group.is_some() {
                    window.subjects = question.unpack(step, Part::Groups, |packed, offset| {
                        step::unpack_groups(packed, offset, group)
                    })?;
                }
                let continues = last.end == step.time.start && length(&last) < least;
                if let Some(sum) = windows.last_mut().filter(|_| continues) {
                    sum.merge(window);
                    last.end = step.time.end;
                } else {
                    windows.push(window);
                    last = step.time.clone();
                }
            }
            Ok((coverage, windows))
        })
    }

    /// A step can be removed while it is being read, and the disk can fail. So a second attempt
    /// follows a failure, and a third that does without the disk.
    fn ask<T>(&self, span: Span, answer: impl Fn(&Question) -> Result<T>) -> Result<T> {
        let attempt = |without_disk| answer(&self.question(span, without_disk));
        attempt(None).or_else(|_| attempt(None)).or_else(|error| attempt(Some(error)))
    }

    fn question(&self, span: Span, disk_failure: Option<anyhow::Error>) -> Question<'_> {
        let (mut recorder, mut warning) = (lock(&self.recorder), disk_failure);
        if matches!(span, Span::Between(_, to) if recorder.is_in_open_step(to)) {
            // The step would go on growing, and the same question would get another answer.
            self.close_step(&mut recorder);
        }
        let (run, thresholds, open) = (recorder.run, recorder.thresholds, recorder.pack_open());
        let now = run.end + run.wall_offset;
        let nanos = |time: Timestamp| time.as_nanosecond().clamp(0, i64::MAX.into()) as i64;
        let (time, waits_until, edges) = match span {
            Span::Last(length) => (now - (length as i64).max(1)..now, i64::MAX, Edges::Nearest),
            Span::Between(from, to) => (nanos(from)..nanos(to), nanos(to), Edges::Widen),
            Span::Near(from, to) => (nanos(from)..nanos(to), nanos(to), Edges::Nearest),
        };
        let mut listing = lock(&self.memory).index.list(&time, Location::Memory);
        drop(recorder);
        if let Some((entry, _)) = &open {
            let placed = Placed::new(entry, run.wall_offset, Location::Open);
            listing.oldest.get_or_insert(placed.time.start);
            if placed.reach.start < waits_until && placed.reach.end > time.start {
                listing.levels[0].push(placed);
            }
        }
        if let Some(disk) = self.disk.as_ref().filter(|_| warning.is_none()) {
            let time = time.clone();
            match disk.call(move |store| {
                store.index.runs.insert(THIS_RUN, run);
                Ok(store.index.list(&time, Location::Disk))
            }) {
                Ok(older) => listing.prepend(older),
                Err(error) => warning = Some(error),
            }
        }
        let warning = warning.map(|error| {
            format!("Only the history in memory was read, as that on disk cannot be: {error}.")
        });
        let open = open.map(|(_, parts)| parts);
        Question { history: self, time, waits_until, edges, thresholds, listing, open, warning }
    }
}

impl Listing {
    /// Adds the steps of `older` that come before this one's own, which hold the newest.
    fn prepend(&mut self, older: Self) {
        self.oldest = self.oldest.into_iter().chain(older.oldest).min();
        self.recordings.extend(older.recordings);
        for (mine, mut theirs) in self.levels.iter_mut().zip(older.levels) {
            let first = mine.first().map_or(WallTime::MAX, |step| step.time.start);
            theirs.retain(|step| step.time.end <= first);
            theirs.append(mine);
            *mine = theirs;
        }
    }
}

impl Question<'_> {
    fn unpack<T>(
        &self,
        step: &Placed,
        part: Part,
        unpack: impl FnOnce(&[u8], Option<i64>) -> Result<T>,
    ) -> Result<T> {
        let packed = match step.location {
            Location::Open => self.open.as_ref().map(|parts| parts[part as usize].clone()),
            Location::Memory(row) => lock(&self.history.memory).read(row, part)?,
            Location::Disk(row) => self.history.on_disk(move |store| store.read(row, part))?,
        };
        let packed =
            packed.ok_or_else(|| anyhow::anyhow!("a step went while it was being read"))?;
        unpack(&packed, Some(step.wall_offset)).or_else(|error| {
            if let Location::Disk(_) = step.location {
                // This has the database set aside.
                let damage = Damaged(format!("a step does not unpack: {error}"));
                self.history.on_disk::<()>(|_| Err(damage.into()))?;
            }
            Err(error)
        })
    }

    fn coverage(&self, steps: &[&Placed]) -> Coverage {
        let now = Timestamp::now().as_nanosecond() as i64;
        let oldest = self.listing.oldest;
        // The time before the history began and the time to come are no gaps.
        let newest = now.min(lock(&self.history.recorder).end_on_wall());
        let known = self.time.start.max(oldest.unwrap_or(newest))..self.time.end.min(newest);
        let mut gaps = Vec::new();
        let mut reached = known.start;
        for time in
            steps.iter().map(|step| step.time.clone()).chain(iter::once(known.end..known.end))
        {
            // A step that an edge of the span left out is no gap either.
            if time.start > reached && !self.is_recorded(reached.midpoint(time.start)) {
                gaps.push(Gap { from: moment(reached), to: moment(time.start) });
            }
            reached = reached.max(time.end);
        }
        let starts = steps.iter().map(|step| step.time.start);
        let ends = steps.iter().map(|step| step.time.end);
        let from = starts.chain(gaps.iter().map(|gap| wall(gap.from))).min();
        let to = ends.chain(gaps.iter().map(|gap| wall(gap.to))).max();
        Coverage {
            from: moment(from.unwrap_or(self.time.start)),
            to: moment(to.unwrap_or(self.time.end)),
            seconds: seconds(steps.iter().map(|step| length(&step.time) as u64).sum::<u64>()),
            gaps,
            oldest: oldest.map(moment),
            warning: self.warning.clone(),
        }
    }

    fn is_recorded(&self, time: WallTime) -> bool {
        self.listing.levels.iter().any(|steps| {
            let at = steps.partition_point(|step| step.time.end <= time);
            steps.get(at).is_some_and(|step| step.time.start <= time)
        })
    }
}

fn bytes(steps: &[&Placed], part: Part) -> u64 {
    steps.iter().map(|step| u64::from(step.bytes[part as usize])).sum()
}

pub(super) fn moment(time: WallTime) -> Moment {
    Moment { monotonic: time.max(0) as Nanos, wall_offset: Some(0) }
}

pub(super) fn wall(moment: Moment) -> WallTime {
    (moment.monotonic as i64).saturating_add(moment.wall_offset.unwrap_or(0))
}
