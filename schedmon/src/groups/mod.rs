//! From the kernel's reports and logs to groups.
//!
//! `threads` turns each thread's reports into time, and `log` turns switches into histograms and
//! culprits. Both know a group only by its hash. `accounts` finds each hash's labels through
//! `placement`, and books it in the bounded `table`. `aggregator` runs all that as one poll, and
//! [`Monitor`] is the way in.

mod accounts;
mod aggregator;
mod chains;
mod contention;
mod counters;
pub mod cpus;
mod culprits;
mod disks;
mod histogram;
mod labels;
mod log;
mod lost;
mod monitor;
mod named;
mod placement;
pub mod quota;
mod reasons;
pub mod replay;
pub mod slow;
mod table;
mod threads;
mod usage;

pub use aggregator::{Options, Snapshot};
pub use chains::{Root, Roots};
pub use contention::Circumstance;
pub use counters::Counters;
pub use disks::{DISK_CAUSES, DeviceWaits, DiskWaits};
pub use histogram::Histogram;
pub use labels::{Dimension, Labels};
pub use lost::LostSums;
pub use monitor::Monitor;
pub use named::Named;
pub use table::{Group, GroupId};
pub use threads::Thread;
pub use usage::{NamedWait, Usage};
