//! C's expression grammar, without anything that has a side effect.

use std::ops::Range;

use super::integer::{Integer, Operator};
use super::token::{Token, tokens};
use super::tree::{Names, Number};
use super::value::{Checked, Type, Value};
use super::{Mistake, Snippet, builtin};
use crate::events::{Field, Format, Shape};

/// How far brackets and prefixes may nest. The kernel's own macros reach about 30.
pub const MAX_DEPTH: usize = 64;
/// With `MAX_DEPTH`, this bounds the height of the tree, and so the stack that evaluation needs.
const MAX_OPERATORS: usize = 512;

pub struct Parser<'a> {
    text: &'a Snippet,
    format: &'a Format,
    tokens: Vec<(Token, Range<usize>)>,
    next: usize,
    depth: usize,
    /// Operators that were not folded into a constant.
    operators: usize,
}

type Parsed<T> = Result<T, Mistake>;

impl<'a> Parser<'a> {
    pub fn new(text: &'a Snippet, format: &'a Format) -> Parsed<Self> {
        Ok(Self { text, format, tokens: tokens(text)?, next: 0, depth: 0, operators: 0 })
    }

    /// The whole text, as expressions between commas.
    pub fn list(mut self) -> Parsed<Vec<Value>> {
        let mut values = vec![self.expression()?];
        while self.eat(",") {
            self.operators = 0;
            values.push(self.expression()?);
        }
        match self.peek() {
            Token::End => Ok(values),
            _ => Err(self.unexpected("an operator")),
        }
    }

    fn expression(&mut self) -> Parsed<Value> {
        let start = self.next;
        let condition = self.binary(0)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let then = self.nested(Self::expression)?;
        self.expect(":")?;
        let otherwise = self.nested(Self::expression)?;
        self.operation(start, condition.choice(then, otherwise))
    }

    /// Operators that bind tighter than `floor`.
    fn binary(&mut self, floor: u8) -> Parsed<Value> {
        let start = self.next;
        let mut left = self.unary()?;
        while let Token::Symbol(symbol) = self.peek()
            && let Some((operator, precedence)) = Operator::parse(symbol)
            && precedence > floor
        {
            self.next += 1;
            let right = self.binary(precedence)?;
            left = self.operation(start, left.binary(operator, right))?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed<Value> {
        let start = self.next;
        if let Token::Symbol(symbol @ ("+" | "-" | "!" | "~" | "*" | "&")) = *self.peek() {
            self.next += 1;
            let operand = self.nested(Self::unary)?;
            return self.operation(start, operand.prefixed(symbol));
        }
        if let Some(to) = self.bracketed_type()? {
            let operand = self.nested(Self::unary)?;
            return self.operation(start, operand.cast(to, self.long(false)));
        }
        let mut value = self.primary()?;
        loop {
            if self.eat("[") {
                let index = self.nested(Self::expression)?;
                self.expect("]")?;
                value = self.operation(start, value.indexed(index))?;
            } else if matches!(value, Value::Record) && self.eat("->") {
                value = self.variable()?;
            } else {
                return Ok(value);
            }
        }
    }

    fn primary(&mut self) -> Parsed<Value> {
        let value = match self.peek() {
            Token::Number(bits, kind) => Value::Number(Number::Constant(*bits), *kind),
            Token::String(bytes) => Value::literal(bytes.clone()),
            Token::Name if self.tokens[self.next + 1].0 == Token::Symbol("(") => {
                return self.call();
            }
            Token::Name => return self.variable(),
            Token::Symbol("(") => {
                self.next += 1;
                let value = self.nested(Self::expression)?;
                self.expect(")")?;
                return Ok(value);
            }
            _ => return Err(self.unexpected("a field, a number or `(`")),
        };
        self.next += 1;
        Ok(value)
    }

    fn variable(&mut self) -> Parsed<Value> {
        let name = self.name().ok_or_else(|| self.unexpected("a field"))?;
        let number = |number| Value::Number(number, Integer::INT);
        let located = |suffix| {
            let field = self.format.field(name.strip_suffix(suffix)?);
            field.filter(|field| is_located(field)).cloned().map(Box::new)
        };
        let value = (self.format.field(&name).map(Value::field))
            .or_else(|| located("_offset").map(Number::Offset).map(number))
            .or_else(|| located("_len").map(Number::Length).map(number))
            .or_else(|| match &*name {
                "_cpu" => Some(number(Number::Cpu)),
                "_pid" => Some(number(Number::Pid)),
                "REC" => Some(Value::Record),
                _ => None,
            });
        let variables = || variables(self.format).into_iter().map(|(name, _)| name);
        value.ok_or_else(|| name.unknown(&format!("{} field", self.format), variables()))
    }

    fn call(&mut self) -> Parsed<Value> {
        let start = self.next;
        let name = self.since(start, start + 1);
        self.next += 1;
        if &*name == "sizeof" {
            let size = match self.bracketed_type()? {
                Some(Type::Integer(kind)) => kind.size,
                Some(Type::Pointer { .. }) => self.long(false).size,
                None => return Err(self.unexpected("a type in brackets, as in sizeof(int)")),
            };
            return Ok(Value::constant(size.into(), self.long(false)));
        }
        let function = builtin::find(&name)?;
        self.expect("(")?;
        let mut arguments = vec![self.nested(Self::expression)?];
        let mut names = Names::new();
        while self.eat(",") {
            if self.eat("{") {
                names.extend(self.named_value()?);
            } else {
                arguments.push(self.nested(Self::expression)?);
            }
        }
        self.expect(")")?;
        self.operation(start, function.call(arguments, names, self.format.abi.endian))
    }

    /// `value, "name" }`. The kernel leaves some enums unresolved: those get no name.
    fn named_value(&mut self) -> Parsed<Option<(u64, Vec<u8>)>> {
        let mut entry = || {
            let value = self.nested(Self::expression).ok()?.as_constant()?;
            let name = self.eat(",").then(|| self.nested(Self::expression))?.ok()?;
            Some((value, name.as_literal()?.to_vec()))
        };
        let entry = entry();
        while !matches!(self.peek(), Token::Symbol("}") | Token::End) {
            self.next += 1;
        }
        self.expect("}")?;
        Ok(entry)
    }

    /// `(unsigned long)`, `(const char *)` and the like; or nothing, if no type follows.
    fn bracketed_type(&mut self) -> Parsed<Option<Type>> {
        let start = self.next;
        let opened = self.eat("(");
        let words: Vec<_> = std::iter::from_fn(|| opened.then(|| self.name())?).collect();
        let words: Vec<&str> = words.iter().map(|word| &**word).collect();
        let Some(kind) = self.integer_type(&words) else {
            self.next = start;
            return Ok(None);
        };
        let stars = std::iter::from_fn(|| self.eat("*").then_some(())).count();
        self.expect(")")?;
        Ok(Some(match stars {
            0 => Type::Integer(kind),
            1 => Type::Pointer { element: kind, text: words.contains(&"char") },
            _ => Type::Pointer { element: self.long(false), text: false },
        }))
    }

    fn integer_type(&self, words: &[&str]) -> Option<Integer> {
        let count = |word| words.iter().filter(|&&given| given == word).count();
        let signed = count("unsigned") == 0;
        match *words.strip_prefix(&["const"]).unwrap_or(words) {
            [] => None,
            [name] if self.format.field(name).is_some() => None,
            ["void"] | ["struct", _] => Some(Integer::CHAR),
            [name] if let Some(kind) = Integer::named(name) => Some(kind),
            _ if count("char") > 0 => Some(Integer::new(1, signed)),
            _ if count("short") > 0 => Some(Integer::new(2, signed)),
            _ if count("long") > 1 => Some(Integer::new(8, signed)),
            _ if count("long") > 0 => Some(self.long(signed)),
            _ if count("int") + count("signed") > 0 || !signed => Some(Integer::new(4, signed)),
            _ => None,
        }
    }

    fn long(&self, signed: bool) -> Integer {
        Integer::new(if self.format.abi.long_size == 4 { 4 } else { 8 }, signed)
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Parsed<Value>) -> Parsed<Value> {
        if self.depth == MAX_DEPTH {
            let problem = format!("this is nested over {MAX_DEPTH} deep; simplify it");
            return Err(self.here().mistake(problem));
        }
        self.depth += 1;
        let value = parse(self);
        self.depth -= 1;
        value
    }

    /// Accepts the outcome of an operation that began at the token `start`.
    fn operation(&mut self, start: usize, outcome: Checked<Value>) -> Parsed<Value> {
        let value = outcome.map_err(|problem| self.since(start, self.next).mistake(problem))?;
        self.operators += usize::from(value.as_constant().is_none());
        if self.operators > MAX_OPERATORS {
            let problem = format!("this has over {MAX_OPERATORS} operators; simplify it");
            return Err(self.here().mistake(problem));
        }
        Ok(value)
    }

    fn peek(&self) -> &Token {
        &self.tokens[self.next].0
    }

    fn here(&self) -> Snippet {
        self.since(self.next, self.next + 1)
    }

    fn since(&self, first: usize, end: usize) -> Snippet {
        self.text.slice(self.tokens[first].1.start..self.tokens[end - 1].1.end)
    }

    fn name(&mut self) -> Option<Snippet> {
        let name = (*self.peek() == Token::Name).then(|| self.here())?;
        self.next += 1;
        Some(name)
    }

    fn eat(&mut self, symbol: &'static str) -> bool {
        let found = *self.peek() == Token::Symbol(symbol);
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, symbol: &'static str) -> Parsed<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.unexpected(&format!("`{symbol}`"))) }
    }

    fn unexpected(&self, expected: &str) -> Mistake {
        self.here().mistake(match self.peek() {
            Token::Symbol("=") => "expressions cannot assign; `==` compares".into(),
            Token::Symbol("++" | "--") => {
                "expressions cannot change a field; add or subtract 1".into()
            }
            _ => format!("expected {expected}"),
        })
    }
}

fn is_located(field: &Field) -> bool {
    matches!(field.shape, Shape::DataLoc | Shape::RelLoc)
}

/// Every name that an expression on `format` can use, with its C type.
pub fn variables(format: &Format) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for field @ Field { name, c_type, .. } in &format.fields {
        let bounds = match field.shape {
            Shape::Integer => String::new(),
            Shape::Array if field.size > 0 => format!("[{}]", field.size / field.element_size),
            _ => "[]".into(),
        };
        variables.push((name.clone(), format!("{c_type}{bounds}")));
        if is_located(field) {
            variables
                .extend(["offset", "len"].map(|part| (format!("{name}_{part}"), "int".into())));
        }
    }
    variables.extend(["_cpu", "_pid"].map(|name| (name.into(), "int".into())));
    variables
}
