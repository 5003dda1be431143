use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result};

use super::live::{self, LiveRun};
use super::source::{self, Opened, Scope};
use super::{trace, usage};
use crate::events::language::{Attribute, Usage};
use crate::events::own::Annotation;
use crate::events::{Copies, Extent, Record, Request, Source, Writer, create_recording, host};
use crate::identity::Selection;
use crate::recorder::{self, Annotated};

const USAGE: Usage =
    Usage { command: "record", attributes: &[Attribute::Stack, Attribute::MaxStack] };

/// What `timehist`, `analyze` and `perf sched` read. The first is the only one that all kernels have.
const SCHEDULER: &str = "sched:sched_switch,sched:sched_waking,sched:sched_wakeup_new,\
                         sched:sched_migrate_task,sched:sched_process_fork,\
                         sched:sched_stat_runtime,sched:sched_stat_iowait";

#[derive(clap::Args)]
#[command(
    mut_arg("output", |arg| arg.help("The file to write; `-` is stdout [default: perf.data]")),
    after_help = "Examples:
  schedmon record -- sleep 10 && schedmon analyze
  schedmon record -e 'block:*' -g -o block.data --duration 1m"
)]
pub struct Args {
    /// Events to record: SYSTEM:NAME[/FILTER/ATTRIBUTE/.../],... [default: the scheduler's]
    #[arg(short, long, value_name = "SELECTOR")]
    event: Vec<String>,
    /// Record every event's call chain
    #[arg(short = 'g', long)]
    call_graph: bool,
    #[command(flatten)]
    source: source::Args,
}

#[expect(clippy::needless_pass_by_value, reason = "every command takes its flags whole")]
pub fn run(args: Args) -> Result<()> {
    let path = args.source.output.as_deref().unwrap_or(Path::new("perf.data"));
    if let Some(input) = &args.source.input {
        source::refuse_to_overwrite(input, path)?;
    }
    let Opened { mut source, mut requests, command, .. } = open(&args)?;
    let (mut machine, mut live) = (source.machine().clone(), None);
    if args.event.is_empty() && machine.live {
        machine.extent = Extent::whole(host::online_cpus()?);
        live = live::beside_tracepoints(|| LiveRun::start(&Selection::default()));
    }
    if let Some(live) = &live {
        source = Box::new(Annotated::new(source, live.monitor.clone())?);
        let own = source.formats()[requests.len()..].iter();
        // perf shows no call chains unless every event has a place for one.
        let max_stack = requests[0].max_stack;
        requests.extend(own.map(|it| Request { max_stack, ..Request::new(&it.system, &it.name) }));
    }
    let events = source.formats().iter().cloned().zip(requests.iter().map(|it| it.max_stack > 0));
    let cannot_write = || format!("cannot write {}", path.display());
    let (file, is_pipe) = create(path).with_context(cannot_write)?;
    let writer = Writer::new(file, is_pipe, events.collect(), machine);
    let mut writer = writer.with_context(cannot_write)?;
    if let Some(pid) = command {
        writer.write(recorder::command_mark(pid)).with_context(cannot_write)?;
    }

    let copied =
        copy(&mut *source, &requests, live.as_ref(), &mut writer).and_then(|(events, end)| {
            if let Some(live) = live {
                recorder::write_evidence(&mut writer, source.formats(), end, live.finish()?)?;
            }
            Ok(events)
        });
    let size = writer.finish().with_context(cannot_write)?;
    let megabytes = size as f64 / 1e6;
    let place = if path.as_os_str() == "-" { Path::new("stdout") } else { path };
    tracing::info!("wrote {} events to {} ({megabytes:.1} MB)", copied?, place.display());
    Ok(())
}

/// A switch means nothing without the one before it on that CPU, whoever's that was. So the
/// scheduler's events are recorded for every task, and chosen when the file is read.
fn open(args: &Args) -> Result<Opened> {
    let selectors = trace::selectors(&args.event, SCHEDULER, USAGE, args.call_graph)?;
    let mut requests = source::requests(&selectors);
    let mut scope = Scope::Selected;
    if args.event.is_empty() {
        scope = Scope::Machine;
        requests.iter_mut().skip(1).for_each(|request| request.optional = true);
        if args.source.input.is_some() {
            requests.extend(Annotation::requests(["*"]));
        }
    }
    let opened = args.source.open(&requests, scope, false);
    let opened = opened.map_err(|error| source::point_at(error, &selectors))?;
    if scope == Scope::Machine && (!opened.filter.selection.is_everybody() || opened.cpus.is_some())
    {
        tracing::warn!(
            "recording all tasks on all CPUs, since they wake and preempt each other; \
             select when you read the file, or name events with -e"
        );
    }
    Ok(opened)
}

/// As perf does, keeps the last recording as `FILE.old`. Also tells whether the output is a pipe.
fn create(path: &Path) -> Result<(File, bool)> {
    if path.as_os_str() == "-" {
        if io::stdout().is_terminal() {
            return Err(usage("stdout is a terminal; pipe it, or give -o a file"));
        }
        return Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), true));
    }
    if path.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
        fs::rename(path, path.with_added_extension("old"))?;
    }
    let file = create_recording(path)?;
    let is_pipe = !file.metadata()?.is_file();
    Ok((file, is_pipe))
}

/// Returns the number of events, and the time of the last record.
fn copy(
    source: &mut dyn Source,
    requests: &[Request],
    live: Option<&LiveRun>,
    writer: &mut Writer<File>,
) -> Result<(u64, u64)> {
    const CANNOT_WRITE: &str = "cannot write the recording";
    if source.machine().live && requests.iter().any(|request| request.max_stack > 0) {
        host::describe_code(|map| writer.write(map)).context(CANNOT_WRITE)?;
    }
    let (mut events, copies) = (0, Copies::among(source.formats(), requests, |_| true));
    let mut end = 0;
    while let Some(record) = source.next()? {
        end = end.max(record.time());
        if let (Record::Tick { .. }, Some(live)) = (&record, live) {
            live.keep_up()?;
        }
        if matches!(&record, Record::Event(event) if copies.is_spare(event)) {
            continue;
        }
        events += u64::from(matches!(record, Record::Event(_)));
        writer.write(record).context(CANNOT_WRITE)?;
    }
    Ok((events, end))
}
