//! The daemon's HTTP side.
//!
//! `server` accepts connections, `access` decides who may ask for what, and `scrape`, `api` and
//! `page` answer. One thread serves the sockets. Slow work waits in a `serial_queue`, and large
//! answers count against a `response_budget`, so no crowd of clients costs much more than one.

mod access;
mod api;
mod client;
mod page;
mod refusal;
mod response_budget;
mod scrape;
mod serial_queue;
mod server;
mod socket;

use std::io::{self, IsTerminal, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Router, middleware};
use tokio::signal::unix::{SignalKind, signal};

pub use self::access::{ConfigFile, Token};
pub use self::client::{Client, DEFAULT_SOCKET};
use self::refusal::{Refusal, Refusals};
use self::serial_queue::SerialQueue;
pub use self::socket::Socket;
use crate::groups::Monitor;
use crate::groups::slow::SlowWaits;
use crate::history::{self, Feed};
use crate::metrics::Exposition;
use crate::recorder::FlightRecorder;

pub struct Options {
    pub listener: TcpListener,
    pub config: ConfigFile,
    /// `None` turns the page and the API off, but for the socket.
    pub ui: Option<Ui>,
    pub socket: Option<Socket>,
    pub history: history::Options,
}

pub struct Ui {
    pub token: Token,
}

/// Serves until SIGTERM or SIGINT.
pub fn serve(
    options: Options,
    monitor: Arc<Monitor>,
    slow: Arc<SlowWaits>,
    mut exposition: Exposition,
) -> Result<()> {
    let Options { listener, config, ui, socket, history } = options;
    crate::os::memory::unmap_large_blocks();
    let config = config.watch()?;
    exposition.contributors.push(Arc::new(Refusals));
    let can_be_asked = ui.is_some() || socket.is_some() || history.state_dir.is_some();
    let feed = can_be_asked.then(|| Feed::start(&history, monitor.clone(), slow.clone()));
    let feed = feed.transpose()?;
    let contributors = exposition.contributors.clone();
    let recorder = feed.as_ref().filter(|feed| feed.keeps_sums);
    let recorder = recorder.map(|feed| FlightRecorder::start(monitor.clone(), &slow, feed));
    let recorder = recorder.transpose()?;
    let api =
        feed.clone().map(|feed| api::routes(monitor.clone(), slow, feed, recorder, contributors));
    let unknown = async || Refusal::not_found("there is no such route");
    let local_routes = Router::new().nest("/api/v1", api.clone().unwrap_or_default());
    let mut routes = Router::new().route("/metrics", scrape::route(monitor.clone(), exposition));
    if let Some((ui, api)) = ui.as_ref().zip(api) {
        let gate = middleware::from_fn_with_state(ui.token.clone(), access::require_token);
        routes = routes.merge(page::routes()).nest("/api/v1", api.route_layer(gate));
    } else {
        let off = async || Refusal::not_found("--web.disable-ui is set; only /metrics is served");
        routes = routes.route("/", get(off));
    }
    let routes = routes
        .fallback(unknown)
        .layer(middleware::from_fn_with_state(config.clone(), access::enforce_config))
        // A layer covers only the routes before it.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready).with_state((monitor, SerialQueue::default())));

    // One blocking thread for each queue.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        .build()?;
    let outcome = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        if let Some(socket) = &socket {
            let listener = tokio::net::UnixListener::from_std(socket.listener.try_clone()?)?;
            tokio::spawn(server::run_locally(listener, local_routes.fallback(unknown)));
        }
        announce(listener.local_addr()?, &config, ui.as_ref());
        tokio::select! {
            outcome = server::run(listener, routes, &config) => outcome,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    });
    runtime.shutdown_background();
    drop(socket);
    feed.inspect(|feed| feed.finish());
    outcome
}

fn announce(mut address: SocketAddr, config: &ConfigFile, ui: Option<&Ui>) {
    let policy = config.policy();
    let scheme = if policy.tls.is_some() { "https" } else { "http" };
    tracing::info!("serving {scheme}://{address}/metrics");
    let Some(Ui { token, .. }) = ui else { return };
    if address.ip().is_unspecified() {
        let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
        address.set_ip(if address.is_ipv4() { v4 } else { v6 });
    }
    let page = format!("{scheme}://{address}/");
    match token.if_random().filter(|_| !policy.always_authenticates()) {
        None => tracing::info!("the page is at {page}"),
        // A terminal has a reader. Anything else is a log.
        Some(token) if io::stderr().is_terminal() => {
            let _ = writeln!(io::stderr(), "\n  Open {page}?token={token}\n");
        }
        Some(_) => tracing::info!(
            "the page and the API are locked; give --web.token-file, or start on a terminal"
        ),
    }
}

/// The daemon attaches before it serves, so it is ready for as long as its polls succeed.
async fn ready(
    State((monitor, queue)): State<(Arc<Monitor>, SerialQueue)>,
) -> (StatusCode, &'static str) {
    match queue.run(move || Ok(monitor.snapshot(Duration::from_secs(30))?)).await {
        Ok(_) => (StatusCode::OK, "ready\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "polls are failing; see the log\n"),
    }
}
