//! A tracepoint's `format` file: where each field lies in the payload.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::Endian;
use crate::text::{printable, until_nul};

/// These bits of `common_flags` mark an event in a hard and in a soft interrupt.
pub const IN_HARDIRQ: u8 = 0x08;
pub const IN_SOFTIRQ: u8 = 0x10;

/// What a format's text leaves unsaid about the kernel that it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abi {
    pub endian: Endian,
    pub long_size: usize,
}

impl Abi {
    pub const NATIVE: Self = Self { endian: Endian::NATIVE, long_size: size_of::<usize>() };
}

#[derive(Clone, Debug)]
pub struct Format {
    pub system: String,
    pub name: String,
    /// The value of `common_type`.
    pub id: u16,
    /// In the file's order, the `common_*` fields first.
    pub fields: Vec<Field>,
    /// What follows `print fmt: `: a C string literal and its arguments.
    pub print_fmt: String,
    pub abi: Abi,
    /// The whole file, for writing into a recording.
    pub text: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    /// The C type of the value, or of one element: `pid_t`, `const void *`, `char`.
    pub c_type: String,
    pub offset: usize,
    pub size: usize,
    pub signed: bool,
    pub shape: Shape,
    /// The size of one element, or of the integer: 1, 2, 4 or 8.
    pub element_size: usize,
    pub endian: Endian,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Integer,
    /// Elements in place. With a size of zero they run to the payload's end.
    Array,
    /// `__data_loc`: 16 bits of length, and 16 of offset from the payload's start.
    DataLoc,
    /// `__rel_loc`: the same, with the offset counted from this field's end.
    RelLoc,
}

impl Format {
    pub fn parse(system: &str, file: &[u8], abi: Abi) -> Result<Self> {
        let text = String::from_utf8_lossy(file);
        // A `print fmt` can hold line breaks of its own.
        let (head, print_fmt) = text.split_once("\nprint fmt:").unwrap_or((&text, ""));
        let value = |key| head.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let name = clean(value("name:").context("an event's format has no name")?);
        let system = clean(system);
        let id = value("ID:").and_then(|id| id.parse().ok());
        let id = id.with_context(|| format!("the format of {system}:{name} has no valid ID"))?;
        let fields = head
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with("field"))
            .map(|line| Field::parse(line, abi))
            .collect::<Result<_>>()
            .with_context(|| format!("cannot read the format of {system}:{name}"))?;
        let print_fmt = print_fmt.trim().to_owned();
        Ok(Self { system, name, id, fields, print_fmt, abi, text: file.to_vec() })
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// The fields after the `common_*` ones.
    pub fn own_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().skip_while(|field| field.name.starts_with("common_"))
    }

    pub fn is(&self, system: &str, name: &str) -> bool {
        self.system == system && self.name == name
    }
}

/// `system:name`
impl std::fmt::Display for Format {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}:{}", self.system, self.name)
    }
}

impl Field {
    /// Reads a line such as `field:char comm[16]; offset:8; size:16; signed:0;`.
    pub fn parse(line: &str, abi: Abi) -> Result<Self> {
        let mut parts = line.split(';').filter_map(|part| part.trim().split_once(':'));
        let declaration = parts.next().map(|(_, declaration)| declaration).unwrap_or_default();
        let number = |key| {
            let (_, value) = parts.clone().find(|(name, _)| *name == key)?;
            value.trim().parse::<u16>().ok().map(usize::from)
        };
        let place = number("offset").zip(number("size"));
        let (offset, size) = place.with_context(|| format!("{line:?} has no offset and size"))?;

        let (declaration, bounds) = match declaration.trim().split_once('[') {
            Some((before, bounds)) if bounds.ends_with(']') => (before.trim(), Some(bounds)),
            _ => (declaration.trim(), None),
        };
        let c_type = declaration.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let name = &declaration[c_type.len()..];
        ensure!(!name.is_empty(), "{line:?} names no field");

        let (shape, c_type) = if let Some(c_type) = c_type.strip_prefix("__data_loc") {
            (Shape::DataLoc, c_type)
        } else if let Some(c_type) = c_type.strip_prefix("__rel_loc") {
            (Shape::RelLoc, c_type)
        } else if bounds.is_none() && is_integer_size(size) {
            (Shape::Integer, c_type)
        } else {
            (Shape::Array, c_type)
        };
        let c_type = c_type.trim().trim_end_matches("[]").trim_end();
        let count = bounds.and_then(|bounds| bounds.trim_end_matches(']').parse::<usize>().ok());
        let element_size = match (shape, count) {
            (Shape::Integer, _) => size,
            (Shape::Array, Some(count @ 1..)) if is_integer_size(size / count) => size / count,
            _ => size_of_type(c_type, abi),
        };
        Ok(Self {
            name: name.to_owned(),
            c_type: clean(c_type),
            offset,
            size,
            signed: number("signed") == Some(1),
            shape,
            element_size,
            endian: abi.endian,
        })
    }

    /// Whether this is an array of `char`, in place or not.
    pub fn is_text(&self) -> bool {
        self.shape != Shape::Integer && matches!(&*self.c_type, "char" | "const char")
    }

    /// The value of an integer field. Unsigned 64-bit values keep their bits.
    #[inline]
    pub fn integer(&self, payload: &[u8]) -> Option<i64> {
        self.endian.integer(payload, self.offset, self.size, self.signed)
    }

    /// Where the field claims that its data lies, which may be outside the payload.
    #[inline]
    pub fn range(&self, payload: &[u8]) -> Option<Range<usize>> {
        let base = match self.shape {
            Shape::Array if self.size == 0 => return Some(self.offset..payload.len()),
            Shape::Integer | Shape::Array => return Some(self.offset..self.offset + self.size),
            Shape::DataLoc => 0,
            Shape::RelLoc => self.offset + self.size,
        };
        let location = self.endian.u32(payload, self.offset)? as usize;
        let start = base + (location & 0xffff);
        Some(start..start + (location >> 16))
    }

    /// The field's data, wherever it lies.
    #[inline]
    pub fn bytes<'a>(&self, payload: &'a [u8]) -> Option<&'a [u8]> {
        payload.get(self.range(payload)?)
    }

    /// The field's data up to its first NUL.
    #[inline]
    pub fn text<'a>(&self, payload: &'a [u8]) -> Option<&'a [u8]> {
        self.bytes(payload).map(until_nul)
    }

    #[inline]
    pub fn element(&self, payload: &[u8], index: usize) -> Option<i64> {
        let offset = index.checked_mul(self.element_size)?;
        self.endian.integer(self.bytes(payload)?, offset, self.element_size, self.signed)
    }
}

/// A recording's formats are other people's bytes too.
fn clean(name: &str) -> String {
    printable(name.as_bytes()).into_owned()
}

fn is_integer_size(size: usize) -> bool {
    matches!(size, 1 | 2 | 4 | 8)
}

/// An array of a type that is not known here is read as bytes.
fn size_of_type(c_type: &str, abi: Abi) -> usize {
    let last_word = c_type.rsplit(' ').next().unwrap_or_default().trim_start_matches('_');
    match last_word {
        _ if c_type.ends_with('*') => abi.long_size,
        _ if c_type.contains("long long") => 8,
        _ if c_type.contains("long") => abi.long_size,
        _ if c_type.contains("short") => 2,
        "u16" | "s16" | "le16" | "be16" | "uint16_t" | "int16_t" => 2,
        "int" | "unsigned" | "pid_t" | "u32" | "s32" | "le32" | "be32" | "uint32_t" | "int32_t" => {
            4
        }
        "u64" | "s64" | "le64" | "be64" | "uint64_t" | "int64_t" => 8,
        "size_t" | "cpumask_t" => abi.long_size,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    const TEXT: &str = "name: demo\nID: 7\nformat:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;

\tfield:short delta;\toffset:2;\tsize:2;\tsigned:1;
\tfield:char comm[TASK_COMM_LEN];\toffset:4;\tsize:4;\tsigned:0;
\tfield:__data_loc char[] path;\toffset:8;\tsize:4;\tsigned:0;
\tfield:__rel_loc u16[] ports;\toffset:12;\tsize:4;\tsigned:0;
\tfield:const void * ptr;\toffset:16;\tsize:4;\tsigned:0;

print fmt: \"delta=%d\n\", REC->delta\n";
    const PAYLOAD: &[u8] =
        b"\0\x07\xff\xfesh\0x\0\x02\0\x14\0\x04\0\x06\xff\0\0\0/\0\0\x50\x01\xbb";

    fn demo() -> Format {
        Format::parse("test", TEXT.as_bytes(), Abi { endian: Endian::Big, long_size: 4 }).unwrap()
    }

    #[test]
    fn reads_every_shape_of_field_in_the_writers_byte_order() {
        let format = demo();
        let field = |name| format.field(name).unwrap();
        assert_eq!((format.to_string().as_str(), format.id), ("test:demo", 7));
        assert_eq!(format.print_fmt, "\"delta=%d\n\", REC->delta");
        assert_eq!(format.own_fields().count(), 5);
        assert_eq!(field("delta").integer(PAYLOAD), Some(-2));
        assert_eq!(field("ptr").integer(PAYLOAD), Some(0xff00_0000));
        assert_eq!(field("comm").text(PAYLOAD), Some(&b"sh"[..]));
        assert_eq!(field("path").text(PAYLOAD), Some(&b"/"[..]));
        assert_eq!(field("ports").element(PAYLOAD, 1), Some(443));
        assert!(field("comm").is_text() && field("path").is_text() && !field("ports").is_text());
    }

    #[test]
    fn a_read_outside_the_payload_gives_nothing() {
        let format = demo();
        let field = |name| format.field(name).unwrap();
        assert_eq!(field("ports").element(PAYLOAD, 2), None);
        assert_eq!(field("ports").element(PAYLOAD, usize::MAX), None);
        assert_eq!(field("path").bytes(&PAYLOAD[..21]), None);
        assert_eq!(field("ptr").integer(&PAYLOAD[..19]), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_field_is_refused_or_reads_safely(
            declaration in r"(__data_loc |__rel_loc |char|long|u16|[ *\[\]0-9a_]|\PC){0,8}",
            offset in 0..70_000u32,
            size in prop_oneof![0..10u32, 0..70_000u32],
            payload in prop::collection::vec(any::<u8>(), 0..64),
            index in any::<usize>(),
        ) {
            for offset in [offset, offset % 64] {
                let line = format!("field:{declaration};offset:{offset};size:{size};signed:1;");
                let Ok(field) = Field::parse(&line, Abi::NATIVE) else { continue };
                prop_assert!(is_integer_size(field.element_size));
                let length = field.bytes(&payload).map_or(0, <[u8]>::len);
                for index in [index, index % 8] {
                    let inside = index < length / field.element_size;
                    prop_assert_eq!(field.element(&payload, index).is_some(), inside);
                }
            }
        }
    }
}
