//! The scheduler's events, from their printed fields back to payloads.
//!
//! Text has no formats, so these stand in for them. Their layout is ours, and their names are the
//! kernel's. A state has the bits of Linux 4.14 and later, whichever kernel printed it.

use memchr::{memchr, memmem, memrchr};
use schedmon_common::Tid;

use super::line::{Line, last_number, number};
use crate::events::own::{Definition, Value};

const NAME: usize = 16;
/// No event has more fields.
const MAX_FIELDS: usize = 7;
const LETTERS: &[u8] = b"SDTtXZPI";
const PREEMPTED: u64 = 0x100;
/// This is -1, which stands for a priority or a CPU that an old kernel did not print.
const ABSENT: Value = Value::Number(u64::MAX);

pub type Values<'a> = [Value<'a>; MAX_FIELDS];

const fn sched(
    name: &'static str,
    id: u16,
    fields: &'static [(&'static str, usize)],
    print: &'static str,
) -> Definition {
    Definition { system: "sched", name, id, fields, print }
}

const fn wakeup(name: &'static str, id: u16) -> Definition {
    let print = "\"comm=%s pid=%d prio=%d target_cpu=%03d\", REC->comm, REC->pid, REC->prio, \
                 REC->target_cpu";
    let fields =
        &[("char comm[16]", NAME), ("pid_t pid", 4), ("int prio", 4), ("int target_cpu", 4)];
    sched(name, id, fields, print)
}

pub static DEFINITIONS: [Definition; 9] = [
    sched(
        "sched_switch",
        1,
        &[
            ("char prev_comm[16]", NAME),
            ("pid_t prev_pid", 4),
            ("int prev_prio", 4),
            ("long prev_state", 8),
            ("char next_comm[16]", NAME),
            ("pid_t next_pid", 4),
            ("int next_prio", 4),
        ],
        "\"prev_comm=%s prev_pid=%d prev_prio=%d prev_state=%s%s ==> next_comm=%s next_pid=%d \
         next_prio=%d\", REC->prev_comm, REC->prev_pid, REC->prev_prio, REC->prev_state & 0xff ? \
         __print_flags(REC->prev_state & 0xff, \"|\", { 1, \"S\" }, { 2, \"D\" }, { 4, \"T\" }, \
         { 8, \"t\" }, { 16, \"X\" }, { 32, \"Z\" }, { 64, \"P\" }, { 128, \"I\" }) : \"R\", \
         REC->prev_state & 0x100 ? \"+\" : \"\", REC->next_comm, REC->next_pid, REC->next_prio",
    ),
    wakeup("sched_waking", 2),
    wakeup("sched_wakeup", 3),
    wakeup("sched_wakeup_new", 4),
    sched(
        "sched_migrate_task",
        5,
        &[
            ("char comm[16]", NAME),
            ("pid_t pid", 4),
            ("int prio", 4),
            ("int orig_cpu", 4),
            ("int dest_cpu", 4),
        ],
        "\"comm=%s pid=%d prio=%d orig_cpu=%d dest_cpu=%d\", REC->comm, REC->pid, REC->prio, \
         REC->orig_cpu, REC->dest_cpu",
    ),
    sched(
        "sched_process_fork",
        6,
        &[
            ("char parent_comm[16]", NAME),
            ("pid_t parent_pid", 4),
            ("char child_comm[16]", NAME),
            ("pid_t child_pid", 4),
        ],
        "\"comm=%s pid=%d child_comm=%s child_pid=%d\", REC->parent_comm, REC->parent_pid, \
         REC->child_comm, REC->child_pid",
    ),
    sched(
        "sched_process_exit",
        7,
        &[("char comm[16]", NAME), ("pid_t pid", 4), ("int prio", 4)],
        r#""comm=%s pid=%d prio=%d", REC->comm, REC->pid, REC->prio"#,
    ),
    sched(
        "sched_stat_iowait",
        8,
        &[("char comm[16]", NAME), ("pid_t pid", 4), ("u64 delay", 8)],
        r#""comm=%s pid=%d delay=%llu [ns]", REC->comm, REC->pid, REC->delay"#,
    ),
    sched(
        "sched_blocked_reason",
        9,
        &[("pid_t pid", 4), ("int io_wait", 4)],
        r#""pid=%d iowait=%d", REC->pid, REC->io_wait"#,
    ),
];

/// Reads the fields of the events in [`DEFINITIONS`].
#[derive(Default)]
pub struct FieldParser {
    /// A raw state has shown that the kernel is older than 4.14, where some bits meant other things.
    has_old_states: bool,
}

impl FieldParser {
    /// The kernel prints `key=value`, and so does `trace-cmd report -R`, with the fields' own names.
    /// trace-cmd's plugin prints switches and wakeups in a layout of its own.
    #[inline]
    pub fn parse<'a>(&mut self, line: &Line<'a>) -> Option<Values<'a>> {
        let (event, mut text) = (line.event, Keyed(line.fields.trim_ascii_start()));
        let mut values = [ABSENT; MAX_FIELDS];
        let mut keep = |found: &[Value<'a>]| values[..found.len()].copy_from_slice(found);
        match event {
            b"sched_switch" if !text.0.starts_with(b"prev_comm=") => {
                keep(&plugin_switch(text.0, line.tid)?);
            }
            b"sched_switch" => keep(&[
                text.name(b"prev_comm=", b" prev_pid=")?,
                text.number(b"prev_pid=")?,
                text.number(b"prev_prio=")?,
                Value::Number(self.state(text.word(b"prev_state=")?)?),
                text.name(b"next_comm=", b" next_pid=")?,
                text.number(b"next_pid=")?,
                text.number(b"next_prio=")?,
            ]),
            b"sched_process_fork" => {
                let is_raw = text.0.starts_with(b"parent_comm=");
                let [comm, pid]: [&[u8]; 2] =
                    if is_raw { [b"parent_comm=", b" parent_pid="] } else { [b"comm=", b" pid="] };
                keep(&[
                    text.name(comm, pid)?,
                    text.number(&pid[1..])?,
                    text.name(b"child_comm=", b" child_pid=")?,
                    text.number(b"child_pid=")?,
                ]);
            }
            b"sched_blocked_reason" => keep(&[
                text.number(b"pid=")?,
                text.number(b"iowait=").or_else(|| text.number(b"io_wait="))?,
            ]),
            _ if !text.0.starts_with(b"comm=") => keep(&plugin_wakeup(text.0)?),
            _ => {
                let (name, tid) = (text.name(b"comm=", b" pid=")?, text.number(b"pid=")?);
                let priority = text.number(b"prio=").unwrap_or(ABSENT);
                match event {
                    b"sched_stat_iowait" => keep(&[name, tid, text.number(b"delay=")?]),
                    b"sched_migrate_task" => {
                        let (from, to) = (text.number(b"orig_cpu=")?, text.number(b"dest_cpu=")?);
                        keep(&[name, tid, priority, from, to]);
                    }
                    _ => {
                        keep(&[name, tid, priority, text.number(b"target_cpu=").unwrap_or(ABSENT)]);
                    }
                }
            }
        }
        Some(values)
    }

    #[inline]
    fn state(&mut self, word: &[u8]) -> Option<u64> {
        let Some(bits) = number(word) else { return state_of_letters(word, b'S') };
        self.has_old_states |= bits > PREEMPTED || bits.count_ones() > 1;
        if !self.has_old_states {
            return Some(bits);
        }
        // The higher bits stood for dead, killable, waking, parked and adding no load.
        let old = [(1026, b'I'), (2, b'D'), (1, b'S'), (4, b'T'), (8, b't'), (16, b'Z')];
        let mut old = old.iter().chain(&[(32, b'X'), (64, b'X'), (256, b'S'), (512, b'P')]);
        let letter = old.find(|(mask, _)| bits & mask == *mask).map(|&(_, letter)| letter);
        letter.map_or(Some(if bits == 0 { 0 } else { PREEMPTED }), bit_of)
    }
}

fn bit_of(letter: u8) -> Option<u64> {
    memchr(letter, LETTERS).map(|place| 1 << place)
}

/// `meaning_of_w` is the letter that `W` stands for.
#[inline]
fn state_of_letters(word: &[u8], meaning_of_w: u8) -> Option<u64> {
    match word {
        b"R" => Some(0),
        b"R+" => Some(PREEMPTED),
        [b'D', b'|', rest @ ..] if rest.contains(&b'N') => bit_of(b'I'),
        [b'x', ..] => bit_of(b'X'),
        [b'W', ..] => bit_of(meaning_of_w),
        // A task that was preempted on its way to sleep is still runnable.
        [_, .., b'+'] => Some(PREEMPTED),
        _ => bit_of(*word.first()?),
    }
}

/// `key=value` pairs, read in their order. Those that nobody asks for are passed over.
struct Keyed<'a>(&'a [u8]);

impl<'a> Keyed<'a> {
    #[inline]
    fn after(&self, key: &[u8]) -> Option<&'a [u8]> {
        let mut rest = self.0;
        loop {
            if let Some(value) = rest.strip_prefix(key) {
                return Some(value);
            }
            rest = &rest[rest.iter().position(|&byte| byte == b' ')? + 1..];
        }
    }

    #[inline]
    fn word(&mut self, key: &[u8]) -> Option<&'a [u8]> {
        let value = self.after(key)?;
        let end = value.iter().position(|&byte| byte == b' ').unwrap_or(value.len());
        self.0 = &value[end..];
        Some(&value[..end])
    }

    #[inline]
    fn number(&mut self, key: &[u8]) -> Option<Value<'a>> {
        signed(self.word(key)?)
    }

    /// A name can hold `next` itself, so it ends at the last place where a name can.
    #[inline]
    fn name(&mut self, key: &[u8], next: &[u8]) -> Option<Value<'a>> {
        let value = self.after(key)?;
        let ends_here = |&at: &usize| value.get(at) == Some(&b' ') && value[at..].starts_with(next);
        let end = (0..NAME).rev().find(ends_here).or_else(|| memmem::find(value, next))?;
        self.0 = &value[end..];
        Some(name(&value[..end]))
    }
}

#[inline]
fn name(bytes: &[u8]) -> Value<'_> {
    Value::Bytes(&bytes[..bytes.len().min(NAME - 1)])
}

/// A deadline task has the priority -1.
#[inline]
fn signed(word: &[u8]) -> Option<Value<'static>> {
    let (sign, magnitude) = last_number(word)?;
    match sign {
        b"" => Some(Value::Number(magnitude)),
        b"-" => Some(Value::Number(magnitude.wrapping_neg())),
        _ => None,
    }
}

/// Reads `name:tid [priority]`, and also gives what follows.
#[inline]
fn plugin_task(text: &[u8]) -> Option<([Value<'_>; 3], &[u8])> {
    let open = memrchr(b'[', text)?;
    let close = open + memchr(b']', &text[open..])?;
    let (rest, tid) = last_number(text[..open].strip_suffix(b" ")?)?;
    let task =
        [name(rest.strip_suffix(b":")?), Value::Number(tid), signed(&text[open + 1..close])?];
    Some((task, &text[close + 1..]))
}

/// `a:1 [120] S ==> b:2 [120]`. A name can hold an arrow too, but the first task is `running`.
#[inline]
fn plugin_switch(text: &[u8], running: Tid) -> Option<Values<'_>> {
    let mut arrows = memchr::memchr_iter(b'>', text);
    arrows.find_map(|at| {
        let ([prev, prev_tid, prev_priority], state) =
            plugin_task(text[..at].strip_suffix(b" ==")?)?;
        let ([next, next_tid, next_priority], _) = plugin_task(text.get(at + 2..)?)?;
        // Before version 1.8 of libtraceevent, the plugin printed W for an idle kernel thread.
        let state = Value::Number(state_of_letters(state.trim_ascii(), b'I')?);
        matches!(prev_tid, Value::Number(tid) if tid == u64::from(running)).then_some([
            prev,
            prev_tid,
            prev_priority,
            state,
            next,
            next_tid,
            next_priority,
        ])
    })
}

/// `a:1 [120] success=1 CPU:003`
#[inline]
fn plugin_wakeup(text: &[u8]) -> Option<[Value<'_>; 4]> {
    let ([name, tid, priority], rest) = plugin_task(text)?;
    Some([name, tid, priority, Keyed(rest).number(b"CPU:").unwrap_or(ABSENT)])
}
