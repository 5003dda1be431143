//! What `why` compares with: another time, a recording, or other workloads.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{Timestamp, Zoned};

use super::when::When;
use crate::cli::{duration, select, usage};
use crate::history::Span;
use crate::model::Period;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Comparison")]
pub struct Args {
    /// Compare with the span this long before, with one from this time on, or with a recording
    #[arg(long, value_name = "TIME|FILE", value_parser = Baseline::parse, allow_hyphen_values = true)]
    pub baseline: Option<Baseline>,
    /// How long a baseline in the history is [default: as long as the span]
    #[arg(long, value_name = "DURATION", value_parser = duration::or_seconds, requires = "baseline")]
    baseline_for: Option<Duration>,
    /// Compare with the other workloads that match this in place of a selector, as in pod=web-*
    #[arg(long, value_name = "[SELECTOR=]GLOB,...")]
    versus: Option<String>,
}

#[derive(Clone)]
pub enum Baseline {
    Time(When),
    Recording(PathBuf),
}

impl Baseline {
    /// A file that exists wins over a time of the same spelling.
    fn parse(text: &str) -> Result<Self, String> {
        if Path::new(text).exists() {
            return Ok(Self::Recording(text.into()));
        }
        let time = When::parse(text).map_err(|error| format!("no file has that name, and {error}"));
        time.map(Self::Time)
    }
}

impl Args {
    pub fn is_given(&self) -> bool {
        self.baseline.is_some() || self.versus.is_some()
    }

    pub fn time(&self) -> Option<&When> {
        match &self.baseline {
            Some(Baseline::Time(when)) => Some(when),
            _ => None,
        }
    }

    /// The selectors of the other side: the same ones, but for the kind that `--versus` replaces.
    pub fn others(&self, tasks: &select::Tasks) -> Result<Option<select::Tasks>> {
        let Some(versus) = &self.versus else { return Ok(None) };
        let mut others = select::Tasks { pid: Vec::new(), tid: Vec::new(), ..tasks.clone() };
        let kinds = [
            ("filter", &mut others.filter),
            ("cgroups", &mut others.cgroups),
            ("pod", &mut others.pod),
            ("unit", &mut others.unit),
            ("container", &mut others.container),
        ];
        let named = versus.split_once('=').map(|(kind, globs)| (kind.trim(), globs));
        let mut meant = kinds.into_iter().filter(|(kind, globs)| match named {
            Some((named, _)) => named.trim_start_matches('-') == *kind,
            None => !globs.is_empty(),
        });
        let (Some((_, globs)), None) = (meant.next(), meant.next()) else {
            return Err(usage(
                "--versus must say what its glob is for: filter=, cgroups=, pod=, unit= or container=",
            ));
        };
        *globs = named.map_or(&**versus, |(_, globs)| globs).split(',').map(Into::into).collect();
        drop(meant);
        others.recorded()?;
        Ok(Some(others))
    }

    /// A time ago moves `period` back by that much, and any other time is where the baseline begins.
    /// It never overlaps the period.
    pub fn span(&self, when: &When, period: Period, now: &Zoned) -> Result<Span> {
        let (from, to) = (period.start.wall().zip(period.end.wall()))
            .context("the recording has no wall clock; compare it with another recording")?;
        let start = match when {
            When::Ago(ago) => from.saturating_sub(*ago)?,
            _ => start(when, now)?,
        };
        if (from..to).contains(&start) && self.versus.is_none() {
            return Err(usage(
                "the baseline begins inside the span that it is compared with; move one of them",
            ));
        }
        let length = self.baseline_for.unwrap_or(to.duration_since(from).unsigned_abs());
        let end = start.saturating_add(length)?;
        Ok(Span::Near(start, if start < from { end.min(from) } else { end }))
    }
}

pub fn start(when: &When, now: &Zoned) -> Result<Timestamp> {
    let start = when.resolve(now).map_err(|problem| usage(format!("--baseline: {problem}")))?;
    if start >= now.timestamp() {
        return Err(usage("--baseline must lie in the past"));
    }
    Ok(start)
}

#[cfg(test)]
mod tests {
    use super::super::span::tests::{brief, now};
    use super::*;
    use crate::model::Moment;

    const NONE: Args = Args { baseline: None, baseline_for: None, versus: None };

    #[test]
    fn a_baseline_never_overlaps_the_span() {
        let end =
            Moment { monotonic: now().timestamp().as_nanosecond() as u64, wall_offset: Some(0) };
        let period = Period { start: end.moved_to(end.monotonic - 600_000_000_000), end };
        let baseline = |text| brief(NONE.span(&When::parse(text).unwrap(), period, &now()));
        assert_eq!(baseline("1d ago"), "25 08:50 to 25 09:00");
        assert_eq!(baseline("03:12"), "26 03:12 to 26 03:22");
        assert_eq!(baseline("08:45"), "26 08:45 to 26 08:50");
        assert!(baseline("08:55").contains("inside the span"));
    }

    #[test]
    fn versus_replaces_one_kind_of_selector() {
        let mut tasks = select::Tasks { pod: vec!["web-canary".into()], ..Default::default() };
        let others = |versus: &str, tasks: &select::Tasks| {
            let others = Args { versus: Some(versus.into()), ..NONE }.others(tasks);
            others.map(|others| others.unwrap().globs().join(" ")).ok()
        };
        assert_eq!(others("web-*,api", &tasks).unwrap(), "web-* api");
        tasks.filter.push("java".into());
        assert_eq!(others("pod=web-*", &tasks).unwrap(), "java web-*");
        assert_eq!([others("web-*", &tasks), others("node=a", &tasks)], [None, None]);
    }
}
