//! The kernel's filter language, run here for events that were recorded or sent without it.
//!
//! Predicates read `field op constant`, and are joined by `!`, `&&`, `||` and brackets.

use super::glob::Glob;
use super::{Event, Field, Format, RefusedFilter, Shape};

const MAX_DEPTH: usize = 64;

pub enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    Number { subject: Subject, signed: bool, holds: fn(i128, i128) -> bool, constant: i128 },
    Equals(Subject, String),
    Matches(Subject, Glob),
}

/// A field, or else the running context: its CPU as a number and its task's name as text.
pub struct Subject(Option<Field>);

impl Filter {
    pub fn parse(text: &str, format: &Format) -> Result<Self, RefusedFilter> {
        let mut parser = Parser { text, rest: text.trim_start(), format };
        let filter = parser.any(0)?;
        if parser.rest.is_empty() { Ok(filter) } else { Err(parser.refuse("expected && or ||")) }
    }

    /// A predicate on a field that lies outside the payload is false.
    pub fn accepts(&self, event: &Event) -> bool {
        match self {
            Self::All(filters) => filters.iter().all(|filter| filter.accepts(event)),
            Self::Any(filters) => filters.iter().any(|filter| filter.accepts(event)),
            Self::Not(filter) => !filter.accepts(event),
            Self::Number { subject, signed, holds, constant } => {
                subject.number(event).is_some_and(|value| holds(widen(value, *signed), *constant))
            }
            Self::Equals(subject, text) => subject.text(event) == Some(text.as_bytes()),
            Self::Matches(subject, glob) => subject.text(event).is_some_and(|it| glob.matches(it)),
        }
    }
}

impl Subject {
    fn number(&self, event: &Event) -> Option<i64> {
        self.0.as_ref().map_or(Some(event.cpu.into()), |field| field.integer(event.payload))
    }

    fn text<'a>(&self, event: &Event<'a>) -> Option<&'a [u8]> {
        self.0.as_ref().map_or_else(|| Some(event.comm()), |field| field.text(event.payload))
    }
}

fn widen(value: i64, signed: bool) -> i128 {
    if signed { value.into() } else { (value as u64).into() }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    format: &'a Format,
}

type Parsed = Result<Filter, RefusedFilter>;

impl<'a> Parser<'a> {
    fn any(&mut self, depth: usize) -> Parsed {
        let mut alternatives = Vec::new();
        loop {
            let mut terms = vec![self.term(depth)?];
            while self.eat("&&") {
                terms.push(self.term(depth)?);
            }
            alternatives.push(Filter::All(terms));
            if !self.eat("||") {
                return Ok(Filter::Any(alternatives));
            }
        }
    }

    fn term(&mut self, depth: usize) -> Parsed {
        if depth > MAX_DEPTH {
            Err(self.refuse(&format!("it is nested over {MAX_DEPTH} deep")))
        } else if self.eat("!") {
            Ok(Filter::Not(Box::new(self.term(depth + 1)?)))
        } else if self.eat("(") {
            let inside = self.any(depth + 1)?;
            if self.eat(")") { Ok(inside) } else { Err(self.refuse("expected )")) }
        } else {
            self.predicate()
        }
    }

    fn predicate(&mut self) -> Parsed {
        let name = self.word();
        let field = self.format.field(name);
        let is_text = match (field, name) {
            (Some(field), _) if field.is_text() => true,
            (Some(field), _) if field.shape == Shape::Integer => false,
            (Some(_), _) => return Err(self.refuse("an array cannot be compared")),
            (None, "COMM" | "comm" | "common_comm") => true,
            (None, "CPU" | "cpu" | "common_cpu") => false,
            (None, "") => return Err(self.refuse("expected a field")),
            (None, _) => {
                let fields = self.format.fields.iter().map(|field| field.name.clone()).collect();
                return Err(RefusedFilter { fields, ..self.refuse("there is no such field") });
            }
        };
        self.eat(name);
        let subject = Subject(field.cloned());
        if is_text { self.text_test(subject) } else { self.number_test(subject) }
    }

    fn number_test(&mut self, subject: Subject) -> Parsed {
        let holds: fn(i128, i128) -> bool = match () {
            () if self.eat("==") => |a, b| a == b,
            () if self.eat("!=") => |a, b| a != b,
            () if self.eat("<=") => |a, b| a <= b,
            () if self.eat(">=") => |a, b| a >= b,
            () if self.eat("<") => |a, b| a < b,
            () if self.eat(">") => |a, b| a > b,
            () if self.eat("&") => |a, b| a & b != 0,
            () => return Err(self.refuse("expected one of == != < <= > >= &")),
        };
        let (size, signed) = subject.0.as_ref().map_or((4, true), |it| (it.size, it.signed));
        let negative = signed && self.eat("-");
        let digits = self.word();
        let magnitude = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
            Some(hex) => u64::from_str_radix(hex, 16),
            None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
        };
        let value = magnitude.map_err(|_| self.refuse("expected a number"))? as i64;
        self.eat(digits);
        // The kernel casts the constant to the field's type.
        let spare_bits = 64 - 8 * size;
        let high = if negative { value.wrapping_neg() } else { value } << spare_bits;
        Ok(Filter::Number { subject, signed, holds, constant: widen(high, signed) >> spare_bits })
    }

    fn text_test(&mut self, subject: Subject) -> Parsed {
        let operator = ["==", "!=", "~"].into_iter().find(|operator| self.eat(operator));
        let operator = operator.ok_or_else(|| self.refuse("expected one of == != ~"))?;
        let quoted = ['"', '\''].into_iter().find_map(|quote| {
            self.rest.strip_prefix(quote).and_then(|rest| rest.split_once(quote))
        });
        let (text, rest) = quoted.ok_or_else(|| self.refuse("expected text in quotes"))?;
        self.rest = rest.trim_start();
        let (negated, test) = match (operator, text.strip_prefix('!')) {
            ("~", Some(glob)) => (true, Filter::Matches(subject, Glob::new(glob))),
            ("~", None) => (false, Filter::Matches(subject, Glob::new(text))),
            _ => (operator == "!=", Filter::Equals(subject, text.into())),
        };
        Ok(if negated { Filter::Not(Box::new(test)) } else { test })
    }

    fn word(&self) -> &'a str {
        self.rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default()
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn refuse(&self, reason: &str) -> RefusedFilter {
        RefusedFilter {
            event: self.format.to_string(),
            filter: self.text.into(),
            reason: reason.into(),
            at: self.text.len() - self.rest.len(),
            fields: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::events::language::sample::Sample;
    use crate::seeded;

    #[test]
    fn decides_as_the_kernel_does() {
        let sample = Sample::typical();
        for (text, expected) in [
            ("s32 == -7 && s8 < 0 && u8 == 0310 && u16 >= 0xffff", true),
            ("u32 > 1 && u64 > 1", true),
            ("s32 == 0xfffffff9", true),
            ("u8 & 7", false),
            ("u8 == 1 && u8 == 2 || u8 == 200", true),
            ("u8 == 1 && (u8 == 2 || u8 == 200)", false),
            ("!(u8 != 200)", true),
            ("comm == \"bash\" && path != '/et' && COMM ~ \"w[a-z]*r\" && CPU == 3", true),
            ("comm ~ \"!ba*\"", false),
        ] {
            let filter = Filter::parse(text, &sample.format).unwrap();
            assert_eq!(filter.accepts(&sample.event()), expected, "{text}");
        }
    }

    #[test]
    fn a_refusal_has_its_place() {
        let (format, deep) = (Sample::typical().format, "(".repeat(10_000));
        for (text, at) in [
            ("u8 > 1 && u9 > 1", 10),
            ("u8 == -1", 6),
            ("comm == x", 8),
            ("ports > 1", 0),
            (&deep, 65),
        ] {
            assert_eq!(Filter::parse(text, &format).err().map(|refused| refused.at), Some(at));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_text_is_a_filter_or_is_refused_at_a_place_within_it(
            text in r#"(u8|s64|comm|CPU|==|&&|\|\||0x|[-<&~!()'" 0-9]|\PC){0,12}"#
        ) {
            let sample = Sample::typical();
            match Filter::parse(&text, &sample.format) {
                Ok(filter) => _ = filter.accepts(&sample.event()),
                Err(refused) => prop_assert!(text.is_char_boundary(refused.at)),
            }
        }
    }
}
