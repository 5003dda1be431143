//! The words that every room shares: time, a task, a stack, a wait and a distribution.

mod chain;
mod distribution;
mod stack;
mod task;
mod time;
mod wait;

pub use chain::{Chain, ChainEnd, Link};
pub use distribution::Distribution;
pub use stack::{Frame, Stacks, Symbol};
pub use task::{Task, Workload, pool_name, task_name};
pub use time::{Moment, Period, seconds};
pub use wait::{Culprit, Switch, Timeline, Wait, Waker, WakerContext};
