//! `/api/v1/changes`: what differs between a span and a baseline, which is another span, other
//! workloads, or both.

use serde::Serialize;

use super::Api;
use super::query::{Key, Page, Query};
use super::search::Search;
use crate::explain::Subject;
use crate::explain::changes::{Change, Comparison, Profile, compare, compare_workloads};
use crate::history::{Coverage, Span};
use crate::web::refusal::Refusal;

#[derive(Serialize)]
pub struct Changes {
    text: String,
    #[serde(flatten)]
    page: Page<Change>,
    #[serde(flatten)]
    coverage: Coverage,
    baseline: Coverage,
}

pub fn answer(api: &Api, mut query: Query) -> Result<Changes, Refusal> {
    let (filter, span) = (query.groups(api)?, query.span()?.unwrap_or(Span::RECENT));
    let earlier = query.between("baseline_from", "baseline_to")?;
    let others = query.text("baseline_search")?.map(|words| Search::new(&words));
    let mut pager = query.finish_paged(true)?;
    if earlier.is_none() && others.is_none() {
        return Err(Refusal::bad_request(
            "give `baseline_from` and `baseline_to` to compare with another time, or \
             `baseline_search` to compare with other workloads",
        ));
    }
    let history = api.history()?;
    let is_selected = |subject: &Subject| filter.admits(subject.id, &subject.labels);
    let profile = |span: Span, is_selected: &dyn Fn(&Subject) -> bool| {
        let past = history.past(span.nearest())?;
        anyhow::Ok((past.coverage, Profile::of(&past.window, is_selected)))
    };
    let (coverage, after) = profile(span, &is_selected)?;
    let (baseline, before) = profile(earlier.unwrap_or(span), &|subject| match &others {
        // A canary is not one of its own siblings.
        Some(others) => {
            others.finds_labels(&subject.labels) && (earlier.is_some() || !is_selected(subject))
        }
        None => is_selected(subject),
    })?;
    let Comparison { text, changes } = if others.is_some() {
        compare_workloads(&before, &after)
    } else {
        compare(&before, &after)
    };
    for (rank, change) in (0..).zip(changes) {
        pager.offer(Key::Number(f64::from(rank)), 0, change);
    }
    Ok(Changes { text, page: pager.page(api.monitor.latest().at, |it| it), coverage, baseline })
}
