//! Query strings: every parameter is checked, and lists are sorted and cut into pages.

use std::cmp::Ordering;
use std::fmt::Display;
use std::ops::RangeInclusive;

use axum::http::Uri;
use clap::ValueEnum;
use jiff::Timestamp;
use rustc_hash::FxHashSet;
use schedmon_common::{Nanos, Pid, State, Tid};
use serde::de::value::{self, StrDeserializer};
use serde::{Deserialize, Serialize};

use crate::model::Moment;

use super::Api;
use super::search::Search;
use crate::explain::Kind;
use crate::groups::{Dimension, GroupId, Labels};
use crate::history::Span;
use crate::web::refusal::Refusal;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
const DEFAULT_POINTS: usize = 500;

/// A route takes the parameters that it knows, and [`Query::finish`] refuses the rest.
pub struct Query {
    given: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Query {
    pub fn of(uri: &Uri) -> Result<Self, Refusal> {
        let given = axum::extract::Query::try_from_uri(uri).map_err(Refusal::bad_request)?.0;
        Ok(Self { given, known: Vec::new() })
    }

    pub fn text(&mut self, name: &'static str) -> Result<Option<String>, Refusal> {
        self.known.push(name);
        let mut values: Vec<_> = self.given.extract_if(.., |(key, _)| key == name).collect();
        if values.len() > 1 {
            return Err(Refusal::bad_request(format!("`{name}` is given twice; keep one")));
        }
        Ok(values.pop().map(|(_, value)| value))
    }

    fn parsed<T>(
        &mut self,
        name: &'static str,
        expected: impl Display,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        let refusal = || Refusal::bad_request(format!("`{name}` must be {expected}, not `{text}`"));
        parse(text.trim()).map(Some).ok_or_else(refusal)
    }

    pub fn number<T: std::str::FromStr>(
        &mut self,
        name: &'static str,
    ) -> Result<Option<T>, Refusal> {
        self.parsed(name, "a whole number", |text| text.parse().ok())
    }

    pub fn within(
        &mut self,
        name: &'static str,
        range: RangeInclusive<usize>,
    ) -> Result<Option<usize>, Refusal> {
        let expected = format!("a number from {} to {}", range.start(), range.end());
        self.parsed(name, expected, |text| text.parse().ok().filter(|value| range.contains(value)))
    }

    pub fn choice<T: Copy>(
        &mut self,
        name: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, Refusal> {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        self.parsed(name, format!("one of {}", names.join(", ")), |text| {
            choices.iter().find(|&&(name, _)| name == text).map(|&(_, value)| value)
        })
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>, Refusal> {
        self.choice(name, &[("true", true), ("false", false)])
    }

    /// A kind of finding.
    pub fn finding(&mut self) -> Result<Option<Kind>, Refusal> {
        let Some(text) = self.text("finding")? else { return Ok(None) };
        let kind = Kind::deserialize(StrDeserializer::<value::Error>::new(text.trim()));
        kind.map(Some).map_err(|error| Refusal::bad_request(format!("`finding` is an {error}")))
    }

    /// How many steps a series may have.
    pub fn points(&mut self) -> Result<usize, Refusal> {
        Ok(self.within("points", 1..=MAX_LIMIT)?.unwrap_or(DEFAULT_POINTS))
    }

    /// The labels' exact values, but for those whose names mean something else on this route.
    pub fn labels(&mut self, except: &[&str]) -> Result<LabelFilter, Refusal> {
        let mut labels = Vec::new();
        for &by in Dimension::value_variants().iter().filter(|by| !except.contains(&by.name())) {
            labels.extend(self.text(by.name())?.map(|value| (by, value)));
        }
        Ok(LabelFilter(labels))
    }

    pub fn groups(&mut self, api: &Api) -> Result<GroupFilter, Refusal> {
        let labels = self.labels(&[])?;
        let (id, search) = (self.number("group")?.map(GroupId), self.search()?);
        Ok(GroupFilter { labels, id, found_by_thread: search.groups_of_threads(api)?, search })
    }

    pub fn tasks(&mut self) -> Result<TaskFilter, Refusal> {
        Ok(TaskFilter {
            group: self.number("group")?.map(GroupId),
            pid: self.number("pid")?,
            tid: self.number("tid")?,
            state: self.choice("state", &State::ALL.map(|state| (state.name(), state)))?,
            search: self.search()?,
        })
    }

    /// `from` and `to`, or else `window`.
    pub fn span(&mut self) -> Result<Option<Span>, Refusal> {
        let window = self.parsed("window", "a duration such as 30s or 5m", |text| {
            Some(Span::Last(crate::duration::parse(text).ok()?.as_nanos() as Nanos))
        })?;
        Ok(self.between("from", "to")?.or(window))
    }

    /// Without its start a span begins with the history, and without its end it ends now.
    pub fn between(
        &mut self,
        start: &'static str,
        end: &'static str,
    ) -> Result<Option<Span>, Refusal> {
        let (from, to) = (self.time(start)?, self.time(end)?);
        if from.zip(to).is_some_and(|(from, to)| from >= to) {
            return Err(Refusal::bad_request(format!("`{start}` must be before `{end}`")));
        }
        let from_or_first = from.unwrap_or(Timestamp::UNIX_EPOCH);
        let to_or_now = to.unwrap_or_else(|| Timestamp::now().max(from_or_first));
        Ok(from.or(to).map(|_| Span::Between(from_or_first, to_or_now)))
    }

    fn time(&mut self, name: &'static str) -> Result<Option<Timestamp>, Refusal> {
        self.parsed(name, "a time in RFC 3339, such as 2026-12-26T03:12:00Z", |text| {
            // The plus of an offset reads as a space, unless the client has escaped it.
            let with_plus = || text.rsplit_once(' ').map(|(time, zone)| format!("{time}+{zone}"));
            text.parse().ok().or_else(|| with_plus()?.parse().ok())
        })
    }

    pub fn search(&mut self) -> Result<Search, Refusal> {
        Ok(Search::new(&self.text("search")?.unwrap_or_default()))
    }

    /// Takes the parameters of paging, and refuses any that nobody has taken.
    pub fn finish_paged<T>(mut self, ascending: bool) -> Result<Pager<T>, Refusal> {
        let pager = Pager {
            ascending: self
                .choice("order", &[("asc", true), ("desc", false)])?
                .unwrap_or(ascending),
            offset: self.within("offset", 0..=u32::MAX as usize)?.unwrap_or(0),
            limit: self.within("limit", 1..=MAX_LIMIT)?.unwrap_or(DEFAULT_LIMIT),
            total: 0,
            best: Vec::new(),
        };
        self.finish().map(|()| pager)
    }

    pub fn finish(self) -> Result<(), Refusal> {
        let Some((name, _)) = self.given.first() else { return Ok(()) };
        let known = if self.known.is_empty() { "none".into() } else { self.known.join(", ") };
        Err(Refusal::bad_request(format!("unknown parameter `{name}`; this route takes {known}")))
    }
}

pub struct LabelFilter(Vec<(Dimension, String)>);

impl LabelFilter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn admits(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(by, value)| labels.get(*by) == value)
    }
}

pub struct GroupFilter {
    labels: LabelFilter,
    id: Option<GroupId>,
    search: Search,
    found_by_thread: FxHashSet<GroupId>,
}

impl GroupFilter {
    pub fn admits(&self, id: GroupId, labels: &Labels) -> bool {
        self.id.is_none_or(|wanted| wanted == id)
            && self.labels.admits(labels)
            && (self.found_by_thread.contains(&id) || self.search.finds_labels(labels))
    }
}

pub struct TaskFilter {
    group: Option<GroupId>,
    pid: Option<Pid>,
    tid: Option<Tid>,
    state: Option<State>,
    pub search: Search,
}

impl TaskFilter {
    /// Whether it names a group, a process or a thread.
    pub fn is_narrow(&self) -> bool {
        self.group.is_some() || self.pid.is_some() || self.tid.is_some()
    }

    pub fn admits_group(&self, group: GroupId) -> bool {
        self.group.is_none_or(|wanted| wanted == group)
    }

    pub fn admits(&self, group: Option<GroupId>, pid: Pid, tid: Tid, state: State) -> bool {
        (self.group.is_none() || self.group == group)
            && self.pid.is_none_or(|wanted| wanted == pid)
            && self.tid.is_none_or(|wanted| wanted == tid)
            && self.state.is_none_or(|wanted| wanted == state)
    }
}

#[derive(PartialEq, PartialOrd)]
pub enum Key {
    Number(f64),
    Text(String),
}

/// Keeps one page of all that it is offered, in little more memory than that page needs.
pub struct Pager<T> {
    ascending: bool,
    offset: usize,
    limit: usize,
    total: usize,
    /// The id settles ties, so that pages do not overlap.
    best: Vec<(Key, u64, T)>,
}

#[derive(Serialize)]
pub struct Page<T> {
    /// When the numbers were taken.
    at: Moment,
    /// How many items match, on all pages.
    total: usize,
    offset: usize,
    items: Vec<T>,
}

impl<T> Pager<T> {
    pub fn offer(&mut self, key: Key, id: u64, item: T) {
        self.total += 1;
        self.best.push((key, id, item));
        if self.best.len() >= 2 * (self.offset + self.limit) {
            self.trim();
        }
    }

    fn trim(&mut self) {
        self.best.sort_unstable_by(|(a, a_id, _), (b, b_id, _)| {
            let order = a.partial_cmp(b).unwrap_or(Ordering::Equal);
            if self.ascending { order } else { order.reverse() }.then(a_id.cmp(b_id))
        });
        self.best.truncate(self.offset + self.limit);
    }

    /// Only the items on the page are described.
    pub fn page<U>(mut self, at: Nanos, describe: impl FnMut(T) -> U) -> Page<U> {
        self.trim();
        let items = self.best.into_iter().skip(self.offset).map(|(.., item)| item).map(describe);
        Page { at: Moment::at(at), total: self.total, offset: self.offset, items: items.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_hold_every_item_once_in_order_even_with_ties() {
        let value = |id: u64| id * 37 % 11;
        let mut expected: Vec<u64> = (0..100).collect();
        expected.sort_by_key(|&id| (std::cmp::Reverse(value(id)), id));
        let mut paged = Vec::new();
        for offset in (0..110).step_by(7) {
            let query = Query::of(&format!("/?offset={offset}&limit=7").parse().unwrap()).unwrap();
            let mut pager = query.finish_paged(false).unwrap();
            (0..100).rev().for_each(|id| pager.offer(Key::Number(value(id) as f64), id, id));
            let page = pager.page(0, |id| id);
            assert_eq!(page.total, 100);
            paged.extend(page.items);
        }
        assert_eq!(paged, expected);
    }
}
