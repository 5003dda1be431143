//! Writes an excerpt's events as the kernel would have sent them.
//!
//! The log has no priorities, so these formats have none.

use std::borrow::Cow;
use std::io::{self, Seek, Write};
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;
use schedmon_common::log::Record as LogRecord;
use schedmon_common::wakeup::WakeKind;
use schedmon_common::{GroupHash, Nanos, State, ThreadId};

use super::annotations;
use super::excerpt::{Excerpt, Ids, Planned, What};
use crate::events::own::{Annotation, DEFINITIONS, Definition, Origin, Value};
use crate::events::{Format, IN_HARDIRQ, IN_SOFTIRQ, Machine, Record, Writer};
use crate::schedule::timeline::ThreadName;

const WAKEUP_FIELDS: &[(&str, usize)] =
    &[("char comm[16]", 16), ("pid_t pid", 4), ("int target_cpu", 4)];
const WAKEUP_PRINT: &str =
    r#""comm=%s pid=%d target_cpu=%03d", REC->comm, REC->pid, REC->target_cpu"#;

const SWITCH: usize = 0;
const WAKING: usize = 1;
const WAKEUP_NEW: usize = 2;
const MIGRATION: usize = 3;
const SCHEDULER: [Definition; 4] = [
    Definition {
        system: "sched",
        name: "sched_switch",
        id: 1,
        fields: &[
            ("char prev_comm[16]", 16),
            ("pid_t prev_pid", 4),
            ("int prev_state", 4),
            ("char next_comm[16]", 16),
            ("pid_t next_pid", 4),
        ],
        print: "\"prev_comm=%s prev_pid=%d prev_state=%s ==> next_comm=%s next_pid=%d\", \
                REC->prev_comm, REC->prev_pid, REC->prev_state ? __print_flags(REC->prev_state, \
                \"|\", { 1, \"S\" }, { 2, \"D\" }, { 4, \"T\" }, { 16, \"X\" }, { 128, \"I\" }) \
                : \"R\", REC->next_comm, REC->next_pid",
    },
    Definition {
        system: "sched",
        name: "sched_waking",
        id: 2,
        fields: WAKEUP_FIELDS,
        print: WAKEUP_PRINT,
    },
    Definition {
        system: "sched",
        name: "sched_wakeup_new",
        id: 3,
        fields: WAKEUP_FIELDS,
        print: WAKEUP_PRINT,
    },
    Definition {
        system: "sched",
        name: "sched_migrate_task",
        id: 4,
        fields: &[
            ("char comm[16]", 16),
            ("pid_t pid", 4),
            ("int orig_cpu", 4),
            ("int dest_cpu", 4),
        ],
        print: "\"comm=%s pid=%d orig_cpu=%d dest_cpu=%d\", \
                REC->comm, REC->pid, REC->orig_cpu, REC->dest_cpu",
    },
];

impl Excerpt {
    /// Writes it in perf's pipe format.
    pub fn write(&self, machine: Machine, out: impl Write + Seek) -> Result<()> {
        let formats: Vec<_> =
            SCHEDULER.iter().chain(&DEFINITIONS).map(Definition::format).collect();
        let events = formats.iter().map(|format| (format.clone(), false)).collect();
        let mut output = Output {
            excerpt: self,
            writer: Writer::new(out, true, events, machine)?,
            formats,
            payload: Vec::new(),
            groups: FxHashMap::default(),
        };
        self.plan().iter().try_for_each(|planned| output.write(planned))?;
        output.writer.finish()?;
        Ok(())
    }
}

struct Output<'a, W> {
    excerpt: &'a Excerpt,
    writer: Writer<W>,
    formats: Vec<Arc<Format>>,
    payload: Vec<u8>,
    /// The threads that the file has named, each with the group of its last labels.
    groups: FxHashMap<ThreadId, GroupHash>,
}

impl<'a, W: Write + Seek> Output<'a, W> {
    fn write(&mut self, planned: &Planned) -> io::Result<()> {
        use Value::{Number, Text};
        let Planned { time, cpu, running, .. } = *planned;
        let current = self.introduce(running, time)?;
        let named = |ids: Ids<'a>| [Text(ids.name), Number(ids.tid.into())];
        match planned.what {
            What::Switch(record) => {
                let next = self.introduce(record.incoming(), time)?;
                self.label(planned, running, record.outgoing_group())?;
                self.label(planned, record.incoming(), record.incoming_group())?;
                for annotation in annotations::of_switch(record, current.tid, next.tid) {
                    self.annotate(planned, &annotation)?;
                }
                let ([prev_name, prev], [next_name, next]) = (named(current), named(next));
                let state = Number(reported_state(record));
                self.event(planned, SWITCH, 0, &[prev_name, prev, state, next_name, next])
            }
            What::Wakeup { wakee, kind, target } => {
                if kind == WakeKind::Fork {
                    let Ids { pid, tid, .. } = self.excerpt.ids(wakee);
                    let (parent_pid, parent_tid) = (current.pid, current.tid);
                    self.writer.write(Record::Fork { time, pid, tid, parent_pid, parent_tid })?;
                }
                let [name, tid] = named(self.introduce(wakee, time)?);
                let (event, flags) = match kind {
                    WakeKind::Fork => (WAKEUP_NEW, 0),
                    WakeKind::Interrupt => (WAKING, IN_HARDIRQ),
                    WakeKind::Softirq => (WAKING, IN_SOFTIRQ),
                    _ => (WAKING, 0),
                };
                self.event(planned, event, flags, &[name, tid, Number(target.into())])
            }
            What::Migration { thread, from, to } => {
                let [name, tid] = named(self.introduce(thread, time)?);
                let values = [name, tid, Number(from.into()), Number(to.into())];
                self.event(planned, MIGRATION, 0, &values)
            }
            What::Group(group) => self.label(planned, running, group),
            What::Throttled { tid, length } => {
                self.annotate(planned, &Annotation::Throttled { tid, length })
            }
            What::Lost => self.writer.write(Record::Lost { time, cpu, count: 0 }),
        }
    }

    /// Names a thread and its process in the file, the first time that it comes up.
    fn introduce(&mut self, thread: ThreadId, time: Nanos) -> io::Result<Ids<'a>> {
        let ids @ Ids { pid, tid, name } = self.excerpt.ids(thread);
        if !self.groups.contains_key(&thread)
            && let Some(ThreadName { process, .. }) = self.excerpt.timeline.threads.get(&thread)
        {
            self.groups.insert(thread, GroupHash::UNKNOWN);
            let leader = process.as_deref().filter(|_| pid != tid).map(|process| (pid, process));
            for (tid, name) in leader.into_iter().chain([(tid, name)]) {
                let name = name.as_bytes();
                self.writer.write(Record::Name { time, pid, tid, name, exec: false })?;
            }
        }
        Ok(ids)
    }

    fn label(&mut self, planned: &Planned, thread: ThreadId, group: GroupHash) -> io::Result<()> {
        if self.groups.get(&thread) != Some(&group)
            && let Some(workload) = self.excerpt.workloads.get(&group)
        {
            self.groups.insert(thread, group);
            let (tid, workload) = (self.excerpt.ids(thread).tid, Cow::Borrowed(&**workload));
            self.annotate(planned, &Annotation::Labels { tid, workload })?;
        }
        Ok(())
    }

    fn annotate(&mut self, planned: &Planned, annotation: &Annotation) -> io::Result<()> {
        let place = annotation.encode(self.excerpt.ids(planned.running).tid, &mut self.payload);
        self.write_payload(planned, SCHEDULER.len() + place)
    }

    fn event(
        &mut self,
        planned: &Planned,
        index: usize,
        flags: u8,
        values: &[Value],
    ) -> io::Result<()> {
        SCHEDULER[index].encode(
            self.excerpt.ids(planned.running).tid,
            flags,
            values,
            &mut self.payload,
        );
        self.write_payload(planned, index)
    }

    fn write_payload(&mut self, planned: &Planned, index: usize) -> io::Result<()> {
        let Ids { pid, tid, .. } = self.excerpt.ids(planned.running);
        let origin = Origin { time: planned.time, cpu: planned.cpu, pid, tid };
        self.writer.write(origin.event(index, &self.formats[index], &self.payload))
    }
}

/// The bits of `prev_state`. The log does not tell stopped from traced, or idle from parked.
fn reported_state(record: &LogRecord) -> u64 {
    match record.outgoing_state() {
        Some(State::Sleeping) => 1,
        Some(State::Blocked | State::IoWait) => 2,
        Some(State::Other) if record.outgoing_group().is_kernel_thread() => 128,
        Some(State::Other) => 4,
        None if record.run().is_some() => 16,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use schedmon_common::Tid;
    use schedmon_common::ledger::Interval;
    use schedmon_common::log::Length;

    use super::*;
    use crate::events::{Extent, Input, PerfData};
    use crate::schedule::timeline::Timeline;
    use crate::schedule::{self, Observer, TaskScope, TrackedTask};

    const MILLI: Nanos = 1_000_000;

    /// The intervals of thread 1, in milliseconds.
    struct States(Vec<String>);

    impl Observer for States {
        type TaskData = ();

        fn interval(&mut self, it: Interval, _: bool, task: &mut TrackedTask<()>) -> Result<()> {
            if task.identity.tid == 1 && it.length > 0 {
                self.0.push(format!("{} {}", it.state.name(), it.length / MILLI));
            }
            Ok(())
        }
    }

    fn switch(millis: Nanos, leaves: Option<State>, tid: Tid) -> LogRecord {
        let mut record = LogRecord::at(millis * MILLI);
        record.set_outgoing(leaves.map_or(GroupHash::IDLE, |_| GroupHash(1 << 50)));
        leaves.inspect(|&into| record.set_run(State::Running, Length::new(1), Some(into)));
        let group = if tid == 0 { GroupHash::IDLE } else { GroupHash(1 << 50) };
        record.set_incoming(ThreadId(tid.into()), group);
        record
    }

    fn after(mut record: LogRecord, throttled: Nanos, state: State, wait: Nanos) -> LogRecord {
        record.set_throttled(Length::new(throttled * MILLI));
        record.set_wait(state, Length::new(wait * MILLI));
        record
    }

    /// Thread 1 is throttled twice, the second time past the end. Meanwhile the other CPU misses a
    /// switch.
    #[test]
    fn the_file_gives_back_the_intervals_of_the_log() {
        let mut woken = after(switch(20, None, 1), 0, State::Woken, 2);
        woken.set_waker(
            LogRecord::pack_waker(ThreadId(2), 1),
            WakeKind::Task as u8,
            Length::new(0),
        );
        let mut recovered = LogRecord::at(50 * MILLI);
        recovered.set_incoming(ThreadId(3), GroupHash(1 << 50));
        let cpus = vec![
            vec![
                switch(5, None, 1),
                switch(12, Some(State::Sleeping), 0),
                woken,
                switch(30, Some(State::Preempted), 0),
                after(switch(80, None, 1), 45, State::Preempted, 5),
                switch(90, Some(State::Preempted), 0),
                after(switch(150, None, 1), 59, State::Preempted, 1),
            ],
            vec![
                switch(1, None, 2),
                recovered,
                switch(60, Some(State::Sleeping), 4),
                switch(100, Some(State::Sleeping), 0),
            ],
        ];
        let excerpt = Excerpt {
            from: 10 * MILLI,
            to: 100 * MILLI,
            timeline: Timeline { cpus, ..Timeline::default() },
            workloads: FxHashMap::default(),
            still_throttled: Vec::new(),
        };
        let machine = Machine { cpus: 2, extent: Extent::whole(vec![0, 1]), ..Machine::default() };
        let (mut bytes, mut states) = (Cursor::new(Vec::new()), States(Vec::new()));
        excerpt.write(machine, &mut bytes).unwrap();
        bytes.set_position(0);
        let mut file = PerfData::open(Input::stream("it".into(), bytes, None).unwrap()).unwrap();
        schedule::follow(&mut file, TaskScope::everybody(), &mut states).unwrap();
        let expected = "sleeping 6, woken 2, running 10, throttled 45, preempted 5, running 10, \
                        throttled 10";
        assert_eq!(states.0.join(", "), expected);
    }
}
