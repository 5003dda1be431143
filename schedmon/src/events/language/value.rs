//! Typed expressions, and the rules by which C's operators combine them.

use super::integer::{Integer, Operator};
use super::tree::{Number, Pointer, Region, Text};
use crate::events::{Field, Shape};

#[derive(Clone, Debug)]
pub enum Value {
    Number(Number, Integer),
    Pointer(Pointer),
    /// Text that is computed, and so has no address.
    Text(Text),
    /// `REC`, which a `print fmt` writes before `->field`.
    Record,
}

/// What a cast or `sizeof` names.
#[derive(Clone, Copy)]
pub enum Type {
    Integer(Integer),
    Pointer { element: Integer, text: bool },
}

/// What is wrong, for the parser to place.
pub type Checked<T> = Result<T, &'static str>;

impl Value {
    pub fn constant(value: i64, kind: Integer) -> Self {
        Self::Number(Number::Constant(kind.wrap(value as u64)), kind)
    }

    pub fn literal(mut bytes: Vec<u8>) -> Self {
        bytes.push(0);
        Self::start_of(Region::Literal(bytes), Integer::CHAR, true)
    }

    pub fn field(field: &Field) -> Self {
        let kind = Integer::new(field.element_size, field.signed);
        match field.shape {
            Shape::Integer => Self::Number(Number::Read(field.offset, kind), kind),
            _ => Self::start_of(Region::Field(field.clone().into()), kind, field.is_text()),
        }
    }

    fn start_of(region: Region, element: Integer, text: bool) -> Self {
        Self::Pointer(Pointer { region, offset: Number::Constant(0), element, text })
    }

    pub fn as_constant(&self) -> Option<u64> {
        if let Self::Number(Number::Constant(bits), _) = self { Some(*bits) } else { None }
    }

    /// A string literal's bytes.
    pub fn as_literal(&self) -> Option<&[u8]> {
        match self {
            Self::Pointer(Pointer {
                region: Region::Literal(bytes),
                offset: Number::Constant(0),
                ..
            }) => Some(crate::text::until_nul(bytes)),
            _ => None,
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Pointer(Pointer { text: true, .. }))
    }

    pub fn number(self) -> Checked<(Number, Integer)> {
        match self {
            Self::Number(number, kind) => Ok((number, kind)),
            _ if self.is_text() => Err("expected a number, and this is text"),
            _ => Err("expected a number, and this is an array; write NAME[0] or *(u32 *)NAME"),
        }
    }

    pub fn pointer(self) -> Checked<Pointer> {
        match self {
            Self::Pointer(pointer) => Ok(pointer),
            _ => Err("expected an array or a string of the event; other memory cannot be read"),
        }
    }

    pub fn text(self) -> Checked<Text> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Pointer(pointer) => Ok(Text::String(pointer)),
            _ if self.as_constant() == Some(0) => Self::literal("(null)".into()).text(),
            _ => Err("expected text, such as a string field or ksymbol(ADDRESS)"),
        }
    }

    pub fn binary(self, operator: Operator, right: Self) -> Checked<Self> {
        use Operator::{Add, Equal, Multiply, Subtract, Unequal};
        match (self, operator, right) {
            (Self::Pointer(pointer), Add | Subtract, steps @ Self::Number(..))
            | (steps @ Self::Number(..), Add, Self::Pointer(pointer)) => {
                let size = Self::constant(pointer.element.size.into(), Integer::LONG);
                let offset = Self::Number(pointer.offset, Integer::LONG);
                let (offset, _) =
                    offset.binary(operator, steps.binary(Multiply, size)?)?.number()?;
                Ok(Self::Pointer(Pointer { offset, ..pointer }))
            }
            (Self::Pointer(a), Equal | Unequal, Self::Pointer(b)) if a.text && b.text => {
                let same = Self::Number(Number::SameText([a, b].into()), Integer::INT);
                same.binary(operator, Self::constant(1, Integer::INT))
            }
            (left, _, right) => {
                let constants = left.as_constant().zip(right.as_constant());
                let ((left, left_kind), (right, right_kind)) = (left.number()?, right.number()?);
                let (kind, result) = operator.types(left_kind, right_kind);
                let number = match constants.map(|(a, b)| operator.apply(kind, a, b)) {
                    Some(Ok(bits)) => Number::Constant(bits),
                    _ => Number::Binary(operator, kind, [left, right].into()),
                };
                Ok(Self::Number(number, result))
            }
        }
    }

    pub fn prefixed(self, symbol: &str) -> Checked<Self> {
        let int = |value| Self::constant(value, Integer::INT);
        match symbol {
            "-" => int(0).binary(Operator::Subtract, self),
            "~" => self.binary(Operator::BitXor, int(-1)),
            "!" => self.binary(Operator::Equal, int(0)),
            "*" => self.dereferenced(),
            "&" => self.address(),
            _ => self.binary(Operator::BitOr, int(0)),
        }
    }

    pub fn indexed(self, index: Self) -> Checked<Self> {
        self.binary(Operator::Add, index)?.dereferenced()
    }

    fn dereferenced(self) -> Checked<Self> {
        let pointer = self.pointer()?;
        let kind = pointer.element;
        Ok(Self::Number(Number::Element(pointer.into()), kind))
    }

    fn address(self) -> Checked<Self> {
        Ok(Self::Pointer(match self {
            Self::Number(Number::Read(offset, element), _) => {
                let offset = Number::Constant(offset as u64);
                Pointer { region: Region::Payload, offset, element, text: false }
            }
            Self::Number(Number::Element(pointer), _) => *pointer,
            Self::Pointer(pointer) => pointer,
            _ => return Err("only a field or an element has an address"),
        }))
    }

    /// A number that is cast to a pointer stays a number, of the type `address`.
    pub fn cast(self, to: Type, address: Integer) -> Checked<Self> {
        let kind = match (to, &self) {
            (Type::Integer(kind), _) => kind,
            (Type::Pointer { .. }, Self::Number(..)) => address,
            (Type::Pointer { element, text }, _) => {
                return Ok(Self::Pointer(Pointer { element, text, ..self.pointer()? }));
            }
        };
        Ok(match self.number()? {
            (Number::Constant(bits), _) => Self::constant(bits as i64, kind),
            (number, _) => Self::Number(Number::Cast(kind, number.into()), kind),
        })
    }

    /// `self ? then : otherwise`
    pub fn choice(self, then: Self, otherwise: Self) -> Checked<Self> {
        let (condition, _) = self.number()?;
        if then.is_text() || otherwise.is_text() {
            return Ok(Self::Text(Text::Choice(
                condition,
                [then.text()?, otherwise.text()?].into(),
            )));
        }
        let ((then, a), (otherwise, b)) = (then.number()?, otherwise.number()?);
        let chosen = match condition {
            Number::Constant(0) => otherwise,
            Number::Constant(_) => then,
            _ => Number::Choice([condition, then, otherwise].into()),
        };
        let kind = a.common(b);
        Self::Number(chosen, kind).cast(Type::Integer(kind), kind)
    }
}
