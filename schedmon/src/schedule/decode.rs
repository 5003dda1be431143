//! The scheduler's tracepoints, read by the formats of the kernel that recorded them.

use anyhow::{Context, Result};
use regex_lite::Regex;
use schedmon_common::{State, Tid};

use crate::events::own::Annotation;
use crate::events::{Field, Format, IN_HARDIRQ, IN_SOFTIRQ, MAX_CPUS, Request};
use crate::text::until_nul;

/// The kernel's `PID_MAX_LIMIT`.
pub const TID_LIMIT: Tid = 1 << 22;
/// Since Linux 4.14, each bit of `prev_state` stands for one of these.
const LETTERS: &[u8] = b"SDTtXZPI";

/// The events to ask a source for. Switches come with `max_stack` frames.
pub fn requests(live: bool, max_stack: u16) -> Vec<Request> {
    let common = ["waking", "wakeup_new", "migrate_task", "process_fork", "stat_iowait"];
    // Older recordings have `sched_wakeup` in place of `sched_waking`, and Android's mark I/O.
    let recorded = ["wakeup", "blocked_reason"].into_iter().filter(|_| !live);
    let optional =
        |name| Request { optional: true, ..Request::new("sched", &format!("sched_{name}")) };
    let switch = Request { max_stack, ..optional("switch") };
    let own = Annotation::requests(["sleep", "throttled", "labels"]).into_iter().filter(|_| !live);
    [switch]
        .into_iter()
        .chain(common.into_iter().chain(recorded).map(optional))
        .chain(own)
        .collect()
}

/// A task that an event names.
#[derive(Clone, Copy)]
pub struct EventTask<'a> {
    pub tid: Tid,
    /// This is the whole field, with whatever follows the NUL.
    pub comm: &'a [u8],
}

impl<'a> EventTask<'a> {
    pub fn name(self) -> &'a [u8] {
        until_nul(self.comm)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WakeKind {
    /// The waker has begun to wake the task.
    Waking,
    /// The task is on a run queue.
    Wakeup,
    New,
}

#[derive(Clone, Copy)]
pub enum Interrupt {
    Hard,
    Soft,
}

pub enum Decoded<'a> {
    Switch {
        prev: EventTask<'a>,
        next: EventTask<'a>,
        letter: StateLetter,
        /// The flight recorder does not know them.
        priorities: [Option<i32>; 2],
    },
    Wake {
        kind: WakeKind,
        task: EventTask<'a>,
        target: Option<u32>,
        interrupt: Option<Interrupt>,
    },
    Migrate {
        task: EventTask<'a>,
        from: u32,
        to: u32,
    },
    Fork {
        parent: Tid,
        child: EventTask<'a>,
    },
    /// Whether the sleep in D that is ending was for I/O.
    IoWait {
        tid: Tid,
        io: bool,
    },
}

/// The state of an outgoing task, as `ps` shows it.
#[derive(Clone, Copy)]
pub struct StateLetter(pub u8);

impl StateLetter {
    /// A dead task has no state.
    #[inline]
    pub fn state(self) -> Option<State> {
        let place = LETTERS.iter().position(|&letter| letter == self.0);
        State::from_reported(place.map_or(0, |place| 1 << place))
    }
}

pub struct Decoder {
    /// Unlike a sample's tid, this is the running task's id on the host, even while it exits.
    running: Field,
    kind: Kind,
}

#[expect(clippy::large_enum_variant, reason = "there is one per format")]
enum Kind {
    Switch {
        prev: TaskFields,
        next: TaskFields,
        state: Field,
        flags: Vec<(u64, u8)>,
        priorities: [Option<Field>; 2],
    },
    Wake {
        kind: WakeKind,
        task: TaskFields,
        target: Option<Field>,
        flags: Field,
    },
    Migrate {
        task: TaskFields,
        from: Field,
        to: Field,
    },
    Fork {
        parent: Field,
        child: TaskFields,
    },
    IoWait {
        tid: Field,
        io: Option<Field>,
    },
}

struct TaskFields {
    tid: Field,
    name: Field,
}

impl Decoder {
    /// Returns `None` for an event that says nothing about scheduling.
    pub fn new(format: &Format) -> Result<Option<Self>> {
        let field = |name: &str| {
            format.field(name).cloned().with_context(|| format!("{format} has no field {name}"))
        };
        let named = |prefix| -> Result<_> {
            let (tid, name) = (field(&format!("{prefix}pid"))?, field(&format!("{prefix}comm"))?);
            Ok(TaskFields { tid, name })
        };
        let wake = |kind| -> Result<_> {
            let (target, flags) = (field("target_cpu").ok(), field("common_flags")?);
            Ok(Kind::Wake { kind, task: named("")?, target, flags })
        };
        let kind = match format.name.as_str() {
            "sched_switch" => Kind::Switch {
                prev: named("prev_")?,
                next: named("next_")?,
                state: field("prev_state")?,
                flags: state_flags(&format.print_fmt),
                priorities: [field("prev_prio").ok(), field("next_prio").ok()],
            },
            "sched_waking" => wake(WakeKind::Waking)?,
            "sched_wakeup" => wake(WakeKind::Wakeup)?,
            "sched_wakeup_new" => wake(WakeKind::New)?,
            "sched_migrate_task" => {
                Kind::Migrate { task: named("")?, from: field("orig_cpu")?, to: field("dest_cpu")? }
            }
            "sched_process_fork" => {
                Kind::Fork { parent: field("parent_pid")?, child: named("child_")? }
            }
            "sched_stat_iowait" | "sched_blocked_reason" => {
                Kind::IoWait { tid: field("pid")?, io: field("io_wait").ok() }
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { running: field("common_pid")?, kind }))
    }

    /// Returns the running task and what happened, or `None` when the payload cannot be right.
    #[expect(clippy::inline_always, reason = "copying the result costs more than making it")]
    #[inline(always)]
    pub fn decode<'a>(&self, payload: &'a [u8]) -> Option<(Tid, Decoded<'a>)> {
        let decoded = match &self.kind {
            Kind::Switch { prev, next, state, flags, priorities: [out, into] } => {
                let (prev, next) = (prev.read(payload)?, next.read(payload)?);
                let letter = letter(flags, state.integer(payload)? as u64);
                let priorities =
                    [priority(out.as_ref(), payload), priority(into.as_ref(), payload)];
                return Some((prev.tid, Decoded::Switch { prev, next, letter, priorities }));
            }
            Kind::Wake { kind, task, target, flags } => Decoded::Wake {
                kind: *kind,
                task: task.read(payload)?,
                target: target.as_ref().and_then(|target| below(target, payload, MAX_CPUS)),
                interrupt: match flags.integer(payload)? as u8 {
                    flags if flags & IN_HARDIRQ != 0 => Some(Interrupt::Hard),
                    flags => (flags & IN_SOFTIRQ != 0).then_some(Interrupt::Soft),
                },
            },
            Kind::Migrate { task, from, to } => Decoded::Migrate {
                task: task.read(payload)?,
                from: below(from, payload, MAX_CPUS)?,
                to: below(to, payload, MAX_CPUS)?,
            },
            Kind::Fork { parent, child } => Decoded::Fork {
                parent: below(parent, payload, TID_LIMIT)?,
                child: child.read(payload)?,
            },
            Kind::IoWait { tid, io } => Decoded::IoWait {
                tid: below(tid, payload, TID_LIMIT)?,
                io: io.as_ref().is_none_or(|io| io.integer(payload) != Some(0)),
            },
        };
        Some((below(&self.running, payload, TID_LIMIT)?, decoded))
    }
}

impl TaskFields {
    #[expect(clippy::inline_always, reason = "copying the result costs more than making it")]
    #[inline(always)]
    fn read<'a>(&self, payload: &'a [u8]) -> Option<EventTask<'a>> {
        Some(EventTask {
            tid: below(&self.tid, payload, TID_LIMIT)?,
            comm: self.name.bytes(payload)?,
        })
    }
}

/// Nearly every field has 32 bits, and those are read without asking for the size again.
#[inline]
fn word(field: &Field, payload: &[u8]) -> Option<u32> {
    if field.size == 4 {
        field.endian.u32(payload, field.offset)
    } else {
        other_size(field, payload)
    }
}

#[cold]
fn other_size(field: &Field, payload: &[u8]) -> Option<u32> {
    i32::try_from(field.integer(payload)?).ok().map(i32::cast_unsigned)
}

#[inline]
fn below(field: &Field, payload: &[u8], limit: u32) -> Option<u32> {
    word(field, payload).filter(|&value| value < limit)
}

#[inline]
fn priority(field: Option<&Field>, payload: &[u8]) -> Option<i32> {
    word(field?, payload).map(u32::cast_signed)
}

/// The bits of `prev_state` have moved more than once, and `print fmt` says where they are.
fn state_flags(print_fmt: &str) -> Vec<(u64, u8)> {
    let pair = Regex::new(r#"\{\s*(0x)?([0-9a-fA-F]+)\s*,\s*"([A-Za-z])"\s*\}"#);
    let pair = pair.expect("the pattern is valid");
    let flags = pair.captures_iter(print_fmt).filter_map(|pair| {
        let radix = if pair.get(1).is_some() { 16 } else { 10 };
        Some((u64::from_str_radix(&pair[2], radix).ok()?, pair[3].as_bytes()[0]))
    });
    let flags: Vec<_> = flags.take(u64::BITS as usize).collect();
    if flags.is_empty() { (0..).map(|bit| 1 << bit).zip(LETTERS.to_vec()).collect() } else { flags }
}

#[inline]
fn letter(flags: &[(u64, u8)], bits: u64) -> StateLetter {
    let mut set = flags.iter().filter(|(mask, _)| bits & mask != 0).map(|&(_, letter)| letter);
    // Kernels before 4.14 report their raw bits: dead, waking, and D that adds no load.
    StateLetter(match set.next() {
        None => b'R',
        Some(b'x') => b'X',
        Some(b'W') => b'S',
        Some(b'D') if set.any(|letter| letter == b'N') => b'I',
        Some(letter) => letter,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn letters(print_fmt: &str, states: &[u64]) -> String {
        let flags = state_flags(print_fmt);
        states.iter().map(|&bits| char::from(letter(&flags, bits).0)).collect()
    }

    #[test]
    fn a_state_is_read_by_the_table_of_its_own_kernel() {
        let linux_4_9 = r#"{ 1, "S"} , { 2, "D" }, { 4, "T" }, { 16, "Z" }, { 64, "x" },
            { 128, "K" }, { 256, "W" }, { 512, "P" }, { 1024, "N" }"#;
        assert_eq!(letters(linux_4_9, &[0, 4096, 1, 130, 1026, 64, 512]), "RRSDIXP");
        let linux_6 = r#"{ 0x00000001, "S" }, { 0x00000020, "Z" }, { 0x00000080, "I" }"#;
        assert_eq!(letters(linux_6, &[0, 0x100, 1, 0x20, 0x80]), "RRSZI");
        assert_eq!(letters("", &[0x100, 2, 0x10, 0x40, 0x80]), "RDXPI");
    }
}
