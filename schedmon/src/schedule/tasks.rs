//! The tasks that are alive at one point of a recording: who they are, and which were asked for.

use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use schedmon_common::ledger::Ledger;
use schedmon_common::{Comm, Nanos, Pid, State, Tid};

use super::annotations::Annotations;
use super::decode::{EventTask, Interrupt};
use super::tid_map::{Key, TidMap};
use crate::events::{Event, UNKNOWN};
use crate::identity::{Selection, TaskFilter};
use crate::model::{self, Workload};
use crate::text::printable;

/// A task as it was known at one time. A new name makes a new one of these.
#[derive(serde::Serialize)]
#[serde(transparent)]
pub struct TaskIdentity {
    pub task: model::Task,
    /// The name of its main thread.
    #[serde(skip)]
    pub process: Option<String>,
    /// Only schedmon's own recordings have it.
    #[serde(skip)]
    pub workload: Option<Arc<Workload>>,
    /// Unlike a tid, this is never reused.
    #[serde(skip)]
    pub serial: u64,
    /// The task's label is kept, since `timehist` prints it in every row.
    #[serde(skip)]
    pub label: String,
    #[serde(skip)]
    pub selected: bool,
}

impl Deref for TaskIdentity {
    type Target = model::Task;

    fn deref(&self) -> &model::Task {
        &self.task
    }
}

#[derive(Clone)]
pub struct Wakeup {
    pub time: Nanos,
    pub cpu: u32,
    /// This task was running. If an interrupt did the waking, it had no part in it.
    pub waker: Rc<TaskIdentity>,
    pub interrupt: Option<Interrupt>,
}

/// A thread, or a CPU's idle task, with a report's `TaskData` of it.
pub struct TrackedTask<TaskData> {
    pub identity: Rc<TaskIdentity>,
    pub data: TaskData,
    pub parent: Option<Tid>,
    pub exited: bool,
    /// Where it runs, is queued, or ran last.
    pub cpu: u32,
    /// When it last left a CPU, and into which state.
    pub switched_out: Option<(Nanos, State)>,
    /// When it became runnable, since it last left a CPU.
    pub runnable_since: Option<Nanos>,
    /// Its priority when it last got a CPU.
    pub priority: Option<i32>,
    /// The wakeup that ends its present or last sleep.
    pub wakeup: Option<Wakeup>,
    /// How many of its intervals were dropped because events went missing.
    pub discarded: u64,
    pub annotations: Annotations,
    /// There is no ledger while its state is unknown.
    pub(super) ledger: Option<Ledger>,
    /// When its state last became unknown. This is zero if that never happened.
    pub(super) unknown_since: Nanos,
    /// Its own switches are recorded, in a recording of some tasks.
    pub(super) is_recorded: bool,
    /// Whether it is in [`TaskTracker::informed`].
    is_informed: bool,
    facts: TaskFacts,
}

/// What the records have said about a task. A [`TaskIdentity`] is made from this.
#[derive(Clone, Default)]
struct TaskFacts {
    name: Vec<u8>,
    /// An event with this `comm` field agrees with `name`, which spares most events a comparison.
    checked: Option<Comm>,
    pid: Option<Pid>,
    /// Its pid and tid as the recorder saw them, which differ in a pid namespace.
    sampled: Option<(Pid, Tid)>,
    under_command: bool,
    workload: Option<Arc<Workload>>,
}

/// Which tasks a report is about.
pub struct TaskScope {
    pub filter: TaskFilter,
    /// If this is set, only that process and its descendants are selected.
    pub command: Option<Pid>,
}

impl TaskScope {
    pub fn everybody() -> Self {
        Self { filter: TaskFilter::new(Selection::default()), command: None }
    }

    pub fn is_everybody(&self) -> bool {
        self.command.is_none() && self.filter.selection.is_everybody()
    }
}

/// The live tasks. There is at most one per tid, and an idle task per CPU. A task leaves at its
/// last switch.
pub struct TaskTracker<TaskData> {
    pub table: TidMap<TrackedTask<TaskData>>,
    /// The tasks that an event has told of since the last loss, which are all that the next one
    /// can affect. Visiting every task would make many losses take quadratic time.
    informed: FxHashSet<Key>,
    scope: TaskScope,
    /// Whether a task can enter or leave the selection without an event that names it.
    rechecks: bool,
    serials: u64,
    /// The recorder was in a pid namespace. Tracepoints have the host's ids even so, but its
    /// records of names, forks and exits do not.
    pub in_namespace: bool,
    /// Whether any task has been selected so far.
    pub has_selected: bool,
}

impl<TaskData: Default> TaskTracker<TaskData> {
    pub fn new(scope: TaskScope) -> Self {
        let rechecks = scope.filter.selection.by_name() || scope.filter.selection.by_workload();
        Self {
            table: TidMap::new(),
            informed: FxHashSet::default(),
            scope,
            rechecks,
            serials: 0,
            in_namespace: false,
            has_selected: false,
        }
    }

    /// Finds a task, or adds it.
    #[inline]
    pub fn get(&mut self, key: Key) -> &mut TrackedTask<TaskData> {
        if self.table.get(key).is_none() {
            self.add_unknown(key);
        }
        self.table.get_mut(key).expect("it was just added")
    }

    /// Finds a task whose state is about to be set.
    #[inline]
    pub fn informed(&mut self, key: Key) -> &mut TrackedTask<TaskData> {
        if !std::mem::replace(&mut self.get(key).is_informed, true) {
            self.informed.insert(key);
        }
        self.table.get_mut(key).expect("it was just found")
    }

    /// Visits the tasks whose states may be known. `keep` says whether they still are.
    pub fn retain_informed(&mut self, mut keep: impl FnMut(&mut TrackedTask<TaskData>) -> bool) {
        for key in std::mem::take(&mut self.informed) {
            let task = self.table.get_mut(key).expect("a task leaves both at once");
            task.is_informed = keep(task);
            self.informed.extend(task.is_informed.then_some(key));
        }
    }

    pub fn remove(&mut self, key: Key) -> Option<TrackedTask<TaskData>> {
        self.informed.remove(&key);
        self.table.remove(key)
    }

    /// A switch or a fork is `is_certain` of the name. Other events may race with a rename.
    #[inline]
    pub fn named(
        &mut self,
        key: Key,
        named_task: EventTask,
        is_certain: bool,
    ) -> &mut TrackedTask<TaskData> {
        let facts = &self.get(key).facts;
        let is_checked =
            facts.checked.is_some() && facts.checked.as_ref() == named_task.comm.first_chunk();
        if named_task.tid != 0 && !is_checked && (is_certain || facts.name.is_empty()) {
            self.check_name(key, named_task);
        }
        if self.rechecks && named_task.tid != 0 {
            self.recheck_selection(key);
        }
        self.informed(key)
    }

    /// The task may have moved to another cgroup, or its process may have taken another name.
    fn recheck_selection(&mut self, key: Key) {
        let Some(TrackedTask { identity, facts, .. }) = self.table.get(key) else { return };
        let (tid, name) = (identity.tid, &identity.name);
        // Matching globs at every event would add over half to the time that a file takes.
        let has_changed = match self.scope.filter.membership {
            Some(_) => self.selects(tid, name, facts) != identity.selected,
            None if facts.pid.is_none_or(|pid| pid == tid) => false,
            None => self.process_name(tid, name, facts) != identity.process.as_deref(),
        };
        if has_changed {
            self.change(key, |_| {});
        }
    }

    #[cold]
    fn check_name(&mut self, key: Key, named_task: EventTask) {
        let (name, known) = (named_task.name(), &self.get(key).facts.name);
        // `/proc` adds what a worker is doing to its name.
        if known != name && !(name.starts_with(b"kworker/") && known.starts_with(name)) {
            self.rename(key, UNKNOWN, name);
        }
        self.get(key).facts.checked = named_task.comm.first_chunk().copied();
    }

    pub fn rename(&mut self, key: Key, pid: Pid, name: &[u8]) {
        self.change(key, |facts| {
            facts.name = name[..name.len().min(size_of::<Comm>())].to_vec();
            (facts.pid, facts.checked) = (known(pid).or(facts.pid), None);
        });
    }

    pub fn set_workload(&mut self, key: Key, workload: Arc<Workload>) {
        self.change(key, |facts| facts.workload = Some(workload));
    }

    /// Finds the task that caused `event`, and takes its ids and name from the event.
    #[inline]
    pub fn running(&mut self, key: Key, event: &Event) -> &mut TrackedTask<TaskData> {
        let facts = &self.get(key).facts;
        let ids = known(event.pid).zip(known(event.tid)).filter(|&ids| Some(ids) != facts.sampled);
        if key.tid() != 0 && (ids.is_some() || facts.name.is_empty()) {
            self.learn(key, ids, event.names.get(key.tid()));
        }
        self.get(key)
    }

    #[cold]
    fn learn(&mut self, key: Key, ids: Option<(Pid, Tid)>, name: Option<&[u8]>) {
        // A task outside the recorder's namespace has zeros.
        let sampled = ids.filter(|&(_, tid)| tid != 0);
        if sampled.is_some_and(|(_, tid)| tid != key.tid()) && !self.in_namespace {
            self.in_namespace = true;
            for key in self.table.keys() {
                self.change(key, |facts| *facts = TaskFacts::default());
            }
        }
        let trusted = !self.in_namespace;
        self.change(key, |facts| {
            facts.pid = sampled.filter(|_| trusted).map(|(pid, _)| pid).or(facts.pid);
            facts.sampled = ids.or(facts.sampled);
            if trusted && facts.name.is_empty() {
                facts.name.extend(name.unwrap_or_default());
            }
        });
    }

    /// Begins a new task. Up to three records tell of one fork, so a task that has done nothing yet
    /// is kept. Any other task with this tid is a former one, and is returned.
    pub fn fork(&mut self, key: Key, pid: Pid, parent: Tid) -> Option<TrackedTask<TaskData>> {
        let is_new = |task: &TrackedTask<_>| {
            task.ledger.is_none() && task.unknown_since == 0 && !task.exited
        };
        let former = match self.table.get_mut(key) {
            Some(task) if is_new(task) && task.parent.is_some() => {
                task.parent = Some(parent);
                return None;
            }
            _ => self.remove(key),
        };
        let inherited = Key::of_thread(parent).and_then(|parent| self.table.get(parent));
        let inherited = inherited.map(|parent| parent.facts.clone()).unwrap_or_default();
        self.add(key, TaskFacts { pid: known(pid), sampled: None, ..inherited });
        self.get(key).parent = Some(parent);
        former
    }

    /// This is apart from `get`, so that `get` is small enough to be inlined.
    #[cold]
    fn add_unknown(&mut self, key: Key) {
        self.add(key, TaskFacts::default());
    }

    #[cold]
    fn add(&mut self, key: Key, mut facts: TaskFacts) {
        self.serials += 1;
        let task = TrackedTask {
            identity: self.describe(self.serials, key.tid(), &mut facts),
            data: TaskData::default(),
            parent: None,
            exited: false,
            cpu: 0,
            switched_out: None,
            runnable_since: None,
            priority: None,
            wakeup: None,
            discarded: 0,
            annotations: Annotations::default(),
            ledger: None,
            unknown_since: 0,
            is_recorded: false,
            is_informed: false,
            facts,
        };
        self.table.insert(key, task);
    }

    fn change(&mut self, key: Key, change: impl FnOnce(&mut TaskFacts)) {
        let task = self.get(key);
        change(&mut task.facts);
        let (serial, mut facts) = (task.identity.serial, task.facts.clone());
        let identity = self.describe(serial, key.tid(), &mut facts);
        let task = self.get(key);
        (task.identity, task.facts) = (identity, facts);
    }

    fn describe(&mut self, serial: u64, tid: Tid, facts: &mut TaskFacts) -> Rc<TaskIdentity> {
        let name = match (tid, &facts.name[..]) {
            (0, _) => "swapper".into(),
            (_, []) => format!(":{tid}"),
            (_, name) => printable(name).into_owned(),
        };
        let task = model::Task { tid, pid: facts.pid, name };
        facts.under_command |= self.scope.command == Some(self.recorder_ids(tid, facts).0);
        let process = self.process_name(tid, &task.name, facts).map(String::from);
        let selected =
            self.scope.is_everybody() || tid != 0 && self.selects(tid, &task.name, facts);
        self.has_selected |= selected;
        let workload = facts.workload.clone();
        Rc::new(TaskIdentity { serial, label: task.label(), task, process, workload, selected })
    }

    /// The pid and tid as the recorder saw them, which are those that the user gives.
    fn recorder_ids(&self, tid: Tid, facts: &TaskFacts) -> (Pid, Tid) {
        let own = if self.in_namespace { (0, 0) } else { (facts.pid.unwrap_or(tid), tid) };
        facts.sampled.unwrap_or(own)
    }

    fn process_name<'a>(&'a self, tid: Tid, name: &'a str, facts: &TaskFacts) -> Option<&'a str> {
        let leader = Key::of_thread(facts.pid?)?;
        if leader.tid() == tid { Some(name) } else { Some(&self.table.get(leader)?.identity.name) }
    }

    fn selects(&self, tid: Tid, name: &str, facts: &TaskFacts) -> bool {
        let names = || [self.process_name(tid, name, facts).unwrap_or(name), name];
        let (pid, tid) = self.recorder_ids(tid, facts);
        (self.scope.command.is_none() || facts.under_command)
            && self.scope.filter.matches(pid, tid, names)
    }
}

fn known(id: u32) -> Option<u32> {
    (id != UNKNOWN).then_some(id)
}
