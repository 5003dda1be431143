//! Slow work, one piece at a time, off the thread that serves the sockets.
//!
//! Scrapes, the API, passwords and the readiness probe have a queue each, so a crowd in one does
//! not hold up the others.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::refusal::{Reason, Refusal};

/// How long a request may wait for its turn.
const MAX_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct SerialQueue(Arc<Mutex<()>>);

pub struct Permit(OwnedMutexGuard<()>);

impl SerialQueue {
    pub async fn enter(&self) -> Result<Permit, Refusal> {
        let permit = tokio::time::timeout(MAX_WAIT, self.0.clone().lock_owned()).await;
        permit.map(Permit).map_err(|_| {
            Reason::Busy.count();
            let reason = "too many requests are ahead of this one; try again later";
            Refusal(StatusCode::TOO_MANY_REQUESTS, reason.into())
        })
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.enter().await?.run(work).await
    }
}

impl Permit {
    /// The permit is held for as long as the work takes, even when the client has hung up.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let task = tokio::task::spawn_blocking(move || {
            let _permit = self.0;
            work()
        });
        task.await.map_err(anyhow::Error::from)?
    }
}
