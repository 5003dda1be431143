//! One `%` conversion of the kernel's `vsnprintf`.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::integer::{Fault, Integer};
use super::tree::{Number, Pointer, Text, append, write_hex};
use super::value::Value;
use crate::events::{Abi, Endian, Event, Machine};
use crate::symbols::Kernel;

/// No padding is wider, whatever an event or a format says.
const MAX_WIDTH: usize = 256;

pub struct Conversion {
    /// Any of `-+ #0`.
    flags: Vec<u8>,
    width: Option<Number>,
    precision: Option<Number>,
    argument: Argument,
}

enum Argument {
    /// With one of `diuxXo`.
    Integer(Number, Integer, u8),
    Character(Number),
    Address(Number),
    /// `%s` of an address: one of the kernel's constant strings.
    Constant(Number),
    Text(Text),
    Pointee(Pointer, Notation),
}

/// What `%p` and some letters make of the bytes that they point at.
#[derive(Clone, Copy)]
enum Notation {
    Ipv4,
    Ipv6 { compressed: bool },
    Socket { port: bool },
    Mac,
    Uuid,
}

impl Conversion {
    /// Takes a conversion off the front of `rest`, which follows a `%`, and takes its arguments.
    /// Gives nothing for one that needs kernel code.
    pub fn parse(
        rest: &mut &[u8],
        arguments: &mut impl Iterator<Item = Value>,
        abi: Abi,
    ) -> Option<Self> {
        let number = |value: Value| value.number().ok().map(|(number, _)| number);
        let mut amount = |rest: &mut &[u8]| match take(rest, |c| c == b'*' || c.is_ascii_digit()) {
            b"" => Some(None),
            b"*" => number(arguments.next()?).map(Some),
            digits => Some(Some(Number::Constant(str::from_utf8(digits).ok()?.parse().ok()?))),
        };
        let flags = take(rest, |c| b"-+ #0".contains(&c)).to_vec();
        let width = amount(rest)?;
        let precision = if take(rest, |c| c == b'.').is_empty() { None } else { amount(rest)? };
        let size = match take(rest, |c| b"hlLzZt".contains(&c)) {
            b"hh" => 1,
            b"h" => 2,
            b"" => 4,
            b"l" | b"z" | b"Z" | b"t" if abi.long_size == 4 => 4,
            _ => 8,
        };
        let argument = match (*rest.split_off_first()?, arguments.next()?) {
            (letter @ (b'd' | b'i' | b'u' | b'x' | b'X' | b'o'), value) => {
                let kind = Integer::new(size, matches!(letter, b'd' | b'i'));
                Argument::Integer(number(value)?, kind, letter)
            }
            (b'c', value) => Argument::Character(number(value)?),
            (b's', Value::Number(address, _)) => Argument::Constant(address),
            (b's', value) => Argument::Text(value.text().ok()?),
            (b'p', value) => Argument::pointer(take(rest, |c| c.is_ascii_alphanumeric()), value)?,
            _ => return None,
        };
        Some(Self { flags, width, precision, argument })
    }

    pub fn write(
        &self,
        event: &Event,
        machine: &Machine,
        kernel: &Kernel,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let amount = |number: &Option<Number>| {
            let value = number.as_ref().map(|number| number.evaluate(event)).transpose()?;
            Ok(value.map(|value| (value as i32).max(0) as usize))
        };
        let width = amount(&self.width)?.unwrap_or(0).min(MAX_WIDTH);
        let precision = amount(&self.precision)?;
        let start = out.len();
        match &self.argument {
            Argument::Integer(number, kind, letter) => {
                let value = kind.value(kind.wrap(number.evaluate(event)?));
                self.write_integer(value, *letter, width, precision, out);
            }
            Argument::Character(number) => out.push(number.evaluate(event)? as u8),
            Argument::Address(number) => match number.evaluate(event)? {
                0 => out.extend(b"(nil)"),
                address => append!(out, "{address:#x}"),
            },
            Argument::Constant(number) => {
                let address = number.evaluate(event)?;
                match machine.strings.get(&address).filter(|_| !event.is_pulled()) {
                    Some(text) => out.extend(text.as_bytes()),
                    None => append!(out, "{address:#x}"),
                }
            }
            Argument::Text(text) => {
                text.evaluate(event, kernel, out)?;
                out.truncate(precision.map_or(out.len(), |most| start + most));
            }
            Argument::Pointee(pointer, notation) => {
                let written = notation.write(pointer.bytes(event)?, event.format.abi.endian, out);
                written.ok_or(Fault::OutOfBounds)?;
            }
        }
        let missing = width.saturating_sub(out.len() - start);
        pad(out, if self.has(b'-') { out.len() } else { start }, b' ', missing);
        Ok(())
    }

    fn write_integer(
        &self,
        value: i128,
        letter: u8,
        width: usize,
        precision: Option<usize>,
        out: &mut Vec<u8>,
    ) {
        let prefix = match letter {
            _ if value < 0 => "-",
            b'd' | b'i' if self.has(b'+') => "+",
            b'd' | b'i' if self.has(b' ') => " ",
            b'x' if self.has(b'#') => "0x",
            b'X' if self.has(b'#') => "0X",
            b'o' if self.has(b'#') && value != 0 => "0",
            _ => "",
        };
        out.extend(prefix.as_bytes());
        let (start, magnitude) = (out.len(), value.unsigned_abs() as u64);
        match letter {
            b'x' => append!(out, "{magnitude:x}"),
            b'X' => append!(out, "{magnitude:X}"),
            b'o' => append!(out, "{magnitude:o}"),
            _ => out.extend(itoa::Buffer::new().format(magnitude).as_bytes()),
        }
        let zero_padded = self.has(b'0') && !self.has(b'-');
        let filling = if zero_padded { width.saturating_sub(prefix.len()) } else { 0 };
        let digits = precision.unwrap_or(0).min(MAX_WIDTH).max(filling);
        pad(out, start, b'0', digits.saturating_sub(out.len() - start));
    }

    fn has(&self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }
}

impl Argument {
    fn pointer(extension: &[u8], value: Value) -> Option<Self> {
        let notation = match (extension, &value) {
            (b"" | b"K" | b"x", Value::Number(address, _)) => {
                return Some(Self::Address(address.clone()));
            }
            ([letter @ (b's' | b'S' | b'f' | b'F' | b'B')], Value::Number(address, _)) => {
                let with_offset = letter.is_ascii_uppercase();
                return Some(Self::Text(Text::Symbol { address: address.clone(), with_offset }));
            }
            (b"I4", _) => Notation::Ipv4,
            (b"I6" | b"I6c", _) => Notation::Ipv6 { compressed: extension.ends_with(b"c") },
            ([b'I', b'S', options @ ..], _) => Notation::Socket { port: options.contains(&b'p') },
            (b"M", _) => Notation::Mac,
            (b"U" | b"Ub", _) => Notation::Uuid,
            _ => return None,
        };
        Some(Self::Pointee(value.pointer().ok()?, notation))
    }
}

impl Notation {
    fn write(self, bytes: &[u8], endian: Endian, out: &mut Vec<u8>) -> Option<()> {
        let mut groups = |lengths: &[usize], separator: u8| {
            let mut rest = bytes;
            for &length in lengths {
                write_hex(rest.split_off(..length)?, "", out);
                out.push(separator);
            }
            out.pop().map(drop)
        };
        let ipv4 = |at: usize| Some(Ipv4Addr::from_octets(*bytes.get(at..)?.first_chunk()?));
        let ipv6 = |at: usize| Some(Ipv6Addr::from_octets(*bytes.get(at..)?.first_chunk()?));
        match self {
            Self::Mac => groups(&[1; 6], b':')?,
            Self::Uuid => groups(&[4, 2, 2, 2, 6], b'-')?,
            Self::Ipv6 { compressed: false } => groups(&[2; 8], b':')?,
            Self::Ipv6 { compressed: true } => append!(out, "{}", ipv6(0)?),
            Self::Ipv4 => append!(out, "{}", ipv4(0)?),
            Self::Socket { port } => {
                let address = match endian.u16(bytes, 0)?.into() {
                    libc::AF_INET => ipv4(4)?.into(),
                    libc::AF_INET6 => ipv6(8)?.into(),
                    _ => return out.write_all(b"(einval)").ok(),
                };
                let socket = SocketAddr::new(address, Endian::Big.u16(bytes, 2)?);
                if port { append!(out, "{socket}") } else { append!(out, "{address}") }
            }
        }
        Some(())
    }
}

fn take<'a>(rest: &mut &'a [u8], wanted: impl Fn(u8) -> bool) -> &'a [u8] {
    let length = rest.iter().take_while(|&&byte| wanted(byte)).count();
    rest.split_off(..length).unwrap_or_default()
}

fn pad(out: &mut Vec<u8>, at: usize, filler: u8, count: usize) {
    out.resize(out.len() + count, filler);
    out[at..].rotate_right(count);
}
