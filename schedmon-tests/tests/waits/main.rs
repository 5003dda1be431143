//! Why a task waited: `task-state`, `stuck`, and the daemon's slow waits.

mod kernels;
mod refusals;
mod selection;
mod slow;
mod stuck;
mod support;
mod symbols;
mod task_state;
