//! Who a task is: its cgroup, unit, pod and container, and whether the user selected it.

mod kubelet;
mod layout;
mod selection;
mod workload;

pub use selection::{Patterns, Selection};
pub use workload::{Names, Resolution};

pub use crate::model::Workload;
