//! Does for a recording what the kernel does for a live source: delivers only what was asked for.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::filter::Filter;
use super::{Event, Format, Machine, Record, Request, Source};

pub struct Narrowed<S> {
    pub inner: S,
    formats: Vec<Arc<Format>>,
    /// Each inner format has a list. One that was requested twice is delivered twice.
    deliveries: Vec<Vec<Delivery>>,
    /// The inner index of the current event and its place in `deliveries`.
    delivering: Option<(usize, usize)>,
}

struct Delivery {
    index: usize,
    filter: Option<Filter>,
    max_stack: usize,
}

impl<S: Source> Narrowed<S> {
    /// `place` names the source in errors. Also returns the requests, resolved.
    pub fn new(mut inner: S, place: &str, requests: &[Request]) -> Result<(Self, Vec<Request>)> {
        let known: Vec<_> = inner.formats().iter().map(ToString::to_string).collect();
        let places: FxHashMap<_, _> = known.iter().cloned().zip(0..).collect();
        let requests = Request::resolve(requests, place, known)?;
        let mut formats = Vec::new();
        let mut deliveries: Vec<_> = inner.formats().iter().map(|_| Vec::new()).collect();
        for request in &requests {
            let at: usize = places[&request.to_string()];
            let format = &inner.formats()[at];
            let filter = Some(&request.filter).filter(|filter| !filter.is_empty());
            // As from the kernel, the later request is served first: a pair ends before the next starts.
            deliveries[at].insert(
                0,
                Delivery {
                    index: formats.len(),
                    filter: filter.map(|filter| Filter::parse(filter, format)).transpose()?,
                    max_stack: request.max_stack.into(),
                },
            );
            formats.push(format.clone());
        }
        for (format, _) in deliveries.iter().enumerate().filter(|(_, it)| it.is_empty()) {
            inner.skip(format);
        }
        Ok((Self { inner, formats, deliveries, delivering: None }, requests))
    }

    /// The first request from place `from` on that accepts the event.
    #[inline]
    fn next_delivery(&self, event: &Event, from: usize) -> Option<(usize, usize)> {
        let deliveries = &self.deliveries[event.index];
        (from..deliveries.len())
            .find(|&at| deliveries[at].filter.as_ref().is_none_or(|filter| filter.accepts(event)))
            .map(|at| (event.index, at))
    }
}

impl<S: Source> Source for Narrowed<S> {
    fn formats(&self) -> &[Arc<Format>] {
        &self.formats
    }

    fn machine(&self) -> &Machine {
        self.inner.machine()
    }

    fn advance(&mut self) -> Result<bool> {
        if let Some((index, at)) = self.delivering.take()
            && at + 1 < self.deliveries[index].len()
            && let Record::Event(event) = &self.inner.current()
        {
            self.delivering = self.next_delivery(event, at + 1);
        }
        while self.delivering.is_none() {
            if !self.inner.advance()? {
                return Ok(false);
            }
            let Some(index) = self.inner.event_index() else { break };
            if let Some(Delivery { filter: None, .. }) = self.deliveries[index].first() {
                self.delivering = Some((index, 0));
            } else if let Record::Event(event) = &self.inner.current() {
                self.delivering = self.next_delivery(event, 0);
            }
        }
        Ok(true)
    }

    #[inline]
    fn current(&self) -> Record<'_> {
        match (self.inner.current(), self.delivering) {
            (Record::Event(event), Some((index, at))) => {
                let Delivery { index, max_stack, .. } = self.deliveries[index][at];
                Record::Event(Event { index, stack: event.stack.limited(max_stack), ..event })
            }
            (record, _) => record,
        }
    }

    #[inline]
    fn event_index(&self) -> Option<usize> {
        self.delivering.map(|(index, at)| self.deliveries[index][at].index)
    }

    fn finish(&mut self) -> bool {
        self.inner.finish()
    }
}
