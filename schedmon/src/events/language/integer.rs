//! C's integer types and operators.
//!
//! A value is 64 bits, extended as its type says. The rules are C's on LP64, except that `*` and
//! `<<` are always 64 bits wide: `pid << 32 | cpu` and `nr_sector * 512` keep every bit. What C
//! leaves undefined is a fault.

use crate::events::Endian;

/// Why an expression has no value for an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("division by zero")]
    DivisionByZero,
    #[error("a read out of bounds")]
    OutOfBounds,
    #[error("an overflow")]
    Overflow,
}

impl Fault {
    pub const ALL: [Self; 3] = [Self::DivisionByZero, Self::OutOfBounds, Self::Overflow];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Integer {
    /// 1, 2, 4 or 8
    pub size: u8,
    pub signed: bool,
}

impl Integer {
    pub const CHAR: Self = Self { size: 1, signed: true };
    pub const INT: Self = Self { size: 4, signed: true };
    pub const UINT: Self = Self { size: 4, signed: false };
    pub const LONG: Self = Self { size: 8, signed: true };
    pub const ULONG: Self = Self { size: 8, signed: false };

    pub fn new(size: usize, signed: bool) -> Self {
        Self { size: size as u8, signed }
    }

    /// The type that one of the kernel's typedefs stands for.
    pub fn named(name: &str) -> Option<Self> {
        let (size, signed) = match name.trim_start_matches("__") {
            "s8" | "int8_t" => (1, true),
            "u8" | "uint8_t" | "bool" => (1, false),
            "s16" | "int16_t" => (2, true),
            "u16" | "uint16_t" | "be16" | "le16" | "umode_t" => (2, false),
            "s32" | "int32_t" | "pid_t" | "kernel_rwf_t" => (4, true),
            "u32" | "uint32_t" | "be32" | "le32" | "uint" | "gfp_t" | "dev_t" | "fmode_t"
            | "blk_opf_t" | "vm_fault_t" | "slab_flags_t" | "isolate_mode_t" => (4, false),
            "s64" | "int64_t" | "ssize_t" | "loff_t" => (8, true),
            "u64" | "uint64_t" | "be64" | "le64" | "size_t" | "sector_t" | "pteval_t" => (8, false),
            _ => return None,
        };
        Some(Self { size, signed })
    }

    /// Converts to this type.
    pub fn wrap(self, bits: u64) -> u64 {
        let spare = 64 - 8 * u32::from(self.size);
        if self.signed { ((bits << spare) as i64 >> spare) as u64 } else { bits << spare >> spare }
    }

    pub fn value(self, bits: u64) -> i128 {
        if self.signed { (bits as i64).into() } else { bits.into() }
    }

    pub fn read(self, endian: Endian, bytes: &[u8], offset: usize) -> Result<u64, Fault> {
        let value = endian.integer(bytes, offset, self.size.into(), self.signed);
        value.map(|value| value as u64).ok_or(Fault::OutOfBounds)
    }

    pub fn promoted(self) -> Self {
        if self.size < 4 { Self::INT } else { self }
    }

    /// C's usual arithmetic conversions.
    pub fn common(self, other: Self) -> Self {
        let (a, b) = (self.promoted(), other.promoted());
        std::cmp::max_by_key(a, b, |kind| (kind.size, !kind.signed))
    }

    fn widened(self) -> Self {
        if self.size < 8 { Self::LONG } else { self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    ShiftLeft,
    ShiftRight,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Equal,
    Unequal,
    BitAnd,
    BitXor,
    BitOr,
    And,
    Or,
}

impl Operator {
    /// The operator and its precedence, where higher binds tighter.
    pub fn parse(symbol: &str) -> Option<(Self, u8)> {
        Some(match symbol {
            "*" => (Self::Multiply, 10),
            "/" => (Self::Divide, 10),
            "%" => (Self::Remainder, 10),
            "+" => (Self::Add, 9),
            "-" => (Self::Subtract, 9),
            "<<" => (Self::ShiftLeft, 8),
            ">>" => (Self::ShiftRight, 8),
            "<" => (Self::Less, 7),
            "<=" => (Self::AtMost, 7),
            ">" => (Self::Greater, 7),
            ">=" => (Self::AtLeast, 7),
            "==" => (Self::Equal, 6),
            "!=" => (Self::Unequal, 6),
            "&" => (Self::BitAnd, 5),
            "^" => (Self::BitXor, 4),
            "|" => (Self::BitOr, 3),
            "&&" => (Self::And, 2),
            "||" => (Self::Or, 1),
            _ => return None,
        })
    }

    /// The type in which it computes, and the type of its result.
    pub fn types(self, left: Integer, right: Integer) -> (Integer, Integer) {
        let common = left.common(right);
        let same = |kind| (kind, kind);
        match self {
            Self::Multiply => same(common.widened()),
            Self::ShiftLeft => same(left.widened()),
            Self::ShiftRight => same(left.promoted()),
            Self::Add
            | Self::Subtract
            | Self::Divide
            | Self::Remainder
            | Self::BitAnd
            | Self::BitXor
            | Self::BitOr => same(common),
            _ => (common, Integer::INT),
        }
    }

    /// `kind` is the type in which it computes.
    pub fn apply(self, kind: Integer, left: u64, right: u64) -> Result<u64, Fault> {
        let (a, b) = (kind.wrap(left), kind.wrap(right));
        let order = || kind.value(a).cmp(&kind.value(b));
        let arithmetic = |signed: fn(i64, i64) -> Option<i64>, unsigned: fn(u64, u64) -> u64| {
            if kind.signed {
                let bits = signed(a as i64, b as i64).map(|value| value as u64);
                bits.filter(|&bits| kind.wrap(bits) == bits).ok_or(Fault::Overflow)
            } else {
                Ok(kind.wrap(unsigned(a, b)))
            }
        };
        Ok(match self {
            Self::Divide | Self::Remainder if b == 0 => return Err(Fault::DivisionByZero),
            Self::ShiftLeft | Self::ShiftRight if right >= 64 => return Err(Fault::Overflow),
            Self::Multiply => arithmetic(i64::checked_mul, u64::wrapping_mul)?,
            Self::Divide => arithmetic(i64::checked_div, u64::wrapping_div)?,
            Self::Remainder => arithmetic(i64::checked_rem, u64::wrapping_rem)?,
            Self::Add => arithmetic(i64::checked_add, u64::wrapping_add)?,
            Self::Subtract => arithmetic(i64::checked_sub, u64::wrapping_sub)?,
            Self::ShiftLeft => a << right,
            Self::ShiftRight if kind.signed => (a as i64 >> right) as u64,
            Self::ShiftRight => a >> right,
            Self::Less => order().is_lt().into(),
            Self::AtMost => order().is_le().into(),
            Self::Greater => order().is_gt().into(),
            Self::AtLeast => order().is_ge().into(),
            Self::Equal => (a == b).into(),
            Self::Unequal => (a != b).into(),
            Self::BitAnd => a & b,
            Self::BitXor => a ^ b,
            Self::BitOr => a | b,
            Self::And => (a != 0 && b != 0).into(),
            Self::Or => (a != 0 || b != 0).into(),
        })
    }
}
