//! Recordings that say all that the daemon knows, and answers from any recording.
//!
//! Ours are in perf's format. Beside the scheduler's events they have those of `events::own`:
//! throttling, reasons, labels, and the evidence that an answer is made from.
//!
//! Writing: `annotated` adds to live tracepoints. `flight` cuts an `excerpt` from the log around the
//! worst stalls, within a `budget`, and `tracepoints` writes that. Reading: `evidence` takes what a
//! file has saved, or else what `replay` makes of its events. `command` adds the critical path.

mod annotated;
mod annotations;
mod budget;
mod command;
mod evidence;
mod excerpt;
mod flight;
mod replay;
mod tracepoints;

pub use self::annotated::Annotated;
pub use self::command::command_mark;
pub use self::evidence::{read_evidence, requests, write_evidence};
pub use self::flight::{FlightRecorder, Saved};
