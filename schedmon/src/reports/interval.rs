//! The loop of every report that prints a table each interval.
//!
//! Intervals are cut by the source's own clock, so a file gives the tables that it would have given
//! live. A run often ends just after an interval does, and a table of that sliver would mislead. So
//! each table is held back for a moment, and takes in the sliver if the run ends meanwhile.

use std::time::Duration;

use anyhow::Result;
use schedmon_common::Nanos;

use crate::events::{Record, Source};
use crate::model::{Moment, Period};

/// A sliver is shorter than a fifth of the interval, and than this.
const MAX_SLIVER: Nanos = 200_000_000;

pub trait IntervalReport {
    /// What the report gathers during one interval.
    type Totals;

    fn add(&mut self, record: &Record) -> Result<Next>;

    /// Hands over what was gathered since the last call. A report that reads the kernel's counters
    /// sets `period` to the times at which it read them.
    fn take(&mut self, period: &mut Period, is_last: bool) -> Result<Self::Totals>;

    fn merge(earlier: &mut Self::Totals, later: Self::Totals);

    fn show(&mut self, totals: Self::Totals, period: Period, is_last: bool) -> Result<()>;
}

/// What a report wants after a record.
#[derive(PartialEq, Eq)]
pub enum Next {
    Continue,
    /// Show a table at once, without waiting for the interval's end.
    ShowNow,
    Stop,
}

/// Reads `source` to its end. The last table is shown even if the source fails halfway.
pub fn run<R: IntervalReport>(
    source: &mut dyn Source,
    interval: Option<Duration>,
    report: &mut R,
) -> Result<()> {
    let length = interval.map_or(Nanos::MAX, |interval| interval.as_nanos() as Nanos);
    let clock = Moment { monotonic: 0, wall_offset: source.machine().wall_clock_offset };
    let sliver = (length / 5).min(MAX_SLIVER);
    let mut cutter = Cutter { report, length, sliver, start: clock, due: 0, held: None };
    // Most records pass with one comparison against this.
    let mut next_check = 1;
    let mut now = 0;
    let outcome = loop {
        let record = match source.next() {
            Ok(Some(record)) => record,
            ended => break ended.map(drop),
        };
        now = now.max(record.time());
        if now >= next_check {
            next_check = cutter.pass_time(now)?;
        }
        match cutter.report.add(&record)? {
            Next::Continue => {}
            Next::ShowNow => cutter.cut(now).and_then(|()| cutter.show_held(false))?,
            Next::Stop => break Ok(()),
        }
    };
    if outcome.is_ok() || now > 0 {
        cutter.finish(now)?;
    }
    outcome
}

struct Cutter<'a, R: IntervalReport> {
    report: &'a mut R,
    length: Nanos,
    sliver: Nanos,
    /// The present interval runs from `start` to `due`. Both are zero until a record has a time.
    start: Moment,
    due: Nanos,
    held: Option<(R::Totals, Period)>,
}

impl<R: IntervalReport> Cutter<'_, R> {
    /// Returns the time at which there is next something to do.
    #[cold]
    fn pass_time(&mut self, now: Nanos) -> Result<Nanos> {
        if self.due == 0 {
            (self.start.monotonic, self.due) = (now, now.saturating_add(self.length));
        } else if now >= self.due {
            // A gap of many intervals ends only one, and the next keeps to the same beat.
            let beat = now - (now - self.due) % self.length;
            self.cut(self.due)?;
            self.start.monotonic = self.start.monotonic.max(beat);
            self.due = beat.saturating_add(self.length);
            // A report that read its counters late must not follow that with a sliver.
            if self.due < self.start.monotonic.saturating_add(self.sliver) {
                self.due = self.due.saturating_add(self.length);
            }
        }
        let held_until = self.held.as_ref().map(|(_, period)| period.end.monotonic);
        match held_until.map(|end| end.saturating_add(self.sliver)) {
            Some(until) if now < until => Ok(until),
            _ => self.show_held(false).map(|()| self.due),
        }
    }

    fn cut(&mut self, end: Nanos) -> Result<()> {
        self.show_held(false)?;
        let mut period = Period { start: self.start, end: self.start.moved_to(end) };
        self.held = Some((self.report.take(&mut period, false)?, period));
        self.start = period.end;
        Ok(())
    }

    fn show_held(&mut self, is_last: bool) -> Result<()> {
        let held = self.held.take();
        held.map_or(Ok(()), |(totals, period)| self.report.show(totals, period, is_last))
    }

    fn finish(&mut self, end: Nanos) -> Result<()> {
        let mut period = Period { start: self.start, end: self.start.moved_to(end) };
        let rest = self.report.take(&mut period, true)?;
        if let Some((totals, held)) = &mut self.held {
            R::merge(totals, rest);
            held.end = period.end;
        } else {
            self.held = Some((rest, period));
        }
        self.show_held(true)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::events::{Format, Machine};

    /// Ticks at each of these times, the last first.
    struct Script(Vec<Nanos>, Nanos, Machine);

    impl Source for Script {
        fn formats(&self) -> &[Arc<Format>] {
            &[]
        }

        fn machine(&self) -> &Machine {
            &self.2
        }

        fn advance(&mut self) -> Result<bool> {
            Ok(self.0.pop().inspect(|&time| self.1 = time).is_some())
        }

        fn current(&self) -> Record<'_> {
            Record::Tick { time: self.1 }
        }
    }

    /// Counts records, and asks for a table at a time that ends in 77.
    #[derive(Default)]
    struct Counter {
        count: u64,
        shown: Vec<[u64; 3]>,
    }

    impl IntervalReport for Counter {
        type Totals = u64;

        fn add(&mut self, record: &Record) -> Result<Next> {
            self.count += 1;
            Ok(if record.time() % 100 == 77 { Next::ShowNow } else { Next::Continue })
        }

        fn take(&mut self, _: &mut Period, _: bool) -> Result<u64> {
            Ok(std::mem::take(&mut self.count))
        }

        fn merge(earlier: &mut u64, later: u64) {
            *earlier += later;
        }

        fn show(&mut self, count: u64, period: Period, _: bool) -> Result<()> {
            self.shown.push([period.start.monotonic, period.end.monotonic, count]);
            Ok(())
        }
    }

    /// The start, end and count of each table, with intervals of 100 ns.
    fn tables(times: &[Nanos]) -> Vec<[u64; 3]> {
        let mut script = Script(times.iter().rev().copied().collect(), 0, Machine::default());
        let mut counter = Counter::default();
        run(&mut script, Some(Duration::from_nanos(100)), &mut counter).unwrap();
        counter.shown
    }

    #[test]
    fn intervals_start_at_the_first_time_and_keep_their_beat_across_a_gap() {
        let expected = [[103, 203, 3], [203, 303, 2], [503, 603, 1], [603, 650, 1]];
        assert_eq!(tables(&[0, 103, 202, 203, 204, 580, 650]), expected);
    }

    #[test]
    fn a_sliver_at_the_end_joins_the_interval_before_it() {
        assert_eq!(tables(&[100, 250, 300, 319]), [[100, 200, 1], [200, 319, 3]]);
        assert_eq!(tables(&[100, 250, 300, 320]), [[100, 200, 1], [200, 300, 1], [300, 320, 2]]);
        assert_eq!(tables(&[100, 101]), [[100, 101, 2]]);
    }

    #[test]
    fn a_table_on_request_does_not_move_the_beat() {
        assert_eq!(tables(&[100, 177, 190, 250]), [[100, 177, 2], [177, 200, 1], [200, 250, 1]]);
    }
}
