//! The event path: a time-ordered stream of tracepoint events with their formats.
//!
//! A report reads a source and does not know whether it is live, a file or a pushed stream.

pub mod language;
pub mod stream;
pub mod trace_dat;
