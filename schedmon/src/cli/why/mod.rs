//! `schedmon why`: what made tasks slow, from the daemon's history, a live run or a recording.

mod live;
mod span;
mod when;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Zoned;

use self::live::LiveRun;
use self::span::Baseline;
use super::{duration, select, socket, usage};
use crate::events::{Limits, Run, Source, Timer};
use crate::explain::why::{Answer, Condition, Evidence, MOST_WAITS, Path, Scope, Totals, Zoom};
use crate::history::Span;
use crate::identity::Selection;
use crate::os::child::Child;
use crate::reports::why::{Report, Style};

const WITHOUT_DAEMON: &str = "`schedmon why --duration 10s` watches from now on";
/// Longer lines are hard to read, however wide the terminal is.
const MOST_COLUMNS: usize = 100;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  schedmon why                                     the worst of the last 15 minutes
  schedmon why --pod 'checkout-*' --at 03:12 --for 2m
  schedmon why --unit nginx --since 10m --baseline 1d
  schedmon why --filter postgres --duration 10s    with no daemon
  schedmon why --fail-if 'throttled > 10%' -- make -j8")]
pub struct Args {
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    /// How many waits to show of each workload [default: 3 with a selector, else 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=MOST_WAITS as i64))]
    worst: Option<u16>,
    /// Exit with 1 if this holds, such as 'throttled > 10%' or 'p99 > 2x baseline'; may be repeated
    #[arg(long, value_name = "CONDITION")]
    fail_if: Vec<Condition>,
    /// Compare with the span this long before, with one from this time, or with a recording
    #[arg(long, value_name = "TIME|FILE", value_parser = Baseline::parse, allow_hyphen_values = true)]
    baseline: Option<Baseline>,
    /// How long the baseline is [default: as long as the span]
    #[arg(long, value_name = "DURATION", value_parser = duration::or_seconds, requires = "baseline")]
    baseline_for: Option<Duration>,
    #[command(flatten)]
    socket: socket::Args,
    /// Explain a recording, and ask no daemon
    #[arg(long, value_name = "FILE", conflicts_with_all = ["duration", "command"])]
    input: Option<PathBuf>,
    /// Watch for this long from now, and ask no daemon; a bare number is seconds
    #[arg(long, value_name = "TIME", value_parser = duration::or_seconds)]
    duration: Option<Duration>,
    /// Run this command and explain it, or with a selector, those tasks while it runs
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    span: span::Args,
    #[command(flatten)]
    tasks: select::Tasks,
}

#[expect(clippy::needless_pass_by_value, reason = "every command takes its flags whole")]
pub fn run(args: Args) -> Result<()> {
    let selection = args.tasks.recorded()?;
    if let Some(condition) = args.fail_if.iter().find(|it| it.needs_baseline())
        && args.baseline.is_none()
    {
        return Err(usage(format!("--fail-if '{}' needs --baseline", condition.text)));
    }
    if args.duration.is_some() || !args.command.is_empty() {
        return args.watch();
    }
    let baseline = match &args.baseline {
        Some(Baseline::Time(when)) => Some(when),
        _ => None,
    };
    let evidence = args.ask_daemon(args.span.resolve(&Zoned::now(), baseline)?)?;
    args.report(&evidence, &selection, None, Some(&|part| args.ask_daemon(Span::of(part)?)))
}

impl Args {
    fn ask_daemon(&self, span: Span) -> Result<Evidence> {
        let mut query = self.tasks.parameters();
        match span {
            Span::Last(nanos) => query.push(("window", format!("{nanos}ns"))),
            Span::Between(from, to) | Span::Near(from, to) => {
                query.extend([("from", from.to_string()), ("to", to.to_string())]);
            }
        }
        let bytes = self.socket.client(Some(WITHOUT_DAEMON)).get_bytes("evidence", &query)?;
        Evidence::from_bytes(&bytes).context("cannot read the daemon's answer")
    }

    fn watch(&self) -> Result<()> {
        let mut selection = self.tasks.live()?;
        let command = Child::hold(&self.command, self.json)?;
        selection.command = selection.command_unless_selected(command.as_ref().map(Child::pid));
        let live = LiveRun::start(&selection)?;
        let limits = Limits { duration: self.duration, command, ..Limits::default() };
        let mut ticks = Run::new(Box::new(Timer::new(None, None)), limits);
        while ticks.advance()? {}
        let evidence = live.finish()?;
        drop(ticks);
        let zoom = |part| live.history().evidence(Span::of(part)?);
        self.report(&evidence, &selection, None, Some(&zoom))
    }

    fn report(
        &self,
        evidence: &Evidence,
        selection: &Selection,
        path: Option<Path>,
        zoom: Option<Zoom>,
    ) -> Result<()> {
        let scope = evidence.scope(selection);
        self.require_tasks(&scope)?;
        let answer = Answer::new(&scope, zoom, self.worst.map(usize::from))?;
        let totals = Totals::of(scope.subjects());
        let verdicts = self.fail_if.iter().map(|it| it.check(&totals, None, None)).collect();
        let report = Report { path, answer, verdicts };
        let mut out = io::BufWriter::new(io::stdout().lock());
        let written = if self.json {
            report.write_json(&mut out)
        } else {
            report.write_text(style(), &mut out).map_err(Into::into)
        };
        let written = written.and_then(|()| Ok(out.flush()?));
        // A closed pipe is no failure, so it must not hide this one.
        let failed = report.verdicts.iter().filter(|verdict| verdict.failed);
        let failed: Vec<_> = failed.map(|it| format!("'{}': {}", it.condition, it.text)).collect();
        if !failed.is_empty() {
            bail!("failed on {}", failed.join(" And on "));
        }
        written
    }

    /// A gate that measured nothing must not pass.
    fn require_tasks(&self, scope: &Scope) -> Result<()> {
        let no_match =
            || scope.subjects().next().is_none().then(|| scope.no_match(&self.tasks.globs()));
        match (scope.evidence.emptiness().or_else(no_match), self.fail_if.first()) {
            (Some(reason), Some(condition)) => bail!("failed on '{}': {reason}", condition.text),
            (Some(reason), None) => bail!("{reason}"),
            (None, _) => Ok(()),
        }
    }
}

fn style() -> Style {
    if !io::stdout().is_terminal() {
        return Style::default();
    }
    let columns = ratatui::crossterm::terminal::size().map_or(0, |(columns, _)| columns.into());
    Style {
        width: Some(if columns == 0 { 80 } else { MOST_COLUMNS.min(columns) }),
        is_bold: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
    }
}
