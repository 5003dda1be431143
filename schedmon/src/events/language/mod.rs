//! What users type to choose events and compute with their fields, and the kernel's `print fmt`,
//! which is written in the same subset of C.

mod attribute;
mod builtin;
mod conversion;
mod expression;
mod integer;
mod key;
mod parser;
mod printer;
#[cfg(test)]
pub mod sample;
mod selector;
mod snippet;
mod token;
mod tree;
mod value;

pub use attribute::Attribute;
pub use expression::{Faults, Numeric};
pub use key::{Key, KeyReader};
pub use parser::variables;
pub use printer::Printer;
pub use selector::{Selector, Usage};
pub use snippet::{Mistake, Snippet};
