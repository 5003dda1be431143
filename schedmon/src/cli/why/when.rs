//! Times as people type or paste them: `03:12`, `yesterday 3pm`, `Dec 26 03:12:41`, `10m ago`.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, ToSpan, Zoned};
use regex_lite::Regex;

const FORMS: &str = "write a time such as 03:12, \"2026-12-26 03:12\", 2026-12-26T03:12:00Z or \
                     \"10m ago\"";

/// The day, the time of day and the zone. Each but the time of day may be empty.
static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
    let clock = r"(\d{1,2})(?:(?::(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?) ?([ap]m)?| ?([ap]m))";
    Regex::new(&format!(r"(?i)^(?:(.*?)[ t_])??{clock} ?(.*)$")).expect("the pattern is valid")
});
static OFFSET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)^(?:utc|gmt)?([+-])(\d{1,2}):?(\d\d)?(?: ?[a-z]+| ?\[.*\])?$")
        .expect("the pattern is valid")
});

/// A time that has been checked, and needs a present to be resolved against.
#[derive(Clone, Debug, PartialEq)]
pub enum When {
    Ago(Duration),
    Instant(Timestamp),
    Civil { day: Day, time: Time, zone: Zone },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Day {
    /// The last day on which that time has come.
    Latest,
    DaysAgo(i8),
    /// A month and a day with no year, as syslog has them.
    OfYear(i8, i8),
    Date(Date),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Zone {
    Local,
    /// Such as CET. Only the local zone's own are known, as the same letters mean several zones.
    Abbreviation(String),
    Given(TimeZone),
}

impl When {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.replace('\u{2212}', "-").split_whitespace().collect::<Vec<_>>().join(" ");
        if text.is_empty() {
            return Err(format!("that is neither a time nor a day; {FORMS}"));
        }
        let lower = text.to_lowercase();
        let length = lower.strip_suffix(" ago").or(lower.strip_prefix("now-"));
        let length = length.or(lower.strip_prefix('-')).unwrap_or(&lower);
        match lower.as_str() {
            "now" => return Ok(Self::Ago(Duration::ZERO)),
            "yesterday" => return Ok(Self::Ago(Duration::from_hours(24))),
            _ => {}
        }
        if let Ok(number) = lower.trim_start_matches('@').parse::<f64>() {
            return unix_time(number).map(Self::Instant);
        }
        if let Ok(length) = crate::duration::parse(length) {
            return Ok(Self::Ago(length));
        }
        let Some(found) = CLOCK.captures(&text) else {
            return Ok(Self::Civil { day: day(&text)?, time: Time::MIN, zone: Zone::Local });
        };
        let part = |index| found.get(index).map_or("", |it| it.as_str());
        let time = time([2, 3, 4].map(part), part(5), &[part(6), part(7)].concat())?;
        // `date` prints the year last.
        let (zone_text, year) = match part(8).rsplit_once(' ').unwrap_or(("", part(8))) {
            (zone, year) if year.len() == 4 && year.starts_with('2') => (zone, year),
            _ => (part(8), ""),
        };
        let day = match zone_text.to_lowercase().as_str() {
            word @ ("today" | "yesterday") if part(1).is_empty() => {
                return Ok(Self::Civil { day: day(word)?, time, zone: Zone::Local });
            }
            _ => day(format!("{} {year}", part(1)).trim())?,
        };
        Ok(Self::Civil { day, time, zone: zone(zone_text)? })
    }

    /// `now` is the present, or the end of a recording, in the local zone.
    pub fn resolve(&self, now: &Zoned) -> Result<Timestamp, String> {
        let (day, time, zone) = match self {
            Self::Ago(length) => return Ok(now.timestamp() - *length),
            Self::Instant(instant) => return Ok(*instant),
            Self::Civil { day, time, zone } => (*day, *time, zone),
        };
        let now = match zone {
            Zone::Given(zone) => now.with_time_zone(zone.clone()),
            _ => now.clone(),
        };
        let today = now.date();
        let has_come = |date: Date| {
            let first = now.time_zone().to_ambiguous_timestamp(date.to_datetime(time)).earlier();
            first.is_ok_and(|first| first <= now.timestamp())
        };
        let date = match day {
            Day::Latest if has_come(today) => today,
            Day::Latest => today.saturating_sub(1.day()),
            Day::DaysAgo(days) => today.saturating_sub(days.days()),
            Day::OfYear(month, day) => (0..=8)
                .filter_map(|back| Date::new(today.year() - back, month, day).ok())
                .find(|&date| date <= today)
                .ok_or("there is no such day")?,
            Day::Date(date) => date,
        };
        instant(date.to_datetime(time), zone, &now)
    }
}

/// When the clocks change, a local time may have come twice or not at all.
fn instant(civil: DateTime, zone: &Zone, now: &Zoned) -> Result<Timestamp, String> {
    let local = now.time_zone();
    let offsets = match local.to_ambiguous_timestamp(civil).offset() {
        AmbiguousOffset::Unambiguous { offset } => vec![offset],
        AmbiguousOffset::Fold { before, after } => vec![before, after],
        AmbiguousOffset::Gap { .. } => {
            let civil = civil.strftime("%H:%M on %F");
            return Err(format!("there was no {civil}, as the clocks went forward"));
        }
    };
    let instants = offsets.into_iter().filter_map(|offset| offset.to_timestamp(civil).ok());
    let mut readings: Vec<_> = instants.map(|it| it.to_zoned(local.clone())).collect();
    if let Zone::Abbreviation(letters) = zone {
        readings.retain(|it| it.strftime("%Z").to_string().eq_ignore_ascii_case(letters));
        if readings.is_empty() {
            return Err(format!(
                "{letters} is not this machine's zone at that time; write an offset such as \
                 +01:00, or a name such as Europe/Berlin"
            ));
        }
    }
    match &readings[..] {
        [first, second] if second <= now => {
            let [first, second] = [first, second].map(|it| it.strftime("%FT%T%:z"));
            Err(format!("that time came twice, as the clocks went back; write {first} or {second}"))
        }
        [first, ..] => Ok(first.timestamp()),
        [] => Err(format!("that is out of range; {FORMS}")),
    }
}

/// Logs have seconds since 1970, and Grafana's addresses have milliseconds.
fn unix_time(number: f64) -> Result<Timestamp, String> {
    let millis = match number {
        1e9..1e10 => number * 1e3,
        1e12..1e13 => number,
        _ => return Err(format!("a bare number could be a time of day or a duration; {FORMS}")),
    };
    Timestamp::from_millisecond(millis.round() as i64).map_err(|error| error.to_string())
}

fn time(fields: [&str; 3], fraction: &str, half_of_day: &str) -> Result<Time, String> {
    let [hour, minute, second] = fields.map(|digits| digits.parse().unwrap_or(0));
    let hour = match (half_of_day.to_lowercase().as_str(), hour) {
        ("", _) => hour,
        ("am", 1..=12) => hour % 12,
        ("pm", 1..=12) => hour % 12 + 12,
        _ => return Err(format!("there is no hour {hour} {half_of_day}")),
    };
    let nanos = format!("{fraction:0<9}").parse().unwrap_or(0);
    Time::new(hour, minute, second, nanos).map_err(|_| "there is no such time of day".into())
}

fn day(text: &str) -> Result<Day, String> {
    const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
    let text = text.to_lowercase().replace(',', " ");
    let mut words: Vec<_> = text.split_whitespace().filter(|&word| word != "at").collect();
    if words.len() > 1 && WEEKDAYS.iter().any(|weekday| words[0].starts_with(weekday)) {
        words.remove(0);
    }
    let text = words.join(" ");
    let date = |form| Date::strptime(form, &text).ok().filter(|date| date.year() >= 1970);
    let of_year = |form| {
        let parts = strtime::parse(form, &text).ok()?;
        Some(Day::OfYear(parts.month()?, parts.day()?))
    };
    match (text.as_str(), date("%d/%m/%Y"), date("%m/%d/%Y")) {
        ("", ..) => Ok(Day::Latest),
        ("today", ..) => Ok(Day::DaysAgo(0)),
        ("yesterday", ..) => Ok(Day::DaysAgo(1)),
        (_, Some(one), Some(other)) if one != other => {
            Err(format!("{text} could be {one} or {other}; write one of those"))
        }
        (_, Some(date), _) | (_, _, Some(date)) => Ok(Day::Date(date)),
        _ => ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%b %d %Y", "%B %d %Y", "%d %b %Y", "%d %B %Y"]
            .into_iter()
            .find_map(|form| date(form).map(Day::Date))
            .or_else(|| ["%b %d", "%B %d", "%d %b", "%d %B"].into_iter().find_map(of_year))
            .ok_or_else(|| format!("that is neither a time nor a day; {FORMS}")),
    }
}

fn zone(text: &str) -> Result<Zone, String> {
    if let Some(found) = OFFSET.captures(text) {
        let number = |index| found.get(index).and_then(|it| it.as_str().parse().ok()).unwrap_or(0);
        let sign = if &found[1] == "-" { -1 } else { 1 };
        let offset = Offset::from_seconds(sign * (number(2) * 3600 + number(3) * 60));
        return offset.map(|it| Zone::Given(it.to_time_zone())).map_err(|error| error.to_string());
    }
    match text.to_lowercase().as_str() {
        "" => Ok(Zone::Local),
        "z" | "utc" | "gmt" => Ok(Zone::Given(TimeZone::UTC)),
        word if word.len() <= 5 && word.chars().all(char::is_alphabetic) => {
            Ok(Zone::Abbreviation(text.into()))
        }
        _ => TimeZone::get(text.trim_matches(['[', ']']))
            .map(Zone::Given)
            .map_err(|_| format!("{text:?} is no time zone that this machine knows; {FORMS}")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What `text` means in central Europe, when the time there is `now`.
    fn read_at(now: &str, text: &str) -> Result<String, String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = now.parse::<Timestamp>().unwrap().to_zoned(zone);
        Ok(When::parse(text)?.resolve(&now)?.to_string())
    }

    fn read(text: &str) -> Result<String, String> {
        read_at("2026-12-26T09:00:00+01:00", text)
    }

    #[test]
    fn one_minute_of_last_night_in_every_spelling() {
        for text in [
            "03:12",
            " 3:12\r\n",
            "03:12:00,000",
            "3:12\u{202f}AM",
            "today at 03:12",
            "03:12 today",
            "03:12 CET",
            "02:12Z",
            "02:12 utc",
            "2026-12-26 03:12",
            "2026-12-26\u{a0} 3:12:00",
            "2026-12-26T03:12",
            "2026-12-26t02:12:00z",
            "2026-12-25T21:12:00\u{2212}05:00",
            "2026-12-26 07:42:00 +0530",
            "2026-12-26 02:12:00 +0000 UTC",
            "2026-12-26T03:12:00+01:00[Europe/Berlin]",
            "2026/12/26 03:12:00",
            "26.12.2026, 03:12",
            "12/26/2026, 3:12:00 AM",
            "26/12/2026 03:12",
            "Dec 26 03:12:00",
            "26 December 2026 03:12",
            "Sat Dec 26 03:12:00 CET 2026",
            "Sat, 26 Dec 2026 02:12:00 GMT",
            "@1798251120",
            "1798251120000",
            "5h 48m ago",
            "348 minutes ago",
            "-348m",
            "now-348m",
        ] {
            assert_eq!(read(text).as_deref(), Ok("2026-12-26T02:12:00Z"), "{text:?}");
        }
    }

    #[test]
    fn a_time_that_has_not_come_yet_is_the_last_one() {
        assert_eq!(read("23:50").unwrap(), "2026-12-25T22:50:00Z");
        assert_eq!(read("12am").unwrap(), "2026-12-25T23:00:00Z");
        assert_eq!(read("yesterday 3pm").unwrap(), "2026-12-25T14:00:00Z");
        assert_eq!(read("Dec 31 23:00").unwrap(), "2025-12-31T22:00:00Z");
        assert_eq!(read("2026-12-24").unwrap(), "2026-12-23T23:00:00Z");
    }

    #[test]
    fn a_time_that_came_twice_or_never_is_not_guessed() {
        let autumn = |text| read_at("2026-10-25T09:00:00+01:00", text);
        let twice = autumn("02:30").unwrap_err();
        assert!(twice.ends_with("2026-10-25T02:30:00+02:00 or 2026-10-25T02:30:00+01:00"));
        assert_eq!(autumn("02:30 CEST").unwrap(), "2026-10-25T00:30:00Z");
        assert_eq!(autumn("02:30 cet").unwrap(), "2026-10-25T01:30:00Z");
        // Between the two, only one has come.
        assert_eq!(read_at("2026-10-25T02:10:00+01:00", "02:30").unwrap(), "2026-10-25T00:30:00Z");
        let never = read_at("2026-03-29T09:00:00+02:00", "02:30").unwrap_err();
        assert!(never.contains("no 02:30 on 2026-03-29"), "{never}");
    }

    #[test]
    fn what_is_ambiguous_or_no_time_is_refused_with_the_reason() {
        for (text, reason) in [
            ("01/02/2026 03:12", "2026-02-01 or 2026-01-02"),
            ("312", "bare number"),
            ("03.12", "bare number"),
            ("03:12 EST", "not this machine's zone"),
            ("25:00", "no such time"),
            ("13:00 pm", "no hour 13"),
            ("2026-02-30 03:12", "neither a time nor a day"),
            ("26-12-26 03:12", "neither a time nor a day"),
            ("teatime", "neither a time nor a day"),
            ("", "neither a time nor a day"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.contains(reason), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nothing_makes_it_panic(text in r"([0-9]{1,4}|9999-12-31|[-+:./T ]|am|ago|y|Feb|é){0,9}") {
            let _ = read(&text);
        }
    }
}
