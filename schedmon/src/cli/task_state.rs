//! `schedmon task-state`

use std::ffi::OsString;
use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use schedmon_common::State;

use super::duration;
use super::select::Tasks;
use crate::events::{Limits, Run, Timer};
use crate::os::child::Child;
use crate::probe::waits::{Plan, Tracer};
use crate::reports::task_state::{self, FlameGraph, Options, Summary, TaskSelector};

#[derive(clap::Args)]
#[command(after_help = "Without -S, -D or -R, every state is reported. SIGUSR1 prints statistics.")]
pub struct Args {
    /// Report interruptible sleep
    #[arg(short = 'S', long)]
    interruptible: bool,
    /// Report uninterruptible sleep, for I/O or not
    #[arg(short = 'D', long)]
    uninterruptible: bool,
    /// Report waits for a CPU, throttled or not
    #[arg(short = 'R', long)]
    runnable: bool,
    /// Print only waits this long, such as 20ms; a bare number is nanoseconds
    #[arg(long, value_name = "TIME", value_parser = duration::or_nanos)]
    than: Option<Duration>,
    /// Print the kernel and user stacks of the task that waited, and of its waker
    #[arg(short = 'g', long)]
    call_graph: bool,
    /// Print the stacks that held the most time at exit, instead of each wait
    #[arg(short, long)]
    summary: bool,
    /// The number of stacks in the summary
    #[arg(long, value_name = "N", default_value_t = 10, requires = "summary")]
    limit: usize,
    /// Leave out the sleeps of threads that had nothing to do; the table still counts them
    #[arg(long)]
    no_idle: bool,
    /// Write FILE.folded and FILE.svg at exit, weighted by time
    #[arg(long, value_name = "FILE")]
    flame_graph: Option<PathBuf>,
    /// Print a table this often as well as at exit; a bare number is milliseconds
    #[arg(short, long, value_name = "TIME", value_parser = duration::or_millis)]
    interval: Option<Duration>,
    /// Stop after this long; a bare number is seconds
    #[arg(long, value_name = "TIME", value_parser = duration::or_seconds)]
    duration: Option<Duration>,
    /// Give each thread its own rows in the table
    #[arg(long)]
    perins: bool,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    /// Run this, and stop when it exits. It and its children are traced, unless tasks are selected
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    tasks: Tasks,
}

pub fn run(args: Args) -> Result<()> {
    let selection = args.tasks.live()?;
    let flame_graph = args.flame_graph.as_deref().map(FlameGraph::new).transpose()?;
    let command = Child::hold(&args.command, args.json)?;
    let options = Options {
        interval: args.interval,
        per_thread: args.perins,
        print_stacks: args.call_graph,
        json: args.json,
        has_command: command.is_some(),
        flame_graph,
        skips_idle: args.no_idle,
        summary: args.summary.then(|| Summary::new(args.limit)),
    };
    let plan = Plan {
        states: args.states(),
        threshold: args.than.unwrap_or_default(),
        stacks: options.needs_stacks(),
        per_thread: args.perins,
        follows_tcp: args.no_idle,
        pids: args.tasks.pid,
        tids: args.tasks.tid,
        command: selection.command_unless_selected(command.as_ref().map(Child::pid)),
        by_identity: selection.by_name() || selection.by_workload(),
    };
    let out = BufWriter::new(io::stdout().lock());
    let tracer = Tracer::start(&plan)?;
    let timer = Timer::new(args.interval, Some(tracer.waits_fd()?));
    let limits = Limits { duration: args.duration, command, ..Limits::default() };
    let mut ticks = Run::new(Box::new(timer), limits);
    task_state::report(out, options, tracer, TaskSelector::new(selection), &mut ticks)
}

impl Args {
    fn states(&self) -> Vec<State> {
        let all = !(self.interruptible || self.uninterruptible || self.runnable);
        let asked_for = |state: &State| match state {
            State::Sleeping => self.interruptible,
            State::Blocked | State::IoWait => self.uninterruptible,
            State::Woken | State::Preempted | State::Throttled => self.runnable,
            State::Running | State::Other => false,
        };
        State::ALL.into_iter().filter(|state| all || asked_for(state)).collect()
    }
}
