//! How full each CPU is, and what keeps each group from getting more of them.
//!
//! `load` is the node's side. `weights` learns from the polls where each thread stands in the tree
//! of weights, and `access` is a group's side: its CPUs, its weight, and the waits that they caused.

mod access;
mod list;
mod load;
mod weights;

pub use self::access::{Constraints, Contest, Entitlement, Pinning, Restriction};
pub(super) use self::access::{GroupAccess, Round};
pub use self::list::CpuList;
pub(super) use self::load::LoadMeter;
pub use self::load::{Load, LoadCounters, OneCpu, Peak};
pub use self::weights::Weight;
pub(super) use self::weights::Weights;
