//! The tasks that are alive at one point of a recording: who they are, and which were asked for.

use std::ops::Deref;
use std::rc::Rc;

use schedmon_common::ledger::Ledger;
use schedmon_common::{Comm, Nanos, Pid, State, Tid};

use super::decode::{Interrupt, Party};
use super::table::{Key, Table};
use crate::events::{Event, UNKNOWN};
use crate::identity::TaskFilter;
use crate::model;
use crate::text::printable;

/// A task as it was known at one time. A new name makes a new one of these.
#[derive(serde::Serialize)]
#[serde(transparent)]
pub struct Who {
    pub task: model::Task,
    /// The name of its main thread.
    #[serde(skip)]
    pub process: Option<String>,
    /// Unlike a tid, this is never reused.
    #[serde(skip)]
    pub serial: u64,
    /// The task's label is kept, since `timehist` prints it in every row.
    #[serde(skip)]
    pub label: String,
    #[serde(skip)]
    pub selected: bool,
}

impl Deref for Who {
    type Target = model::Task;

    fn deref(&self) -> &model::Task {
        &self.task
    }
}

#[derive(Clone)]
pub struct Wakeup {
    pub time: Nanos,
    pub cpu: u32,
    /// Who was running. In an interrupt that is a bystander.
    pub waker: Rc<Who>,
    pub interrupt: Option<Interrupt>,
}

/// A thread, or a CPU's idle task, with a report's `Account` of it.
pub struct Task<Account> {
    pub who: Rc<Who>,
    pub account: Account,
    pub parent: Option<Tid>,
    pub exited: bool,
    /// Where it runs, is queued, or ran last.
    pub cpu: u32,
    /// When it last left a CPU, and into which state.
    pub left: Option<(Nanos, State)>,
    /// When it became runnable since.
    pub ready: Option<Nanos>,
    /// Its priority when it last got a CPU.
    pub priority: Option<i32>,
    /// The wakeup that ends its present or last sleep.
    pub wakeup: Option<Wakeup>,
    /// How many of its intervals were dropped because events went missing.
    pub discarded: u64,
    /// `None` while its state is unknown.
    pub(super) ledger: Option<Ledger>,
    /// When its state last became unknown; zero if it was never known.
    pub(super) forgotten: Nanos,
    facts: Facts,
}

/// What [`Who`] is made from.
#[derive(Clone, Default)]
struct Facts {
    name: Vec<u8>,
    /// An event's field that is known to agree with `name`.
    checked: Option<Comm>,
    pid: Option<Pid>,
    /// Its pid and tid as the recorder saw them, which differ in a pid namespace.
    sampled: Option<(Pid, Tid)>,
    under_command: bool,
}

/// Which tasks a report is about.
pub struct Wanted {
    pub filter: TaskFilter,
    /// Only this process and its descendants.
    pub command: Option<Pid>,
}

impl Wanted {
    pub fn is_everybody(&self) -> bool {
        self.command.is_none() && self.filter.selection.is_everybody()
    }
}

/// At most one entry per tid and one per CPU. A task leaves at its last switch.
pub struct Tasks<Account> {
    pub table: Table<Task<Account>>,
    wanted: Wanted,
    /// Whether a task can enter or leave the selection without an event that names it.
    rechecks: bool,
    serials: u64,
    /// The recorder was in a pid namespace. Tracepoints have the host's ids even so, but its
    /// records of names, forks and exits do not.
    pub in_namespace: bool,
}

impl<Account: Default> Tasks<Account> {
    pub fn new(wanted: Wanted) -> Self {
        let rechecks = wanted.filter.selection.by_name() || wanted.filter.selection.by_workload();
        Self { table: Table::new(), wanted, rechecks, serials: 0, in_namespace: false }
    }

    /// Finds a task, or adds it.
    #[inline]
    pub fn get(&mut self, key: Key) -> &mut Task<Account> {
        if self.table.get(key).is_none() {
            self.add(key, Facts::default());
        }
        self.table.get_mut(key).expect("it was just added")
    }

    /// A switch or a fork is `sure` of the name. Other events may race with a rename.
    #[inline]
    pub fn named(&mut self, key: Key, party: Party, sure: bool) -> &mut Task<Account> {
        let facts = &self.get(key).facts;
        let is_checked =
            facts.checked.is_some() && facts.checked.as_ref() == party.comm.first_chunk();
        if party.tid != 0 && !is_checked && (sure || facts.name.is_empty()) {
            self.check_name(key, party);
        }
        if self.rechecks && party.tid != 0 {
            self.recheck_selection(key);
        }
        self.get(key)
    }

    /// The task may have moved to another cgroup, or its process may have taken another name.
    fn recheck_selection(&mut self, key: Key) {
        let Some(Task { who, facts, .. }) = self.table.get(key) else { return };
        if self.selects(who.tid, &who.name, facts) != who.selected {
            self.change(key, |_| {});
        }
    }

    #[cold]
    fn check_name(&mut self, key: Key, party: Party) {
        let (name, known) = (party.name(), &self.get(key).facts.name);
        // `/proc` adds what a worker is doing to its name.
        if known != name && !(name.starts_with(b"kworker/") && known.starts_with(name)) {
            self.rename(key, UNKNOWN, name);
        }
        self.get(key).facts.checked = party.comm.first_chunk().copied();
    }

    pub fn rename(&mut self, key: Key, pid: Pid, name: &[u8]) {
        self.change(key, |facts| {
            facts.name = name[..name.len().min(size_of::<Comm>())].to_vec();
            (facts.pid, facts.checked) = (known(pid).or(facts.pid), None);
        });
    }

    /// The task that caused `event`, which may tell more about it.
    #[inline]
    pub fn running(&mut self, key: Key, event: &Event) -> &mut Task<Account> {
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
                self.change(key, |facts| *facts = Facts::default());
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

    /// Begins a new task. Up to three records tell of one fork, so one that has done nothing yet
    /// stays. Any other had its tid before, and is returned.
    pub fn fork(&mut self, key: Key, pid: Pid, parent: Tid) -> Option<Task<Account>> {
        let is_new = |task: &Task<_>| task.ledger.is_none() && task.forgotten == 0 && !task.exited;
        let former = match self.table.get_mut(key) {
            Some(task) if is_new(task) && task.parent.is_some() => {
                task.parent = Some(parent);
                return None;
            }
            _ => self.table.remove(key),
        };
        let inherited = Key::of_thread(parent).and_then(|parent| self.table.get(parent));
        let inherited = inherited.map(|parent| parent.facts.clone()).unwrap_or_default();
        self.add(key, Facts { pid: known(pid), sampled: None, ..inherited });
        self.get(key).parent = Some(parent);
        former
    }

    #[cold]
    fn add(&mut self, key: Key, mut facts: Facts) {
        self.serials += 1;
        let task = Task {
            who: self.describe(self.serials, key.tid(), &mut facts),
            account: Account::default(),
            parent: None,
            exited: false,
            cpu: 0,
            left: None,
            ready: None,
            priority: None,
            wakeup: None,
            discarded: 0,
            ledger: None,
            forgotten: 0,
            facts,
        };
        self.table.insert(key, task);
    }

    fn change(&mut self, key: Key, change: impl FnOnce(&mut Facts)) {
        let task = self.get(key);
        change(&mut task.facts);
        let (serial, mut facts) = (task.who.serial, task.facts.clone());
        let who = self.describe(serial, key.tid(), &mut facts);
        let task = self.get(key);
        (task.who, task.facts) = (who, facts);
    }

    fn describe(&mut self, serial: u64, tid: Tid, facts: &mut Facts) -> Rc<Who> {
        let name = match (tid, &facts.name[..]) {
            (0, _) => "swapper".into(),
            (_, []) => format!(":{tid}"),
            (_, name) => printable(name).into_owned(),
        };
        let task = model::Task { tid, pid: facts.pid, name };
        facts.under_command |= self.wanted.command == Some(self.recorder_ids(tid, facts).0);
        let process = self.process_name(tid, &task.name, facts).map(String::from);
        let selected =
            self.wanted.is_everybody() || tid != 0 && self.selects(tid, &task.name, facts);
        Rc::new(Who { serial, label: task.label(), task, process, selected })
    }

    /// The pid and tid as the recorder saw them, which are those that the user gives.
    fn recorder_ids(&self, tid: Tid, facts: &Facts) -> (Pid, Tid) {
        let own = if self.in_namespace { (0, 0) } else { (facts.pid.unwrap_or(tid), tid) };
        facts.sampled.unwrap_or(own)
    }

    fn process_name<'a>(&'a self, tid: Tid, name: &'a str, facts: &Facts) -> Option<&'a str> {
        let leader = Key::of_thread(facts.pid?)?;
        if leader.tid() == tid { Some(name) } else { Some(&self.table.get(leader)?.who.name) }
    }

    fn selects(&self, tid: Tid, name: &str, facts: &Facts) -> bool {
        let names = || [self.process_name(tid, name, facts).unwrap_or(name), name];
        let (pid, tid) = self.recorder_ids(tid, facts);
        (self.wanted.command.is_none() || facts.under_command)
            && self.wanted.filter.matches(pid, tid, names)
    }
}

fn known(id: u32) -> Option<u32> {
    (id != UNKNOWN).then_some(id)
}
