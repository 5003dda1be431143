//! `/api/v1/findings`: the groups that are in trouble or cause it, in the order of their ranks.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Api;
use super::query::{Key, Page, Query};
use crate::explain::{self, Finding, Kind};
use crate::groups::{GroupId, Named};
use crate::history::{Coverage, Past};
use crate::model::Moment;
use crate::web::refusal::Refusal;

#[derive(Serialize)]
pub struct Findings {
    #[serde(flatten)]
    page: Page<Troubled>,
    #[serde(flatten)]
    coverage: Coverage,
    /// How many there are of each kind, whichever kind is asked for.
    kinds: BTreeMap<Kind, usize>,
}

#[derive(Serialize)]
struct Troubled {
    id: GroupId,
    #[serde(flatten)]
    named: Named,
    finding: Finding,
    seconds: f64,
    ended: Option<Moment>,
}

pub fn answer(api: &Api, mut query: Query) -> Result<Findings, Refusal> {
    let (filter, span, kind) = (query.groups(api)?, query.span()?, query.finding()?);
    let mut pager = query.finish_paged(true)?;
    let Past { coverage, window } = api.past(span)?;
    let mut kinds = BTreeMap::new();
    for (subject, finding) in window.subjects.iter().zip(explain::findings(&window)) {
        if let Some(rank) = finding.rank.filter(|_| filter.admits(subject.id, &subject.labels)) {
            *kinds.entry(finding.kind).or_default() += 1;
            if kind.is_none_or(|kind| kind == finding.kind) {
                pager.offer(Key::Number(rank.into()), subject.id.0, (subject, finding));
            }
        }
    }
    let page = pager.page(api.monitor.latest().at, |(subject, finding)| Troubled {
        id: subject.id,
        named: Named::new(&subject.labels),
        finding,
        seconds: if span.is_some() { coverage.seconds } else { subject.span() },
        ended: subject.ended,
    });
    Ok(Findings { page, coverage, kinds })
}
