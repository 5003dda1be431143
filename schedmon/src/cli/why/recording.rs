//! `why --input`, which explains a recording, and `why --save`, which fetches one from the daemon.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Timestamp, Zoned};

use super::span;
use crate::cli::source::{self, Opened, Scope};
use crate::cli::{select, usage};
use crate::events::create_recording;
use crate::explain::why::{self, Answer, Evidence, Zoom};
use crate::history::Span;
use crate::identity::Selection;
use crate::model::Period;
use crate::recorder;
use crate::schedule::TaskScope;
use crate::web::Client;

/// A recording follows its stall by about a second.
const RECORDER_DELAY: Duration = Duration::from_millis(1500);
/// A time of day is taken to be the one that lies within this long of the recording's start.
const HALF_A_DAY: SignedDuration = SignedDuration::from_hours(12);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Recordings")]
pub struct Args {
    /// Also save the daemon's recording of the worst wait; with `-`, write only that, to stdout
    #[arg(long, value_name = "FILE", conflicts_with_all = ["input", "duration", "command"])]
    save: Option<PathBuf>,
    /// Save the recording with this id instead, and give no answer
    #[arg(long, value_name = "ID", requires = "save")]
    recording: Option<u64>,
    /// What to save it as [default: perfetto if FILE ends in .json, else perf]
    #[arg(long, value_name = "FORMAT", requires = "save", value_parser = ["perf", "perfetto"])]
    save_format: Option<String>,
}

/// The evidence in a file, on all of its time unless `span` is given, and the critical path of
/// the command that it recorded.
pub fn read(
    path: &Path,
    tasks: &select::Tasks,
    span: Option<&span::Args>,
) -> Result<(Evidence, Option<why::Path>)> {
    let args =
        source::Args { input: Some(path.into()), tasks: tasks.clone(), ..Default::default() };
    let Opened { source, filter, .. } = args.open(&recorder::requests(), Scope::Machine, false)?;
    let scope = TaskScope { filter, command: None };
    let Some(span) = span.filter(|span| span.is_given()) else {
        return recorder::read_evidence(source, scope, None);
    };
    if source.machine().wall_clock_offset.is_none() {
        return Err(usage(format!(
            "{} does not say what the wall clock read, so no time can be found in it; leave the \
             time out, or record with `schedmon record` or `perf record -k monotonic`",
            path.display()
        )));
    }
    let between = |now: &Zoned| match span.resolve(now, None)? {
        Span::Between(from, to) | Span::Near(from, to) => Ok((from, to)),
        Span::Last(_) => bail!("give --at or --since"),
    };
    let asked = between(&Zoned::now())?;
    let span_of = |first: Timestamp| {
        let later = first.saturating_add(HALF_A_DAY).unwrap_or(first);
        let then = (asked.0 > later).then(|| later.to_zoned(Zoned::now().time_zone().clone()));
        then.and_then(|then| between(&then).ok()).unwrap_or(asked)
    };
    recorder::read_evidence(source, scope, Some(&span_of))
}

impl Args {
    /// Saves the recording of `--recording`, if that is given.
    pub fn save_by_id(&self, client: &Client) -> Option<Result<()>> {
        Some(download(client, self.recording?, None, self.destination()?))
    }

    pub fn takes_stdout(&self) -> bool {
        self.save.as_deref() == Some(Path::new("-"))
    }

    /// Asks the daemon, and does what `--save` says with that evidence. The answer is worth having
    /// when the saving fails, so that outcome comes with it.
    pub fn ask_and_save(
        &self,
        client: &Client,
        selection: &Selection,
        ask: impl Fn() -> Result<Evidence>,
        zoom: Zoom,
    ) -> Result<(Evidence, Result<()>)> {
        let mut evidence = ask()?;
        let Some(destination) = self.destination() else { return Ok((evidence, Ok(()))) };
        let mut found = worst(&evidence, selection, zoom);
        if found.is_err() {
            thread::sleep(RECORDER_DELAY);
            evidence = ask()?;
            found = worst(&evidence, selection, zoom);
        }
        Ok((
            evidence,
            found.and_then(|(id, period)| download(client, id, Some(period), destination)),
        ))
    }

    /// The file, and its format.
    fn destination(&self) -> Option<(&Path, &str)> {
        let path = self.save.as_deref()?;
        let is_json = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
        Some((
            path,
            self.save_format.as_deref().unwrap_or(if is_json { "perfetto" } else { "perf" }),
        ))
    }
}

/// The recording of the first wait in the answer that has one, or else of the longest like it. It
/// comes with the time that the wait's finding is about.
fn worst(evidence: &Evidence, selection: &Selection, zoom: Zoom) -> Result<(u64, Period)> {
    let answer = Answer::new(&evidence.scope(selection), Some(zoom), None)?;
    let found = answer.waits.iter().find_map(|shown| {
        let finding = answer.findings.iter().find(|it| Some(it.id.0) == shown.group);
        let period = finding.map_or(evidence.period, |finding| finding.period);
        let alike = evidence.waits.iter().filter(|it| {
            (it.group, it.state) == (shown.group, shown.state) && period.holds(it.end())
        });
        let recorded = alike.filter(|it| it.recording.is_some()).max_by_key(|it| it.length);
        Some((shown.recording.or_else(|| recorded?.recording)?, period))
    });
    found.context(
        "none of these waits has a recording, as only the worst stalls of 10 ms or more get one; \
         `schedmon record` makes one from now on",
    )
}

/// The file will give the daemon's answer on `period`, or else on its own time.
fn download(
    client: &Client,
    id: u64,
    period: Option<Period>,
    (path, format): (&Path, &str),
) -> Result<()> {
    let is_stdout = path == Path::new("-");
    if is_stdout && io::stdout().is_terminal() {
        return Err(usage("stdout is a terminal; redirect it, or give --save a file"));
    }
    let mut query = vec![("format", format.into())];
    if let Some((from, to)) = period.and_then(|it| it.start.wall().zip(it.end.wall())) {
        query.extend([("from", from.to_string()), ("to", to.to_string())]);
    }
    let bytes = client.get_bytes(&format!("recordings/{id}"), &query)?;
    if is_stdout {
        return Ok(io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())?);
    }
    let written = create_recording(path).and_then(|mut file| file.write_all(&bytes));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    let megabytes = bytes.len() as f64 / 1e6;
    tracing::info!("saved recording {id} as {} ({megabytes:.1} MB)", path.display());
    Ok(())
}
