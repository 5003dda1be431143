//! The bytes in which history keeps values.
//!
//! Numbers are LEB128. A struct is its length and then its fields in order, and whatever lies past
//! its end reads as zero. So a field that is appended later is empty in older data, and is skipped
//! by older readers. Each set of labels is written once, and referred to by its number.
//!
//! serde does not serve here. The model's types use it for their JSON, which is flattened and
//! rounded, and a day's history must be read in a few milliseconds.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use crate::groups::{Dimension, Labels};

/// No step comes near these, even with 100,000 groups. Steps also arrive in recordings.
const MOST_BYTES: u64 = 256 << 20;
const MOST_ITEMS: usize = 1 << 18;

pub trait Stored: Sized {
    fn put(&self, out: &mut Writer);
    fn take(input: &mut Reader) -> Self;
}

#[derive(Default)]
pub struct Writer {
    bytes: Vec<u8>,
    labels: FxHashMap<Arc<Labels>, usize>,
}

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    bytes: &'a [u8],
    labels: &'a [Arc<Labels>],
    /// Moments are stored on the monotonic clock alone, as the wall clock may be corrected later.
    pub wall_offset: Option<i64>,
}

/// Compresses what `write` puts, with a checksum.
pub fn pack(write: impl FnOnce(&mut Writer)) -> Result<Vec<u8>> {
    let mut body = Writer::default();
    write(&mut body);
    let mut labels: Vec<_> = body.labels.into_iter().collect();
    labels.sort_unstable_by_key(|&(_, number)| number);
    let mut all = Writer::default();
    labels.len().put(&mut all);
    for (labels, _) in &labels {
        labels.iter().count().put(&mut all);
        for (dimension, value) in labels.iter() {
            dimension.put(&mut all);
            all.text(value);
        }
    }
    all.bytes.extend(body.bytes);
    compress(&all.bytes)
}

pub fn unpack<T>(
    packed: &[u8],
    wall_offset: Option<i64>,
    read: impl FnOnce(&mut Reader) -> T,
) -> Result<T> {
    let bytes = decompress(packed)?;
    let mut input = Reader { bytes: &bytes, labels: &[], wall_offset };
    let labels = Vec::<Vec<(Dimension, String)>>::take(&mut input);
    let labels: Vec<_> = labels.into_iter().map(|pairs| Arc::new(pairs.into())).collect();
    Ok(read(&mut Reader { labels: &labels, ..input }))
}

pub fn compress(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    compressor.include_checksum(true)?;
    let mut packed = compressor.compress(bytes)?;
    packed.shrink_to_fit();
    Ok(packed)
}

pub fn decompress(packed: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4 * packed.len());
    zstd::Decoder::with_buffer(packed)?.take(MOST_BYTES).read_to_end(&mut bytes)?;
    ensure!(bytes.len() < MOST_BYTES as usize, "it holds over {} MiB", MOST_BYTES >> 20);
    Ok(bytes)
}

impl Writer {
    #[inline]
    fn number(&mut self, mut number: u128) {
        while number >= 0x80 {
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.bytes.push(number as u8);
    }

    fn text(&mut self, text: &str) {
        text.len().put(self);
        self.bytes.extend(text.as_bytes());
    }

    /// Writes what `write` puts, after its length.
    pub fn sized(&mut self, write: impl FnOnce(&mut Self)) {
        let start = self.bytes.len();
        write(self);
        let end = self.bytes.len();
        (end - start).put(self);
        let prefix = self.bytes.len() - end;
        self.bytes[start..].rotate_right(prefix);
    }

    pub fn list<T: Stored>(&mut self, items: &[T]) {
        items.len().put(self);
        for item in items {
            item.put(self);
        }
    }
}

impl Reader<'_> {
    /// It reads at most 112 bits, so that sums of what it gives cannot overflow.
    #[inline]
    fn number(&mut self) -> u128 {
        if let [byte @ ..0x80, rest @ ..] = self.bytes {
            self.bytes = rest;
            return (*byte).into();
        }
        let (mut number, mut shift) = (0, 0);
        while let [byte, rest @ ..] = self.bytes {
            self.bytes = rest;
            number |= u128::from(byte & 0x7f) << shift;
            shift += 7;
            if *byte < 0x80 || shift == 112 {
                break;
            }
        }
        number
    }

    /// The next value that [`Writer::sized`] wrote.
    #[inline]
    pub fn sized(&mut self) -> Self {
        let length = usize::take(self).min(self.bytes.len());
        let (bytes, rest) = self.bytes.split_at(length);
        self.bytes = rest;
        Self { bytes, ..*self }
    }

    fn text(&mut self) -> &str {
        str::from_utf8(self.sized().bytes).unwrap_or("\u{fffd}")
    }

    /// Each item of a list takes at least a byte.
    #[inline]
    pub fn count(&mut self) -> usize {
        usize::take(self).min(self.bytes.len()).min(MOST_ITEMS)
    }

    /// Reads a list of structs, and skips those whose first fields are not `wanted`.
    pub fn list_where<First: Stored, T: Stored>(
        &mut self,
        wanted: impl Fn(First) -> bool,
    ) -> Vec<T> {
        let count = self.count();
        let item = |_| {
            let mut whole = *self;
            wanted(First::take(&mut self.sized())).then(|| T::take(&mut whole))
        };
        (0..count).filter_map(item).collect()
    }
}

/// Makes a struct [`Stored`]. **Only append to the fields,** and never remove or reorder one.
macro_rules! stored {
    ($type:ty { $($field:tt),* $(,)? }) => {
        impl Stored for $type {
            fn put(&self, out: &mut Writer) {
                out.sized(|out| { $(self.$field.put(out);)* });
            }

            #[allow(clippy::init_numbered_fields, reason = "it serves tuple structs too")]
            fn take(input: &mut Reader) -> Self {
                let input = &mut input.sized();
                Self { $($field: Stored::take(input)),* }
            }
        }
    };
}

/// The same for an enum with no fields. A variant that the reader does not know reads as the first.
macro_rules! stored_enum {
    ($type:ty { $($variant:ident),* $(,)? }) => {
        impl Stored for $type {
            fn put(&self, out: &mut Writer) {
                enum Order { $($variant),* }
                match self { $(Self::$variant => Order::$variant as u8),* }.put(out);
            }

            fn take(input: &mut Reader) -> Self {
                let all = [$(Self::$variant),*];
                *all.get(usize::take(input)).unwrap_or(&all[0])
            }
        }
    };
}

pub(super) use {stored, stored_enum};

macro_rules! stored_numbers {
    ($($type:ty),*) => {$(
        #[allow(clippy::cast_lossless, reason = "only for some of the types")]
        impl Stored for $type {
            #[inline]
            fn put(&self, out: &mut Writer) {
                out.number(*self as u128);
            }

            #[inline]
            fn take(input: &mut Reader) -> Self {
                input.number() as Self
            }
        }
    )*};
}

stored_numbers!(u8, u16, u32, u64, u128, usize);

impl Stored for bool {
    fn put(&self, out: &mut Writer) {
        u8::from(*self).put(out);
    }

    fn take(input: &mut Reader) -> Self {
        input.number() != 0
    }
}

impl Stored for f64 {
    fn put(&self, out: &mut Writer) {
        // A round number ends in zeros, which then take no room.
        self.to_bits().swap_bytes().put(out);
    }

    fn take(input: &mut Reader) -> Self {
        Self::from_bits(u64::take(input).swap_bytes())
    }
}

impl Stored for String {
    fn put(&self, out: &mut Writer) {
        out.text(self);
    }

    fn take(input: &mut Reader) -> Self {
        input.text().into()
    }
}

impl Stored for Arc<str> {
    fn put(&self, out: &mut Writer) {
        out.text(self);
    }

    fn take(input: &mut Reader) -> Self {
        input.text().into()
    }
}

impl Stored for Arc<Labels> {
    fn put(&self, out: &mut Writer) {
        let next = out.labels.len() + 1;
        let number = *out.labels.entry(self.clone()).or_insert(next);
        number.put(out);
    }

    fn take(input: &mut Reader) -> Self {
        let number = usize::take(input);
        input.labels.get(number.wrapping_sub(1)).cloned().unwrap_or_default()
    }
}

impl<T: Stored> Stored for Arc<T> {
    fn put(&self, out: &mut Writer) {
        T::put(self, out);
    }

    fn take(input: &mut Reader) -> Self {
        T::take(input).into()
    }
}

impl<T: Stored> Stored for Box<T> {
    fn put(&self, out: &mut Writer) {
        T::put(self, out);
    }

    fn take(input: &mut Reader) -> Self {
        T::take(input).into()
    }
}

impl<T: Stored> Stored for Option<T> {
    fn put(&self, out: &mut Writer) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }

    fn take(input: &mut Reader) -> Self {
        bool::take(input).then(|| T::take(input))
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    fn put(&self, out: &mut Writer) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(input: &mut Reader) -> Self {
        (A::take(input), B::take(input))
    }
}

impl<T: Stored> Stored for Vec<T> {
    fn put(&self, out: &mut Writer) {
        out.list(self);
    }

    fn take(input: &mut Reader) -> Self {
        (0..input.count()).map(|_| T::take(input)).collect()
    }
}

impl<K: Stored + Ord, V: Stored> Stored for BTreeMap<K, V> {
    fn put(&self, out: &mut Writer) {
        self.len().put(out);
        for (key, value) in self {
            key.put(out);
            value.put(out);
        }
    }

    fn take(input: &mut Reader) -> Self {
        (0..input.count()).map(|_| Stored::take(input)).collect()
    }
}

/// An array may grow at its end, as a struct may.
impl<T: Stored, const N: usize> Stored for [T; N] {
    fn put(&self, out: &mut Writer) {
        out.sized(|out| self.iter().for_each(|item| item.put(out)));
    }

    fn take(input: &mut Reader) -> Self {
        let input = &mut input.sized();
        std::array::from_fn(|_| T::take(input))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq)]
    struct Older {
        name: String,
        sums: [u128; 2],
    }
    stored!(Older { name, sums });

    #[derive(Debug, PartialEq)]
    struct Newer {
        name: String,
        sums: [u128; 3],
        more: Vec<Option<f64>>,
    }
    stored!(Newer { name, sums, more });

    fn convert<T: Stored>(value: &impl Stored) -> T {
        unpack(&pack(|out| value.put(out)).unwrap(), None, T::take).unwrap()
    }

    #[test]
    fn an_added_field_is_empty_in_older_data_and_skipped_by_an_older_reader() {
        let name = "é".repeat(200);
        let older = (Older { name: name.clone(), sums: [1 << 100, 2] }, 7_u32);
        let newer = |last, more| Newer { name: name.clone(), sums: [1 << 100, 2, last], more };
        assert_eq!(convert::<(Newer, u32)>(&older), (newer(0, Vec::new()), 7));
        let full = (newer(3, vec![None, Some(0.1)]), 7_u32);
        assert_eq!(convert::<(Older, u32)>(&full), older);
        assert_eq!(convert::<(Newer, u32)>(&full), full);
    }

    #[test]
    fn a_changed_byte_is_noticed() {
        let mut packed = pack(|out| String::from("some text").put(out)).unwrap();
        let middle = packed.len() - 6;
        packed[middle] ^= 1;
        assert!(unpack(&packed, None, String::take).is_err());
    }
}
