//! Small wrappers around processes, signals and clocks that several commands share.

pub mod child;
pub mod clock;
pub mod descriptors;
pub mod memory;
pub mod namespace;
pub mod privileges;
pub mod settings_file;
pub mod stop;
pub mod timeout;
