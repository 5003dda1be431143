//! The `schedmon` binary. This crate offers no public API.
//!
//! Each module here is a room. Imports run down this list and never up, which `rooms` tests.
//!
//! - `cli`: flags in, one call out
//! - `web`: HTTP routes, access and the page
//! - `reports`: writers of text and JSON, and the loop over intervals
//! - `metrics`: from groups to Prometheus
//! - `recorder`: recordings of our own, and evidence from any recording
//! - `history`: what is kept of the past, and for how long
//! - `explain`: from groups to findings
//! - `groups`: from threads to a bounded set of groups
//! - `chains`: from a sleep to the task that it was for
//! - `schedule`: from switches and wakeups to intervals
//! - `probe`: the eBPF programs and their maps
//! - `events`: tracepoint formats, selectors and sources
//! - `identity`: cgroups, pods, units and the selection of tasks
//! - `symbols`: from addresses to frames
//! - `model`: time, a task, a wait and a distribution
//! - `os`: processes, signals and clocks
//! - `duration`: durations as people type them
//! - `text`: other people's bytes as text

mod chains;
mod cli;
mod duration;
mod events;
mod explain;
mod groups;
mod history;
mod identity;
mod metrics;
mod model;
mod os;
mod probe;
mod recorder;
mod reports;
#[cfg(test)]
mod rooms;
mod schedule;
mod symbols;
mod text;
mod web;

#[doc(hidden)]
pub use cli::main;

/// Makes a property test run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..proptest::test_runner::Config::default()
    }
}
