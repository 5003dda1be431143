//! The small text files that people write for the daemon: its configurations, token and keys.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use regex_lite::Regex;

const MAX_BYTES: usize = 1 << 20;

/// Reads the file, without the byte order mark that some editors add.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "it is over 1 MiB");
    let text = str::from_utf8(&bytes)
        .map_err(|error| anyhow!("line {} is not UTF-8", line_at(&bytes, error.valid_up_to())))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// The number of the line that holds this offset, from 1.
pub fn line_at(text: impl AsRef<[u8]>, offset: usize) -> usize {
    let text = text.as_ref();
    text[..offset.min(text.len())].split(|&byte| byte == b'\n').count()
}

/// Describes the first character outside quotes and comments that only looks like ASCII.
///
/// Text that is pasted from a web page or a document has these. A parser blames something else,
/// and the reader cannot see the difference.
pub fn find_lookalike(text: &str) -> Option<String> {
    const QUOTED_OR_NOT_ASCII: &str =
        r#"(?s)""".*?"""|'''.*?'''|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|#[^\n]*|[^\x00-\x7f]"#;
    Regex::new(QUOTED_OR_NOT_ASCII).expect("it is valid").find_iter(text).find_map(|found| {
        let character = found.as_str().chars().next()?;
        let (what, remedy) = match character {
            '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "type an ordinary space"),
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
                ("an invisible character", "delete it")
            }
            '\u{2018}'..='\u{201f}' => ("a typographic quote", "type a straight one"),
            '\u{2010}'..='\u{2015}' | '\u{2212}' => ("a typographic dash", "type a hyphen"),
            other if other.is_whitespace() => ("a typographic space", "type an ordinary space"),
            _ => return None,
        };
        let before = &text[..found.start()];
        let (line, column) = (line_at(text, found.start()), before.rsplit('\n').next()?.chars());
        let (column, code) = (column.count() + 1, u32::from(character));
        Some(format!("line {line}, column {column}: this is {what} (U+{code:04X}); {remedy}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lookalike_is_named_unless_it_is_quoted_or_in_a_comment() {
        let harmless =
            "# it’s a\u{a0}note\na = \"x\\\"\u{a0}\" # –\nb = '“'\nc = '''\n–'''\né = 1\n";
        assert_eq!(find_lookalike(harmless), None);
        for (line, expected) in [
            ("d\u{a0}= 1", "line 7, column 2: this is a no-break space (U+00A0)"),
            ("é = “x”", "line 7, column 5: this is a typographic quote (U+201C)"),
            ("max–groups = 1", "line 7, column 4: this is a typographic dash (U+2013)"),
            ("\u{200b}d = 1", "line 7, column 1: this is an invisible character (U+200B)"),
            ("d =\u{3000}1", "line 7, column 4: this is a typographic space (U+3000)"),
        ] {
            let found = find_lookalike(&format!("{harmless}{line}")).unwrap();
            assert!(found.starts_with(expected), "{found}");
        }
    }
}
