//! `top`: a table each interval, of any tracepoint's events or of the scheduler's ledger.

mod columns;
mod events;
mod help;
mod output;
mod scheduler;
mod screen;
mod table;
mod view;
mod wait_view;
mod worst;

pub use columns::{Grouping, USAGE};
pub use events::EventTotals;
pub use help::write_help;
pub use output::Output;
pub use scheduler::Ranking;
pub use table::{Cell, Column, Table};
