//! Connections, and the limits on them.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::Error::InvalidCertificate;
use tower::ServiceExt;

use super::access::{ConfigFile, Peer, Policy};
use super::refusal::{Reason, Refusal};
use crate::os::{clock, descriptors};

/// Past this, a new connection closes the one whose last request is the oldest. Refusing the new
/// one instead would let idle clients lock the scrapers out.
const MAX_CONNECTIONS: usize = 256;
/// More clients of the Unix socket wait in its backlog.
const MAX_LOCAL_CONNECTIONS: usize = 32;
/// Connections leave this many descriptors to polls, scrapes, reloads and the log.
const SPARE_DESCRIPTORS: usize = 16;
/// For a handshake, for a request's head, and for a client that has stopped reading.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 32 << 10;
/// What the kernel queues for a client that does not read. It is megabytes otherwise, and is
/// charged to the daemon's cgroup.
const MAX_UNSENT_BYTES: u32 = 64 << 10;

struct Connection {
    routes: Router,
    config: ConfigFile,
    /// As it was when the client connected.
    policy: Arc<Policy>,
    asked_at: AtomicU64,
}

pub async fn run(
    listener: std::net::TcpListener,
    routes: Router,
    config: &ConfigFile,
) -> Result<()> {
    listener.set_nonblocking(true)?;
    // Accepted sockets inherit these.
    let socket = SockRef::from(&listener);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
    socket.set_tcp_user_timeout(Some(TIMEOUT))?;
    socket.listen(2 * MAX_CONNECTIONS as i32)?;
    let listener = TcpListener::from_std(listener)?;

    let other_files = descriptors::in_use() + SPARE_DESCRIPTORS;
    // The limit can be changed from outside at any time.
    let room = || descriptors::limit().saturating_sub(other_files).clamp(1, MAX_CONNECTIONS);
    let mut open: Vec<(Arc<Connection>, JoinHandle<()>)> = Vec::new();
    loop {
        let accepted = listener.accept().await;
        open.retain(|(_, task)| !task.is_finished());
        let (room, is_short) = (room(), accepted.as_ref().is_err_and(is_out_of_descriptors));
        while open.len() >= room {
            warn_if_limited(room);
            close_oldest(&mut open).await;
        }
        let Ok((stream, _)) = accepted else {
            if is_short && !open.is_empty() {
                close_oldest(&mut open).await;
            } else {
                // A lack of memory or of the machine's files passes.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            continue;
        };
        let connection = Arc::new(Connection {
            routes: routes.clone(),
            config: config.clone(),
            policy: config.policy(),
            asked_at: clock::monotonic().into(),
        });
        open.push((connection.clone(), tokio::spawn(connection.serve(stream))));
    }
}

/// Serves the Unix socket, where whoever could connect may ask.
pub async fn run_locally(listener: UnixListener, routes: Router) {
    let config = ConfigFile::default();
    let connection =
        Arc::new(Connection { routes, policy: config.policy(), config, asked_at: 0.into() });
    let mut open = JoinSet::new();
    loop {
        while open.try_join_next().is_some() {}
        if open.len() == MAX_LOCAL_CONNECTIONS {
            open.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let connection = connection.clone();
        open.spawn(async move { connection.speak_http(stream, Peer::default()).await });
    }
}

/// Returns once the socket is closed, so that a burst of clients cannot outrun the closing.
async fn close_oldest(open: &mut Vec<(Arc<Connection>, JoinHandle<()>)>) {
    Reason::Connections.count();
    open.sort_by_key(|(connection, _)| connection.asked_at.load(Relaxed));
    let (_, task) = open.remove(0);
    task.abort();
    let _ = task.await;
}

fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

fn warn_if_limited(room: usize) {
    static FIRST: Once = Once::new();
    if room < MAX_CONNECTIONS {
        FIRST.call_once(|| {
            tracing::warn!(
                "the limit of {} open files leaves room for {room} connections, so the oldest are \
                 closed; raise `ulimit -n`, or LimitNOFILE= in the unit",
                descriptors::limit()
            );
        });
    }
}

/// Anybody can fail a handshake, so only the first refused certificate is worth a warning.
fn log_failed_handshake(error: &io::Error) {
    static FIRST: Once = Once::new();
    tracing::debug!("a TLS handshake failed: {error}");
    if let Some(InvalidCertificate(_)) = error.get_ref().and_then(|cause| cause.downcast_ref()) {
        FIRST.call_once(|| {
            tracing::warn!(
                "a client was refused for its {error}. It must be X.509 v3, no CA, and signed by \
                 client_ca_file; -v logs every failed handshake"
            );
        });
    }
}

impl Connection {
    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let Some(tls) = self.policy.tls.clone() else {
            return self.speak_http(stream, Peer::default()).await;
        };
        match tokio::time::timeout(TIMEOUT, TlsAcceptor::from(tls).accept(stream)).await {
            Ok(Ok(stream)) => {
                // The handshake fails on a certificate that does not verify.
                let authenticated = stream.get_ref().1.peer_certificates().is_some();
                self.speak_http(stream, Peer { authenticated }).await;
            }
            Ok(Err(error)) => {
                Reason::Handshake.count();
                log_failed_handshake(&error);
            }
            Err(_) => Reason::Handshake.count(),
        }
    }

    async fn speak_http(&self, stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer) {
        let service =
            service_fn(|request| async move { anyhow::Ok(self.answer(request, peer).await) });
        // An error here is the client's, and hyper has answered it if it could.
        let _ = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }

    async fn answer(&self, mut request: Request<Incoming>, peer: Peer) -> Response {
        self.asked_at.store(clock::monotonic(), Relaxed);
        if !request.body().is_end_stream() {
            let reason = "no route takes a request body";
            return Refusal(StatusCode::PAYLOAD_TOO_LARGE, reason.into()).into_response();
        }
        request.extensions_mut().insert(peer);
        let Ok(mut response) = self.routes.clone().oneshot(request).await;
        let policy = self.config.policy();
        response.headers_mut().extend(policy.headers.clone());
        if !Arc::ptr_eq(&policy, &self.policy) {
            // The next request gets a new handshake, under the new certificates.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}
