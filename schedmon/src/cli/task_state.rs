//! `schedmon task-state`

use std::ffi::OsString;
use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use procfs::ProcError;
use procfs::process::Process;
use schedmon_common::State;

use super::duration;
use super::select::Tasks;
use crate::os::child::Child;
use crate::os::stop;
use crate::probe::waits::{Plan, Tracer};
use crate::reports::task_state::{FlameGraph, Judge, Options, Report};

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
    let mut command = Child::hold(&args.command, false)?;
    let statistics_wanted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGUSR1, statistics_wanted.clone())?;
    stop::catch_signals();

    let by_identity = selection.by_name() || selection.by_workload();
    let plan = Plan {
        states: args.states(),
        threshold: args.than.unwrap_or_default(),
        stacks: args.call_graph || flame_graph.is_some(),
        per_thread: args.perins,
        pids: args.tasks.pid,
        tids: args.tasks.tid,
        command: command.as_ref().filter(|_| !by_identity && !selection.by_id()).map(Child::pid),
        by_identity,
    };
    let options = Options {
        interval: args.interval,
        per_thread: args.perins,
        print_stacks: args.call_graph,
        json: args.json,
        flame_graph,
    };
    let out = BufWriter::new(io::stdout().lock());
    let mut report = Report::new(out, options, Tracer::start(&plan)?, Judge::new(selection))?;
    if let Some(command) = &mut command {
        command.release()?;
    } else {
        tracing::info!("tracing; press Ctrl-C to stop");
    }

    let deadline = args.duration.map(|duration| Instant::now() + duration);
    let mut outcome = Ok(());
    while outcome.is_ok()
        && !stop::requested()
        && deadline.is_none_or(|deadline| Instant::now() < deadline)
        && command.as_mut().map_or_else(|| !have_exited(&plan), |command| !command.has_exited())
    {
        outcome = report.step();
        if statistics_wanted.swap(false, Relaxed) {
            report.log_statistics()?;
        }
    }
    report.finish().and(outcome)
}

/// Whether tasks were chosen by id, and all of those are gone.
fn have_exited(plan: &Plan) -> bool {
    let mut ids = plan.pids.iter().chain(&plan.tids).peekable();
    let is_gone = |&id: &u32| match Process::new(id as i32).and_then(|task| task.stat()) {
        // A leader is a zombie while its other threads live on.
        Ok(stat) => stat.state == 'Z' && stat.num_threads == 1,
        Err(error) => matches!(error, ProcError::NotFound(_)),
    };
    ids.peek().is_some() && ids.all(is_gone)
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
