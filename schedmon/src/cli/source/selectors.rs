//! From selectors to a source's requests, and from its errors back to the typed text.

use anyhow::anyhow;

use crate::cli::usage;
use crate::events::language::{Attribute, Selector};
use crate::events::{RefusedFilter, Request, UnknownEvent};

/// A place with no more events than this has them listed in an error.
const FEW_EVENTS: usize = 24;

pub fn requests(selectors: &[Selector]) -> Vec<Request> {
    let request = |(origin, selector): (usize, &Selector)| {
        let list = |attribute| selector.list(attribute).iter().map(ToString::to_string).collect();
        Request {
            filter: selector.filter.as_deref().unwrap_or_default().into(),
            max_stack: selector.stack.unwrap_or(0),
            origin,
            push: list(Attribute::Push),
            pull: list(Attribute::Pull),
            vm: selector.get(Attribute::Vm).map(ToString::to_string),
            ..Request::new(&selector.system, &selector.name)
        }
    };
    selectors.iter().enumerate().map(request).collect()
}

/// Makes an unknown event or a refused filter a usage error with a mark under its place.
pub fn point_at(error: anyhow::Error, selectors: &[Selector]) -> anyhow::Error {
    if let Some(UnknownEvent { event, place, known }) = error.downcast_ref()
        && let Some(selector) = selectors.iter().find(|selector| selector.to_string() == *event)
    {
        if known.is_empty() {
            return anyhow!(
                "{place} holds no tracepoint events; record some with `schedmon record -e`"
            );
        }
        let mistake = selector.event.unknown("event", known);
        return usage(match known.len() {
            ..=FEW_EVENTS => format!("{mistake}\n{place} has only {}", known.join(", ")),
            _ => mistake.to_string(),
        });
    }
    let mut filters = selectors.iter().filter_map(|selector| selector.filter.as_ref());
    if let Some(refused @ RefusedFilter { at, fields, .. }) = error.downcast_ref()
        && let Some(filter) = filters.find(|filter| ***filter == refused.filter)
    {
        let rest = &filter[*at..];
        let word =
            rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
        let place = filter.slice(*at..at + word);
        return usage(if fields.is_empty() {
            place.mistake(refused)
        } else {
            place.unknown("field", fields)
        });
    }
    error
}
