//! The critical path of a command: the intervals that its end had to wait for.
//!
//! This is another walk than a chain's. It goes backwards from the end, jumps to the waker and
//! never returns to the waiter, as what the waiter did meanwhile would have waited anyway.

use rustc_hash::{FxHashMap, FxHashSet};
use schedmon_common::log::Flag;
use schedmon_common::{Nanos, Pid, Reason, State, ThreadId};

use super::path::link;
use super::turns::{Span, Turn, Turns};
use crate::model::Link;
use crate::schedule::timeline::Timeline;

pub struct CriticalPath {
    /// Oldest first. While the path stays in one thread, each state and reason has one segment.
    pub segments: Vec<Link>,
    /// It is false when the path leaves the timeline before it reaches the command's start.
    pub is_whole: bool,
}

/// `pid` is the command's first process, and `executed` is when it ran its program, if that is known.
pub fn critical_path(timeline: &Timeline, pid: Pid, executed: Option<Nanos>) -> CriticalPath {
    let is_first = |thread: &ThreadId| {
        let named = timeline.threads.get(thread).map(|name| name.task.pid.unwrap_or(name.task.tid));
        named.unwrap_or(thread.first_tid()) == pid
    };
    let (mut last, mut children) = (None::<(Turn, Nanos)>, FxHashMap::<_, Vec<_>>::default());
    let mut inside = FxHashSet::default();
    for (cpu, records) in timeline.cpus.iter().enumerate() {
        let mut switches = records.iter().filter(|it| !it.has(Flag::Migration)).peekable();
        while let Some(&record) = switches.next() {
            let (turn, end) =
                (Turn { cpu, record }, switches.peek().map_or(record.time(), |it| it.time()));
            if let Some(fork) = turn.fork() {
                children.entry(fork.waker).or_default().push(record.incoming());
            }
            if is_first(&record.incoming()) {
                inside.insert(record.incoming());
                last = last.filter(|&(_, latest)| latest > end).or(Some((turn, end)));
            }
        }
    }
    let mut parents: Vec<_> = inside.iter().copied().collect();
    while let Some(parent) = parents.pop() {
        let children = children.remove(&parent).into_iter().flatten();
        parents.extend(children.filter(|&child| inside.insert(child)));
    }
    let mut segments = Segments::default();
    let is_start = |turn: &Turn| {
        is_first(&turn.record.incoming()) && executed.is_some_and(|it| turn.record.time() <= it)
    };
    let is_whole = last.is_some_and(|(turn, end)| {
        walk(&mut Turns::new(timeline), turn, end, &inside, &is_start, &mut segments)
    });
    segments.0.sort_by_key(|(span, _)| span.start);
    let name = |(span, length): &(Span, Nanos)| Link { length: *length, ..link(span, timeline) };
    CriticalPath { segments: segments.0.iter().map(name).collect(), is_whole }
}

/// It says whether it reached the command's start.
fn walk(
    turns: &mut Turns,
    mut turn: Turn,
    mut until: Nanos,
    inside: &FxHashSet<ThreadId>,
    is_start: &dyn Fn(&Turn) -> bool,
    segments: &mut Segments,
) -> bool {
    loop {
        for span in turn.awake(until).into_iter().filter_map(|span| span.within(0, until)) {
            segments.add(span);
        }
        if is_start(&turn) {
            return true;
        }
        let sleep = turn.sleep();
        // Jobs that are off the path end such sleeps too: a parent waits for each child of `vfork`
        // to start, and any job may be the one that reads a shared page in.
        let is_in_kernel = sleep.is_some_and(|it| it.state != State::Sleeping);
        let waker =
            turn.record.wakeup().filter(|it| it.kind.is_by_task() && inside.contains(&it.waker));
        let next = match (waker.filter(|_| !is_in_kernel), turn.fork()) {
            (Some(wakeup), _) => turns.of_waker(&wakeup).map(|next| (next, wakeup.time)),
            (None, Some(_)) => return true,
            (None, None) => {
                let previous = turns.previous(&turn);
                // A command is forked before tracing begins, and held on a pipe until then.
                if previous.is_err() && sleep.is_some_and(|it| it.reason == Reason::Pipe) {
                    return true;
                }
                if let Some(sleep) = sleep {
                    segments.add(sleep);
                }
                previous.map(|next| (next, turn.start()))
            }
        };
        match next {
            Ok(next) if next.0.record.time() < turn.record.time() => (turn, until) = next,
            _ => return false,
        }
    }
}

/// The latest first, each with its total length.
#[derive(Default)]
struct Segments(Vec<(Span, Nanos)>);

impl Segments {
    fn add(&mut self, span: Span) {
        let mut of_thread = self.0.iter_mut().rev().take_while(|(it, _)| it.thread == span.thread);
        match of_thread.find(|(it, _)| (it.state, it.reason) == (span.state, span.reason)) {
            Some((known, length)) => (known.start, *length) = (span.start, *length + span.length()),
            None => self.0.push((span, span.length())),
        }
    }
}
