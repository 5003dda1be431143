//! How the server says no, and how often it has.

use std::fmt::{self, Display};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::metrics::Contributor;
use crate::os::descriptors::explain_shortage;

/// A status, and its reason as `{"error": "..."}`.
#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn bad_request(reason: impl Display) -> Self {
        Self(StatusCode::BAD_REQUEST, reason.to_string())
    }

    pub fn unauthorized(reason: impl Display) -> Self {
        Self(StatusCode::UNAUTHORIZED, reason.to_string())
    }

    pub fn not_found(reason: impl Display) -> Self {
        Self(StatusCode::NOT_FOUND, reason.to_string())
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        let message = format!("{error:#}");
        Self(StatusCode::INTERNAL_SERVER_ERROR, explain_shortage(&message).unwrap_or(message))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body = format!("{}\n", serde_json::json!({ "error": self.1 }));
        (self.0, [(CONTENT_TYPE, "application/json")], body).into_response()
    }
}

/// Why a client was turned away. These are counted and not logged, or anybody could fill the log.
#[derive(Clone, Copy)]
pub enum Reason {
    Credentials,
    Handshake,
    Busy,
    Connections,
    SlowReader,
}

const NAMES: [&str; 5] = ["credentials", "handshake", "busy", "connections", "slow_reader"];
static COUNTS: [AtomicU64; NAMES.len()] = [const { AtomicU64::new(0) }; _];

impl Reason {
    pub fn count(self) {
        COUNTS[self as usize].fetch_add(1, Relaxed);
    }
}

/// `schedmon_web_refusals_total`.
pub struct Refusals;

impl Contributor for Refusals {
    fn losses(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    fn encode(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "Clients that the web server turned away or cut off.";
        let mut family =
            encoder.encode_descriptor("schedmon_web_refusals", help, None, MetricType::Counter)?;
        for (name, count) in NAMES.into_iter().zip(&COUNTS) {
            let labels = [("reason", name)];
            let mut series = family.encode_family(&labels)?;
            series.encode_counter::<NoLabelSet, _, u64>(&count.load(Relaxed), None)?;
        }
        Ok(())
    }
}
