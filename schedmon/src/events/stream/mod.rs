//! What flows along the event path, and the sources and sinks that speak perf's format.

mod copies;
mod endian;
mod filter;
mod format;
mod glob;
mod interval;
mod live;
mod names;
mod narrow;
mod perf;
mod progress;
mod record;
mod remote;
mod request;
mod run;
mod source;
mod tracefs;

pub use copies::Copies;
pub use endian::Endian;
pub use format::{Abi, Field, Format, Shape};
pub use interval::Intervals;
pub use live::{Live, Options, Target, host};
pub use names::TaskNames;
pub use narrow::Narrowed;
pub use perf::{Input, PerfData, TRACE_DAT_MAGIC, Writer, create_recording};
pub use progress::progress_bar;
pub use record::{Event, Map, Record, Stack, UNKNOWN};
pub use remote::{Endpoint, Part, Push, merge, pull};
pub use request::{MAX_STACK, RefusedFilter, Request, UnknownEvent};
pub use run::{Limits, Predicate, Run};
pub use source::{MAX_CPUS, Machine, Source};
pub use tracefs::Tracefs;
