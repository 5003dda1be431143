//! What events are grouped and paired by.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::expression::{Expression, Textual};
use super::{Faults, Mistake, Numeric, Snippet};
use crate::events::{Event, Format};
use crate::symbols::Kernel;
use crate::text::printable;

/// A number, or printable text. It is a struct so that a reused one keeps its buffer.
#[derive(Clone, Debug, Default, Eq, PartialOrd, Ord)]
pub struct Key {
    /// Empty for a number.
    pub text: String,
    pub number: Option<i128>,
}

impl Key {
    /// Text is cut to this many bytes.
    pub const MAX_TEXT: usize = 256;

    /// Stands for every key that was not kept.
    pub const OTHER: &str = "(other)";

    pub fn other() -> Self {
        Self { text: Self::OTHER.into(), number: None }
    }

    #[inline]
    fn set_number(&mut self, number: i128) {
        self.text.clear();
        self.number = Some(number);
    }

    fn set_text(&mut self, bytes: &[u8]) {
        let text = printable(bytes);
        self.text.clear();
        self.text.push_str(&text[..text.floor_char_boundary(Self::MAX_TEXT)]);
        self.number = None;
    }
}

/// The derived one hands two empty strings to `memcmp`, whose masked loads from their dangling
/// pointers are slow enough to be a quarter of `top`'s time.
impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        (self.number, self.text.len()) == (other.number, other.text.len())
            && (self.text.is_empty() || self.text == other.text)
    }
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self.number {
            Some(number) => hasher.write_u64(number as u64),
            None => self.text.hash(hasher),
        }
    }
}

/// Numbers from 100,000,000 on are taken for addresses.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.number {
            Some(address @ 100_000_000..) => write!(f, "{address:#x}"),
            Some(number) => write!(f, "{number}"),
            None => f.write_str(&self.text),
        }
    }
}

/// Where an event's key, or its row's name, comes from.
pub enum KeyReader {
    Number(Numeric),
    /// With room for the raw bytes.
    Text(Textual, Vec<u8>),
    /// The running thread's id.
    Thread,
    /// The running thread's name.
    ThreadName,
    /// The name of the thread that has this id.
    NameOf(Numeric),
}

impl KeyReader {
    pub fn compile(text: &Snippet, format: &Format) -> Result<Self, Mistake> {
        Ok(match Expression::compile(text, format)? {
            Expression::Numeric(number) => Self::Number(number),
            Expression::Textual(text) => Self::Text(text, Vec::new()),
        })
    }

    pub fn compile_text(text: &Snippet, format: &Format) -> Result<Self, Mistake> {
        Ok(Self::Text(Textual::compile(text, format)?, Vec::new()))
    }

    /// Gives nothing after a fault, which is counted.
    #[inline]
    pub fn read(&mut self, event: &Event, kernel: &Kernel, key: &mut Key) -> Option<()> {
        match self {
            Self::Number(number) => key.set_number(number.evaluate(event)?),
            Self::Text(text, bytes) => {
                text.evaluate(event, kernel, bytes)?;
                key.set_text(bytes);
            }
            Self::Thread => key.set_number((event.thread() as i32).into()),
            Self::ThreadName => key.set_text(event.comm()),
            Self::NameOf(tid) => key.set_text(event.name_of(tid.evaluate(event)? as u32)),
        }
        Some(())
    }

    pub fn faults(&self) -> Option<&Faults> {
        match self {
            Self::Number(number) | Self::NameOf(number) => Some(&number.faults),
            Self::Text(text, _) => Some(&text.faults),
            Self::Thread | Self::ThreadName => None,
        }
    }
}
