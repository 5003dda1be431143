//! Instants, and lengths of time in the unit that JSON gives them.

use std::fmt;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schedmon_common::Nanos;
use serde::{Serialize, Serializer};

use crate::os::clock;

/// How far two readings of the clocks' difference may lie apart when nobody has set one.
const CLOCK_NOISE: i64 = 100_000;

pub fn seconds(nanos: impl Into<u128>) -> f64 {
    nanos.into() as f64 / 1e9
}

/// An instant on the clock of this machine or of a recording.
///
/// It prints as the local time of day, and in JSON as RFC 3339. Some recordings do not say what the
/// wall clock read. Their instants print as seconds on their own clock, and are `null` in JSON.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub monotonic: Nanos,
    /// Adding this gives nanoseconds since 1970.
    pub wall_offset: Option<i64>,
}

impl Moment {
    /// An instant on this machine's monotonic clock.
    pub fn at(monotonic: Nanos) -> Self {
        // The last offset stays while the clocks agree with it, so an instant always prints the same.
        static OFFSET: AtomicI64 = AtomicI64::new(0);
        let before = clock::monotonic() as i64;
        let wall = Timestamp::now().as_nanosecond() as i64;
        let (least, most) = (wall - clock::monotonic() as i64, wall - before);
        let mut offset = OFFSET.load(Relaxed);
        if !(least - CLOCK_NOISE..=most + CLOCK_NOISE).contains(&offset) {
            offset = least.midpoint(most);
            OFFSET.store(offset, Relaxed);
        }
        Self { monotonic, wall_offset: Some(offset) }
    }

    pub fn now() -> Self {
        Self::at(clock::monotonic())
    }

    pub fn since(self, earlier: Self) -> Nanos {
        self.monotonic.saturating_sub(earlier.monotonic)
    }

    /// Another instant with the same offset to the wall clock, so that differences are exact.
    pub fn moved_to(self, monotonic: Nanos) -> Self {
        Self { monotonic, ..self }
    }

    pub fn wall(self) -> Option<Timestamp> {
        Timestamp::from_nanosecond(i128::from(self.monotonic) + i128::from(self.wall_offset?)).ok()
    }
}

/// The time that a table covers.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Period {
    #[serde(rename = "from")]
    pub start: Moment,
    #[serde(rename = "to")]
    pub end: Moment,
}

impl Period {
    pub fn seconds(self) -> f64 {
        seconds(self.end.since(self.start))
    }

    /// By the wall clock, as the moment may be of another boot.
    pub fn holds(self, moment: Moment) -> bool {
        (self.start.wall()..=self.end.wall()).contains(&moment.wall())
    }

    /// The part of this length that has `moment` as near its middle as can be.
    pub fn part_around(self, moment: Moment, length: Nanos) -> Self {
        let shift = moment.wall_offset.unwrap_or(0) - self.start.wall_offset.unwrap_or(0);
        let start = moment.monotonic.saturating_add_signed(shift).saturating_sub(length / 2);
        let start = start.min(self.end.monotonic.saturating_sub(length)).max(self.start.monotonic);
        let end = (start + length).min(self.end.monotonic);
        Self { start: self.start.moved_to(start), end: self.start.moved_to(end) }
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.wall() {
            Some(wall) => write!(out, "{:.6}", wall.to_zoned(TimeZone::system()).time()),
            None => write!(out, "{:.6}", seconds(self.monotonic)),
        }
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.wall() {
            Some(wall) => serializer.collect_str(&format_args!("{wall:.6}")),
            None => serializer.serialize_none(),
        }
    }
}
