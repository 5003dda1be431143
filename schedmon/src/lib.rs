//! The `schedmon` binary. This crate offers no public API.
//!
//! Imports run one way, from the top of this list to the bottom:
//!
//! 1. `cli`
//! 2. `web`, `reports`
//! 3. `metrics`
//! 4. `groups`
//! 5. `identity`, `probe`, `events`
//! 6. `symbols`
//! 7. `model`
//! 8. `os`, `text`, `duration`

mod cli;
mod duration;
mod events;
mod groups;
mod identity;
mod metrics;
mod model;
mod os;
mod probe;
mod reports;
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
