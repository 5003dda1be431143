//! A module per report. Each writes to any `io::Write`.

pub mod analyze;
mod interval;
pub mod pair;
pub mod recording;
pub mod status;
pub mod stuck;
pub mod task_state;
pub mod timehist;
pub mod titles;
pub mod top;
pub mod trace;
pub mod why;
