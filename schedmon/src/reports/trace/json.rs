//! An event as a JSON object.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::events::{Event, Field, Shape, UNKNOWN};
use crate::model::Frame;
use crate::text::printable;

#[derive(Serialize)]
pub struct Line<'a> {
    time_ns: u64,
    cpu: Option<u32>,
    pid: Option<u32>,
    tid: Option<u32>,
    comm: Cow<'a, str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    guest: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    vcpu: Option<u32>,
    /// The guest's own thread, where `tid` has become the host's.
    #[serde(skip_serializing_if = "Option::is_none")]
    guest_tid: Option<i64>,
    event: String,
    #[serde(serialize_with = "fields")]
    fields: &'a Event<'a>,
    text: Cow<'a, str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stack: Vec<Frame>,
}

impl<'a> Line<'a> {
    pub fn new(
        event: &'a Event,
        comm: Cow<'a, str>,
        text: Cow<'a, str>,
        stack: Vec<Frame>,
    ) -> Self {
        Self {
            time_ns: event.time,
            cpu: known(event.cpu),
            pid: known(event.pid),
            tid: known(event.tid),
            comm,
            guest: event.is_pulled(),
            vcpu: event.vcpu,
            guest_tid: event
                .vcpu
                .and_then(|_| event.format.field("common_pid")?.integer(event.payload)),
            event: event.format.to_string(),
            fields: event,
            text,
            stack,
        }
    }
}

pub fn known(id: u32) -> Option<u32> {
    (id != UNKNOWN).then_some(id)
}

pub fn write(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

#[derive(Serialize)]
#[serde(untagged)]
enum Value<'a> {
    Number(i128),
    Text(Cow<'a, str>),
    List(Vec<Value<'a>>),
}

fn fields<S: Serializer>(event: &Event, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(event.format.own_fields().map(|it| (&it.name, value(it, event.payload))))
}

/// `None` for a field that lies outside the payload.
fn value<'a>(field: &Field, payload: &'a [u8]) -> Option<Value<'a>> {
    // Addresses are written in hex, since JSON readers round numbers past 53 bits.
    let number = |bits: i64| match (field.c_type.ends_with('*'), field.signed) {
        (true, _) => Value::Text(format!("{bits:#x}").into()),
        (false, true) => Value::Number(bits.into()),
        (false, false) => Value::Number((bits as u64).into()),
    };
    if field.is_text() {
        field.text(payload).map(|text| Value::Text(printable(text)))
    } else if field.shape == Shape::Integer {
        field.integer(payload).map(number)
    } else {
        field.bytes(payload)?;
        Some(Value::List((0..).map_while(|at| field.element(payload, at)).map(number).collect()))
    }
}
