//! The token that opens the API.
//!
//! It is only ever taken from a header. A browser adds cookies to requests by itself, also to those
//! for other ports of the host, so the daemon sets none and reads none.

use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::{Result, anyhow, ensure};
use axum::Extension;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use subtle::ConstantTimeEq;

use super::{Peer, challenge, credentials};
use crate::os::settings_file;
use crate::web::refusal::Refusal;

/// Nothing slows a guesser down, so a token must be too long to guess.
const LENGTHS: std::ops::RangeInclusive<usize> = 16..=2048;
/// The page sends the token here, which leaves `Authorization` to the password of a proxy.
const PAGE_HEADER: &str = "schedmon-token";

/// Clones share the secret. It has no `Debug` and no `Display`, so that it cannot slip into a
/// log.
#[derive(Clone)]
pub struct Token {
    secret: Arc<RwLock<String>>,
    random: bool,
}

impl Token {
    pub fn random() -> Result<Self> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes).map_err(|error| anyhow!("no randomness: {error}"))?;
        Ok(Self { secret: Arc::new(BASE64_URL_SAFE_NO_PAD.encode(bytes).into()), random: true })
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = settings_file::read(path)?;
        let secret = text.trim();
        ensure!(
            secret.bytes().all(|byte| byte.is_ascii_graphic()),
            "a token is one line of ASCII with no spaces"
        );
        let (length, least, most) = (secret.len(), LENGTHS.start(), LENGTHS.end());
        ensure!(LENGTHS.contains(&length), "it has {length} characters, not {least} to {most}");
        Ok(Self { secret: Arc::new(RwLock::new(secret.into())), random: false })
    }

    /// The secret, when nobody could know it otherwise.
    pub fn if_random(&self) -> Option<String> {
        self.random.then(|| self.secret())
    }

    /// From now on only the other's secret is accepted.
    pub fn replace(&self, other: &Self) {
        let secret = other.secret();
        *self.secret.write().unwrap_or_else(PoisonError::into_inner) = secret;
    }

    fn secret(&self) -> String {
        self.secret.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn is_in(&self, headers: &HeaderMap) -> bool {
        let from_page = headers.get(PAGE_HEADER).and_then(|value| value.to_str().ok());
        let mut given = credentials(headers, "Bearer").into_iter().chain(from_page);
        given.any(|guess| self.secret().as_bytes().ct_eq(guess.as_bytes()).into())
    }
}

pub async fn require_token(
    State(token): State<Token>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    if peer.authenticated || token.is_in(request.headers()) {
        return next.run(request).await;
    }
    challenge("Bearer", Refusal::unauthorized("this needs `Authorization: Bearer TOKEN`"))
}
