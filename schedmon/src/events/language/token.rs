//! C's tokens.

use std::ops::Range;

use super::integer::Integer;
use super::{Mistake, Snippet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token {
    Number(u64, Integer),
    String(Vec<u8>),
    Name,
    Symbol(&'static str),
    End,
}

/// Longest first.
const SYMBOLS: [&str; 35] = [
    "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "->", "++", "--", "+", "-", "*", "/", "%", "&",
    "|", "^", "~", "!", "<", ">", "?", ":", "(", ")", "[", "]", "{", "}", ",", "=", ".", ";",
];

/// Every token with its place. The last one is `End`.
pub fn tokens(text: &Snippet) -> Result<Vec<(Token, Range<usize>)>, Mistake> {
    let mut tokens = Vec::new();
    let mut rest: &str = text;
    loop {
        rest = rest.trim_start();
        let start = text.len() - rest.len();
        let token = next(&mut rest);
        let place = start..text.len() - rest.len();
        let token = token.map_err(|problem| text.slice(place.clone()).mistake(problem))?;
        match (token, tokens.last_mut()) {
            (Token::End, _) => {
                tokens.push((Token::End, place));
                return Ok(tokens);
            }
            (Token::String(more), Some((Token::String(first), whole))) => {
                first.extend(more);
                whole.end = place.end;
            }
            (token, _) => tokens.push((token, place)),
        }
    }
}

fn next(rest: &mut &str) -> Result<Token, &'static str> {
    if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)) {
        *rest = &rest[symbol.len()..];
        return Ok(Token::Symbol(symbol));
    }
    let word = take_while(rest, usize::MAX, |c| c.is_ascii_alphanumeric() || c == '_');
    if word.starts_with(|c: char| c.is_ascii_digit()) {
        return number(word).ok_or("expected a decimal, 0x hex or 0 octal number of 64 bits");
    }
    if !word.is_empty() {
        return Ok(Token::Name);
    }
    match take_char(rest) {
        None => Ok(Token::End),
        Some('"') => quoted(rest, '"').map(Token::String),
        // Selectors and the kernel's filters take either quote for a string.
        Some('\'') => quoted(rest, '\'').map(|bytes| match bytes[..] {
            [character] => Token::Number(character.into(), Integer::INT),
            _ => Token::String(bytes),
        }),
        Some(_) => Err("this character has no meaning in an expression"),
    }
}

/// A literal has the first type that holds it, of those that C allows for its base and suffix.
fn number(word: &str) -> Option<Token> {
    let word = word.to_ascii_lowercase();
    let digits = word.trim_end_matches(['u', 'l']);
    let suffix = &word[digits.len()..];
    let (digits, radix) = match digits.strip_prefix("0x") {
        Some(hex) => (hex, 16),
        None if digits.starts_with('0') => (digits, 8),
        None => (digits, 10),
    };
    let value = u64::from_str_radix(digits, radix).ok()?;
    let (unsigned, long) = (suffix.contains('u'), suffix.contains('l'));
    let kind = match value {
        ..=0x7fff_ffff if !unsigned && !long => Integer::INT,
        ..=0xffff_ffff if !long && (unsigned || radix != 10) => Integer::UINT,
        ..=0x7fff_ffff_ffff_ffff if !unsigned => Integer::LONG,
        _ => Integer::ULONG,
    };
    Some(Token::Number(value, kind))
}

fn quoted(rest: &mut &str, quote: char) -> Result<Vec<u8>, &'static str> {
    let mut bytes = Vec::new();
    loop {
        match take_char(rest).ok_or("this quote is never closed")? {
            character if character == quote => return Ok(bytes),
            '\\' => bytes.push(escape(rest).ok_or("this string has an unknown escape")?),
            character => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}

fn escape(rest: &mut &str) -> Option<u8> {
    let octal = take_while(rest, 3, |c| c.is_digit(8));
    if !octal.is_empty() {
        return u8::from_str_radix(octal, 8).ok();
    }
    match take_char(rest)? {
        'x' => u8::from_str_radix(take_while(rest, 2, |c| c.is_ascii_hexdigit()), 16).ok(),
        'n' => Some(b'\n'),
        'r' => Some(b'\r'),
        't' => Some(b'\t'),
        mark if mark.is_ascii_punctuation() => Some(mark as u8),
        _ => None,
    }
}

fn take_char(rest: &mut &str) -> Option<char> {
    let mut characters = rest.chars();
    let first = characters.next();
    *rest = characters.as_str();
    first
}

/// `wanted` accepts only ASCII.
fn take_while<'a>(rest: &mut &'a str, most: usize, wanted: impl Fn(char) -> bool) -> &'a str {
    let length = rest.chars().take(most).take_while(|&c| wanted(c)).count();
    let taken;
    (taken, *rest) = rest.split_at(length);
    taken
}
