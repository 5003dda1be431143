//! Other people's bytes (task names, paths, symbols) as text.

use std::borrow::Cow;
use std::fmt::Write;

/// The bytes of a C string field, up to its first NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Text that is safe in a terminal or a label. Invalid UTF-8, control characters and
/// bidirectional overrides become `\xNN`, so that different names stay different.
pub fn printable(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes)
        && !text.chars().any(needs_escape)
    {
        return Cow::Borrowed(text);
    }
    let mut text = String::with_capacity(bytes.len() + 8);
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if needs_escape(character) {
                escape(character.encode_utf8(&mut [0; 4]).as_bytes(), &mut text);
            } else {
                text.push(character);
            }
        }
        escape(chunk.invalid(), &mut text);
    }
    Cow::Owned(text)
}

fn needs_escape(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(bytes: &[u8], text: &mut String) {
    for byte in bytes {
        let _ = write!(text, "\\x{byte:02x}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_act_on_and_nothing_else() {
        assert_eq!(printable("caf\u{e9} \"x\"".as_bytes()), "caf\u{e9} \"x\"");
        assert_eq!(printable(b"\x1b[2J\n\xff"), r"\x1b[2J\x0a\xff");
        assert_eq!(printable("a\u{9b}\u{202e}".as_bytes()), r"a\xc2\x9b\xe2\x80\xae");
    }

    #[test]
    fn a_name_ends_at_its_first_nul() {
        assert_eq!(until_nul(b"sh\0old\0"), b"sh");
        assert_eq!(until_nul(b"full"), b"full");
    }
}
