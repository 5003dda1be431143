//! `/metrics`: negotiates the format and the compression, and polls afresh.

use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use anyhow::Result;
use axum::extract::State;
use axum::http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, VARY};
use axum::http::{HeaderMap, HeaderName};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get};
use flate2::Compression;
use flate2::write::GzEncoder;
use tokio::sync::OnceCell;

use super::refusal::Refusal;
use super::response_budget::{ResponseBudget, SharedBody};
use super::serial_queue::SerialQueue;
use crate::groups::Monitor;
use crate::metrics::{Exposition, Format};

const RESPONSE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Form {
    format: Format,
    gzip: bool,
}

/// The scrapes that have not begun. All who ask for a form meanwhile share one, so a crowd costs
/// little more than one scraper, and nobody gets numbers from before the request.
type Pending = Vec<(Form, Weak<OnceCell<SharedBody>>)>;

struct Scrapes {
    monitor: Arc<Monitor>,
    exposition: Exposition,
    pending: Mutex<Pending>,
    queue: SerialQueue,
    budget: ResponseBudget,
}

pub fn route(monitor: Arc<Monitor>, exposition: Exposition) -> MethodRouter {
    let (pending, queue, budget) =
        (Mutex::default(), SerialQueue::default(), ResponseBudget::new(RESPONSE_BYTES));
    get(answer).with_state(Arc::new(Scrapes { monitor, exposition, pending, queue, budget }))
}

async fn answer(
    State(scrapes): State<Arc<Scrapes>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    let form = negotiate(&headers);
    let shared = scrapes.join(form);
    let body = shared.get_or_try_init(|| scrapes.take(form)).await?.clone();
    let headers = [(CONTENT_TYPE, form.format.content_type()), (VARY, "Accept, Accept-Encoding")];
    Ok((headers, form.gzip.then_some([(CONTENT_ENCODING, "gzip")]), body.into_body()))
}

impl Scrapes {
    fn join(&self, form: Form) -> Arc<OnceCell<SharedBody>> {
        let mut pending = self.pending();
        let known = pending.extract_if(.., |(known, _)| *known == form).next();
        let shared = known.and_then(|(_, shared)| shared.upgrade()).unwrap_or_default();
        pending.push((form, Arc::downgrade(&shared)));
        shared
    }

    async fn take(self: Arc<Self>, form: Form) -> Result<SharedBody, Refusal> {
        let permit = self.queue.enter().await?;
        self.budget.make_room().await;
        self.pending().retain(|(known, _)| *known != form);
        permit.run(move || Ok(self.budget.hold(self.encode(form)?))).await
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn encode(&self, form: Form) -> Result<Vec<u8>> {
        let body = self
            .exposition
            .encode(self.monitor.snapshot_for_scrape(Duration::ZERO)?, form.format)?;
        if !form.gzip {
            return Ok(body);
        }
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(&body)?;
        Ok(packer.finish()?)
    }
}

fn negotiate(headers: &HeaderMap) -> Form {
    let format = preferred(headers, &ACCEPT, |value, parameters| match value {
        "application/vnd.google.protobuf" if parameters.contains("delimited") => {
            Some(Format::Protobuf)
        }
        "application/openmetrics-text" => Some(Format::OpenMetrics),
        "text/plain" | "text/*" | "*/*" => Some(Format::Text),
        _ => None,
    });
    let gzip = preferred(headers, &ACCEPT_ENCODING, |value, _| match value {
        "gzip" => Some(true),
        "identity" => Some(false),
        _ => None,
    });
    Form { format: format.unwrap_or(Format::Text), gzip: gzip.unwrap_or(false) }
}

/// The first choice with the highest `q` among those that `known` takes.
fn preferred<T>(
    headers: &HeaderMap,
    name: &HeaderName,
    known: impl Fn(&str, &str) -> Option<T>,
) -> Option<T> {
    let mut best = (0.0, None);
    for choice in headers
        .get_all(name)
        .iter()
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split(','))
    {
        let choice = choice.to_ascii_lowercase();
        let (value, parameters) = choice.split_once(';').unwrap_or((&choice, ""));
        let quality = parameters
            .split(';')
            .find_map(|parameter| parameter.trim().strip_prefix("q=")?.parse().ok());
        let quality: f32 = quality.unwrap_or(1.0);
        if let Some(found) = known(value.trim(), parameters).filter(|_| quality > best.0) {
            best = (quality, Some(found));
        }
    }
    best.1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn form(accept: &str, encoding: &str) -> (Format, bool) {
        let headers =
            [(ACCEPT, accept.parse().unwrap()), (ACCEPT_ENCODING, encoding.parse().unwrap())];
        let Form { format, gzip } = negotiate(&HeaderMap::from_iter(headers));
        (format, gzip)
    }

    #[test]
    fn the_highest_quality_that_is_known_wins() {
        let protobuf = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited";
        let open = "application/openmetrics-text;version=1.0.0";
        assert_eq!(
            form(&format!("{open};q=0.5,{protobuf};q=0.6,*/*;q=0.1"), "gzip"),
            (Format::Protobuf, true)
        );
        assert_eq!(
            form(&format!("{open}, text/plain;q=0.5"), "br, GZIP;q=0.1"),
            (Format::OpenMetrics, true)
        );
        assert_eq!(form(&format!("{open};q=0,text/html"), "gzip;q=0"), (Format::Text, false));
        assert_eq!(form("", ""), (Format::Text, false));
    }
}
