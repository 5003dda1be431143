//! `pair`: the delay from one event to another with the same key.

mod outstanding;
mod pairs;
mod roles;
mod saved;
mod starts;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

pub use self::pairs::Pairs;
use self::pairs::{Delays, Slow};
pub use self::roles::Plan;
use self::saved::Saved;
use super::interval::{self, IntervalReport, Next};
use super::trace::EventWriter;
use crate::events::{Event, Format, Record, Source, TaskNames};
use crate::model::Period;

pub struct Report<W> {
    pub pairs: Pairs,
    /// These are the source's formats.
    pub formats: Vec<Arc<Format>>,
    pub writer: EventWriter,
    pub json: bool,
    pub out: W,
}

impl<W: Write> IntervalReport for Report<W> {
    type Totals = Delays;

    #[inline]
    fn add(&mut self, record: &Record) -> Result<Next> {
        match record {
            Record::Event(event) => {
                if let Some(slow) = self.pairs.add(event, self.writer.stacks.kernel()) {
                    self.write_slow(&slow, &Saved::new(event))?;
                }
                if self.pairs.roles[event.index].is_trigger {
                    self.write_trigger(event)?;
                    return Ok(Next::ShowNow);
                }
            }
            Record::Lost { time, count, .. } => self.pairs.note_loss(*time, *count),
            Record::Tick { .. } => self.out.flush()?,
            other => self.writer.stacks.observe(other),
        }
        Ok(Next::Continue)
    }

    fn take(&mut self, _: &mut Period, _: bool) -> Result<Delays> {
        Ok(self.pairs.take_delays())
    }

    fn merge(earlier: &mut Delays, later: Delays) {
        earlier.merge(later);
    }

    fn show(&mut self, delays: Delays, period: Period, is_last: bool) -> Result<()> {
        self.pairs.table(delays, period).write(self.json, &mut self.out)?;
        if is_last {
            self.write_outstanding()?;
            self.pairs.warn();
        }
        Ok(())
    }
}

impl<W: Write> Report<W> {
    /// Prints a table each interval, and what is outstanding at the end.
    pub fn run(mut self, source: &mut dyn Source, interval: Duration) -> Result<()> {
        interval::run(source, Some(interval), &mut self)
    }

    fn write_trigger(&mut self, event: &Event) -> io::Result<()> {
        if self.json {
            let event = self.writer.json(event, event.comm());
            writeln!(self.out, "{}", json!({ "type": "trigger", "event": event }))
        } else {
            self.writer.write(event, event.comm(), &mut self.out)
        }
    }

    fn write_slow(&mut self, Slow { start, key }: &Slow, end: &Saved) -> Result<()> {
        let Self { pairs, formats, writer, out, .. } = self;
        let names = TaskNames::default();
        let between = pairs.untraced.since(start.time, *key);
        let is_whole = pairs.untraced.is_whole_since(start.time);
        let delay = (end.time - start.time) as f64;
        if self.json {
            let mut object = |saved: &Saved| {
                serde_json::to_value(writer.json(&saved.event(formats, &names), saved.comm()))
            };
            let between = between.map(&mut object).collect::<Result<Value, _>>()?;
            let pair = json!({
                "type": "slow",
                "delay_seconds": delay / 1e9,
                "start": object(start)?,
                "between": between,
                "between_is_whole": is_whole,
                "end": object(end)?,
            });
            return Ok(writeln!(out, "{pair}")?);
        }
        let [from, to] = [start.index, end.index].map(|at| &pairs.roles[at].name);
        let remark = if is_whole { "" } else { "; its earliest untraced events are gone" };
        writeln!(out, "== {from} => {to} {:.3} ms{remark}", delay / 1e6)?;
        for saved in [&**start].into_iter().chain(between).chain([end]) {
            writer.write(&saved.event(formats, &names), saved.comm(), out)?;
        }
        Ok(())
    }

    fn write_outstanding(&mut self) -> Result<()> {
        let Self { pairs, formats, writer, out, .. } = self;
        let names = TaskNames::default();
        let frames = |saved: &Saved| writer.stacks.frames(&saved.event(formats, &names));
        for site in outstanding::sites(pairs, frames) {
            if self.json {
                writeln!(out, "{}", serde_json::to_string(&site)?)?;
            } else {
                site.write(out)?;
            }
        }
        out.flush()?;
        let reported =
            || pairs.starts.open().filter(|start| pairs.roles[start.index].reports_outstanding);
        if reported().any(|start| &*formats[start.index].system == "kmem") {
            tracing::info!(
                "what the kernel frees by RCU or in bulk raises no event, and stays listed"
            );
        }
        if let doubtful @ 1.. = reported().filter(|start| start.time < pairs.last_loss).count() {
            tracing::warn!(
                "{doubtful} of the outstanding starts may have had their ends among the lost events"
            );
        }
        Ok(())
    }
}
