//! One run of a command. Every report reads its source through a [`Run`], which starts `-- COMMAND`,
//! picks the selected tasks' events, and ends on a signal, at a limit or when the command exits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Event, Format, Machine, Record, Source};
use crate::os::child::Child;
use crate::os::stop;

pub type Predicate = Box<dyn Fn(&Event) -> bool>;

#[derive(Default)]
pub struct Limits {
    pub events: Option<u64>,
    pub duration: Option<Duration>,
    /// This selects what the source could not select for itself.
    pub keep: Option<Predicate>,
    pub command: Option<Child>,
    /// Whether only the command's own process is traced, and not those that it starts.
    pub misses_children: bool,
}

pub struct Run {
    source: Box<dyn Source>,
    limits: Limits,
    started: Option<Instant>,
    /// Where `duration` ends on the source's clock.
    end_time: Option<u64>,
    /// A live run ends with a tick at `end_time`, so that reports know how long it was.
    last_tick: Option<u64>,
    finishing: bool,
    ended: bool,
    events: u64,
    lost: u64,
    missed_children: u64,
}

impl Run {
    /// From here on, a signal ends the run in good order instead of killing the process.
    pub fn new(source: Box<dyn Source>, limits: Limits) -> Self {
        stop::catch_signals();
        Self {
            source,
            limits,
            started: None,
            end_time: None,
            last_tick: None,
            finishing: false,
            ended: false,
            events: 0,
            lost: 0,
            missed_children: 0,
        }
    }

    fn wind_down(&mut self) {
        if !std::mem::replace(&mut self.finishing, true) {
            self.ended = !self.source.finish();
        }
    }

    /// Whether the source's current record is to be delivered.
    #[inline]
    fn admit(&mut self) -> bool {
        let Limits { events, duration, keep, .. } = &self.limits;
        if events.is_none()
            && duration.is_none()
            && keep.is_none()
            && self.source.event_index().is_some()
        {
            return true;
        }
        let record = self.source.current();
        if let Record::Lost { count, .. } = record {
            self.lost = self.lost.saturating_add(count);
        }
        // A live run starts with its first tick, whatever older events it has pulled from a file.
        if let (Some(duration), time @ 1..) = (self.limits.duration, record.time())
            && (self.end_time.is_some()
                || matches!(record, Record::Tick { .. })
                || !self.source.machine().live)
        {
            let end = *self.end_time.get_or_insert(time.saturating_add(duration.as_nanos() as u64));
            if time >= end {
                self.wind_down();
                return self.source.machine().live && self.last_tick.replace(end).is_none();
            }
        }
        match record {
            Record::Event(ref event) => {
                if self.limits.keep.as_ref().is_some_and(|keep| !keep(event)) {
                    return false;
                }
                self.events += 1;
                self.ended = Some(self.events) == self.limits.events;
            }
            Record::Fork { pid, parent_pid, .. } if self.limits.misses_children => {
                let command = self.limits.command.as_ref().map(Child::pid);
                self.missed_children += u64::from(pid != parent_pid && command == Some(parent_pid));
            }
            Record::Tick { .. } => self.check_clock_and_command(),
            _ => {}
        }
        true
    }

    fn check_clock_and_command(&mut self) {
        let elapsed = self.started.map(|started| started.elapsed());
        if self.limits.duration.is_some_and(|duration| elapsed >= Some(duration))
            || self.limits.command.as_mut().is_some_and(Child::has_exited)
        {
            self.wind_down();
        }
    }
}

impl Source for Run {
    fn formats(&self) -> &[Arc<Format>] {
        self.source.formats()
    }

    fn machine(&self) -> &Machine {
        self.source.machine()
    }

    fn advance(&mut self) -> Result<bool> {
        loop {
            if stop::requested() {
                self.wind_down();
            }
            if self.ended || !self.source.advance()? {
                return Ok(false);
            }
            if self.started.is_none() {
                self.started = Some(Instant::now());
                self.limits.command.as_mut().map(Child::release).transpose()?;
            }
            if self.admit() {
                return Ok(true);
            }
        }
    }

    #[inline]
    fn current(&self) -> Record<'_> {
        self.last_tick.map_or_else(|| self.source.current(), |time| Record::Tick { time })
    }

    fn finish(&mut self) -> bool {
        self.wind_down();
        !self.ended
    }
}

/// The warnings wait until now, when a report has given the terminal back.
impl Drop for Run {
    fn drop(&mut self) {
        if self.lost > 0 {
            let remedy = "; raise -m, or add a filter";
            let remedy = if self.source.machine().live { remedy } else { " before they got here" };
            tracing::warn!("{} events were lost{remedy}", self.lost);
        }
        if self.missed_children > 0 {
            tracing::info!(
                "the command started {} processes that were not traced; --inherit follows them",
                self.missed_children
            );
        }
    }
}
