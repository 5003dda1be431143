//! From the kernel's per-thread records to groups.
//!
//! `threads` turns records into deltas, `placement` finds each thread's labels, `table` keeps a
//! bounded set of groups, and `books` joins them. [`Monitor`] is the way in.

mod books;
mod counters;
mod labels;
mod monitor;
mod neighbors;
mod placement;
pub mod slow;
mod table;
mod threads;

pub use books::{Options, Snapshot};
pub use counters::{Counters, Histogram};
pub use labels::{Dimension, Labels};
pub use monitor::Monitor;
pub use table::{Group, GroupId};
pub use threads::Thread;
