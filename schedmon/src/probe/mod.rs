//! The only room that knows aya: checking the host, loading, attaching, polling and rings.

mod btf;
mod calls;
mod cgroups;
mod disks;
mod exchanges;
pub mod host;
mod layout;
mod log;
mod lost;
mod object;
mod placeholders;
mod realtime;
mod threads;
pub mod waits;

pub use cgroups::CgroupPaths;
pub use disks::{DiskProbe, DiskWait};
pub use exchanges::ExchangeProbe;
pub use log::CpuLog;
pub use threads::{Attached, Settings, ThreadProbe};
