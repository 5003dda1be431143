//! The daemon's HTTP side.

mod scrape;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::signal::unix::{SignalKind, signal};

use crate::groups::Monitor;
use crate::metrics::Exposition;

/// Serves until SIGTERM or SIGINT.
pub fn serve(
    listener: std::net::TcpListener,
    monitor: Arc<Monitor>,
    exposition: Exposition,
) -> Result<()> {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready).with_state(monitor.clone()))
        .route("/metrics", scrape::route(monitor, exposition));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        .build()?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        listener.set_nonblocking(true)?;
        tracing::info!("serving http://{}/metrics", listener.local_addr()?);
        tokio::select! {
            outcome = axum::serve(tokio::net::TcpListener::from_std(listener)?, routes) => Ok(outcome?),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    });
    runtime.shutdown_background();
    outcome
}

/// The daemon attaches before it serves, so it is ready for as long as its polls succeed.
async fn ready(State(monitor): State<Arc<Monitor>>) -> (StatusCode, &'static str) {
    match tokio::task::spawn_blocking(move || monitor.snapshot(Duration::from_secs(30))).await {
        Ok(Ok(_)) => (StatusCode::OK, "ready\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "polls are failing; see the log\n"),
    }
}
