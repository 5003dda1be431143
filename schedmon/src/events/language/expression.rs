//! Expressions as commands use them: compiled once, and counting the events that they fail on.

use super::integer::{Fault, Integer};
use super::parser::Parser;
use super::tree::{Number, Text};
use super::value::{Checked, Value};
use super::{Mistake, Snippet};
use crate::events::{Event, Format};
use crate::symbols::Kernel;

/// In bytes.
const MAX_LENGTH: usize = 4096;

/// An expression whose value is an integer, of any of C's types.
#[derive(Debug)]
pub struct Numeric {
    number: Number,
    kind: Integer,
    pub faults: Faults,
}

/// An expression whose value is other people's bytes.
#[derive(Debug)]
pub struct Textual {
    text: Text,
    pub faults: Faults,
}

#[derive(Debug)]
pub enum Expression {
    Numeric(Numeric),
    Textual(Textual),
}

/// How often an expression had no value, and why.
#[derive(Debug)]
pub struct Faults {
    expression: String,
    counts: [u64; Fault::ALL.len()],
}

fn compile<T>(
    text: &Snippet,
    format: &Format,
    accept: impl FnOnce(Value, Faults) -> Checked<T>,
) -> Result<T, Mistake> {
    if text.len() > MAX_LENGTH {
        return Err(text.mistake(format!("this is over {MAX_LENGTH} bytes long; shorten it")));
    }
    // As in C, a comma gives its right operand.
    let value = Parser::new(text, format)?.list()?.pop().unwrap_or(Value::Record);
    let faults = Faults { expression: format!("`{text}` on {format}"), counts: [0; _] };
    accept(value, faults).map_err(|problem| text.mistake(problem))
}

impl Expression {
    pub fn compile(text: &Snippet, format: &Format) -> Result<Self, Mistake> {
        compile(text, format, |value, faults| {
            if value.is_text() {
                Textual::new(value, faults).map(Self::Textual)
            } else {
                Numeric::new(value, faults).map(Self::Numeric)
            }
        })
    }
}

impl Numeric {
    pub fn compile(text: &Snippet, format: &Format) -> Result<Self, Mistake> {
        compile(text, format, Self::new)
    }

    fn new(value: Value, faults: Faults) -> Checked<Self> {
        value.number().map(|(number, kind)| Self { number, kind, faults })
    }

    /// Wide enough for both `long` and `unsigned long`. Nothing after a fault, which is counted.
    #[inline]
    pub fn evaluate(&mut self, event: &Event) -> Option<i128> {
        self.faults.count(self.number.evaluate(event)).map(|bits| self.kind.value(bits))
    }
}

impl Textual {
    pub fn compile(text: &Snippet, format: &Format) -> Result<Self, Mistake> {
        compile(text, format, Self::new)
    }

    fn new(value: Value, faults: Faults) -> Checked<Self> {
        value.text().map(|text| Self { text, faults })
    }

    /// Replaces the contents of `out`. Nothing after a fault, which is counted.
    pub fn evaluate(&mut self, event: &Event, kernel: &Kernel, out: &mut Vec<u8>) -> Option<()> {
        out.clear();
        self.faults.count(self.text.evaluate(event, kernel, out))
    }
}

impl Faults {
    #[inline]
    fn count<T>(&mut self, outcome: Result<T, Fault>) -> Option<T> {
        outcome.map_err(|fault| self.counts[fault as usize] += 1).ok()
    }

    pub fn total(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn warn(&self) {
        self.messages().for_each(|message| tracing::warn!("{message}"));
    }

    /// A sentence for each kind of fault that happened.
    fn messages(&self) -> impl Iterator<Item = String> {
        let happened = Fault::ALL.into_iter().zip(self.counts).filter(|&(_, count)| count > 0);
        happened.map(|(fault, count)| {
            format!("{} had no value for {count} of its events: {fault}", self.expression)
        })
    }
}

#[cfg(test)]
mod tests;
