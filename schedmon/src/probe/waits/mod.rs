//! Single waits: the tracer of `task-state` and `stuck`, and the daemon's ring of slow ones.

mod frames;
mod named;
mod slow;
mod tracer;

pub use frames::KernelFrames;
pub use slow::SlowProbe;
pub use tracer::{Message, Plan, Tracer};
