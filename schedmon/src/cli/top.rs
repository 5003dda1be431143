//! `schedmon top`: of any tracepoint with `-e`, and of the scheduler without.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;

use super::source::{self, Opened};
use super::{duration, live};
use crate::events::language::{Selector, Snippet};
use crate::events::{Limits, Run, Timer};
use crate::groups::{Dimension, Options};
use crate::identity::Names;
use crate::os::child::Child;
use crate::reports::top::{self, EventTotals, Grouping, Output, Ranking};
use crate::reports::trace::StackNamer;
use crate::symbols::Sources;

/// The scheduler's top has at most this many rows, and then `(other)`.
const MAX_GROUPS: usize = 16_384;
/// A row names its worst culprit, which takes a few candidates.
const MAX_NEIGHBORS: usize = 4;

#[derive(clap::Args)]
#[command(
    mut_args = |flag| match flag.get_long() {
        Some("input" | "instance" | "cpus" | "inherit" | "mmap-pages" | "exit-N" | "vmlinux" | "kallsyms" | "symfs") => flag.requires("event"),
        _ => flag,
    },
    after_help = "Examples:
  schedmon top --group-by cgroup
  schedmon top -e irq:irq_handler_entry//key=irq/ -C 0
  schedmon top -e block:block_rq_issue//num=bytes/ --only-comm
  schedmon top -e sched:sched_switch help"
)]
pub struct Args {
    /// Events to count: SYSTEM:NAME[/FILTER/ATTRIBUTE/.../],... [default: the time in each state]
    #[arg(short, long, value_name = "SELECTOR")]
    event: Vec<String>,
    /// What to group events by where they have no key= [default: their pid field, or the thread]
    #[arg(short, long, value_name = "EXPR", requires = "event")]
    key: Option<String>,
    /// Group events by name
    #[arg(long, requires = "event")]
    only_comm: bool,
    /// Without -e, the labels that tell rows apart, such as tid,thread or cgroup
    #[arg(
        long,
        value_name = "LABEL,...",
        value_delimiter = ',',
        default_value = "pid,process",
        conflicts_with = "event"
    )]
    group_by: Vec<Dimension>,
    /// How long each table covers; a bare number is milliseconds
    #[arg(short, long, value_name = "TIME", default_value = "1000", value_parser = duration::or_millis)]
    interval: Duration,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    /// List the events' fields and attributes, and trace nothing
    #[arg(value_name = "help", value_parser = ["help"], hide_possible_values = true, requires = "event")]
    discover: Option<String>,
    #[command(flatten)]
    symbols: Sources,
    #[command(flatten)]
    source: source::Args,
}

#[expect(clippy::needless_pass_by_value, reason = "every command takes its flags whole")]
pub fn run(args: Args) -> Result<()> {
    if args.event.is_empty() { rank_groups(&args) } else { count_events(&args) }
}

fn count_events(args: &Args) -> Result<()> {
    let selectors = Selector::parse_all(&args.event, top::USAGE)?;
    let Opened { mut source, requests, .. } = args.source.open_selectors(&selectors, true)?;
    if args.discover.is_some() {
        return Ok(top::write_help(source.formats(), args.json, &mut args.source.output()?)?);
    }
    let selectors: Vec<_> =
        requests.iter().map(|request| selectors[request.origin].clone()).collect();
    let grouping =
        Grouping { key: args.key.as_deref().map(Snippet::new), only_comm: args.only_comm };
    let totals = EventTotals::new(&selectors, source.formats(), &grouping)?;
    let stacks = StackNamer::new(&args.symbols, source.machine())?;
    // Only a live source ticks while it is quiet, which the keyboard depends on.
    let output = output(args, source.machine().live)?;
    totals.run(&mut *source, stacks, args.interval, output)
}

fn rank_groups(args: &Args) -> Result<()> {
    let mut selection = args.source.tasks.live()?;
    let command = Child::hold(&args.source.command, false)?;
    let pid = command.as_ref().filter(|_| !args.source.all_cpus).map(Child::pid);
    selection.command = selection.command_before_workloads(pid);
    let limits = Limits { duration: args.source.duration, command, ..Limits::default() };
    let mut ticks = Run::new(Box::new(Timer::new(Some(args.interval), None)), limits);
    let options = Options {
        group_by: args.group_by.clone(),
        selection,
        keeps_unselected: false,
        max_groups: MAX_GROUPS,
        max_neighbors: MAX_NEIGHBORS,
        // A group must outlast the interval in which its last task exited.
        expiry: args.interval * 2 + Duration::from_secs(1),
        kubelet_links: Names::KUBELET_LINKS.into(),
        thread_slots: None,
    };
    let (monitor, slow) = live::start_monitor(options)?;
    Ranking::run(
        monitor,
        slow,
        args.group_by.clone(),
        &mut ticks,
        args.interval,
        output(args, true)?,
    )
}

fn output(args: &Args, live: bool) -> Result<Output<impl Write + use<>>> {
    Ok(Output::new(args.source.output()?, args.json, live && args.source.output.is_none())?)
}
