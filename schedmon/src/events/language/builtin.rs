//! The functions of expressions, and the helpers that a `print fmt` calls.

use super::integer::{Integer, Operator};
use super::tree::{Names, Number, Pointer, Region, Text};
use super::value::{Checked, Type, Value};
use super::{Mistake, Snippet};
use crate::events::Endian;

#[derive(Clone, Copy)]
pub enum Function {
    Symbol,
    FromNetwork {
        size: usize,
    },
    /// The kernel needs a helper to find a `__data_loc` field, and we do not.
    First,
    Length,
    Symbolic,
    Flags,
    Hex {
        separator: &'static str,
    },
    Array,
    WholeArray,
}

pub fn find(name: &Snippet) -> Result<Function, Mistake> {
    Ok(match &*name.replace("__get_rel_", "__get_") {
        "ksymbol" => Function::Symbol,
        "ntohl" => Function::FromNetwork { size: 4 },
        "ntohs" => Function::FromNetwork { size: 2 },
        "__get_str" | "__get_dynamic_array" | "__get_sockaddr" | "__builtin_expect" => {
            Function::First
        }
        "__get_dynamic_array_len" => Function::Length,
        "__print_symbolic" | "__print_symbolic_u64" => Function::Symbolic,
        "__print_flags" | "__print_flags_u64" => Function::Flags,
        "__print_hex" => Function::Hex { separator: " " },
        "__print_hex_str" => Function::Hex { separator: "" },
        "__print_array" => Function::Array,
        "__print_dynamic_array" => Function::WholeArray,
        "printf" | "system" => {
            return Err(name.mistake("expressions have no side effects; `trace` prints events"));
        }
        _ => return Err(name.unknown("function", ["ksymbol", "ntohl", "ntohs", "sizeof"])),
    })
}

impl Function {
    /// `names` are the arguments that were written as `{ value, "name" }`.
    pub fn call(self, arguments: Vec<Value>, names: Names, endian: Endian) -> Checked<Value> {
        let mut arguments = arguments.into_iter();
        let mut next = || arguments.next().ok_or("this needs more arguments");
        let number = |value: Value| value.number().map(|(number, _)| number);
        let value = match self {
            Self::First => return next(),
            Self::FromNetwork { size } => from_network(next()?, size, endian)?,
            Self::Length => length(&next()?.pointer()?)?,
            Self::Symbol => {
                Value::Text(Text::Symbol { address: number(next()?)?, with_offset: false })
            }
            Self::Symbolic => Value::Text(Text::Symbolic { value: number(next()?)?, names }),
            Self::Flags => {
                let value = number(next()?)?;
                let separator = next()?.as_literal().ok_or("expected a separator")?.to_vec();
                Value::Text(Text::Flags { value, separator, names })
            }
            Self::Hex { separator } => {
                let start = next()?.pointer()?;
                Value::Text(Text::Hex { start, length: number(next()?)?, separator })
            }
            Self::Array => array(next()?.pointer()?, next()?, &next()?)?,
            Self::WholeArray => {
                let (start, size) = (next()?.pointer()?, next()?);
                let count = length(&start)?.binary(Operator::Divide, size.clone())?;
                array(start, count, &size)?
            }
        };
        if arguments.next().is_some() { Err("this has too many arguments") } else { Ok(value) }
    }
}

fn from_network(value: Value, size: usize, endian: Endian) -> Checked<Value> {
    let kind = Integer::new(size, false);
    match endian {
        Endian::Big => value.cast(Type::Integer(kind), kind),
        Endian::Little => {
            Ok(Value::Number(Number::SwapBytes(kind, value.number()?.0.into()), kind))
        }
    }
}

fn length(array: &Pointer) -> Checked<Value> {
    match &array.region {
        Region::Field(field) => Ok(Value::Number(Number::Length(field.clone()), Integer::INT)),
        _ => Err("expected an array field"),
    }
}

fn array(start: Pointer, count: Value, size: &Value) -> Checked<Value> {
    let Some(size @ (1 | 2 | 4 | 8)) = size.as_constant() else {
        return Err("expected elements of 1, 2, 4 or 8 bytes");
    };
    let start = Pointer { element: Integer::new(size as usize, false), ..start };
    Ok(Value::Text(Text::Array { start, count: count.number()?.0 }))
}
