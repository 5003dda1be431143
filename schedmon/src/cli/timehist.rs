//! `schedmon timehist`, and the flags that `analyze` shares with it.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::live;
use super::source::{self, Opened, Scope};
use crate::identity::Selection;
use crate::recorder::Annotated;
use crate::reports::recording::{Cpus, Recording};
use crate::reports::timehist;
use crate::reports::trace::StackNamer;
use crate::schedule::{self, TaskScope};
use crate::symbols;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: timehist::Options,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<()> {
    let Args { options, mut input } = args;
    let recording = input.open(options.stack_depth(), !options.summary_only)?;
    timehist::report(recording, &options, input.source.output()?)
}

/// Where the scheduler's events come from.
#[derive(clap::Args)]
#[command(mut_arg("input", |flag| flag.short('i').help(INPUT_HELP)))]
#[command(mut_arg("all_cpus", |flag| flag.help(ALL_HELP)))]
#[command(mut_arg("inherit", |flag| flag.hide(true)), mut_arg("order", |flag| flag.hide(true)))]
#[command(mut_arg("vmlinux", |flag| flag.short('k')))]
#[command(next_help_heading = "Source")]
pub(super) struct Input {
    /// Take stacks when live; a recording's are used without it
    #[arg(short = 'g', long)]
    call_graph: bool,
    /// Ignore a recording's stacks
    #[arg(long, conflicts_with = "call_graph")]
    no_call_graph: bool,
    #[command(flatten)]
    pub source: source::Args,
    #[command(flatten)]
    symbols: symbols::Sources,
}

const ALL_HELP: &str = "Watch this machine, and show all tasks, not only COMMAND and its children";
const INPUT_HELP: &str = "Read this perf.data, trace.dat or ftrace text; `-` is stdin [default: the one in this \
     folder, unless -a, --duration or COMMAND is given]";

impl Input {
    pub fn open(&mut self, stack_depth: u16, rows_follow: bool) -> Result<Recording> {
        let args = &mut self.source;
        if args.input.is_none()
            && !args.all_cpus
            && args.duration.is_none()
            && args.command.is_empty()
        {
            args.input = recording_here();
        }
        let live = args.input.is_none();
        let has_stacks = if live { self.call_graph } else { !self.no_call_graph };
        let requests = schedule::requests(live, if has_stacks { stack_depth } else { 0 });
        let Opened { mut source, filter, cpus, command, .. } =
            args.open(&requests, Scope::Machine, rows_follow)?;
        let attach = || live::start_monitor(live::all_tasks(&Selection::default()));
        if live && let Some((monitor, _)) = live::beside_tracepoints(attach) {
            source = Box::new(Annotated::new(source, monitor)?);
        }
        let stacks = StackNamer::new(&self.symbols, source.machine())?;
        let scope = TaskScope { filter, command };
        Ok(Recording { source, scope, cpus: Cpus(cpus), stacks })
    }
}

/// The newer of the files that perf and trace-cmd write by default.
fn recording_here() -> Option<PathBuf> {
    let written = |name| Some((Path::new(name).metadata().ok()?.modified().ok()?, name));
    let (_, name) = ["perf.data", "trace.dat"].into_iter().filter_map(written).max()?;
    tracing::info!("reading {name}; -a watches this machine instead");
    Some(name.into())
}
