//! Small wrappers around processes, signals and clocks that several commands share.

pub mod child;
pub mod clock;
pub mod memory;
pub mod namespace;
pub mod privileges;
pub mod stop;
