//! The names of a selector's metrics, which must be valid and nobody else's.

use std::collections::HashSet;

use crate::events::language::{Attribute, Mistake, Selector, Snippet};

const PREFIX: &str = "schedmon_event_";
const MAX_LENGTH: usize = 200;

/// Without the `_total` that a counter's samples get.
#[derive(Debug)]
pub struct Names {
    pub count: String,
    /// For each `top-by` and `top-add`.
    pub sums: Vec<String>,
    pub histogram: Option<String>,
}

/// Every name in use, with all the suffixes that the exposition formats reserve.
#[derive(Default)]
pub struct Register(HashSet<String>);

impl Register {
    pub fn claim_for(&mut self, selector: &Selector, event: &str) -> Result<Names, Mistake> {
        const COUNTER: &[&str] = &["", "_total", "_created"];
        const HISTOGRAM: &[&str] = &["", "_bucket", "_sum", "_count", "_created"];
        let cause = selector.get(Attribute::Alias).unwrap_or(&selector.name);
        let alias = selector.get(Attribute::Alias).map_or(event, |alias| alias);
        if !alias.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            let problem =
                "a metric's name takes only ASCII letters, digits and `_`; set such an alias=";
            return Err(cause.mistake(problem));
        }
        let count = self.claim(format!("{PREFIX}{alias}"), COUNTER, cause)?;
        let sums =
            sums(selector).map(|sum| self.claim(format!("{count}_{}", column(sum)), COUNTER, sum));
        let sums = sums.collect::<Result<_, _>>()?;
        let values = selector.get(Attribute::Num);
        let histogram = values.map(|num| self.claim(format!("{count}_values"), HISTOGRAM, num));
        Ok(Names { sums, histogram: histogram.transpose()?, count })
    }

    fn claim(
        &mut self,
        name: String,
        suffixes: &[&str],
        cause: &Snippet,
    ) -> Result<String, Mistake> {
        if name.len() > MAX_LENGTH {
            return Err(cause.mistake(format!(
                "this makes a name of over {MAX_LENGTH} characters; shorten it"
            )));
        }
        for taken in suffixes.iter().map(|suffix| format!("{name}{suffix}")) {
            if !self.0.insert(taken.clone()) {
                let problem = format!(
                    "two metrics would be named {taken}; give each its own selector and alias="
                );
                return Err(cause.mistake(problem));
            }
        }
        Ok(name)
    }
}

pub fn sums(selector: &Selector) -> impl Iterator<Item = &Snippet> {
    let is_sum = |attribute| matches!(attribute, Attribute::TopBy | Attribute::TopAdd);
    selector.attributes().filter(move |&(attribute, _)| is_sum(attribute)).map(|(_, text)| text)
}

/// `nr_sector * 512` gives `nr_sector_512`.
fn column(expression: &str) -> String {
    let words = expression.split(|c: char| !c.is_ascii_alphanumeric());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_").to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::custom::USAGE;

    fn claim(text: &str) -> Result<Vec<Names>, Mistake> {
        let mut register = Register::default();
        Selector::parse_list(text, USAGE)?
            .iter()
            .map(|selector| register.claim_for(selector, &selector.name))
            .collect()
    }

    #[test]
    fn names_come_from_the_alias_or_the_event_and_from_expressions() {
        let names =
            claim("block:issue//top-add=(nr_sector * 512)/num=bytes/,a:b//alias=io/").unwrap();
        assert_eq!(names[0].sums, ["schedmon_event_issue_nr_sector_512"]);
        assert_eq!(names[0].histogram.as_deref(), Some("schedmon_event_issue_values"));
        assert_eq!(names[1].count, "schedmon_event_io");
    }

    #[test]
    fn a_name_that_is_invalid_or_collides_in_any_format_is_refused() {
        for (text, column) in [
            ("a:b//alias=disk-io/", 12),
            ("a:b//alias=caf\u{e9}/", 12),
            ("a:b,c:b", 7),
            ("a:b//top-by=n/,c:d//alias=b_n/", 27),
            ("a:b,c:d//alias=b_total/", 16),
            ("a:b//top-by=x+y/top-add=x-y/", 25),
            ("a:b//top-by=values/num=n/", 24),
            ("a:b//num=n/,c:d//alias=b_values_sum/", 24),
            (&format!("a:b//alias={}/", "x".repeat(200)), 12),
        ] {
            assert_eq!(claim(text).unwrap_err().column(), column, "{text}");
        }
    }
}
