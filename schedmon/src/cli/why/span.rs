//! The flags that say which time a question is about.

use std::time::Duration;

use anyhow::Result;
use jiff::{Timestamp, Zoned};

use super::baseline;
use super::when::When;
use crate::cli::{duration, usage};
use crate::history::Span;

const RECENT: Duration = Duration::from_mins(15);
const AT_FOR: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
#[group(id = "span", multiple = true, conflicts_with_all = ["duration", "command"])]
#[command(next_help_heading = "Time")]
pub struct Args {
    /// From this long ago, or from this time, as in 2h or 03:12 [default: 15m]
    #[arg(long, value_name = "TIME", value_parser = since, allow_hyphen_values = true)]
    since: Option<When>,
    /// From this time, in the local zone: 03:12, "2026-12-26 03:12", "10m ago" or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = When::parse, allow_hyphen_values = true, conflicts_with = "since")]
    at: Option<When>,
    /// For this long [default: 1m with --at]
    #[arg(long = "for", value_name = "DURATION", value_parser = duration::or_seconds)]
    length: Option<Duration>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = When::parse, allow_hyphen_values = true, conflicts_with = "length")]
    until: Option<When>,
}

/// A bare number is seconds, as it is for `--for` and `--duration`.
fn since(text: &str) -> Result<When, String> {
    When::parse(text).or_else(|error| duration::or_seconds(text).map(When::Ago).map_err(|_| error))
}

impl Args {
    pub fn is_given(&self) -> bool {
        self.since.is_some() || self.at.is_some() || self.length.is_some() || self.until.is_some()
    }

    /// With no flags it is the recent past, as far as that leaves room for the baseline.
    pub fn resolve(&self, now: &Zoned, baseline: Option<&When>) -> Result<Span> {
        let resolve = |flag: &str, when: &Option<When>| {
            let time = when.as_ref().map(|when| when.resolve(now)).transpose();
            time.map_err(|problem| usage(format!("{flag}: {problem}")))
        };
        let start = resolve("--since", &self.since)?.or(resolve("--at", &self.at)?);
        let length = self.length.or(self.at.as_ref().map(|_| AT_FOR));
        let (from, to) = match (start, resolve("--until", &self.until)?, length) {
            (Some(from), Some(to), _) => (from, to),
            (Some(from), None, Some(length)) => (from, from.saturating_add(length)?),
            (Some(from), None, None) => (from, now.timestamp()),
            (None, Some(to), _) => (to.saturating_sub(RECENT)?, to),
            (None, None, Some(_)) => return Err(usage("--for needs --at or --since")),
            (None, None, None) => {
                let room = match baseline {
                    Some(When::Ago(ago)) if !ago.is_zero() => *ago,
                    Some(when) => age(baseline::start(when, now)?, now) / 2,
                    None => RECENT,
                };
                return Ok(Span::Last(room.min(RECENT).as_nanos() as u64));
            }
        };
        let local = |time: Timestamp| time.to_zoned(now.time_zone().clone()).strftime("%F %T %Z");
        if from >= now.timestamp() {
            let (from, now) = (local(from), local(now.timestamp()));
            return Err(usage(format!("{from} has not come yet; it is now {now}")));
        }
        if to <= from {
            let (from, to) = (local(from), local(to));
            return Err(usage(format!("--until, {to}, is not after the start, {from}")));
        }
        Ok(Span::Between(from, to))
    }
}

fn age(time: Timestamp, now: &Zoned) -> Duration {
    now.timestamp().duration_since(time).unsigned_abs()
}

#[cfg(test)]
pub(super) mod tests {
    use clap::Parser;
    use jiff::tz::TimeZone;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        span: Args,
        #[arg(long)]
        duration: Option<u32>,
        command: Option<String>,
    }

    pub fn now() -> Zoned {
        "2026-12-26T09:00:00Z".parse::<Timestamp>().unwrap().to_zoned(TimeZone::UTC)
    }

    pub fn brief(span: Result<Span>) -> String {
        match span {
            Ok(Span::Last(nanos)) => format!("last {} s", nanos / 1_000_000_000),
            Ok(Span::Between(from, to) | Span::Near(from, to)) => {
                format!("{} to {}", from.strftime("%d %R"), to.strftime("%d %R"))
            }
            Err(error) => error.to_string(),
        }
    }

    fn span(flags: &str, baseline: Option<&str>) -> String {
        let flags = Flags::parse_from(["why"].into_iter().chain(flags.split_whitespace()));
        brief(flags.span.resolve(&now(), baseline.map(|it| When::parse(it).unwrap()).as_ref()))
    }

    #[test]
    fn the_flags_make_a_span() {
        for (flags, expected) in [
            ("", "last 900 s"),
            ("--at 03:12 --for 2m", "26 03:12 to 26 03:14"),
            ("--at 03:12", "26 03:12 to 26 03:13"),
            ("--since 2h", "26 07:00 to 26 09:00"),
            ("--since 120", "26 08:58 to 26 09:00"),
            ("--since 23:50 --until 00:10", "25 23:50 to 26 00:10"),
            ("--for 2m", "--for needs --at or --since"),
            ("--at 2026-12-26T10:00", "2026-12-26 10:00:00 UTC has not come yet"),
            ("--since 1h --until 2h", "--until, 2026-12-26 07:00:00 UTC, is not after"),
        ] {
            assert!(span(flags, None).starts_with(expected), "{flags}: {}", span(flags, None));
        }
    }

    #[test]
    fn the_recent_past_leaves_room_for_a_baseline() {
        assert_eq!([span("", Some("5m")), span("", Some("08:50"))], ["last 300 s", "last 300 s"]);
    }
}
