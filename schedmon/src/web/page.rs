//! The page's files, from inside the binary.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::IntoResponse;
use axum::routing::get;

/// The browser loads nothing from elsewhere, and runs no script that a task's name brought in.
const POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! files {
    ($($name:literal),+ $(,)?) => {
        [$((concat!("/", $name), include_str!(concat!("page/", $name)))),+]
    };
}

pub fn routes() -> Router {
    let files = files![
        "api.js",
        "chain.js",
        "changes.js",
        "cpus.js",
        "dom.js",
        "episodes.js",
        "findings.js",
        "format.js",
        "histogram.js",
        "machine.js",
        "main.js",
        "parts.js",
        "picker.js",
        "place.js",
        "plot.js",
        "span.js",
        "style.css",
        "summary.js",
        "table.js",
        "threads.js",
        "time-plot.js",
        "timebar.js",
        "timeline.js",
        "token.js",
        "uplot/uPlot.iife.min.js",
        "uplot/uPlot.min.css",
        "waits.js",
        "workload.js",
    ];
    let files = files.into_iter().chain([("/", include_str!("page/index.html"))]);
    files.fold(Router::new(), |routes, (path, text)| {
        routes.route(path, get(async move || file(path, text)))
    })
}

fn file(path: &str, text: &'static str) -> impl IntoResponse + use<> {
    let kind = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // A printed address holds the token, and must reach neither a `Referer` nor a cache.
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, text)
}
