//! A wait as `task-state` prints it.

use std::fmt;
use std::io::{self, Write};

use schedmon_common::{Nanos, State};

use crate::model::{Switch, Wait};

pub struct Millis(pub Nanos);

impl fmt::Display for Millis {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.3} ms", self.0 as f64 / 1e6)
    }
}

pub fn write_wait(wait: &Wait, title: Option<&str>, out: &mut impl Write) -> io::Result<()> {
    let Some(timeline) = &wait.timeline else { return Ok(()) };
    let kind = if wait.state.is_asleep() { "WAIT" } else { "RUNDELAY" };
    write!(out, "== {} {kind} {}", wait.task, Millis(wait.length))?;
    if wait.open {
        write!(out, " so far")?;
    }
    if wait.lower_bound {
        write!(out, " (began before tracing)")?;
    }
    if let Some(reason) = wait.reason {
        write!(out, " ({})", reason.name())?;
    }
    if timeline.throttled > 0 {
        write!(out, " ({} throttled)", Millis(timeline.throttled))?;
    }
    title.iter().try_for_each(|title| write!(out, " [{title}]"))?;
    writeln!(out)?;

    let state = if wait.state == State::Woken { "asleep" } else { wait.state.name() };
    match &timeline.switch_out {
        Some(Switch { time, cpu, other }) => {
            writeln!(out, "{time} [{cpu:03}] switch-out: {state}, CPU goes to {other}")?;
        }
        None if wait.lower_bound => {
            writeln!(out, "{} [---] already {}", wait.start, wait.state.name())?;
        }
        None => {}
    }
    write!(out, "{}", wait.stacks)?;
    match (timeline.wakeup, &wait.waker) {
        (Some(time), Some(waker)) => {
            write!(out, "{time} [{:03}] wakeup: by {waker}\n{}", waker.cpu, waker.stacks)?;
        }
        (Some(time), None) => writeln!(out, "{time} [---] wakeup")?,
        (None, _) => {}
    }
    if let Some(Switch { time, cpu, other }) = &timeline.switch_in {
        writeln!(out, "{time} [{cpu:03}] switch-in: after {other}")?;
    }
    writeln!(out)
}
