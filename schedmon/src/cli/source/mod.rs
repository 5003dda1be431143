//! The flags that say where events come from, and the one function that opens them.

mod selectors;
mod target;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use self::selectors::{point_at, requests};
use super::{duration, select, usage};
use crate::events::language::Selector;
use crate::events::own::LabelFollower;
use crate::events::{
    self, CgroupFollower, Endpoint, Limits, Live, Narrowed, NoInstances, OpenFile, Options, Part,
    Push, Request, Run, Source, Target, Tracefs, host,
};
use crate::identity::{Selection, TaskFilter};
use crate::os::child::Child;
use crate::os::namespace;

#[derive(clap::Args, Clone, Default)]
#[group(id = "source")]
#[command(next_help_heading = "Source")]
pub struct Args {
    /// Read a perf.data, a trace.dat or ftrace's text instead of this machine; `-` is stdin
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command", "mmap_pages", "inherit"])]
    pub input: Option<PathBuf>,
    /// Read only this buffer instance of a trace.dat; `top` is the main one
    #[arg(long, value_name = "NAME")]
    pub instance: Option<String>,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Only these CPUs, such as 0-3,8
    #[arg(short = 'C', long, alias = "cpu", value_name = "LIST")]
    pub cpus: Option<String>,
    /// Trace the whole machine while COMMAND runs, not COMMAND alone
    #[arg(short, long)]
    pub all_cpus: bool,
    /// Also trace the processes that COMMAND, -p or -t start
    #[arg(long)]
    pub inherit: bool,
    /// Pages in each CPU's ring, rounded up to a power of two [default: up to 2 MiB]
    #[arg(short, long, value_name = "PAGES", value_parser = clap::value_parser!(u32).range(1..))]
    pub mmap_pages: Option<u32>,
    /// Stop after this many events
    #[arg(short = 'N', long = "exit-N", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub most_events: Option<u64>,
    /// Stop after this long; a bare number is seconds
    #[arg(long, value_name = "TIME", value_parser = duration::or_seconds)]
    pub duration: Option<Duration>,
    /// Accepted for perf-prof's sake: events are always in the order of their times
    #[arg(long)]
    pub order: bool,
    #[command(flatten)]
    pub tasks: select::Tasks,
    /// Run this command once tracing is on, and stop when it exits
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

/// Whose events a command needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// It needs the events that the selected tasks cause on the selected CPUs.
    Selected,
    /// It needs all events, since other tasks wake and preempt the selected ones. The report
    /// applies the selection itself.
    Machine,
}

pub struct Opened {
    /// Its formats are those of the requests, in order, with wildcards spelt out and less the
    /// optional ones that are missing.
    pub source: Box<dyn Source>,
    /// Each format has one. Its `origin` is the place of the request or selector that it came from.
    pub requests: Vec<Request>,
    pub filter: TaskFilter,
    /// The CPUs of `-C`, in ascending order.
    pub cpus: Option<Vec<u32>>,
    /// The pid of `-- COMMAND`, if that is what to follow.
    pub command: Option<u32>,
}

impl Args {
    /// Nothing is traced, run or pushed until the source's first step. `rows_follow` says whether
    /// the report prints while it reads, which a progress bar must not disturb.
    pub fn open(&self, requests: &[Request], scope: Scope, rows_follow: bool) -> Result<Opened> {
        let numbered =
            requests.iter().cloned().enumerate().map(|(origin, it)| Request { origin, ..it });
        let (own, pulled): (Vec<_>, Vec<_>) = numbered.partition(|request| request.pull.is_empty());
        let live = self.input.is_none() && (!own.is_empty() || pulled.is_empty());
        let mut tasks = if live { self.tasks.live()? } else { self.tasks.recorded()? };
        let cpus = self.cpus.as_deref().map(host::parse_cpus).transpose();
        let cpus = cpus.map_err(|problem| usage(format!("-C: {problem}")))?;
        self.check(live, &tasks, requests).map_err(usage)?;

        let pushed = requests.iter().flat_map(|request| &request.push).map(Path::new);
        for output in pushed.chain(self.output.as_deref()) {
            let pulled = pulled.iter().flat_map(|request| &request.pull).map(Path::new);
            let mut inputs = pulled.chain(self.input.as_deref());
            inputs.try_for_each(|input| refuse_to_overwrite(input, output))?;
        }

        // The command is forked first, so it has none of the descriptors or limits that follow.
        let command = Child::hold(&self.command, self.output.as_deref() == Some(Path::new("-")))?;
        let pid = command.as_ref().filter(|_| !self.all_cpus).map(Child::pid);
        let pid = match scope {
            Scope::Selected => tasks.command_before_workloads(pid),
            Scope::Machine => tasks.command_unless_selected(pid),
        };
        let filter = if live { TaskFilter::new(tasks) } else { TaskFilter::recorded(tasks) };
        let mut limits = Limits {
            events: self.most_events,
            duration: self.duration,
            command,
            ..Limits::default()
        };
        let mut parts = Vec::new();
        if let Some(path) = &self.input {
            parts.push(self.open_file(
                path,
                &own,
                &filter,
                rows_follow && self.output.is_none(),
            )?);
        } else if live {
            let mut options = match scope {
                Scope::Selected => target::options(&filter.selection, cpus.as_deref(), pid)?,
                Scope::Machine => Options::default(),
            };
            options.inherit = self.inherit;
            options.pages = self.mmap_pages.map(|pages| pages as usize);
            limits.misses_children = matches!(options.target, Target::Command(_)) && !self.inherit;
            let (tracefs, requests) = resolve_live(&own)?;
            let source: Box<dyn Source> = match filter.membership.clone() {
                Some(members) => {
                    Box::new(CgroupFollower::open(&tracefs, &requests, &options, members)?)
                }
                None => Box::new(Live::open(&tracefs, &requests, &options)?),
            };
            parts.push(Part { source, requests });
        }
        parts.extend(events::pull(&pulled, own.is_empty())?);
        let Part { source, requests } = events::merge(parts)?;

        if scope == Scope::Selected {
            limits.keep = target::predicate(&filter, cpus.as_deref(), &requests, live);
        }
        let mut source: Box<dyn Source> = Box::new(Run::new(source, limits));
        if requests.iter().any(|request| !request.push.is_empty()) {
            source = Box::new(Push::new(source, requests.clone()));
        }
        Ok(Opened { source, requests, filter, cpus, command: pid })
    }

    /// Does what `open` does, with errors that point into the selectors.
    pub fn open_selectors(&self, selectors: &[Selector], rows_follow: bool) -> Result<Opened> {
        self.open(&requests(selectors), Scope::Selected, rows_follow)
            .map_err(|error| point_at(error, selectors))
    }

    /// Where the report goes. Flush it at each tick and at the end.
    pub fn output(&self) -> Result<BufWriter<Box<dyn Write>>> {
        let sink: Box<dyn Write> = match &self.output {
            Some(path) if path.as_os_str() != "-" => Box::new(
                File::create(path).with_context(|| format!("cannot write {}", path.display()))?,
            ),
            _ => Box::new(io::stdout()),
        };
        Ok(BufWriter::with_capacity(1 << 16, sink))
    }

    fn check(&self, live: bool, tasks: &Selection, requests: &[Request]) -> Result<()> {
        let pulls = requests.iter().any(|request| !request.pull.is_empty());
        let mut pushed = requests.iter().flat_map(|request| &request.push);
        let listens = pushed.any(|it| matches!(Endpoint::parse(it), Ok(Endpoint::Tcp(_))));
        ensure!(
            live || self.input.is_some() || !tasks.by_workload(),
            "pulled events name no cgroups; select with -p, -t or --filter"
        );
        ensure!(self.input.is_none() || !pulls, "pull= and --input are two sources; keep one");
        ensure!(
            !(listens && self.input.as_deref().is_some_and(Path::is_file)),
            "the file would be over before a client could connect; push it to a file instead"
        );
        ensure!(
            live || self.mmap_pages.is_none() && !self.inherit,
            "-m and --inherit are for this machine's events; give them to the sender"
        );
        ensure!(self.instance.is_none() || self.input.is_some(), NoInstances);
        Ok(())
    }

    /// With no requests, gives all of the file's events.
    fn open_file(
        &self,
        path: &Path,
        requests: &[Request],
        filter: &TaskFilter,
        rows_follow: bool,
    ) -> Result<Part> {
        fn narrow(
            source: impl Source + 'static,
            name: &str,
            requests: &[Request],
            filter: &TaskFilter,
        ) -> Result<Part> {
            if filter.selection.by_workload() {
                let source = LabelFollower::new(source, name, filter.clone()).map_err(usage)?;
                return deliver(source, name, requests);
            }
            deliver(source, name, requests)
        }
        fn deliver(
            source: impl Source + 'static,
            name: &str,
            requests: &[Request],
        ) -> Result<Part> {
            let everything =
                [Request { max_stack: u16::MAX, optional: true, ..Request::new("*", "*") }];
            let requests = if requests.is_empty() { &everything } else { requests };
            let (source, requests) = Narrowed::new(source, name, requests)?;
            Ok(Part { source: Box::new(source), requests })
        }
        let name = if path == "-" { "stdin".into() } else { path.display().to_string() };
        match events::open_file(path, self.instance.as_deref(), rows_follow) {
            Ok(OpenFile::Perf(source)) => narrow(*source, &name, requests, filter),
            Ok(OpenFile::Other(source)) => narrow(source, &name, requests, filter),
            Err(error) if error.is::<NoInstances>() => Err(usage(error)),
            Err(error) => Err(error),
        }
    }
}

pub fn refuse_to_overwrite(input: &Path, output: &Path) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let is_in_folder =
        input.is_dir() && output.exists() && output.parent().and_then(identity) == identity(input);
    if is_in_folder || input.is_file() && identity(input) == identity(output) {
        return Err(usage(format!("{} is the input; name another file", output.display())));
    }
    Ok(())
}

pub fn resolve_live(requests: &[Request]) -> Result<(Tracefs, Vec<Request>)> {
    if !namespace::has_host_pids() {
        tracing::warn!(
            "this is not the host's pid namespace: tasks outside it have the id 0, and fields hold \
             the host's ids. Set `hostPID: true`, or pass `--pid=host`"
        );
    }
    let tracefs = Tracefs::find()?;
    let requests = tracefs.resolve(requests)?;
    Ok((tracefs, requests))
}
