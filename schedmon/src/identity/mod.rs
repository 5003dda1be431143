//! Who a task is: its cgroup, unit, pod and container, and whether the user selected it.

mod hierarchies;
mod kubelet;
mod layout;
mod membership;
mod selection;
mod workload;

pub use layout::KubernetesLevel;
pub use membership::{Membership, RETRY_AFTER};
pub use selection::{Patterns, Selection, TaskFilter};
pub use workload::{Names, Resolution};

pub use crate::model::Workload;
