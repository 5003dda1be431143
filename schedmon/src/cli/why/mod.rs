//! `schedmon why`: what made tasks slow, from the daemon's history, a live run or a recording.

mod baseline;
mod recording;
mod span;
mod when;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::{Timestamp, Zoned};

use self::baseline::Baseline;
use super::live::LiveRun;
use super::{duration, select, socket, usage};
use crate::events::{Limits, Run, Source, Timer};
use crate::explain::why::{Answer, Comparison, Condition, Evidence, MOST_WAITS, Path, Scope, Zoom};
use crate::history::Span;
use crate::identity::Selection;
use crate::os::child::Child;
use crate::reports::titles;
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
    #[command(flatten)]
    socket: socket::Args,
    /// Explain a recording, and ask no daemon; `-` is stdin
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["duration", "command"])]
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
    comparison: baseline::Args,
    #[command(flatten)]
    recordings: recording::Args,
    #[command(flatten)]
    tasks: select::Tasks,
}

/// The flags, with all that can be checked or read before anything runs.
struct Question {
    args: Args,
    selection: Selection,
    /// The selectors of `--versus`.
    others: Option<select::Tasks>,
    /// A baseline that is a recording.
    recorded: Option<Evidence>,
}

pub fn run(args: Args) -> Result<()> {
    let mut question = Question::new(args)?;
    let args = &question.args;
    if args.duration.is_some() || !args.command.is_empty() {
        return question.watch();
    }
    if let Some(path) = &args.input {
        let (evidence, path) = recording::read(path, &args.tasks, Some(&args.span))?;
        return question.report(&evidence, path, None);
    }
    let client = args.socket.client(None);
    if let Some(saved) = args.recordings.save_by_id(&client) {
        return saved;
    }
    let span = args.span.resolve(&Zoned::now(), args.comparison.time())?;
    // Neither side of a comparison may take in a part of the other.
    let span = if args.comparison.is_given() { span.nearest() } else { span };
    let ask = || question.ask_daemon(span, &args.tasks);
    let zoom = |part| question.ask_daemon(Span::of(part)?, &args.tasks);
    let (evidence, saved) =
        args.recordings.ask_and_save(&client, &question.selection, ask, &zoom)?;
    if args.recordings.takes_stdout() {
        return saved;
    }
    question.report(&evidence, None, Some(&zoom)).and(saved)
}

impl Question {
    fn new(args: Args) -> Result<Self> {
        let (selection, others) = (args.tasks.recorded()?, args.comparison.others(&args.tasks)?);
        if let Some(condition) = args.fail_if.iter().find(|it| it.needs_baseline())
            && !args.comparison.is_given()
        {
            return Err(usage(format!("--fail-if '{}' needs --baseline", condition.text)));
        }
        if others.is_some() && selection.is_everybody() && args.command.is_empty() {
            return Err(usage("--versus needs a selector for the workload to compare"));
        }
        let recorded = match &args.comparison.baseline {
            Some(Baseline::Recording(path)) => Some(recording::read(path, &args.tasks, None)?.0),
            _ => None,
        };
        Ok(Self { args, selection, others, recorded })
    }

    fn ask_daemon(&self, span: Span, tasks: &select::Tasks) -> Result<Evidence> {
        let mut query = tasks.parameters();
        let between = |from: Timestamp, to: Timestamp, edges: &str| {
            [("from", from.to_string()), ("to", to.to_string()), ("edges", edges.into())]
        };
        match span {
            Span::Last(nanos) => query.push(("window", format!("{nanos}ns"))),
            Span::Between(from, to) => query.extend(between(from, to, "widened")),
            Span::Near(from, to) => query.extend(between(from, to, "nearest")),
        }
        let bytes = self.args.socket.client(Some(WITHOUT_DAEMON)).get_bytes("evidence", &query)?;
        Evidence::from_bytes(&bytes).context("cannot read the daemon's answer")
    }

    fn watch(&mut self) -> Result<()> {
        self.selection.require_live_ids()?;
        if let Some(when) = self.args.comparison.time() {
            // A run may be long, so its baseline must not fail only after it.
            baseline::start(when, &Zoned::now())?;
            self.args.socket.client(None).get_bytes("status", &[])?;
        }
        let command = Child::hold(&self.args.command, self.args.json)?;
        let pid = self.selection.command_unless_selected(command.as_ref().map(Child::pid));
        self.selection.command = pid;
        let live = LiveRun::start(&self.selection)?;
        let follower = pid.map(|_| live.monitor.follow()).transpose()?;
        let limits = Limits { duration: self.args.duration, command, ..Limits::default() };
        let mut ticks = Run::new(Box::new(Timer::new(None, None)), limits);
        while ticks.advance()? {
            live.keep_up()?;
        }
        let evidence = live.finish()?;
        // This ends a command that is still running, and its path with it.
        drop(ticks);
        let path = follower.zip(pid).and_then(|(it, pid)| Path::of(&it.finish(), pid, None));
        self.report(&evidence, path, Some(&|part| live.history().evidence(Span::of(part)?)))
    }

    fn report(&self, evidence: &Evidence, path: Option<Path>, zoom: Option<Zoom>) -> Result<()> {
        let Args { json, worst, fail_if, .. } = &self.args;
        let scope = evidence.scope(&self.selection);
        let measured = self.require_tasks(&scope).and_then(|()| self.compare(&scope));
        // A gate that measured nothing must not pass.
        let comparison = match fail_if.first() {
            Some(first) => measured.with_context(|| format!("failed on '{}'", first.text))?,
            None => measured?,
        };
        let verdicts = fail_if.iter().map(|it| it.check(&scope, comparison.as_ref())).collect();
        let answer = Answer::new(&scope, zoom, worst.map(usize::from))?;
        // A recording may be from another machine.
        let titles =
            titles::of_past_waits(if self.args.input.is_some() { &[] } else { &answer.waits });
        let report = Report { comparison, path, answer, verdicts, titles };
        let mut out = io::BufWriter::new(io::stdout().lock());
        let written = if *json {
            report.write_json(&mut out)
        } else {
            report.write_text(style(), &mut out).map_err(Into::into)
        };
        let written = written.and_then(|()| Ok(out.flush()?));
        // A closed pipe is no failure, so it must not hide this one.
        let failed = report.verdicts.iter().filter(|verdict| verdict.failed);
        let failed: Vec<_> = failed.map(|it| format!("'{}': {}", it.condition, it.text)).collect();
        ensure!(failed.is_empty(), "failed on {}", failed.join(" And on "));
        written
    }

    fn compare(&self, scope: &Scope) -> Result<Option<Comparison>> {
        let flags = &self.args.comparison;
        if !flags.is_given() {
            return Ok(None);
        }
        let tasks = self.others.as_ref().unwrap_or(&self.args.tasks);
        let ask =
            |when| self.ask_daemon(flags.span(when, scope.evidence.period, &Zoned::now())?, tasks);
        let asked = flags.time().map(ask).transpose()?;
        let earlier = asked.as_ref().or(self.recorded.as_ref());
        let evidence = earlier.unwrap_or(scope.evidence);
        if let Some(reason) = evidence.emptiness() {
            bail!("there is no baseline: {reason}");
        }
        let others = self.others.as_ref().map(select::Tasks::recorded).transpose()?;
        // A canary is not one of its own siblings.
        let before = (evidence.scope(others.as_ref().unwrap_or(&self.selection)))
            .narrow(|subject| earlier.is_some() || !scope.has(subject));
        let comparison = match others {
            Some(_) => Comparison::of_workloads(&before, scope),
            None => Comparison::over_time(&before, scope),
        };
        let missing = || anyhow!("there is no baseline: {}", before.no_match(&tasks.globs()));
        comparison.map(Some).ok_or_else(missing)
    }

    fn require_tasks(&self, scope: &Scope) -> Result<()> {
        if let Some(reason) = scope.evidence.emptiness() {
            bail!("{reason}");
        }
        ensure!(scope.subjects().next().is_some(), "{}", scope.no_match(&self.args.tasks.globs()));
        Ok(())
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
