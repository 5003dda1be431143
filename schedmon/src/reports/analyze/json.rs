//! The analysis as JSON Lines.

use std::io::{Result, Write};

use schedmon_common::State;
use serde_json::{Map, json};

use super::Options;
use super::analysis::{Analysis, ROWS};
use crate::reports::trace::write_json;

pub fn print(analysis: &Analysis, options: &Options, out: &mut impl Write) -> Result<()> {
    let total = json!({
        "type": "total",
        "start_ns": analysis.start,
        "elapsed_ns": analysis.elapsed(),
        "tasks": analysis.tasks.len() as u64 + analysis.unlisted.0,
        "lost_events": analysis.lost.events,
        "missing_switches": analysis.missing_switches,
        "discarded": analysis.discarded,
        "note": analysis.note,
    });
    write_json(out, &total)?;
    for wait in analysis.worst_runqueue.iter().chain(analysis.worst_blocked.iter()) {
        write_json(out, wait)?;
    }
    for (cpu, stats) in &analysis.cpus {
        let tasks = analysis.tasks_on(*cpu).into_iter().take(options.limit());
        let tasks: Vec<_> =
            tasks.map(|(task, run)| json!({"task": task.identity, "run_ns": run})).collect();
        let line = json!({
            "type": "cpu",
            "cpu": cpu,
            "idle": stats.has_events.then_some(stats.idle),
            "unseen_ns": stats.unseen,
            "lost_events": stats.lost.events,
            "tasks": tasks,
        });
        write_json(out, &line)?;
    }
    for task in analysis.sorted(options.sort).into_iter().take(options.limit()) {
        let states = [State::Running].into_iter().chain(ROWS.map(|(state, _)| state));
        let states: Map<_, _> =
            states.map(|state| (state.name().into(), json!(task.stats.of(state)))).collect();
        let line = json!({
            "type": "task",
            "task": task.identity,
            "exited": task.exited,
            "migrations": task.stats.migrations,
            "discarded": task.discarded,
            "states": states,
        });
        write_json(out, &line)?;
    }
    Ok(())
}
