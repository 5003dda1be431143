//! `system:name/filter/attribute/.../`, in lists joined by commas.
//!
//! Quotes and brackets protect `,` and `/`. There are no escapes.

use std::fmt;

use super::{Attribute, Mistake, Snippet};

/// The longest text of one `-e`, in bytes.
const MAX_LENGTH: usize = 16 * 1024;
/// The kernel's default for `perf_event_max_stack`.
const MAX_STACK: u16 = 127;

/// The attributes that a command gives an effect. It refuses the others.
#[derive(Clone, Copy)]
pub struct Usage {
    pub command: &'static str,
    pub attributes: &'static [Attribute],
}

/// One event as the user chose it. It displays as `system:name`.
#[derive(Clone, Debug)]
pub struct Selector {
    /// `system:name`
    pub event: Snippet,
    pub system: Snippet,
    pub name: Snippet,
    /// For the kernel. Never empty.
    pub filter: Option<Snippet>,
    /// The most frames to capture, if `stack` or `max-stack` asks for a call chain.
    pub stack: Option<u16>,
    /// In written order. The snippet is the value, or the name of an attribute that takes none.
    attributes: Vec<(Attribute, Snippet)>,
}

impl Selector {
    /// Parses the text of one `-e`.
    pub fn parse_list(text: &str, usage: Usage) -> Result<Vec<Self>, Mistake> {
        let text = Snippet::new(text);
        if text.len() > MAX_LENGTH {
            let problem = format!("this is over {MAX_LENGTH} bytes long; use several -e");
            return Err(text.mistake(problem));
        }
        split(&text, b',')?.iter().map(|text| Self::parse(text, usage)).collect()
    }

    /// Parses the texts of several `-e` into one list.
    pub fn parse_all(texts: &[impl AsRef<str>], usage: Usage) -> Result<Vec<Self>, Mistake> {
        let mut selectors = Vec::new();
        for text in texts {
            selectors.extend(Self::parse_list(text.as_ref(), usage)?);
        }
        Ok(selectors)
    }

    fn parse(text: &Snippet, usage: Usage) -> Result<Self, Mistake> {
        let mut parts = split(text, b'/')?.into_iter();
        let mut selector = Self::of_event(parts.next().unwrap_or_else(|| text.clone()))?;
        if let Some(last) = parts.next_back().filter(|last| !last.is_empty()) {
            let problem = format!("`{last}` needs a closing `/`; quotes protect a `,` or a `/`");
            return Err(last.end().mistake(problem));
        }
        if let Some(filter) = parts.next() {
            selector.set_filter(filter.unquoted())?;
        }
        for attribute in parts.filter(|part| !part.is_empty()) {
            selector.add(&attribute, usage)?;
        }
        if let (Some(vm), None) = (selector.get(Attribute::Vm), selector.get(Attribute::Pull)) {
            return Err(vm.mistake("`vm` applies to pulled events; add pull=ENDPOINT"));
        }
        Ok(selector)
    }

    fn of_event(event: Snippet) -> Result<Self, Mistake> {
        let names = event.cut(':').filter(|(system, name)| !system.is_empty() && !name.is_empty());
        let Some((system, name)) = names else {
            return Err(event.mistake("expected SYSTEM:NAME, such as sched:sched_switch"));
        };
        for part in [&system, &name] {
            let allowed = |c: char| c.is_ascii_alphanumeric() || "_-*?".contains(c);
            if let Some((at, stray)) = part.char_indices().find(|&(_, c)| !allowed(c)) {
                let problem = format!("`{stray}` cannot be part of an event's name");
                return Err(part.slice(at..at + stray.len_utf8()).mistake(problem));
            }
        }
        Ok(Self { event, system, name, filter: None, stack: None, attributes: Vec::new() })
    }

    fn set_filter(&mut self, filter: Snippet) -> Result<(), Mistake> {
        let (name, value) = filter.split_once('=').unwrap_or((&filter, ""));
        if Attribute::named(name).is_some() && !value.starts_with('=') {
            let problem = format!("a filter belongs here, even if empty: write {self}//{filter}/");
            return Err(filter.mistake(problem));
        }
        self.filter = Some(filter).filter(|filter| !filter.is_empty());
        Ok(())
    }

    fn add(&mut self, text: &Snippet, usage: Usage) -> Result<(), Mistake> {
        let (name, value) = match text.cut('=') {
            Some((name, value)) => (name, Some(value.unquoted())),
            None => (text.clone(), None),
        };
        let attribute = self.identify(&name, usage)?;
        if !attribute.repeats() && self.has(attribute) {
            return Err(name.mistake(format!("`{attribute}` is given twice; keep one")));
        }
        let value = match value {
            Some(value) if attribute.takes_value() && !value.is_empty() => value,
            None if !attribute.takes_value() => name,
            _ => return Err(text.mistake(format!("write `{}`", attribute.help().0))),
        };
        match attribute {
            Attribute::Stack => self.stack = self.stack.or(Some(MAX_STACK)),
            Attribute::MaxStack => {
                let frames = value.parse().ok().filter(|&frames: &u64| frames > 0);
                let frames = frames.ok_or_else(|| value.mistake("expected 1 or more frames"))?;
                self.stack = Some(frames.min(MAX_STACK.into()) as u16);
            }
            _ => {}
        }
        self.attributes.push((attribute, value));
        Ok(())
    }

    fn identify(&self, name: &Snippet, usage: Usage) -> Result<Attribute, Mistake> {
        let Usage { command, attributes } = usage;
        match Attribute::named(name) {
            Some(attribute) if attributes.contains(&attribute) => Ok(attribute),
            Some(attribute) => {
                let used: Vec<_> = attributes.iter().map(|used| used.name()).collect();
                let used = if used.is_empty() { "no attributes".into() } else { used.join(", ") };
                Err(name
                    .mistake(format!("{command} has no use for `{attribute}`; it takes {used}")))
            }
            None => match self.attributes.last() {
                Some((last, value)) if last.takes_value() && name.parse::<u64>().is_ok() => {
                    Err(name.mistake(format!("division needs brackets: {last}=({value}/{name})")))
                }
                Some((last @ (Attribute::Push | Attribute::Pull), _)) => Err(name.mistake(
                    format!("unknown attribute `{name}`; a path needs quotes: {last}=\"dir/file\""),
                )),
                _ => Err(name.unknown("attribute", Attribute::ALL.map(Attribute::name))),
            },
        }
    }

    /// The attribute's value, unquoted; or its name, if it takes no value.
    pub fn get(&self, attribute: Attribute) -> Option<&Snippet> {
        self.attributes().find(|&(given, _)| given == attribute).map(|(_, value)| value)
    }

    pub fn has(&self, attribute: Attribute) -> bool {
        self.get(attribute).is_some()
    }

    /// In written order.
    pub fn attributes(&self) -> impl Iterator<Item = (Attribute, &Snippet)> {
        self.attributes.iter().map(|(attribute, value)| (*attribute, value))
    }

    /// The items of a value that is a list, as those of `push` and `pull` are.
    pub fn list(&self, attribute: Attribute) -> Vec<Snippet> {
        let mut items = Vec::new();
        let mut rest = self.get(attribute).cloned();
        while let Some((item, more)) = rest.as_ref().and_then(|rest| rest.cut(',')) {
            items.push(item);
            rest = Some(more);
        }
        items.extend(rest);
        items
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.system, self.name)
    }
}

/// The trimmed parts between the separators that no quotes or brackets protect.
fn split(text: &Snippet, separator: u8) -> Result<Vec<Snippet>, Mistake> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut open: Vec<(usize, u8)> = Vec::new();
    for (at, byte) in text.bytes().enumerate() {
        match (open.last().map(|&(_, closer)| closer), byte) {
            (Some(closer), _) if closer == byte => drop(open.pop()),
            (Some(b'"' | b'\''), _) => {}
            (_, b'"' | b'\'') => open.push((at, byte)),
            (_, b'(') => open.push((at, b')')),
            (_, b'{') => open.push((at, b'}')),
            (None, _) if byte == separator => {
                parts.push(text.slice(start..at).trimmed());
                start = at + 1;
            }
            _ => {}
        }
    }
    if let Some(&(at, closer)) = open.last() {
        let problem = format!("this is never closed; add a `{}`", char::from(closer));
        return Err(text.slice(at..at + 1).mistake(problem));
    }
    parts.push(text.slice(start..text.len()).trimmed());
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    const ANY: Usage = Usage { command: "test", attributes: &Attribute::ALL };

    fn values(selector: &Selector) -> Vec<String> {
        selector.attributes().map(|(attribute, value)| format!("{attribute} {value}")).collect()
    }

    #[test]
    fn reads_a_perf_prof_command_line() {
        let text = "sched:sched_stat_runtime//top_by=runtime/,\
                    sched:sched_switch/prev_pid>1/key=prev_pid/comm=prev_comm/stack/,irq:x";
        let [runtime, switch, bare] = &Selector::parse_list(text, ANY).unwrap()[..] else {
            panic!("three selectors");
        };
        assert_eq!(runtime.to_string(), "sched:sched_stat_runtime");
        assert_eq!((runtime.filter.as_deref(), runtime.stack), (None, None));
        assert_eq!(values(runtime), ["top-by runtime"]);
        assert_eq!((switch.filter.as_deref(), switch.stack), (Some("prev_pid>1"), Some(127)));
        assert_eq!(values(switch), ["key prev_pid", "comm prev_comm", "stack stack"]);
        assert_eq!((&*bare.system, &*bare.name), ("irq", "x"));
    }

    #[test]
    fn quotes_and_brackets_protect_separators() {
        let text = r#"a:b/comm=="x/,y" && cpu & CPUS{1,2}/top-by="n/1000"/top-add=(n/2)/key=a=='/'/push='1, /tmp/f'/max-stack=999/"#;
        let [selector] = &Selector::parse_list(text, ANY).unwrap()[..] else { panic!("one") };
        assert_eq!(selector.filter.as_deref(), Some(r#"comm=="x/,y" && cpu & CPUS{1,2}"#));
        assert_eq!(values(selector)[..3], ["top-by n/1000", "top-add (n/2)", "key a=='/'"]);
        let endpoints = selector.list(Attribute::Push);
        assert_eq!(endpoints.iter().map(|item| &**item).collect::<Vec<_>>(), ["1", "/tmp/f"]);
        assert_eq!(selector.stack, Some(127));
        let quoted = Selector::parse_list("a:b/'key == 1'/", ANY).unwrap();
        assert_eq!(quoted[0].filter.as_deref(), Some("key == 1"));
    }

    #[test]
    fn a_mistake_has_a_column_and_a_remedy() {
        let usage = Usage { command: "top", attributes: &[Attribute::Key, Attribute::TopBy] };
        for (text, column, remedy) in [
            ("sched_switch", 1, "SYSTEM:NAME"),
            ("a:b,", 5, "SYSTEM:NAME"),
            ("a:b.c", 4, "cannot be part"),
            ("a:b/pid>1", 10, "closing `/`"),
            ("a:b//key=pid", 13, "closing `/`"),
            ("a:b/key=pid/", 5, "a:b//key=pid/"),
            ("a:b//kye=pid/", 6, "did you mean `key`?"),
            ("a:b//stack/", 6, "top has no use for `stack`; it takes key, top-by"),
            ("a:b//key=a/key=b/", 12, "twice"),
            ("a:b//key/", 6, "key=EXPR"),
            ("a:b//top-by=n/1000/", 15, "top-by=(n/1000)"),
            ("a:b/comm==\"x/", 11, "never closed"),
        ] {
            let mistake = Selector::parse_list(text, usage).unwrap_err();
            assert_eq!(mistake.column(), column, "{mistake}");
            assert!(mistake.to_string().contains(remedy), "{mistake}");
        }
        for text in ["a:b//vm=x/", "a:b//stack=1/", "a:b//max-stack=0/", &"a:b,".repeat(5000)] {
            assert!(Selector::parse_list(text, ANY).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_text_parses_or_is_refused_at_a_place_within_it(
            text in r#"(a:b/)?([/,:='"(){} ]|key|top-by|stack|push|7|\PC|\n){0,24}"#
        ) {
            match Selector::parse_list(&text, ANY) {
                Ok(selectors) => prop_assert!(!selectors.is_empty()),
                Err(mistake) => {
                    prop_assert!(mistake.column() <= text.chars().count() + 1);
                    prop_assert_eq!(mistake.to_string().lines().count(), 3);
                }
            }
        }

        #[test]
        fn a_quoted_value_comes_back_unchanged(value in "[!#-~]([ !#-~]{0,20}[!#-~])?") {
            let selectors = Selector::parse_list(&format!("a:b//key=\"{value}\"/,c:d"), ANY).unwrap();
            prop_assert_eq!(selectors.len(), 2);
            prop_assert_eq!(&**selectors[0].get(Attribute::Key).unwrap(), value);
        }
    }
}
