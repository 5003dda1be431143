//! A line per event, laid out as `perf script` does it.

mod json;
mod stacks;

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

pub use self::json::write as write_json;
pub use self::stacks::StackNamer;
use crate::events::language::Printer;
use crate::events::{Event, Format, Machine, Record, Source};
use crate::symbols::Sources;
use crate::text::printable;

/// Prints events, at once or later: the task's name is passed in because it may have changed.
pub struct EventWriter {
    /// Show it every record.
    pub stacks: StackNamer,
    printers: Vec<Printer>,
    machine: Machine,
}

impl EventWriter {
    pub fn new(formats: &[Arc<Format>], machine: &Machine, symbols: &Sources) -> Result<Self> {
        Ok(Self {
            stacks: StackNamer::new(symbols, machine)?,
            printers: formats.iter().map(|format| Printer::new(format)).collect(),
            machine: machine.clone(),
        })
    }

    /// The event's line. A call chain follows with a line a frame, and then an empty line.
    pub fn write(&mut self, event: &Event, comm: &[u8], out: &mut impl Write) -> io::Result<()> {
        let fields = self.printers[event.index].line(event, &self.machine, self.stacks.kernel());
        let (comm, guest) = (printable(comm), if event.is_pulled() { " G" } else { "" });
        let (tid, cpu, time) = (event.tid as i32, event.cpu as i32, Seconds(event.time));
        writeln!(out, "{comm:>16} {tid:7}{guest} [{cpu:03}] {time}: {}: {fields}", event.format)?;
        if !event.stack.is_empty() {
            for frame in self.stacks.frames(event) {
                writeln!(out, "\t{frame}")?;
            }
            writeln!(out)?;
        }
        Ok(())
    }

    pub fn json<'a>(&'a mut self, event: &'a Event, comm: &'a [u8]) -> impl Serialize + 'a {
        let stack = self.stacks.frames(event);
        let text = self.printers[event.index].line(event, &self.machine, self.stacks.kernel());
        json::Line::new(event, printable(comm), text, stack)
    }
}

/// Prints the source to its end.
pub fn print(
    source: &mut dyn Source,
    mut writer: EventWriter,
    json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let outcome = loop {
        match source.next() {
            Ok(Some(Record::Event(event))) if json => {
                write_json(out, &writer.json(&event, event.comm()))?;
            }
            Ok(Some(Record::Event(event))) => writer.write(&event, event.comm(), out)?,
            Ok(Some(Record::Lost { time, cpu, count })) => write_loss(time, cpu, count, json, out)?,
            Ok(Some(Record::Tick { .. })) => out.flush()?,
            Ok(Some(record)) => writer.stacks.observe(&record),
            end => break end.map(drop),
        }
    };
    out.flush()?;
    outcome
}

fn write_loss(time: u64, cpu: u32, count: u64, json: bool, out: &mut impl Write) -> io::Result<()> {
    let cpu = json::known(cpu);
    if json {
        return write_json(out, &serde_json::json!({ "time_ns": time, "cpu": cpu, "lost": count }));
    }
    let count = if count == 0 { "some".into() } else { count.to_string() };
    let place = cpu.map(|cpu| format!(" on cpu {cpu}")).unwrap_or_default();
    writeln!(out, "{:30} {}: lost {count} events{place}", "", Seconds(time))
}

struct Seconds(u64);

impl std::fmt::Display for Seconds {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:5}.{:06}", self.0 / 1_000_000_000, self.0 / 1000 % 1_000_000)
    }
}
