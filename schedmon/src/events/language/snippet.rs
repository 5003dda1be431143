//! Pieces of typed text that remember where they stand, so that an error can point at them.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use unicode_width::UnicodeWidthStr;

use crate::text::printable;

/// A part of what the user typed. It dereferences to its text.
#[derive(Clone, Debug)]
pub struct Snippet {
    whole: Arc<str>,
    range: Range<usize>,
}

/// Something wrong with typed text, shown with a mark under the place. It is bad usage.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Mistake {
    problem: String,
    at: Snippet,
}

impl Snippet {
    pub fn new(text: &str) -> Self {
        Self { whole: text.into(), range: 0..text.len() }
    }

    /// `range` counts bytes from the start of this snippet.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let start = self.range.start;
        Self { whole: self.whole.clone(), range: start + range.start..start + range.end }
    }

    pub fn trimmed(&self) -> Self {
        let start = self.len() - self.trim_start().len();
        self.slice(start..start + self.trim().len())
    }

    /// The trimmed parts before and after the first `separator`.
    pub fn cut(&self, separator: char) -> Option<(Self, Self)> {
        let at = self.find(separator)?;
        let after = self.slice(at + separator.len_utf8()..self.len());
        Some((self.slice(0..at).trimmed(), after.trimmed()))
    }

    /// Without its quotes, if it is one quoted string.
    pub(super) fn unquoted(&self) -> Self {
        for quote in ['"', '\''] {
            let inside = self.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote));
            if inside.is_some_and(|inside| !inside.contains(quote)) {
                return self.slice(1..self.len() - 1).trimmed();
            }
        }
        self.clone()
    }

    pub(super) fn end(&self) -> Self {
        self.slice(self.len()..self.len())
    }

    pub fn mistake(&self, problem: impl fmt::Display) -> Mistake {
        Mistake { problem: problem.to_string(), at: self.clone() }
    }

    /// Says that this is no known `kind` of name, and suggests the nearest of `known`.
    pub fn unknown(&self, kind: &str, known: impl IntoIterator<Item: AsRef<str>>) -> Mistake {
        const MOST_LISTED: usize = 24;
        let known: Vec<_> = known.into_iter().collect();
        let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
        let typed = self.to_lowercase();
        let likeness = |name: &str| {
            let name = name.to_lowercase();
            let part = f64::from(name.contains(&typed)) / 2.0;
            strsim::normalized_damerau_levenshtein(&typed, &name) + part
        };
        let nearest = known.iter().map(|name| (likeness(name), name)).rev();
        let remedy = match nearest.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((likeness, name)) if likeness >= 0.5 => format!("; did you mean `{name}`?"),
            Some((_, name)) if known.len() > MOST_LISTED => format!("; the nearest is `{name}`"),
            Some((_, name)) => format!("; the nearest is `{name}`, of {}", known.join(", ")),
            None => String::new(),
        };
        self.mistake(format!("unknown {kind} `{self}`{remedy}"))
    }
}

impl Deref for Snippet {
    type Target = str;

    fn deref(&self) -> &str {
        &self.whole[self.range.clone()]
    }
}

impl fmt::Display for Snippet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self)
    }
}

impl Mistake {
    /// Counted in characters, from 1.
    pub fn column(&self) -> usize {
        self.at.whole[..self.at.range.start].chars().count() + 1
    }
}

/// These few lines stay in place of `annotate-snippets`, which is made for files: it adds a gutter
/// and line numbers, and the text would still have to be escaped and its range mapped for it.
impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        /// Characters shown on each side of the place, so that the mark is on the same line.
        const CONTEXT: usize = 60;
        let (before, rest) = self.at.whole.split_at(self.at.range.start);
        let from = before.char_indices().nth_back(CONTEXT - 1).map_or(0, |(at, _)| at);
        let to = rest.char_indices().nth(CONTEXT).map_or(rest.len(), |(at, _)| at);
        let dots = |cut: bool| if cut { "..." } else { "" };
        let before = format!("{}{}", dots(from > 0), printable(&before.as_bytes()[from..]));
        let marked = printable(&rest.as_bytes()[..to.min(self.at.len())]);
        writeln!(f, "column {}: {}", self.column(), printable(self.problem.as_bytes()))?;
        writeln!(f, "  {before}{}{}", printable(&rest.as_bytes()[..to]), dots(to < rest.len()))?;
        write!(f, "  {}{}", " ".repeat(before.width()), "^".repeat(marked.width().max(1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_stands_under_the_place_whatever_precedes_it() {
        let text = Snippet::new("\u{4e16}\x1b prev_pdi + 1");
        let mistake = text.slice(5..13).unknown("field", ["prev_comm", "prev_pid", "next_pid"]);
        let expected = "column 4: unknown field `prev_pdi`; did you mean `prev_pid`?\n  \
                        \u{4e16}\\x1b prev_pdi + 1\n         ^^^^^^^^";
        assert_eq!(mistake.to_string(), expected);
    }

    #[test]
    fn a_long_line_is_cut_around_the_place() {
        let text = Snippet::new(&format!("{0}?{0}", "a".repeat(500)));
        let shown = text.slice(500..501).mistake("no").to_string();
        let lines: Vec<_> = shown.lines().collect();
        assert_eq!(lines[1].find('?'), lines[2].find('^'));
        assert!(lines[0].contains("501") && lines[1].len() < 140);
    }
}
