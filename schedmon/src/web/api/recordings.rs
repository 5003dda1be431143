//! `/api/v1/recordings/ID`: a flight recording, as a file.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::Uri;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::IntoResponse;

use super::Api;
use super::query::Query;
use crate::history::Span;
use crate::recorder::Saved;
use crate::reports::analyze;
use crate::web::refusal::Refusal;

#[derive(Clone, Copy)]
enum Format {
    Perf,
    Perfetto,
}

pub async fn answer(
    State(api): State<Arc<Api>>,
    Path(id): Path<String>,
    uri: Uri,
) -> Result<impl IntoResponse, Refusal> {
    let id: u64 = id.parse().map_err(|_| {
        Refusal::bad_request("a recording's id is the number in a wait's `recording`")
    })?;
    let mut query = Query::of(&uri)?;
    let format =
        query.choice("format", &[("perf", Format::Perf), ("perfetto", Format::Perfetto)])?;
    let (format, span) = (format.unwrap_or(Format::Perf), query.span()?);
    query.finish()?;
    let permit = api.queue.enter().await?;
    api.budget.make_room().await;
    let body = permit.run(move || Ok(api.budget.hold(file(&api, id, format, span)?))).await?;
    let (media_type, extension) = match format {
        Format::Perf => ("application/octet-stream", "data"),
        Format::Perfetto => ("application/json", "json"),
    };
    let headers = [
        (CONTENT_TYPE, media_type.into()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"schedmon-{id}.{extension}\"")),
        (X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (CACHE_CONTROL, "no-store".into()),
    ];
    Ok((headers, body.into_body()))
}

fn file(api: &Api, id: u64, format: Format, span: Option<Span>) -> Result<Vec<u8>, Refusal> {
    let history = api.history()?;
    let gone = || {
        Refusal::not_found(format!(
            "there is no recording {id}; it may have made room for that of a worse stall"
        ))
    };
    let mut saved = Saved::find(history, id)?.ok_or_else(gone)?;
    match format {
        Format::Perf => Ok(saved.into_perf_data(history, span)?),
        Format::Perfetto => {
            let mut json = Vec::new();
            analyze::export(&mut saved.source, &mut json)?;
            Ok(json)
        }
    }
}
