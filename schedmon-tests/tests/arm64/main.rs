//! The cross build for arm64: how it measures on an emulated machine, and its packages.

mod guest;
mod packages;
