//! The processes worth tracing are those whose memory is locked or whose file system hangs, so
//! their files are read on a thread that can be left behind.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

/// For opening a file, and for reading a process's memory.
pub const SHORT: Duration = Duration::from_secs(2);
/// For reading the symbols of a large program from a busy disk.
pub const LONG: Duration = Duration::from_secs(20);

pub struct TimedOut;

pub fn within<T: Send + 'static>(
    limit: Duration,
    read: impl FnOnce() -> Option<T> + Send + 'static,
) -> Result<Option<T>, TimedOut> {
    let (answer, answered) = mpsc::channel();
    thread::Builder::new().spawn(move || answer.send(read())).map_err(|_| TimedOut)?;
    answered.recv_timeout(limit).map_err(|_| TimedOut)
}
