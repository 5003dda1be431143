//! YAML, with limits that keep a refusal quick and with errors that quote no secret.

use anyhow::{Result, bail, ensure};
use regex_lite::Regex;
use serde::de::DeserializeOwned;

use crate::os::settings_file::{find_lookalike, line_at};

/// The parser's work for each token grows with the depth of the brackets around it.
const MAX_DEPTH: usize = 64;
/// Each alias is a copy of what it names.
const MAX_ALIASES: usize = 64;

/// A text with no content gives the default.
pub fn parse<T: DeserializeOwned + Default>(text: &str) -> Result<T> {
    check_limits(text.as_bytes())?;
    let error = match serde_norway::from_str::<Option<T>>(text) {
        Ok(value) => return Ok(value.unwrap_or_default()),
        Err(error) => error.to_string(),
    };
    if let Some(lookalike) = find_lookalike(text) {
        bail!(lookalike);
    }
    // The parser quotes text that is out of place, which may be a key or a password.
    let error = Regex::new(r#"string ".*", expected"#)?.replace(&error, "text, expected");
    let error = error.replace("unknown field", "unsupported key");
    bail!(error.replace("unknown variant", "unsupported value"))
}

/// The parser has no limits of its own until it has read everything, so this counts first. It
/// does not parse, and errs on the high side: a bracket counts as closed only when no quote,
/// comment or tag has begun since it opened.
fn check_limits(text: &[u8]) -> Result<()> {
    let (mut depth, mut closable, mut aliases) = (0, 0, 0);
    for (at, byte) in text.iter().enumerate() {
        let starts_name = |next: &u8| next.is_ascii_alphanumeric() || b"-_".contains(next);
        match byte {
            b'[' | b'{' => (depth, closable) = (depth + 1, closable + 1),
            b']' | b'}' if closable > 0 => (depth, closable) = (depth - 1, closable - 1),
            b'"' | b'\'' | b'#' | b'!' => closable = 0,
            b'*' if text.get(at + 1).is_some_and(starts_name) => aliases += 1,
            _ => {}
        }
        ensure!(
            depth <= MAX_DEPTH,
            "line {}: brackets nest more than {MAX_DEPTH} deep, where a web configuration needs 3",
            line_at(text, at)
        );
        ensure!(
            aliases <= MAX_ALIASES,
            "line {}: there are more than {MAX_ALIASES} aliases; write their values out",
            line_at(text, at)
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_way_of_nesting_passes_the_limits_and_comments_do() {
        for part in ["[", "{a: ", "[\"]\",", "[']',", "[ #]\n", "[!<]> ", "*a "] {
            assert!(check_limits(part.repeat(65).as_bytes()).is_err(), "{part}");
            assert!(check_limits(part.repeat(64).as_bytes()).is_ok(), "{part}");
        }
        assert!(check_limits("# *** [2024-01-01] {added} ***\n".repeat(1000).as_bytes()).is_ok());
    }
}
