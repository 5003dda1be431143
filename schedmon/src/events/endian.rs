//! Integers in the byte order of the machine that wrote them. Every read checks its bounds.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endian {
    Little,
    Big,
}

macro_rules! read_at {
    ($($integer:ident),*) => {$(
        #[inline]
        pub fn $integer(self, bytes: &[u8], offset: usize) -> Option<$integer> {
            let bytes = *bytes.get(offset..)?.first_chunk()?;
            Some(match self {
                Self::Little => $integer::from_le_bytes(bytes),
                Self::Big => $integer::from_be_bytes(bytes),
            })
        }
    )*};
}

impl Endian {
    pub const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };

    read_at!(u16, u32, u64);

    /// An integer of 1, 2, 4 or 8 bytes, zero-extended.
    #[inline]
    pub fn unsigned(self, bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
        match size {
            1 => bytes.get(offset).copied().map(u64::from),
            2 => self.u16(bytes, offset).map(u64::from),
            4 => self.u32(bytes, offset).map(u64::from),
            8 => self.u64(bytes, offset),
            _ => None,
        }
    }

    /// An integer of 1, 2, 4 or 8 bytes, extended as C would.
    #[inline]
    pub fn integer(self, bytes: &[u8], offset: usize, size: usize, signed: bool) -> Option<i64> {
        let value = self.unsigned(bytes, offset, size)? as i64;
        let spare_bits = if signed { 64 - 8 * size } else { 0 };
        Some(value << spare_bits >> spare_bits)
    }
}

/// Reads one thing after another, and gives `None` past the end.
pub struct Cursor<'a> {
    pub rest: &'a [u8],
    pub endian: Endian,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.rest.split_off(..usize::try_from(length).ok()?)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.endian.u32(self.take(4)?, 0)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.endian.u64(self.take(8)?, 0)
    }

    /// Takes the NUL as well.
    pub fn c_string(&mut self) -> Option<&'a [u8]> {
        let text = crate::text::until_nul(self.rest);
        self.take(text.len() as u64 + 1).map(|_| text)
    }
}

/// Bytes being written in a chosen order.
pub struct Output {
    pub bytes: Vec<u8>,
    pub endian: Endian,
}

macro_rules! append {
    ($($integer:ident),*) => {$(
        #[inline]
        pub fn $integer(&mut self, value: $integer) -> &mut Self {
            self.raw(&match self.endian {
                Endian::Little => value.to_le_bytes(),
                Endian::Big => value.to_be_bytes(),
            })
        }
    )*};
}

impl Output {
    pub fn new(endian: Endian) -> Self {
        Self { bytes: Vec::new(), endian }
    }

    append!(u16, u32, u64);

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    /// `bytes`, filled up with NULs to `length`.
    #[inline]
    pub fn padded(&mut self, bytes: &[u8], length: usize) -> &mut Self {
        let end = self.bytes.len() + length;
        self.raw(bytes).bytes.resize(end, 0);
        self
    }
}
