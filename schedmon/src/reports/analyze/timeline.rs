//! `--timeline`: Chrome's trace event format, which Perfetto opens. It is written as it happens.

use std::fmt;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use schedmon_common::ledger::Interval;
use schedmon_common::{Nanos, Reason};
use serde_json::json;

use crate::schedule::{TID_LIMIT, TaskIdentity, Wakeup};

pub struct Timeline<'a> {
    /// What to say when a write fails.
    failure: String,
    out: BufWriter<Box<dyn Write + 'a>>,
    /// Times count from here. Readers keep them in floats, too coarse for a long uptime.
    pub origin: Nanos,
    arrows: u64,
}

/// A pid and a tid. The CPUs pose as the threads of a process whose id no real one has.
#[derive(Clone, Copy)]
struct Track(u32, u32);

impl Track {
    fn of_cpu(cpu: u32) -> Self {
        Self(TID_LIMIT, TID_LIMIT + 1 + cpu)
    }

    fn of_task(identity: &TaskIdentity) -> Self {
        Self(identity.pid.unwrap_or(identity.tid), identity.tid)
    }
}

/// Prints as microseconds, exact to the nanosecond.
struct Micros(Nanos);

impl fmt::Display for Micros {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl<'a> Timeline<'a> {
    pub fn create(path: &Path) -> Result<Self> {
        let failure = format!("cannot write the timeline {}", path.display());
        Self::new(Box::new(File::create(path).context(failure.clone())?), failure)
    }

    pub fn new(out: Box<dyn Write + 'a>, failure: String) -> Result<Self> {
        let out = BufWriter::with_capacity(1 << 16, out);
        let mut timeline = Self { failure, out, origin: 0, arrows: 0 };
        let cpus =
            json!({"ph": "M", "pid": TID_LIMIT, "name": "process_name", "args": {"name": "CPUs"}});
        timeline.write(format_args!("{{\"traceEvents\":[\n{cpus}"))?;
        Ok(timeline)
    }

    pub fn run_on_cpu(&mut self, run: Interval, cpu: u32, identity: &TaskIdentity) -> Result<()> {
        self.slice(Track::of_cpu(cpu), &identity.label, run.start, run.length, "")
    }

    /// Writes an interval on a thread's track. A wakeup's arrow may end at it.
    pub fn state(
        &mut self,
        interval: Interval,
        cpu: u32,
        identity: &TaskIdentity,
        arrow: Option<u64>,
    ) -> Result<()> {
        let Interval { state, reason, start, length, .. } = interval;
        if length == 0 && arrow.is_none() {
            return Ok(());
        }
        let arrow = arrow.map_or(String::new(), |id| format!(r#","bind_id":{id},"flow_in":true"#));
        let args = match reason {
            Reason::Other if state.is_asleep() => String::new(),
            Reason::Other => format!(r#","args":{{"cpu":{cpu}}}"#),
            _ => format!(r#","args":{{"reason":"{}"}}"#, reason.name()),
        };
        self.slice(Track::of_task(identity), state.name(), start, length, &(arrow + &args))
    }

    /// Begins an arrow at the waker, or at its CPU when the waker has no track or is a bystander.
    pub fn arrow(&mut self, wakeup: &Wakeup, wakee: &TaskIdentity) -> Result<u64> {
        let Wakeup { time, cpu, ref waker, interrupt } = *wakeup;
        let from_task = waker.selected && !waker.is_idle() && interrupt.is_none();
        let track = if from_task { Track::of_task(waker) } else { Track::of_cpu(cpu) };
        self.arrows += 1;
        let flow = format!(r#","bind_id":{},"flow_out":true"#, self.arrows);
        self.slice(track, &format!("wakes {}", wakee.label), time, 0, &flow)?;
        Ok(self.arrows)
    }

    pub fn name_task(&mut self, identity: &TaskIdentity) -> Result<()> {
        let track @ Track(pid, tid) = Track::of_task(identity);
        if pid == tid {
            self.name("process_name", track, &identity.name)?;
        }
        self.name("thread_name", track, &identity.name)
    }

    pub fn finish(mut self, cpus: u32) -> Result<()> {
        for cpu in 0..cpus {
            self.name("thread_name", Track::of_cpu(cpu), &format!("CPU {cpu}"))?;
        }
        let other = json!({"origin_ns": self.origin.to_string()});
        self.write(format_args!("\n],\"displayTimeUnit\":\"ns\",\"otherData\":{other}}}\n"))?;
        self.out.flush().with_context(|| self.failure.clone())
    }

    fn slice(
        &mut self,
        track: Track,
        name: &str,
        start: Nanos,
        length: Nanos,
        more: &str,
    ) -> Result<()> {
        let (Track(pid, tid), name) = (track, json!(name));
        let (start, length) = (Micros(start.saturating_sub(self.origin)), Micros(length));
        self.write(format_args!(
            ",\n{{\"ph\":\"X\",\"cat\":\"sched\",\"pid\":{pid},\"tid\":{tid},\
             \"ts\":{start},\"dur\":{length},\"name\":{name}{more}}}"
        ))
    }

    fn name(&mut self, kind: &str, Track(pid, tid): Track, name: &str) -> Result<()> {
        let event =
            json!({"ph": "M", "pid": pid, "tid": tid, "name": kind, "args": {"name": name}});
        self.write(format_args!(",\n{event}"))
    }

    fn write(&mut self, text: fmt::Arguments) -> Result<()> {
        self.out.write_fmt(text).with_context(|| self.failure.clone())
    }
}
