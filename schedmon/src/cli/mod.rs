//! The command line: flags in, one call out.

mod analyze;
mod check;
mod config;
mod duration;
mod generate;
mod generate_history;
mod live;
mod pair;
mod record;
#[cfg(test)]
mod reference;
mod select;
mod serve;
mod socket;
mod source;
mod status;
mod stuck;
mod task_state;
mod timehist;
mod top;
mod trace;
mod web;
mod why;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use tracing::Level;

use crate::events::language::Mistake;
use crate::os::child;
use crate::os::descriptors::explain_shortage;

/// Accounts for every thread's time: running, waiting for a CPU, throttled, sleeping or blocked.
///
/// With no command, schedmon runs `serve`.
#[derive(Parser)]
#[command(name = "schedmon", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Say more on stderr; repeat for more still
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
    #[command(flatten)]
    serve: serve::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon: serve /metrics, the page and the API
    Serve(Box<serve::Args>),
    /// Tell the running daemon's health, losses and cost, and how far back it remembers
    Status(status::Args),
    /// Tell what made tasks slow and who caused it: lately, last night, live or in a recording
    Why(Box<why::Args>),
    /// Tell whether this machine can run schedmon, and what to change if not
    Check(check::Args),
    /// Show where tasks wait, for how long, and who wakes them
    TaskState(task_state::Args),
    /// List the tasks in uninterruptible sleep right now, grouped by stack
    Stuck(stuck::Args),
    /// Print a row per context switch, live or from a recording
    Timehist(timehist::Args),
    /// Sum up where each CPU's and each task's time went, live or from a recording
    Analyze(analyze::Args),
    /// Rank tasks by their time in each state, or any tracepoint's events by a key
    Top(top::Args),
    /// Print any tracepoint's events
    Trace(trace::Args),
    /// Record events to a perf.data file
    Record(record::Args),
    /// Measure the delay from one event to another
    Pair(pair::Args),
    /// Write the manual pages and shell completions, for packagers
    #[command(hide = true)]
    Generate(generate::Args),
    /// Write a made-up history, for benchmarks
    #[command(hide = true)]
    GenerateHistory(generate_history::Args),
}

/// A mistake in how schedmon was called. It exits with 2, where any other error exits with 1.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// Wraps `problem` so that the program exits with 2.
fn usage(problem: impl std::fmt::Display) -> anyhow::Error {
    Usage(format!("{problem:#}")).into()
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let command = cli.command.unwrap_or(Command::Serve(Box::new(cli.serve)));
    // The daemon's file has a say in how much it logs.
    if !matches!(command, Command::Serve(_)) {
        start_logging(cli.verbose);
    }
    let outcome = match command {
        Command::Serve(args) => serve::run(args.config.as_deref()),
        Command::Status(args) => status::run(&args),
        Command::Why(args) => why::run(*args),
        Command::Check(args) => check::run(args),
        Command::TaskState(args) => task_state::run(args),
        Command::Stuck(args) => stuck::run(args),
        Command::Timehist(args) => timehist::run(args),
        Command::Analyze(args) => analyze::run(args),
        Command::Top(args) => top::run(args),
        Command::Trace(args) => trace::run(args),
        Command::Record(args) => record::run(args),
        Command::Pair(args) => pair::run(args),
        Command::Generate(args) => generate::run(args),
        Command::GenerateHistory(args) => generate_history::run(args),
    };
    let own_status = match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let message = format!("{error:#}");
            let message = explain_shortage(&message).unwrap_or(message);
            let _ = writeln!(io::stderr(), "schedmon: {message}");
            ExitCode::from(if error.is::<Usage>() || error.is::<Mistake>() { 2 } else { 1 })
        }
    };
    child::failure().map_or(own_status, |failure| {
        let _ = writeln!(io::stderr(), "schedmon: {}", failure.message);
        ExitCode::from(failure.status)
    })
}

fn start_logging(verbose: u8) {
    let level = match verbose {
        0 => Level::INFO,
        1 => Level::DEBUG,
        _ => Level::TRACE,
    };
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(level)
        .with_target(false)
        .without_time()
        .log_internal_errors(false)
        .init();
    if verbose < 2 {
        // Libraries narrate every relocation.
        log::set_max_level(log::LevelFilter::Warn);
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let kind = match cause.downcast_ref::<serde_json::Error>() {
            Some(json) => json.io_error_kind(),
            None => cause.downcast_ref::<io::Error>().map(io::Error::kind),
        };
        kind == Some(io::ErrorKind::BrokenPipe)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn flags_do_not_collide() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
