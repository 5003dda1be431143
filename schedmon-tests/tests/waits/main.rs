//! Why a task waited: `task-state`, `stuck`, and the daemon's slow waits.

mod debuginfod;
mod hidden_code;
mod kernels;
mod programs;
mod refusals;
mod runtimes;
mod selection;
mod slow;
mod stuck;
mod summary;
mod support;
mod symbols;
mod task_state;
mod unwinding;
