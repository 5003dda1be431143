//! Which steps answer a question about a span.
//!
//! The inside of a span is read from the longest steps, and its edges from the shortest. So a day
//! takes a few dozen steps, however many were recorded.

use std::ops::Range;

use super::index::{LEVELS, Listing, Placed, WallTime};

/// Times are shown to the microsecond. A span that was copied from an answer must not take in the
/// steps on either side.
const ROUNDING: i64 = 10_000;
/// So many steps outside a span are searched for long waits that reach into it.
const MOST_OUTSIDE: usize = 8;

/// What becomes of a step that lies across the edge of a span.
#[derive(Clone, Copy, PartialEq)]
pub enum Edges {
    /// It counts, so that nothing in the span is missed.
    Widen,
    /// It counts when most of it is inside, or when nothing else is.
    Nearest,
}

impl Listing {
    /// Steps that cover `span` once, oldest first. They are of `level` or below where there is a
    /// choice.
    pub fn cover(&self, span: &Range<WallTime>, level: usize, edges: Edges) -> Vec<&Placed> {
        let mut steps = Vec::new();
        self.cover_with(LEVELS - 1, span.clone(), level, &mut steps);
        let enough = |step: &Placed| match edges {
            Edges::Widen => ROUNDING.min(length(&step.time)),
            Edges::Nearest => length(&step.time) / 2,
        };
        let nearest = steps.iter().copied().max_by_key(|step| overlap(&step.time, span));
        steps.retain(|step| overlap(&step.time, span) >= enough(step));
        if steps.is_empty() {
            steps.extend(nearest);
        }
        steps
    }

    /// The cover with the shortest steps that `fits`, or else with the longest.
    pub fn finest(
        &self,
        span: &Range<WallTime>,
        edges: Edges,
        fits: impl Fn(&[&Placed]) -> bool,
    ) -> Vec<&Placed> {
        let mut covers = (0..LEVELS).map(|level| self.cover(span, level, edges));
        covers.find(|steps| fits(steps)).unwrap_or_else(|| self.cover(span, LEVELS, edges))
    }

    /// Adds to a cover the steps beside it that hold a wait which reaches into the span.
    pub fn add_reaching<'a>(&'a self, steps: &mut Vec<&'a Placed>) {
        let most = steps.len() + MOST_OUTSIDE;
        let edges = steps.first().zip(steps.last()).map(|(a, b)| a.time.start..b.time.end);
        let mut taken = Vec::from_iter(edges);
        for step in self.levels.iter().flatten() {
            if steps.len() < most && taken.iter().all(|time| overlap(time, &step.time) == 0) {
                taken.push(step.time.clone());
                steps.push(step);
            }
        }
    }

    fn cover_with<'a>(
        &'a self,
        level: usize,
        span: Range<WallTime>,
        longest: usize,
        steps: &mut Vec<&'a Placed>,
    ) {
        if level == 0 {
            return steps.extend(self.overlapping(0, &span));
        }
        let mut from = span.start;
        for step in self.overlapping(level, &span) {
            self.cover_with(level - 1, from..step.time.start, longest, steps);
            let inside = step.time.start.max(span.start)..step.time.end.min(span.end);
            let is_wanted = level <= longest && inside == step.time;
            if !is_wanted && self.has_detail(level, &inside) {
                self.cover_with(level - 1, inside, longest, steps);
            } else {
                steps.push(step);
            }
            from = step.time.end;
        }
        self.cover_with(level - 1, from..span.end, longest, steps);
    }

    /// Whether a level below this one still covers all of `time`.
    fn has_detail(&self, level: usize, time: &Range<WallTime>) -> bool {
        (0..level).rev().any(|below| {
            let steps = self.overlapping(below, time).iter();
            steps.map(|step| overlap(&step.time, time)).sum::<i64>() == length(time)
        })
    }

    fn overlapping(&self, level: usize, time: &Range<WallTime>) -> &[Placed] {
        let steps = if time.is_empty() { &[] } else { &self.levels[level][..] };
        let steps = &steps[steps.partition_point(|step| step.time.end <= time.start)..];
        &steps[..steps.partition_point(|step| step.time.start < time.end)]
    }
}

pub fn length(time: &Range<WallTime>) -> i64 {
    time.end.saturating_sub(time.start).max(0)
}

fn overlap(a: &Range<WallTime>, b: &Range<WallTime>) -> i64 {
    length(&(a.start.max(b.start)..a.end.min(b.end)))
}
