//! `/api/v1/findings`: the groups that are in trouble or cause it, in the order of their ranks.

use serde::Serialize;

use super::Api;
use super::json::seconds;
use super::query::{Key, Page, Query};
use crate::explain::{self, Finding};
use crate::groups::{GroupId, Named};
use crate::web::refusal::Refusal;

#[derive(Serialize)]
pub struct Findings {
    #[serde(flatten)]
    page: Page<Troubled>,
    /// How long a time was looked at, which a page with no items must say too.
    seconds: f64,
}

#[derive(Serialize)]
struct Troubled {
    id: GroupId,
    #[serde(flatten)]
    named: Named,
    finding: Finding,
    seconds: f64,
}

pub fn answer(api: &Api, mut query: Query) -> Result<Findings, Refusal> {
    let (filter, length) = (query.groups(api)?, query.window()?);
    let mut pager = query.finish_paged(true)?;
    let (span, window) = api.window(length)?;
    for (subject, finding) in window.subjects.iter().zip(explain::findings(&window)) {
        if let Some(rank) = finding.rank.filter(|_| filter.admits(subject.id, &subject.labels)) {
            pager.offer(Key::Number(rank.into()), subject.id.0, (subject, finding));
        }
    }
    let page = pager.page(span.end, |(subject, finding)| Troubled {
        id: subject.id,
        named: Named::new(&subject.labels),
        finding,
        seconds: subject.span(),
    });
    Ok(Findings { page, seconds: seconds(span.end - span.start) })
}
