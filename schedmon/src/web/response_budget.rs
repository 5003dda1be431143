//! Bounds the memory of the answers that clients are still reading.
//!
//! A connection copies its answer out in small pieces, so an answer can be taken back from
//! clients that do not read when the room is needed.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};

use super::refusal::Reason;

/// No answer is taken back before it is this old.
const GRACE: Duration = Duration::from_secs(3);
const PIECE: usize = 32 << 10;

type Content = Mutex<Option<Vec<u8>>>;

pub struct ResponseBudget {
    capacity: usize,
    /// Oldest first.
    held: Mutex<Vec<Held>>,
}

struct Held {
    content: Weak<Content>,
    length: usize,
    at: Instant,
}

/// An answer. Its clones share the memory, which is freed with the last of them.
#[derive(Clone)]
pub struct SharedBody {
    content: Arc<Content>,
    length: usize,
    sent: usize,
}

impl ResponseBudget {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, held: Mutex::default() }
    }

    /// Waits until one more answer may be held, which takes [`GRACE`] at most.
    pub async fn make_room(&self) {
        while !self.has_room(Instant::now()) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    fn has_room(&self, now: Instant) -> bool {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        held.retain(|answer| answer.content.strong_count() > 0);
        while held.iter().map(|answer| answer.length).sum::<usize>() > self.capacity {
            if now - held[0].at < GRACE {
                return false;
            }
            if let Some(content) = held.remove(0).content.upgrade() {
                Reason::SlowReader.count();
                *content.lock().unwrap_or_else(PoisonError::into_inner) = None;
            }
        }
        true
    }

    pub fn hold(&self, mut answer: Vec<u8>) -> SharedBody {
        answer.shrink_to_fit();
        let (length, content) = (answer.len(), Arc::new(Mutex::new(Some(answer))));
        let held = Held { content: Arc::downgrade(&content), length, at: Instant::now() };
        self.held.lock().unwrap_or_else(PoisonError::into_inner).push(held);
        SharedBody { content, length, sent: 0 }
    }
}

impl SharedBody {
    pub fn into_body(self) -> Body {
        Body::new(self)
    }

    fn next_piece(&mut self) -> io::Result<Bytes> {
        let content = self.content.lock().unwrap_or_else(PoisonError::into_inner);
        let content = content.as_ref().ok_or(io::ErrorKind::TimedOut)?;
        let piece = &content[self.sent..self.length.min(self.sent + PIECE)];
        self.sent += piece.len();
        Ok(Bytes::copy_from_slice(piece))
    }
}

impl HttpBody for SharedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready((!self.is_end_stream()).then(|| self.next_piece().map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.sent == self.length
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact((self.length - self.sent) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_answers_are_taken_back_and_only_when_room_is_short() {
        let budget = ResponseBudget::new(250);
        let later = || Instant::now() + GRACE;
        let (mut old, mut middle) = (budget.hold(vec![1; 100]), budget.hold(vec![2; 100]));
        drop(budget.hold(vec![0; 1000]));
        assert!(budget.has_room(later()));

        let before = Instant::now().checked_sub(GRACE).unwrap();
        let mut new = budget.hold(vec![3; 100]);
        assert!(!budget.has_room(before));
        assert!(budget.has_room(later()));
        assert!(old.next_piece().is_err());
        assert_eq!(middle.next_piece().unwrap(), vec![2; 100]);
        assert_eq!(new.next_piece().unwrap(), vec![3; 100]);
    }
}
