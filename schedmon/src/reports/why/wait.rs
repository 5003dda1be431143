//! One wait with its chain, as text.

use schedmon_common::culprit::Cause;
use schedmon_common::wakeup::WakeKind;
use schedmon_common::{Reason, State};

use super::page::Page;
use crate::explain::words::{Clock, duration, list};
use crate::groups::{Labels, Named};
use crate::model::{ChainEnd, Culprit, Link, Period, Wait, seconds};

const MOST_CULPRITS: usize = 3;
const MOST_FRAMES: usize = 6;

/// The lines that `why` has for a wait.
pub fn wait_lines(wait: &Wait) -> Vec<String> {
    let mut page = Page::default();
    let clock = Clock::new(Period { start: wait.start, end: wait.end() });
    write(&mut page, 0, "Worst wait", wait, &clock);
    page.lines
}

/// Such as "412 ms at 03:12:41.207".
pub fn when(wait: &Wait, clock: &Clock) -> String {
    let (length, start) = (duration(seconds(wait.length)), clock.millisecond(wait.start));
    match (wait.open, wait.lower_bound) {
        (true, false) => format!("{length} so far, since {start}"),
        (true, true) => format!("over {length} so far, since before {start}"),
        (false, true) => format!("over {length}, from before {start}"),
        (false, false) => format!("{length} at {start}"),
    }
}

/// The wait in a few words: what its root was doing.
pub fn cause(wait: &Wait) -> String {
    let chain = wait.chain();
    let Some(root) = chain.as_ref().and_then(|chain| chain.root()) else {
        return "with no known root".into();
    };
    let mut text = doing(root.state, root.reason);
    if let Some(culprit) = root.culprits.first() {
        text = format!("{text}, behind {}", holder(culprit));
    }
    if root.depth > 0 { format!("for {}, which was {text}", root.task.name) } else { text }
}

pub fn write(page: &mut Page, indent: usize, title: &str, wait: &Wait, clock: &Clock) {
    page.paragraph(indent, &format!("{title}: {}", when(wait, clock)));
    let (indent, chain) = (indent + 2, wait.chain());
    let itself = [Link {
        reason: wait.reason,
        ..Link::new(wait.task.clone(), wait.state, wait.start, wait.length)
    }];
    let links = chain.as_ref().map_or(&itself[..], |chain| &chain.links);
    let is_cut =
        chain.as_ref().is_some_and(|it| !matches!(it.end, ChainEnd::Root | ChainEnd::Idle));
    let mut rows: Vec<_> = links.iter().map(|link| row(link, is_cut, page)).collect();
    let root = chain.as_ref().and_then(|chain| chain.root());
    let other_task = root.filter(|root| root.depth > 0);
    rows.last_mut().into_iter().for_each(|row| row.extend(other_task.map(|_| "← root".into())));
    page.table(indent, &rows, |column| column == 2);
    let place = other_task.map(|root| Named::new(&Labels::from_names(&root.labels).into()).place);
    if let Some(place) = place.filter(|place| !place.is_empty()) {
        page.extend_if_it_fits(&format!(", in {place}"));
    }

    if let Some(root) = root.filter(|root| !root.culprits.is_empty()) {
        // A holder for under a twentieth of the wait is no reason for it.
        let named = root.culprits.iter().filter(|it| it.length >= root.culprits[0].length / 20);
        let held = named.map(|it| format!("{} for {}", holder(it), duration(seconds(it.length))));
        page.paragraph(indent, &format!("Behind {}.", list(held.collect(), MOST_CULPRITS)));
    }
    match &chain {
        Some(chain) if chain.may_be_idle || chain.end != ChainEnd::Root => {
            page.paragraph(indent, &chain.to_string());
        }
        None if wait.open => page.paragraph(indent, "It has not ended, so it has no chain yet."),
        _ => {}
    }
    let frames = wait.stacks.kernel.iter().filter_map(|frame| frame.function.as_deref());
    let frames: Vec<_> =
        frames.skip_while(|it| it.contains("schedule")).take(MOST_FRAMES).collect();
    if wait.state.is_asleep() && !frames.is_empty() {
        page.paragraph(indent, &format!("In the kernel: {}", frames.join(" ← ")));
    }
    if let Some(id) = wait.recording {
        page.paragraph(indent, &format!("Recorded: schedmon why --recording {id} --save FILE"));
    }
}

fn row(link: &Link, is_cut: bool, page: &Page) -> Vec<String> {
    let branch = match link.depth as usize {
        0 => String::new(),
        depth => format!("{}└ ", "  ".repeat(depth - 1)),
    };
    let task = &link.task;
    let title = task.pid.and_then(|pid| page.titles.get(&pid)).map(|title| &**title);
    let name = match link.labels.get("process").filter(|&it| !task.name.starts_with(it)) {
        Some(process) => format!("{}/{}", title.unwrap_or(process), task.name),
        None => title.unwrap_or(&task.name).into(),
    };
    // An event loop serves others while one of its requests waits for its reply.
    let doing = match (link.reason, link.wakeup) {
        // A walk that stops short gives this state to the time that it did not look at.
        _ if is_cut && link.state == State::Other => "not followed".into(),
        (Some(Reason::Socket), Some((_, WakeKind::Reply))) => "waiting on a socket".into(),
        _ => doing(link.state, link.reason),
    };
    vec![format!("{branch}{name} ({})", task.tid), doing, duration(seconds(link.length))]
}

fn doing(state: State, reason: Option<Reason>) -> String {
    let verb = match state {
        State::Running => "running",
        State::Woken | State::Preempted => "waiting for a CPU",
        State::Throttled => "throttled",
        State::Sleeping => "sleeping",
        State::Blocked => "blocked",
        State::IoWait => "waiting for I/O",
        State::Other => "stopped or idle",
    };
    let object = match reason.unwrap_or_default() {
        Reason::Other => return verb.into(),
        Reason::Futex => "on a futex",
        Reason::Poll => "in poll",
        Reason::Timer => "on a timer",
        Reason::Socket => "on a socket",
        Reason::Pipe => "on a pipe",
        Reason::File => "on a file",
        Reason::Sync => "in a sync",
        Reason::Fault => "in a page fault",
        Reason::Memory => "on memory",
        Reason::Lock => "on a kernel lock",
        Reason::Child => "on a child",
    };
    format!("{verb} {object}")
}

fn holder(culprit: &Culprit) -> String {
    match (&culprit.task, culprit.cause) {
        (Some(task), _) if !task.is_idle() => format!("{} ({})", task.name, task.tid),
        (Some(_), _) | (_, Some(Cause::Idle)) => "an idle CPU's wakeup".into(),
        _ if !culprit.labels.is_empty() => {
            Named::new(&Labels::from_names(&culprit.labels).into()).to_string()
        }
        (_, Some(Cause::Own)) => "tasks of its own cgroup".into(),
        (_, Some(Cause::Neighbor)) => "other workloads".into(),
        (_, Some(Cause::Kernel)) => "kernel threads".into(),
        _ => "tasks that are not known".into(),
    }
}
