//! `/api/v1/tasks`: each live thread's ledger.

use schedmon_common::{Nanos, Pid, State, Tid};
use serde::Serialize;

use super::Api;
use super::json::{ByState, seconds};
use super::query::{Key, Page, Query};
use crate::explain::WAITING;
use crate::groups::{GroupId, Thread};
use crate::model::Moment;
use crate::text::{printable, until_nul};
use crate::web::refusal::Refusal;

#[derive(Clone, Copy, PartialEq)]
enum Sort {
    Waiting,
    Longest,
    Tid,
    Name,
    Time(State),
}

#[derive(Serialize)]
pub struct Task {
    tid: Tid,
    pid: Pid,
    name: String,
    process: String,
    group: Option<GroupId>,
    state: &'static str,
    /// Why, in a state that has reasons.
    reason: Option<&'static str>,
    /// How long it has been in `state`.
    open: f64,
    /// It was in that state before the daemon began, so for longer than `open`.
    lower_bound: bool,
    states: ByState<Ledger>,
}

/// One state's account. The open interval is part of the total and may be the longest, but is not
/// counted until it ends.
#[derive(Serialize)]
struct Ledger {
    total: f64,
    count: u64,
    longest: f64,
    /// When the longest began. For an open interval it is early by up to the length of a poll.
    when: Option<Moment>,
    /// The longest began before the daemon did, so it was longer.
    lower_bound: bool,
}

pub fn answer(api: &Api, mut query: Query) -> Result<Page<Task>, Refusal> {
    let filter = query.tasks()?;
    let mut sorts = vec![
        ("waiting", Sort::Waiting),
        ("longest", Sort::Longest),
        ("tid", Sort::Tid),
        ("name", Sort::Name),
    ];
    sorts.extend(State::ALL.map(|state| (state.name(), Sort::Time(state))));
    let sort = query.choice("sort", &sorts)?.unwrap_or(Sort::Waiting);
    let mut pager = query.finish_paged(matches!(sort, Sort::Tid | Sort::Name))?;

    let snapshot = api.monitor.threads(api.max_age(), |thread, workload, snapshot| {
        let identity = &thread.identity;
        if filter.admits(thread.group, identity.pid, identity.tid, thread.state)
            && filter.search.finds_thread(thread, workload, snapshot)
        {
            let [name, process] =
                [&identity.thread, &identity.process].map(|name| printable(until_nul(name)).into());
            let task = describe(thread, name, process, api.attached);
            pager.offer(sort.key(&task), identity.id.0, (task, thread.state, thread.open));
        }
    })?;
    // Only now is the time of the poll known, and with it the start of the open interval.
    Ok(pager.page(snapshot.at, |(mut task, state, open)| {
        let is_first = task.states.0.iter().all(|ledger| ledger.count == 0);
        let (ledger, began) =
            (&mut task.states.0[state as usize], snapshot.at.saturating_sub(open));
        // A slow poll makes `began` early, but only a thread's first interval can predate the daemon.
        task.lower_bound = is_first && began <= api.attached;
        if seconds(open) >= ledger.longest {
            (ledger.when, ledger.lower_bound) = (Some(Moment::at(began)), task.lower_bound);
        }
        task
    }))
}

fn describe(thread: &Thread, name: String, process: String, attached: Nanos) -> Task {
    let ledger = |state| {
        let finished = thread.finished(state);
        let open = if state == thread.state { thread.open } else { 0 };
        Ledger {
            total: seconds(thread.time(state)),
            count: finished.count,
            longest: seconds(finished.longest.max(open)),
            when: (finished.longest > 0).then(|| Moment::at(finished.longest_start)),
            lower_bound: finished.longest > 0 && finished.longest_start <= attached,
        }
    };
    Task {
        tid: thread.identity.tid,
        pid: thread.identity.pid,
        name,
        process,
        group: thread.group,
        state: thread.state.name(),
        reason: thread.state.has_reasons().then(|| thread.reason.name()),
        open: seconds(thread.open),
        lower_bound: false,
        states: ByState::new(ledger),
    }
}

impl Sort {
    fn key(self, task: &Task) -> Key {
        let waits = WAITING.iter().map(|&state| &task.states.0[state as usize]);
        Key::Number(match self {
            Self::Waiting => waits.map(|ledger| ledger.total).sum(),
            Self::Longest => waits.map(|ledger| ledger.longest).fold(0.0, f64::max),
            Self::Time(state) => task.states.0[state as usize].total,
            Self::Tid => task.tid.into(),
            Self::Name => return Key::Text(task.name.to_lowercase()),
        })
    }
}
