//! Tells a sleep for lack of work from one that held a thread up.
//!
//! It follows the rules of direction that chains have, and has the stacks to go by as well. Where
//! they leave a doubt the wait is kept, as hiding a real one is the worse mistake.

use std::num::NonZeroUsize;

use lru::LruCache;
use schedmon_common::wakeup::WakeKind;
use schedmon_common::{Reason, State, ThreadId};

use super::assembler::TracedWait;
use crate::model::Frame;

const MOST_SERVERS: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

/// Parts of the names of functions that take a lock, in libc, Rust, Abseil, the JVM, Python and
/// PostgreSQL. Many of those sleep on a condition, so they count wherever they are in a stack.
const LOCKING: [&str; 16] = [
    "lll_lock_wait",
    "mutex_lock",
    "mutex_cond_lock",
    "mutex_timedlock",
    "mutex_clocklock",
    "rwlock",
    "_contended",
    "lock_slow",
    "LockSlow",
    "ObjectMonitor::enter",
    "Synchronizer.acquire",
    "Lock.lock",
    "take_gil",
    "PyEval_RestoreThread",
    "LockAcquire",
    "ProcSleep",
];
/// The same for those that wait on a futex until there is work, or until a thread ends.
const RESTING: [&str; 11] = [
    "cond_wait",
    "cond_timedwait",
    "cond_clockwait",
    "Condvar",
    "park",
    "notesleep",
    "notetsleep",
    "sem_wait",
    "sem_timedwait",
    "sem_clockwait",
    "join",
];
/// In the kernel, a thread waits in these for room to write, or for a peer to answer its call.
const SENDING: [&str; 5] = ["sendmsg", "pipe_write", "splice_write", "wait_memory", "connect"];
/// And in these for a person, or for news of a file.
const WATCHING: [&str; 4] = ["tty_read", "notify_read", "devkmsg_read", "fuse_dev_read"];

pub struct IdleWaits {
    /// The threads that a request has woken.
    servers: LruCache<ThreadId, ()>,
}

impl Default for IdleWaits {
    fn default() -> Self {
        Self { servers: LruCache::new(MOST_SERVERS) }
    }
}

fn has(stack: &[Frame], parts: &[&str]) -> bool {
    stack.iter().any(|frame| parts.iter().any(|part| frame.name().contains(part)))
}

impl IdleWaits {
    pub fn is_idle(&mut self, traced: &TracedWait) -> bool {
        let TracedWait { wait, key: (thread, _), is_serving, .. } = traced;
        let (kernel, user) = (&wait.stacks.kernel, &wait.stacks.user);
        if wait.state != State::Sleeping {
            return wait.state == State::Other;
        }
        let waker = wait.waker.as_ref().map_or(&[][..], |waker| &waker.stacks.kernel);
        let by_task = wait.waker.as_ref().is_some_and(|waker| waker.task().is_some());
        let is_known = by_task || has(waker, &["tcp_rcv_established"]);
        let direction = if is_known { traced.direction } else { WakeKind::Unknown };
        if direction == WakeKind::Request {
            self.servers.put(*thread, ());
        }
        match wait.reason.unwrap_or_default() {
            Reason::Sync | Reason::Fault | Reason::Memory | Reason::Lock => false,
            Reason::File => has(kernel, &WATCHING),
            _ if has(user, &LOCKING) || has(kernel, &SENDING) => false,
            Reason::Futex => has(user, &RESTING),
            Reason::Socket => *is_serving,
            Reason::Poll => match direction {
                WakeKind::Reply => false,
                // PostgreSQL's back ends wait for each other's signals, and its helpers for work.
                WakeKind::Signal => !self.servers.contains(thread),
                // A datagram may be a reply, and so may the end of a handshake.
                _ => !has(waker, &["udp", "tcp_finish_connect"]),
            },
            Reason::Timer | Reason::Pipe | Reason::Child | Reason::Other => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Moment, Stacks, Task, Wait, Waker, WakerContext};

    fn frames(functions: &str) -> Vec<Frame> {
        functions.split(' ').map(|name| Frame::new(1, Some((name.into(), 0)), None)).collect()
    }

    fn sleep(reason: Reason, user: &str) -> TracedWait {
        let task = Task { tid: 1, pid: None, name: String::new() };
        let mut wait = Wait::new(task, State::Sleeping, Moment::default(), 1);
        (wait.reason, wait.stacks.user) = (Some(reason), frames(user));
        let (key, direction) = ((ThreadId(1), 0), WakeKind::Unknown);
        TracedWait { wait, key, lacks_stack: false, direction, is_serving: false }
    }

    #[test]
    fn a_futex_is_idle_only_where_the_stack_shows_a_rest_and_no_lock() {
        let stacks = [
            "pthread_cond_wait worker",
            "pthread_cond_wait PlatformEvent::park ObjectMonitor::enter",
            "sem_wait PGSemaphoreLock LWLockAcquire",
            "syscall main",
        ];
        let found = stacks.map(|it| IdleWaits::default().is_idle(&sleep(Reason::Futex, it)));
        assert_eq!(found, [true, false, false, false]);
    }

    #[test]
    fn a_poll_is_judged_by_what_ended_it() {
        let mut idle = IdleWaits::default();
        let mut ended_by = |direction, softirq: Option<&str>| {
            let mut traced = TracedWait { direction, ..sleep(Reason::Poll, "main") };
            let (context, kernel) = match softirq {
                Some(function) => (WakerContext::Softirq { handler: None }, frames(function)),
                None => (WakerContext::Task(traced.wait.task.clone()), Vec::new()),
            };
            let stacks = Stacks { kernel, user: Vec::new() };
            traced.wait.waker = Some(Waker { context, cpu: 0, stacks });
            idle.is_idle(&traced)
        };
        assert!(!ended_by(WakeKind::Reply, Some("tcp_rcv_established")));
        // The last packet on that CPU has nothing to do with a timer.
        assert!(ended_by(WakeKind::Reply, Some("run_timer_softirq")));
        assert!(ended_by(WakeKind::Signal, None) && ended_by(WakeKind::Request, None));
        assert!(!ended_by(WakeKind::Signal, None));
    }
}
