//! Who may ask for what.
//!
//! What `--web.config.file` demands, it demands on every route but the probes. The API also needs
//! the token, unless a password or a certificate has already vouched for the client. The page's
//! files need none, as they hold no data.

mod config;
mod tls;
mod token;
mod users;
mod yaml;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

pub use self::config::{ConfigFile, Policy};
pub use self::token::{Token, require_token};
use super::refusal::{Reason, Refusal};

/// What is known of a client.
#[derive(Clone, Copy, Default)]
pub struct Peer {
    /// By a certificate, and after [`enforce_config`] also by a password.
    pub authenticated: bool,
}

pub async fn enforce_config(
    State(config): State<ConfigFile>,
    Extension(peer): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let policy = config.policy();
    if policy.needs_certificate && !peer.authenticated {
        Reason::Credentials.count();
        return Err(Refusal(StatusCode::FORBIDDEN, "this needs a client certificate".into()));
    }
    if let Some(users) = &policy.users {
        if !users.admit(credentials(request.headers(), "Basic")).await? {
            let refusal = Refusal::unauthorized("this needs a valid user and password");
            return Ok(challenge("Basic", refusal));
        }
        request.extensions_mut().insert(Peer { authenticated: true });
    }
    Ok(next.run(request).await)
}

fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then_some(credentials.trim())
}

fn challenge(scheme: &str, body: impl IntoResponse) -> Response {
    Reason::Credentials.count();
    let header = [(WWW_AUTHENTICATE, format!("{scheme} realm=\"schedmon\""))];
    (StatusCode::UNAUTHORIZED, header, body).into_response()
}

/// As in the exporter toolkit, `null` is a value that was not given.
fn or_default<'de, D: serde::Deserializer<'de>, T: serde::Deserialize<'de> + Default>(
    value: D,
) -> Result<T, D::Error> {
    serde::Deserialize::deserialize(value).map(Option::unwrap_or_default)
}
