//! A stream of tracepoint events with their formats, in the order of their times.
//!
//! Each source has a folder: `live`, `perf`, `trace_dat`, `text` and `remote`. A report reads a [`Source`]
//! and does not know which it is. `language` has the selectors and expressions that users type.

mod copies;
mod endian;
mod file;
mod filter;
mod format;
mod glob;
mod input;
pub mod language;
mod live;
mod names;
mod narrow;
pub mod own;
mod perf;
mod progress;
mod queue;
mod record;
mod remote;
mod request;
mod run;
mod source;
mod text;
mod timer;
mod trace_dat;

pub use copies::Copies;
pub use endian::Endian;
pub use file::{NoInstances, OpenFile, open_file};
pub use format::{Abi, Field, Format, IN_HARDIRQ, IN_SOFTIRQ, Shape};
pub use input::Input;
pub use live::{CgroupFollower, Live, Options, Target, Tracefs, host};
pub use names::TaskNames;
pub use narrow::Narrowed;
pub use perf::{PerfData, Writer, create_recording};
pub use progress::progress_bar;
pub use record::{Event, Map, Record, Stack, UNKNOWN};
pub use remote::{Endpoint, Part, Push, merge, pull};
pub use request::{MAX_STACK, RefusedFilter, Request, UnknownEvent};
pub use run::{Limits, Predicate, Run};
pub use source::{Extent, MAX_CPUS, Machine, Source, Tasks};
pub use timer::Timer;
