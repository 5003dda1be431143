//! Small wrappers around processes and signals that several commands share.

pub mod child;
pub mod stop;
