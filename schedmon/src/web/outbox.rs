//! Bounds the memory of the answers that clients are still reading.
//!
//! A connection copies its answer out in small pieces, so the outbox can take an answer back from
//! clients that do not read when it needs the room.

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

pub struct Outbox {
    capacity: usize,
    /// Oldest first.
    posted: Mutex<Vec<Posted>>,
}

struct Posted {
    content: Weak<Content>,
    length: usize,
    at: Instant,
}

/// An answer. Its clones share the memory, which is freed with the last of them.
#[derive(Clone)]
pub struct Parcel {
    content: Arc<Content>,
    length: usize,
    sent: usize,
}

impl Outbox {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, posted: Mutex::default() }
    }

    /// Waits until one more answer may be posted, which takes [`GRACE`] at most.
    pub async fn make_room(&self) {
        while !self.has_room(Instant::now()) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    fn has_room(&self, now: Instant) -> bool {
        let mut posted = self.posted.lock().unwrap_or_else(PoisonError::into_inner);
        posted.retain(|answer| answer.content.strong_count() > 0);
        while posted.iter().map(|answer| answer.length).sum::<usize>() > self.capacity {
            if now - posted[0].at < GRACE {
                return false;
            }
            if let Some(content) = posted.remove(0).content.upgrade() {
                Reason::SlowReader.count();
                *content.lock().unwrap_or_else(PoisonError::into_inner) = None;
            }
        }
        true
    }

    pub fn post(&self, mut answer: Vec<u8>) -> Parcel {
        answer.shrink_to_fit();
        let (length, content) = (answer.len(), Arc::new(Mutex::new(Some(answer))));
        let posted = Posted { content: Arc::downgrade(&content), length, at: Instant::now() };
        self.posted.lock().unwrap_or_else(PoisonError::into_inner).push(posted);
        Parcel { content, length, sent: 0 }
    }
}

impl Parcel {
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

impl HttpBody for Parcel {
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
        let outbox = Outbox::new(250);
        let later = || Instant::now() + GRACE;
        let (mut old, mut middle) = (outbox.post(vec![1; 100]), outbox.post(vec![2; 100]));
        drop(outbox.post(vec![0; 1000]));
        assert!(outbox.has_room(later()));

        let before = Instant::now().checked_sub(GRACE).unwrap();
        let mut new = outbox.post(vec![3; 100]);
        assert!(!outbox.has_room(before));
        assert!(outbox.has_room(later()));
        assert!(old.next_piece().is_err());
        assert_eq!(middle.next_piece().unwrap(), vec![2; 100]);
        assert_eq!(new.next_piece().unwrap(), vec![3; 100]);
    }
}
