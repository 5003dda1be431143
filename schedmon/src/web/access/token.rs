//! The token that opens the page and the API: in a header, or in a cookie that a URL sets.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use axum::Extension;
use axum::extract::{Query, Request, State};
use axum::http::header::{CACHE_CONTROL, COOKIE, HOST, SET_COOKIE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use subtle::ConstantTimeEq;

use super::{Peer, challenge, credentials, read_text};
use crate::web::page;
use crate::web::refusal::Refusal;

/// Nothing slows a guesser down, so a token must be too long to guess. A cookie holds the longest.
const LENGTHS: std::ops::RangeInclusive<usize> = 16..=2048;

/// It has no `Debug` and no `Display`, so that it cannot slip into a log.
#[derive(Clone)]
pub struct Token {
    secret: Arc<str>,
    random: bool,
}

impl Token {
    pub fn random() -> Result<Self> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes).map_err(|error| anyhow!("no randomness: {error}"))?;
        Ok(Self { secret: BASE64_URL_SAFE_NO_PAD.encode(bytes).into(), random: true })
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let secret = text.trim();
        ensure!(
            secret.bytes().all(|byte| byte.is_ascii_graphic()),
            "a token is one line of ASCII with no spaces"
        );
        let (length, least, most) = (secret.len(), LENGTHS.start(), LENGTHS.end());
        ensure!(LENGTHS.contains(&length), "it has {length} characters, not {least} to {most}");
        Ok(Self { secret: secret.into(), random: false })
    }

    /// The secret, when nobody could know it otherwise.
    pub fn if_random(&self) -> Option<&str> {
        self.random.then_some(&self.secret)
    }

    fn is(&self, guess: impl AsRef<[u8]>) -> bool {
        self.secret.as_bytes().ct_eq(guess.as_ref()).into()
    }

    fn is_in(&self, headers: &HeaderMap) -> bool {
        if let Some(bearer) = credentials(headers, "Bearer") {
            return self.is(bearer);
        }
        let mut lines =
            headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let name = cookie_name(headers);
        lines.any(|line| {
            let cookies = line.split(';').filter_map(|cookie| cookie.trim().split_once('='));
            cookies.filter(|(key, _)| *key == name).any(|(_, value)| {
                BASE64_URL_SAFE_NO_PAD.decode(value).is_ok_and(|value| self.is(value))
            })
        })
    }

    /// Trades the token in the URL for a cookie, and takes it out of the address bar.
    fn log_in(&self, headers: &HeaderMap, peer: Peer) -> Response {
        let (name, value) = (cookie_name(headers), BASE64_URL_SAFE_NO_PAD.encode(&*self.secret));
        let secure = if peer.tls { "; Secure" } else { "" };
        let cookie = format!("{name}={value}; HttpOnly; SameSite=Lax{secure}");
        let headers = [(SET_COOKIE, cookie.as_str()), (CACHE_CONTROL, "no-store")];
        (headers, Redirect::to("./")).into_response()
    }
}

pub async fn require_token(
    State(token): State<Token>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let (headers, is_page) = (request.headers(), request.uri().path() == "/");
    if is_page && token_in(request.uri()).is_some_and(|guess| token.is(guess)) {
        return token.log_in(headers, peer);
    }
    if peer.authenticated || token.is_in(headers) {
        return next.run(request).await;
    }
    if is_page {
        return challenge("Bearer", page::locked());
    }
    challenge("Bearer", Refusal::unauthorized("this needs `Authorization: Bearer TOKEN`"))
}

fn token_in(uri: &Uri) -> Option<String> {
    let Query(query) = Query::<HashMap<String, String>>::try_from_uri(uri).ok()?;
    // A `+` that was pasted into a URL arrives as a space.
    Some(query.get("token")?.replace(' ', "+"))
}

/// Browsers share a host's cookies among its ports, and each forwarded port may be another daemon.
fn cookie_name(headers: &HeaderMap) -> String {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    format!("schedmon-{}", host.and_then(|host| host.port_u16()).unwrap_or_default())
}
