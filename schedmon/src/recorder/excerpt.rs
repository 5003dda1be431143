//! Works out which of the scheduler's events a stretch of the log stands for.
//!
//! Where the log cannot say who left a CPU, that switch is left out, and nothing is guessed.

use std::iter::repeat;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use schedmon_common::log::{Flag, Record as LogRecord};
use schedmon_common::wakeup::{WakeKind, Wakeup};
use schedmon_common::{GroupHash, Nanos, State, ThreadId, Tid};

use super::annotations;
use crate::model::{Task, Workload};
use crate::schedule::timeline::{ThreadName, Timeline};

/// A stretch of the log, with the names that it needs.
pub struct Excerpt {
    pub from: Nanos,
    pub to: Nanos,
    /// Its records before `from` say who had each CPU, and those after `to` tell of the waits that
    /// were open then.
    pub timeline: Timeline,
    pub workloads: FxHashMap<GroupHash, Arc<Workload>>,
    /// Who is throttled after the last record, and for how long they had been at `to`.
    pub still_throttled: Vec<(Tid, Nanos)>,
}

/// An event to be written. It comes from one record, and mostly has another time than that.
pub struct Planned<'a> {
    pub time: Nanos,
    pub cpu: u32,
    pub running: ThreadId,
    pub what: What<'a>,
}

pub enum What<'a> {
    Switch(&'a LogRecord),
    Wakeup { wakee: ThreadId, kind: WakeKind, target: u32 },
    Migration { thread: ThreadId, from: u32, to: u32 },
    Group(GroupHash),
    Throttled { tid: Tid, length: Nanos },
    Lost,
}

/// A thread as an event names it.
#[derive(Clone, Copy)]
pub struct Ids<'a> {
    pub pid: u32,
    pub tid: u32,
    pub name: &'a str,
}

/// What a thread's next switch-in needs to know.
#[derive(Default)]
struct Whereabouts {
    last_cpu: Option<u32>,
    /// The moves of its open wait: when, on which CPU, by whom, and from which CPU.
    moves: Vec<(Nanos, u32, ThreadId, u32)>,
}

impl Excerpt {
    /// The CPUs whose log it has.
    pub fn cpus(&self) -> Vec<u32> {
        (0..).zip(&self.timeline.cpus).filter(|(_, all)| !all.is_empty()).map(|it| it.0).collect()
    }

    /// Whether the thread gets a CPU in it.
    pub fn has_thread(&self, tid: Tid) -> bool {
        self.timeline.cpus.iter().flatten().any(|record| self.ids(record.incoming()).tid == tid)
    }

    pub fn ids(&self, thread: ThreadId) -> Ids<'_> {
        match self.timeline.threads.get(&thread) {
            Some(ThreadName { task: Task { tid, pid, name }, .. }) => {
                Ids { pid: pid.unwrap_or(*tid), tid: *tid, name }
            }
            None if thread == ThreadId::NONE => Ids { pid: 0, tid: 0, name: "swapper" },
            None => Ids { pid: thread.first_tid(), tid: thread.first_tid(), name: "" },
        }
    }

    /// Its events, in the order of their times.
    pub fn plan(&self) -> Vec<Planned<'_>> {
        let cpus = (0..).zip(&self.timeline.cpus);
        let mut records: Vec<_> = cpus.flat_map(|(cpu, all)| repeat(cpu).zip(all)).collect();
        records.sort_by_key(|(_, record)| record.time());
        let mut plan = Vec::with_capacity(2 * records.len());
        let mut on_cpu: FxHashMap<u32, (ThreadId, GroupHash)> = FxHashMap::default();
        let mut whereabouts: FxHashMap<ThreadId, Whereabouts> = FxHashMap::default();
        for (cpu, record) in records {
            let (time, incoming) = (record.time(), record.incoming());
            let mut add =
                |time, cpu, running, what| plan.push(Planned { time, cpu, running, what });
            if record.has(Flag::Migration) {
                let mover = on_cpu.get(&cpu).map_or(ThreadId::NONE, |&(thread, _)| thread);
                let moves = &mut whereabouts.entry(incoming).or_default().moves;
                moves.push((time, cpu, mover, record.migrated_from()));
                continue;
            }
            let before = on_cpu.insert(cpu, (incoming, record.incoming_group()));
            if incoming != ThreadId::NONE && before.is_some_and(|(thread, _)| thread == incoming) {
                add(time, cpu, incoming, What::Group(record.incoming_group()));
                continue;
            }
            if incoming != ThreadId::NONE {
                whereabouts.entry(incoming).or_default().arrive(cpu, record, &mut add);
            }
            if time <= self.to {
                if record.has(Flag::AfterGap) {
                    add(time, cpu, ThreadId::NONE, What::Lost);
                } else if let Some(thread) = outgoing(before, record) {
                    add(time, cpu, thread, What::Switch(record));
                }
            } else if let Some(length) = annotations::throttled_by(record, self.to) {
                add(
                    self.to,
                    cpu,
                    ThreadId::NONE,
                    What::Throttled { tid: self.ids(incoming).tid, length },
                );
            }
        }
        plan.extend(self.still_throttled.iter().map(|&(tid, length)| Planned {
            time: self.to,
            cpu: 0,
            running: ThreadId::NONE,
            what: What::Throttled { tid, length },
        }));
        // A wakeup on a CPU whose switches are missing would make that CPU look recorded.
        plan.retain(|Planned { time, cpu, what, .. }| {
            let has_cpu = self.timeline.cpus.get(*cpu as usize).is_some_and(|all| !all.is_empty());
            (self.from..=self.to).contains(time)
                && (has_cpu || matches!(what, What::Throttled { .. }))
        });
        plan.sort_by_key(|planned| planned.time);
        plan
    }
}

/// A record names only the incoming thread. The outgoing one came in with the record `before`.
fn outgoing(before: Option<(ThreadId, GroupHash)>, record: &LogRecord) -> Option<ThreadId> {
    let was_idle = before.is_some_and(|(_, group)| group == GroupHash::IDLE);
    if record.incoming_group() == GroupHash::UNKNOWN {
        None
    } else if let Some((state, _)) = record.run() {
        let thread = before.map(|(thread, _)| thread);
        thread.filter(|&thread| thread != ThreadId::NONE && state == State::Running)
    } else if record.outgoing_group() == GroupHash::IDLE {
        (was_idle || before.is_none()).then_some(ThreadId::NONE)
    } else {
        // The kernel found this switch-in afterwards.
        was_idle.then_some(ThreadId::NONE)
    }
}

impl Whereabouts {
    /// Plans the wakeup and the migrations that led to a switch-in.
    fn arrive<'a>(
        &mut self,
        cpu: u32,
        record: &LogRecord,
        add: &mut impl FnMut(Nanos, u32, ThreadId, What<'a>),
    ) {
        let (thread, queue) = (record.incoming(), self.moves.first().map_or(cpu, |it| it.3));
        let last_cpu = self.last_cpu.replace(cpu).unwrap_or(queue);
        if let Some(Wakeup { waker, cpu, kind, time }) = record.wakeup() {
            add(time, cpu, waker, What::Wakeup { wakee: thread, kind, target: last_cpu });
            if last_cpu != queue {
                add(time, cpu, waker, What::Migration { thread, from: last_cpu, to: queue });
            }
        }
        let mut moves = self.moves.drain(..).peekable();
        while let Some((time, on, mover, from)) = moves.next() {
            let to = moves.peek().map_or(cpu, |next| next.3);
            add(time, on, mover, What::Migration { thread, from, to });
        }
    }
}
