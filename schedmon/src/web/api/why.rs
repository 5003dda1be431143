//! `/api/v1/why`: the answer of `schedmon why`. That command itself fetches `/api/v1/evidence`, so
//! that it can compare the daemon's past with a recording.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::Api;
use super::query::Query;
use crate::explain::why::{Answer, Evidence, MOST_WAITS};
use crate::groups::GroupId;
use crate::history::Span;
use crate::identity::{Patterns, Selection};
use crate::model::task_name;
use crate::web::refusal::Refusal;

pub fn answer(api: &Api, mut query: Query) -> Result<Answer, Refusal> {
    let (span, selection, filter) = (span(&mut query)?, selection(&mut query)?, query.groups(api)?);
    let most_waits = query.within("worst", 0..=MOST_WAITS)?;
    query.finish()?;
    let evidence = gather(api, span, &selection)?;
    if let Some(reason) = evidence.emptiness() {
        return Err(Refusal::not_found(reason));
    }
    let scope = evidence.scope(&selection).narrow(|it| filter.admits(it.id, &it.labels));
    if scope.subjects().next().is_none() {
        return Err(Refusal::not_found(scope.no_match(&[])));
    }
    let history = api.history()?;
    Ok(Answer::new(&scope, Some(&|part| history.evidence(Span::of(part)?)), most_waits)?)
}

/// Its bytes are for the same version of schedmon, and are no interface for others.
pub fn evidence(api: &Api, mut query: Query) -> Result<Vec<u8>, Refusal> {
    let (span, selection) = (span(&mut query)?, selection(&mut query)?);
    query.finish()?;
    let mut evidence = gather(api, span, &selection)?;
    let wanted: FxHashSet<_> = evidence.scope(&selection).subjects().map(|it| it.id.0).collect();
    evidence.waits.retain(|wait| wait.group.is_some_and(|group| wanted.contains(&group)));
    Ok(evidence.to_bytes()?)
}

fn span(query: &mut Query) -> Result<Span, Refusal> {
    let span = query.span()?.unwrap_or(Span::RECENT);
    let is_nearest = query.choice("edges", &[("widened", false), ("nearest", true)])?;
    Ok(if is_nearest == Some(true) { span.nearest() } else { span })
}

/// The commands' selectors, each as a list with commas.
fn selection(query: &mut Query) -> Result<Selection, Refusal> {
    let mut list = |name| -> Result<Vec<String>, Refusal> {
        Ok(query.text(name)?.iter().flat_map(|it| it.split(',')).map(String::from).collect())
    };
    let ids = |texts: Vec<String>| {
        let ids = texts.iter().map(|text| text.trim().parse()).collect::<Result<Vec<_>, _>>();
        ids.map_err(|_| Refusal::bad_request("`pids` and `tids` must be numbers, with commas"))
    };
    Selection::new(&Patterns {
        pids: &ids(list("pids")?)?,
        tids: &ids(list("tids")?)?,
        names: &list("names")?,
        cgroups: &list("cgroups")?,
        pods: &list("pods")?,
        units: &list("units")?,
        containers: &list("containers")?,
    })
    .map_err(Refusal::bad_request)
}

fn gather(api: &Api, span: Span, selection: &Selection) -> Result<Evidence, Refusal> {
    // People ask right after what they want explained, so this is fresher than the page.
    let max_age = api.max_age() / 10;
    api.monitor.snapshot(max_age)?;
    let live = live_groups(api, selection, max_age)?;
    Ok(Evidence { live, ..api.history()?.evidence(span)? })
}

/// See [`Evidence::live`].
fn live_groups(api: &Api, selection: &Selection, age: Duration) -> Result<Vec<(GroupId, u32)>> {
    let mut groups = BTreeMap::<GroupId, [u32; 2]>::new();
    if !selection.is_everybody() {
        api.monitor.threads(age, |thread, workload, _| {
            let (identity, Some(group)) = (&thread.identity, thread.group) else { return };
            let is_selected = selection.matches_id(identity.pid, identity.tid)
                && selection.matches_workload(workload)
                && selection
                    .matches_name(&task_name(&identity.process), &task_name(&identity.thread));
            groups.entry(group).or_default()[usize::from(is_selected)] += 1;
        })?;
    }
    let selected = groups.into_iter().filter(|&(_, [_, selected])| selected > 0);
    Ok(selected.map(|(group, [others, _])| (group, others)).collect())
}
