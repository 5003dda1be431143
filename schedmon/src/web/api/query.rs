//! Query strings: every parameter is checked, and lists are sorted and cut into pages.

use std::cmp::Ordering;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use axum::http::Uri;
use clap::ValueEnum;
use rustc_hash::FxHashSet;
use schedmon_common::{Nanos, Pid, State, Tid};
use serde::Serialize;

use crate::model::Moment;

use super::Api;
use super::search::Search;
use crate::groups::{Dimension, GroupId, Labels};
use crate::web::history::SPAN;
use crate::web::refusal::Refusal;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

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

    fn within(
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

    pub fn groups(&mut self, api: &Api) -> Result<GroupFilter, Refusal> {
        let mut labels = Vec::new();
        for &dimension in Dimension::value_variants() {
            labels.extend(self.text(dimension.name())?.map(|value| (dimension, value)));
        }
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

    pub fn window(&mut self) -> Result<Option<Nanos>, Refusal> {
        self.parsed("window", "a duration such as 30s or 5m, of 15m at most", |text| {
            let window = crate::duration::parse(text).ok()?;
            (window <= Duration::from_nanos(SPAN)).then_some(window.as_nanos() as Nanos)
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

pub struct GroupFilter {
    labels: Vec<(Dimension, String)>,
    id: Option<GroupId>,
    search: Search,
    found_by_thread: FxHashSet<GroupId>,
}

impl GroupFilter {
    pub fn admits(&self, id: GroupId, labels: &Labels) -> bool {
        let label = |wanted| labels.iter().find(|&(dimension, _)| dimension == wanted);
        self.id.is_none_or(|wanted| wanted == id)
            && self.labels.iter().all(|(key, value)| label(*key).map_or("", |it| it.1) == value)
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
