//! One wait with everything named, and how it prints.

use std::fmt;
use std::io::{self, Write};

use schedmon_common::{Nanos, State, ThreadId};
use serde::Serialize;

use crate::probe::waits::{Moment, Task, Waker, seconds, state_name};
use crate::symbols::Stacks;

#[derive(Serialize)]
#[serde(tag = "type", rename = "wait")]
pub struct Wait {
    #[serde(skip)]
    pub key: (ThreadId, Nanos),
    #[serde(flatten)]
    pub task: Task,
    pub process: String,
    #[serde(serialize_with = "state_name")]
    pub state: State,
    pub start: Moment,
    #[serde(rename = "duration_seconds", serialize_with = "seconds")]
    pub length: Nanos,
    /// The part of a run-queue wait that a CPU quota caused.
    #[serde(rename = "throttled_seconds", serialize_with = "seconds")]
    pub throttled: Nanos,
    /// It began before tracing did.
    pub lower_bound: bool,
    /// It had not ended when tracing did.
    pub open: bool,
    pub switch_out: Option<Switch>,
    pub wakeup: Option<Wakeup>,
    pub switch_in: Option<Switch>,
    #[serde(flatten)]
    pub stacks: Stacks,
    /// A stack that was asked for could not be had.
    #[serde(skip)]
    pub lacks_stack: bool,
}

#[derive(Serialize)]
pub struct Switch {
    pub time: Moment,
    pub cpu: u32,
    /// Who got the CPU at a switch-out, and who had it before a switch-in.
    pub other: Task,
}

#[derive(Serialize)]
pub struct Wakeup {
    pub time: Moment,
    pub waker: Option<Waker>,
}

struct Millis(Nanos);

impl fmt::Display for Millis {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.3} ms", self.0 as f64 / 1e6)
    }
}

impl Wait {
    pub fn waker(&self) -> Option<&Waker> {
        self.wakeup.as_ref()?.waker.as_ref()
    }

    pub fn drop_stacks(&mut self) {
        self.stacks = Stacks::default();
        if let Some(Wakeup { waker: Some(waker), .. }) = &mut self.wakeup {
            waker.stacks = Stacks::default();
        }
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let kind = if self.state.is_asleep() { "WAIT" } else { "RUNDELAY" };
        write!(out, "== {} {kind} {}", self.task, Millis(self.length))?;
        if self.open {
            write!(out, " so far")?;
        }
        if self.lower_bound {
            write!(out, " (began before tracing)")?;
        }
        if self.throttled > 0 {
            write!(out, " ({} throttled)", Millis(self.throttled))?;
        }
        writeln!(out)?;

        let state = if self.state == State::Woken { "asleep" } else { self.state.name() };
        match &self.switch_out {
            Some(Switch { time, cpu, other }) => {
                writeln!(out, "{time} [{cpu:03}] switch-out: {state}, CPU goes to {other}")?;
            }
            None if self.lower_bound => {
                writeln!(out, "{} [---] already {}", self.start, self.state.name())?;
            }
            None => {}
        }
        write!(out, "{}", self.stacks)?;
        match &self.wakeup {
            Some(Wakeup { time, waker: Some(waker) }) => {
                write!(out, "{time} [{:03}] wakeup: by {waker}\n{}", waker.cpu, waker.stacks)?;
            }
            Some(Wakeup { time, waker: None }) => writeln!(out, "{time} [---] wakeup")?,
            None => {}
        }
        if let Some(Switch { time, cpu, other }) = &self.switch_in {
            writeln!(out, "{time} [{cpu:03}] switch-in: after {other}")?;
        }
        writeln!(out)
    }
}
