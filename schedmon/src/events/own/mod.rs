//! schedmon's own events, which say in a recording what the scheduler's events cannot.
//!
//! They have formats like any tracepoint's, so perf and `trace` list them. Recordings outlive
//! releases: states and reasons go by their names, and a field is never renamed or removed.

mod definition;
mod follower;

use std::borrow::Cow;

use schedmon_common::{Nanos, Reason, State, Tid};

pub use self::definition::{Definition, Origin, Value};
pub use self::follower::LabelFollower;
use super::{Field, Format, Request};
use crate::model::Workload;
use crate::text::printable;

const SYSTEM: &str = "schedmon";

/// The kernel numbers its events upwards from a few hundred, so these ids are free.
pub const DEFINITIONS: [Definition; 4] = [
    Definition {
        system: SYSTEM,
        name: "sleep",
        id: 0xff01,
        fields: &[("pid_t pid", 4), ("char state[12]", 12), ("char reason[12]", 12)],
        print: r#""pid=%d state=%s reason=%s", REC->pid, REC->state, REC->reason"#,
    },
    Definition {
        system: SYSTEM,
        name: "throttled",
        id: 0xff02,
        fields: &[("u64 delay", 8), ("pid_t pid", 4)],
        print: r#""pid=%d delay=%llu [ns]", REC->pid, REC->delay"#,
    },
    Definition {
        system: SYSTEM,
        name: "labels",
        id: 0xff03,
        fields: &[
            ("pid_t pid", 4),
            ("__data_loc char[] cgroup", 4),
            ("__data_loc char[] namespace", 4),
            ("__data_loc char[] pod", 4),
            ("__data_loc char[] container", 4),
            ("__data_loc char[] unit", 4),
        ],
        print: "\"pid=%d cgroup=%s namespace=%s pod=%s container=%s unit=%s\", REC->pid, \
                __get_str(cgroup), __get_str(namespace), __get_str(pod), __get_str(container), \
                __get_str(unit)",
    },
    Definition {
        system: SYSTEM,
        name: "evidence",
        id: 0xff04,
        fields: &[("u32 offset", 4), ("u32 size", 4), ("__data_loc u8[] data", 4)],
        print: r#""offset=%u size=%u", REC->offset, REC->size"#,
    },
];

/// The most data in one [`Annotation::Evidence`]. A record's size has 16 bits.
pub const PIECE_SIZE: usize = 32 << 10;

#[derive(Debug, PartialEq)]
pub enum Annotation<'a> {
    /// It comes just before the switch at which the thread goes to sleep.
    Sleep { tid: Tid, state: State, reason: Reason },
    /// A quota caused this much of the thread's present wait for a CPU.
    Throttled { tid: Tid, length: Nanos },
    /// The thread is in this workload from now on, and so are the threads that it makes.
    Labels { tid: Tid, workload: Cow<'a, Workload> },
    /// A piece of the `size` bytes that `why` answers from.
    Evidence { offset: u32, size: u32, data: &'a [u8] },
}

impl Annotation<'_> {
    /// Asks a file for the events with these names, if it has them.
    pub fn requests<const N: usize>(names: [&str; N]) -> [Request; N] {
        names.map(|name| Request { optional: true, ..Request::new(SYSTEM, name) })
    }

    /// Writes the payload, and gives the place of its definition in [`DEFINITIONS`].
    pub fn encode(&self, running: Tid, payload: &mut Vec<u8>) -> usize {
        use Value::{Bytes, Number, Text};
        let mut write = |place: usize, values: &[Value]| {
            DEFINITIONS[place].encode(running, 0, values, payload);
            place
        };
        match *self {
            Self::Sleep { tid, state, reason } => {
                write(0, &[Number(tid.into()), Text(state.name()), Text(reason.name())])
            }
            Self::Throttled { tid, length } => write(1, &[Number(length), Number(tid.into())]),
            Self::Labels { tid, ref workload } => {
                let Workload { cgroup, namespace, pod, container, unit } = &**workload;
                let [cgroup, namespace, pod, container, unit] =
                    [cgroup, namespace, pod, container, unit].map(|name| Text(name));
                write(2, &[Number(tid.into()), cgroup, namespace, pod, container, unit])
            }
            Self::Evidence { offset, size, data } => {
                write(3, &[Number(offset.into()), Number(size.into()), Bytes(data)])
            }
        }
    }
}

/// Reads one of these events by the format that its file gives.
pub struct AnnotationReader {
    place: usize,
    fields: Vec<Field>,
}

impl AnnotationReader {
    /// It is `None` for any other event.
    pub fn new(format: &Format) -> Option<Self> {
        let place = DEFINITIONS.iter().position(|it| format.is(it.system, it.name))?;
        let known = DEFINITIONS[place].format();
        let fields = known.own_fields().map(|field| format.field(&field.name).cloned());
        Some(Self { place, fields: fields.collect::<Option<_>>()? })
    }

    /// It is `None` when the payload cannot be right.
    #[inline]
    pub fn read<'a>(&self, payload: &'a [u8]) -> Option<Annotation<'a>> {
        let number = |at: usize| u32::try_from(self.fields[at].integer(payload)?).ok();
        let text = |at: usize| self.fields[at].text(payload);
        Some(match self.place {
            0 => {
                let (state, reason) = (text(1)?, text(2)?);
                let state = Reason::STATES.into_iter().find(|it| it.name().as_bytes() == state)?;
                // A later release may know more reasons.
                let reason = Reason::ALL.into_iter().find(|it| it.name().as_bytes() == reason);
                Annotation::Sleep { tid: number(0)?, state, reason: reason.unwrap_or_default() }
            }
            1 => {
                let length = self.fields[0].integer(payload)?.try_into().ok()?;
                Annotation::Throttled { tid: number(1)?, length }
            }
            2 => {
                let name = |at| Some(printable(text(at)?).into_owned());
                let workload = Workload {
                    cgroup: name(1)?,
                    namespace: name(2)?,
                    pod: name(3)?,
                    container: name(4)?,
                    unit: name(5)?,
                };
                Annotation::Labels { tid: number(0)?, workload: Cow::Owned(workload) }
            }
            _ => {
                let data = self.fields[2].bytes(payload)?;
                Annotation::Evidence { offset: number(0)?, size: number(1)?, data }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_event_reads_back_and_none_reads_when_it_is_cut() {
        let workload =
            Workload { cgroup: "/é b".into(), unit: "b.service".into(), ..Workload::default() };
        for annotation in [
            Annotation::Sleep { tid: 7, state: State::IoWait, reason: Reason::Sync },
            Annotation::Throttled { tid: 4_000_000, length: 1 << 40 },
            Annotation::Labels { tid: 7, workload: Cow::Owned(workload) },
            Annotation::Evidence { offset: 3, size: 6, data: b"\0\xff\0" },
        ] {
            let mut payload = Vec::new();
            let format = DEFINITIONS[annotation.encode(1, &mut payload)].format();
            let reader = AnnotationReader::new(&format).unwrap();
            assert_eq!(reader.read(&payload[..payload.len() - 1]), None);
            assert_eq!(reader.read(&payload), Some(annotation));
        }
    }
}
