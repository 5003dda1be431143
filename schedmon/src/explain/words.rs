//! Numbers and names as they stand in a sentence.

use jiff::tz::TimeZone;

use crate::model::{Moment, Period};

pub fn percent(share: f64) -> String {
    if share < 0.005 { "under 1 %".into() } else { format!("{:.0} %", share * 100.0) }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..0.000_995 => format!("{:.0} µs", seconds * 1e6),
        ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        ..9.95 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.0} h", seconds / 3600.0),
    }
}

/// Such as "a, b and 2 more". There must be at least one name.
pub fn list(mut names: Vec<String>, most: usize) -> String {
    if names.len() > most + 1 {
        let rest = names.drain(most..).count();
        names.push(format!("{rest} more"));
    }
    let last = names.pop().unwrap_or_default();
    if names.is_empty() { last } else { format!("{} and {last}", names.join(", ")) }
}

/// Writes the instants of one answer in the local zone, with no more than tells them apart.
pub struct Clock {
    zone: TimeZone,
    /// The answer lies within one day, in which the clocks did not change.
    is_one_day: bool,
}

impl Clock {
    pub fn new(period: Period) -> Self {
        let zone = TimeZone::system();
        let day = |moment: Moment| {
            moment.wall().map(|it| it.to_zoned(zone.clone())).map(|it| (it.date(), it.offset()))
        };
        Self { is_one_day: day(period.start) == day(period.end), zone }
    }

    /// With the day and the zone.
    pub fn full(&self, moment: Moment) -> String {
        self.write(moment, "%F %T %Z")
    }

    pub fn second(&self, moment: Moment) -> String {
        self.write(moment, if self.is_one_day { "%T" } else { "%F %T %Z" })
    }

    pub fn millisecond(&self, moment: Moment) -> String {
        self.write(moment, if self.is_one_day { "%T%.3f" } else { "%F %T%.3f %Z" })
    }

    /// Such as "2026-12-26 03:12:00 to 03:14:00 CET".
    pub fn span(&self, Period { start, end }: Period) -> String {
        if self.is_one_day {
            format!("{} to {}", self.write(start, "%F %T"), self.write(end, "%T %Z"))
        } else {
            format!("{} to {}", self.full(start), self.full(end))
        }
    }

    /// A recording that has no wall clock has seconds on its own.
    fn write(&self, moment: Moment, form: &str) -> String {
        let local = moment.wall().map(|wall| wall.to_zoned(self.zone.clone()));
        local.map_or_else(|| moment.to_string(), |local| local.strftime(form).to_string())
    }
}
