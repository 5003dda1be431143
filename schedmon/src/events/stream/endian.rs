//! Bounds-checked integer reads in the byte order of the machine that wrote them.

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
