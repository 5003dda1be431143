//! `schedmon stuck`

use std::io::{self, BufWriter};

use schedmon_common::State;

use super::select::Tasks;
use crate::probe::waits::{Plan, Tracer};
use crate::reports::stuck;
use crate::reports::task_state::TaskSelector;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON Lines, a line for each stack
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tasks: Tasks,
}

pub fn run(Args { json, tasks }: Args) -> anyhow::Result<()> {
    let selection = tasks.live()?;
    let tracer = Tracer::look(&Plan {
        states: vec![State::Blocked, State::IoWait],
        pids: tasks.pid,
        tids: tasks.tid,
        ..Plan::default()
    })?;
    stuck::write(
        &mut BufWriter::new(io::stdout().lock()),
        tracer,
        TaskSelector::new(selection),
        json,
    )
}
