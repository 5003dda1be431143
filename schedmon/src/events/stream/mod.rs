//! What flows along the event path, and the sources and sinks that speak perf's format.

mod endian;
mod format;
mod interval;
mod names;
mod progress;
mod record;
mod request;
mod source;

pub use endian::Endian;
pub use format::{Abi, Field, Format, Shape};
pub use interval::Intervals;
pub use names::TaskNames;
pub use progress::progress_bar;
pub use record::{Event, Map, Record, Stack, UNKNOWN};
pub use request::{MAX_STACK, Request, UnknownEvent};
pub use source::{Machine, Source};
