//! Compiled expressions, and their evaluation. Nothing here allocates, but for growing `out`.

use std::io::Write;

use super::integer::{Fault, Integer, Operator};
use crate::events::{Event, Field};
use crate::symbols::Kernel;
use crate::text::until_nul;

#[derive(Clone, Debug)]
pub enum Number {
    Constant(u64),
    Cpu,
    Pid,
    /// At a fixed offset in the payload.
    Read(usize, Integer),
    Element(Box<Pointer>),
    /// Where a field's data starts in the payload, and its length.
    Offset(Box<Field>),
    Length(Box<Field>),
    Cast(Integer, Box<Number>),
    SwapBytes(Integer, Box<Number>),
    /// With the type in which the operator computes.
    Binary(Operator, Integer, Box<[Number; 2]>),
    Choice(Box<[Number; 3]>),
    SameText(Box<[Pointer; 2]>),
}

/// An address within the event or a literal. Nothing else can be pointed at, or read.
#[derive(Clone, Debug)]
pub struct Pointer {
    pub region: Region,
    /// In bytes, from the start of the region.
    pub offset: Number,
    pub element: Integer,
    /// Whether it points at `char`.
    pub text: bool,
}

/// What a pointer must stay within.
#[derive(Clone, Debug)]
pub enum Region {
    Payload,
    Field(Box<Field>),
    Literal(Vec<u8>),
}

#[derive(Clone, Debug)]
pub enum Text {
    String(Pointer),
    Choice(Number, Box<[Text; 2]>),
    Symbol { address: Number, with_offset: bool },
    Symbolic { value: Number, names: Names },
    Flags { value: Number, separator: Vec<u8>, names: Names },
    Hex { start: Pointer, length: Number, separator: &'static str },
    Array { start: Pointer, count: Number },
}

pub type Names = Vec<(u64, Vec<u8>)>;

impl Number {
    pub fn evaluate(&self, event: &Event) -> Result<u64, Fault> {
        let endian = event.format.abi.endian;
        let range = |field: &Field| field.range(event.payload).ok_or(Fault::OutOfBounds);
        Ok(match self {
            Self::Constant(bits) => *bits,
            Self::Cpu => Integer::INT.wrap(event.cpu.into()),
            Self::Pid => Integer::INT.wrap(event.pid.into()),
            Self::Read(offset, kind) => kind.read(endian, event.payload, *offset)?,
            Self::Element(pointer) => pointer.element.read(endian, pointer.bytes(event)?, 0)?,
            Self::Offset(field) => range(field)?.start as u64,
            Self::Length(field) => range(field)?.len() as u64,
            Self::Cast(kind, value) => kind.wrap(value.evaluate(event)?),
            Self::SwapBytes(kind, value) => {
                value.evaluate(event)?.swap_bytes() >> (64 - 8 * kind.size)
            }
            Self::Binary(operator, kind, operands) => {
                match (operator, operands[0].evaluate(event)?) {
                    (Operator::And, 0) => 0,
                    (Operator::Or, 1..) => 1,
                    (_, left) => operator.apply(*kind, left, operands[1].evaluate(event)?)?,
                }
            }
            Self::Choice(parts) => match parts[0].evaluate(event)? {
                0 => parts[2].evaluate(event)?,
                _ => parts[1].evaluate(event)?,
            },
            Self::SameText(texts) => (texts[0].text(event)? == texts[1].text(event)?).into(),
        })
    }
}

impl Pointer {
    /// From here to the end of the region.
    pub fn bytes<'a>(&'a self, event: &Event<'a>) -> Result<&'a [u8], Fault> {
        let region = match &self.region {
            Region::Payload => Some(event.payload),
            Region::Field(field) => field.bytes(event.payload),
            Region::Literal(bytes) => Some(&bytes[..]),
        };
        let offset = self.offset.evaluate(event)? as usize;
        region.and_then(|region| region.get(offset..)).ok_or(Fault::OutOfBounds)
    }

    fn text<'a>(&'a self, event: &Event<'a>) -> Result<&'a [u8], Fault> {
        self.bytes(event).map(until_nul)
    }

    fn first<'a>(&'a self, event: &Event<'a>, length: u64) -> Result<&'a [u8], Fault> {
        self.bytes(event)?.get(..length as usize).ok_or(Fault::OutOfBounds)
    }
}

/// Appends formatted text to a `Vec<u8>`, which cannot fail.
macro_rules! append {
    ($out:expr, $($format:tt)*) => {{ let _ = write!($out, $($format)*); }};
}
pub(super) use append;

impl Text {
    /// Appends the bytes to `out`.
    pub fn evaluate(&self, event: &Event, kernel: &Kernel, out: &mut Vec<u8>) -> Result<(), Fault> {
        match self {
            Self::String(pointer) => out.extend(pointer.text(event)?),
            Self::Choice(condition, texts) => {
                texts[usize::from(condition.evaluate(event)? == 0)].evaluate(event, kernel, out)?;
            }
            Self::Symbol { address, with_offset } => {
                let address = address.evaluate(event)?;
                let frame = (!event.is_pulled()).then(|| kernel.frame(address));
                match frame.and_then(|frame| Some((frame.function?, frame.offset))) {
                    Some((name, offset)) if *with_offset => append!(out, "{name}+{offset:#x}"),
                    Some((name, _)) => out.extend(name.as_bytes()),
                    None => append!(out, "{address:#x}"),
                }
            }
            Self::Symbolic { value, names } => {
                let value = value.evaluate(event)?;
                match names.iter().find(|(named, _)| *named == value) {
                    Some((_, name)) => out.extend(name),
                    None => append!(out, "{value:#x}"),
                }
            }
            Self::Flags { value, separator, names } => {
                write_flags(value.evaluate(event)?, separator, names, out);
            }
            Self::Hex { start, length, separator } => {
                write_hex(start.first(event, length.evaluate(event)?)?, separator, out);
            }
            Self::Array { start, count } => {
                let size = start.element.size;
                let bytes =
                    start.first(event, count.evaluate(event)?.saturating_mul(size.into()))?;
                out.push(b'{');
                for offset in (0..bytes.len()).step_by(size.into()) {
                    let element = start.element.read(event.format.abi.endian, bytes, offset)?;
                    append!(out, "{}{element:#x}", if offset == 0 { "" } else { "," });
                }
                out.push(b'}');
            }
        }
        Ok(())
    }
}

/// Each name takes its bits out of `flags`, and what is left is written in hex.
fn write_flags(mut flags: u64, separator: &[u8], names: &Names, out: &mut Vec<u8>) {
    let mut before: &[u8] = b"";
    for (mask, name) in names {
        if flags != 0 && flags & mask == *mask {
            flags &= !mask;
            out.extend(before);
            out.extend(name);
            before = separator;
        }
    }
    if flags != 0 {
        out.extend(before);
        append!(out, "{flags:#x}");
    }
}

pub fn write_hex(bytes: &[u8], separator: &str, out: &mut Vec<u8>) {
    for (index, byte) in bytes.iter().enumerate() {
        append!(out, "{}{byte:02x}", if index == 0 { "" } else { separator });
    }
}
