//! What users type to choose events and compute with their fields, and the kernel's `print fmt`,
//! which is written in the same subset of C.

mod attribute;
mod selector;
mod snippet;

pub use attribute::Attribute;
pub use selector::{Selector, Usage};
pub use snippet::{Mistake, Snippet};

#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..proptest::test_runner::Config::default()
    }
}
