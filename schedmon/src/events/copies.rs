//! A tracepoint that two selectors name is delivered once for each. It must be stored once, since
//! its reader hands it to every selector of its own.

use std::cmp::Reverse;
use std::sync::Arc;

use super::filter::Filter;
use super::{Event, Format, Request};

pub struct Copies {
    /// By an event's index, the filters of the selectors whose copies are stored instead.
    better: Vec<Vec<Filter>>,
}

impl Copies {
    /// `requests` are those of the formats. Of two copies, the one with the deeper stack stays.
    pub fn among(
        formats: &[Arc<Format>],
        requests: &[Request],
        is_stored: impl Fn(usize) -> bool,
    ) -> Self {
        let rank = |at: usize| (requests[at].everywhere, requests[at].max_stack, Reverse(at));
        let tracepoint = |at: usize| (&requests[at].name, &requests[at].system, &requests[at].pull);
        let filter = |at: usize| match &*requests[at].filter {
            "" => Some(Filter::All(Vec::new())),
            text => Filter::parse(text, &formats[at]).ok(),
        };
        let better_than = |own| {
            let is_better = |&other: &usize| {
                rank(other) > rank(own) && tracepoint(other) == tracepoint(own) && is_stored(other)
            };
            (0..requests.len()).filter(is_better).filter_map(filter).collect()
        };
        Self { better: (0..requests.len()).map(better_than).collect() }
    }

    #[inline]
    pub fn is_spare(&self, event: &Event) -> bool {
        self.better[event.index].iter().any(|filter| filter.accepts(event))
    }
}
