//! An event that schedmon makes itself: its format, and its payloads.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use schedmon_common::{Nanos, Pid, Tid};

use crate::events::{Abi, Endian, Event, Format, Record, Stack, TaskNames};

const COMMON: [(&str, usize); 4] = [
    ("unsigned short common_type", 2),
    ("unsigned char common_flags", 1),
    ("unsigned char common_preempt_count", 1),
    ("int common_pid", 4),
];
/// Longer text is cut here, so that an event with several names fits a record.
const MOST_TEXT: usize = 4096;

pub struct Definition {
    pub system: &'static str,
    pub name: &'static str,
    pub id: u16,
    /// Each field's declaration in C and its size. They lie end to end after the common ones.
    pub fields: &'static [(&'static str, usize)],
    /// What follows `print fmt: `.
    pub print: &'static str,
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Number(u64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// When and where such an event happened, and who was running.
#[derive(Clone, Copy)]
pub struct Origin {
    pub time: Nanos,
    pub cpu: u32,
    pub pid: Pid,
    pub tid: Tid,
}

impl Origin {
    /// For an event that belongs to no CPU and no task.
    pub fn at(time: Nanos) -> Self {
        Self { time, cpu: 0, pid: 0, tid: 0 }
    }

    pub fn event<'a>(self, index: usize, format: &'a Format, payload: &'a [u8]) -> Record<'a> {
        static NO_NAMES: LazyLock<TaskNames> = LazyLock::new(TaskNames::default);
        let Self { time, cpu, pid, tid } = self;
        let (stack, sender, vcpu, names) = (Stack::default(), 0, None, &*NO_NAMES);
        Record::Event(Event {
            time,
            cpu,
            pid,
            tid,
            index,
            format,
            payload,
            stack,
            sender,
            vcpu,
            names,
        })
    }
}

impl Definition {
    pub fn format(&self) -> Arc<Format> {
        let mut text = format!("name: {}\nID: {}\nformat:\n", self.name, self.id);
        let mut offset = 0;
        for fields in [&COMMON, self.fields] {
            for (declaration, size) in fields {
                let signed = ["int ", "pid_t ", "long "].map(|it| declaration.starts_with(it));
                let signed = u8::from(signed.contains(&true));
                let _ = writeln!(
                    text,
                    "\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};"
                );
                offset += size;
            }
            text.push('\n');
        }
        let _ = writeln!(text, "print fmt: {}", self.print);
        let format = Format::parse(self.system, text.as_bytes(), Abi::NATIVE);
        Arc::new(format.expect("a definition is valid"))
    }

    /// Replaces `payload`. There is one value for each field, and `flags` are `common_flags`.
    pub fn encode(&self, running: Tid, flags: u8, values: &[Value], payload: &mut Vec<u8>) {
        payload.clear();
        payload.extend(self.id.to_ne_bytes());
        payload.extend([flags, 0]);
        payload.extend(running.to_ne_bytes());
        let mut offset = payload.len();
        payload.resize(offset + self.fields.iter().map(|(_, size)| size).sum::<usize>(), 0);
        for (&(declaration, size), &value) in self.fields.iter().zip(values) {
            let (data, terminator) = match value {
                Value::Number(number) => {
                    put_number(&mut payload[offset..][..size], number);
                    offset += size;
                    continue;
                }
                Value::Text(text) => (&text.as_bytes()[..text.floor_char_boundary(MOST_TEXT)], 1),
                Value::Bytes(bytes) => (bytes, 0),
            };
            if declaration.starts_with("__data_loc") {
                let (start, length) = (payload.len(), data.len() + terminator);
                put_number(&mut payload[offset..][..size], (length << 16 | start) as u64);
                payload.extend_from_slice(data);
                payload.resize(start + length, 0);
            } else {
                let length = data.len().min(size - terminator);
                payload[offset..][..length].copy_from_slice(&data[..length]);
            }
            offset += size;
        }
    }
}

fn put_number(field: &mut [u8], number: u64) {
    field.copy_from_slice(&number.to_le_bytes()[..field.len()]);
    if Endian::NATIVE == Endian::Big {
        field.reverse();
    }
}
