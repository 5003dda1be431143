//! A `perf.data` file or stream as a source.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use super::decoder::Decoder;
use super::frames::{Frames, Step};
use super::header::{self, Header};
use super::threads::Threads;
use super::wire::{END_OF_TIME, RECORD_HEADER_SIZE, feature, kind};
use crate::events::source::TICK;
use crate::events::{Format, Input, Machine, Record, Source};

/// schedmon sends something at every tick, so after this long the connection is dead.
const MAX_SILENCE: Duration = Duration::from_secs(30);

pub struct PerfData {
    header: Header,
    frames: Frames,
    /// The files that follow `frames` in a folder.
    threads: Option<Threads>,
    decoder: Decoder,
    /// Whether damage is an error at the end, rather than a warning.
    strict: bool,
    damage: Option<anyhow::Error>,
    ended: bool,
    /// The time up to which a stream is known to be complete.
    horizon: u64,
    tick_owed: bool,
    /// How long we have waited since the last round.
    silence: Duration,
    last_tick: Instant,
    /// A stream's latest word on its own clock, and when that arrived on ours.
    clock_reading: Option<(u64, u64)>,
}

impl PerfData {
    /// What is cut short or damaged gives all that can be read, and then a warning.
    pub fn open(input: Input) -> Result<Self> {
        Self::new(input, false)
    }

    /// For what another machine sent: damage ends in an error, and no format is taken from ours.
    pub fn open_strictly(input: Input) -> Result<Self> {
        Self::new(input, true)
    }

    fn new(input: Input, strict: bool) -> Result<Self> {
        let name = input.name.clone();
        let opened = Header::read(input).and_then(|(mut header, frames)| {
            let path = frames.input.path.as_deref().filter(|_| header.has_threads);
            Ok(Self {
                threads: path
                    .map(|path| Threads::open(path, &frames.input, header.endian))
                    .transpose()?,
                decoder: header.decoder(&name, !strict)?,
                header,
                frames,
                strict,
                damage: None,
                ended: false,
                horizon: 0,
                tick_owed: false,
                silence: Duration::ZERO,
                last_tick: Instant::now(),
                clock_reading: None,
            })
        });
        opened
            .map_err(|error| match error.downcast_ref::<io::Error>().map(io::Error::kind) {
                Some(ErrorKind::TimedOut) => {
                    anyhow!("it sent no header; is it a schedmon `push=`?")
                }
                _ => error,
            })
            .with_context(|| format!("cannot read {name}"))
    }

    /// A time on the sender's clock, and a time on ours by which it had passed.
    pub fn take_clock_reading(&mut self) -> Option<(u64, u64)> {
        self.clock_reading.take()
    }

    /// Reads until there may be something to deliver.
    fn read_round(&mut self) -> Result<()> {
        loop {
            match self.frames.advance()? {
                Step::Record(record_kind @ ..kind::HEADER_ATTR) => {
                    self.decoder.accept(record_kind, self.frames.record());
                    if self.decoder.queue.round_size() >= Decoder::MAX_ROUND {
                        self.end_round();
                        return Ok(());
                    }
                }
                Step::Record(kind::FINISHED_ROUND) => {
                    self.end_round();
                    return Ok(());
                }
                Step::Record(kind::HEADER_FEATURE) if self.read_feature() => return Ok(()),
                Step::Record(map @ (kind::THREAD_MAP | kind::CPU_MAP)) => {
                    let Header { recorder, machine, endian, .. } = &mut self.header;
                    recorder.read_map(map, self.frames.record(), *endian, &mut machine.extent);
                    if self.decoder.overwrites() {
                        machine.extent.cpus.clear();
                    }
                }
                Step::Record(_) => {}
                Step::Silence => {
                    self.silence += TICK;
                    ensure!(
                        !self.header.pushed || self.silence < MAX_SILENCE,
                        "its sender has said nothing for {MAX_SILENCE:?}"
                    );
                    self.tick_owed = true;
                    return Ok(());
                }
                Step::End => {
                    if self.threads.as_mut().is_some_and(|it| it.read_round(&mut self.decoder)) {
                        self.end_round();
                        return Ok(());
                    }
                    ensure!(
                        !self.header.unfinished,
                        "its recorder was killed, or is still running"
                    );
                    ensure!(!self.header.pushed, "its sender broke off");
                    self.end();
                    return Ok(());
                }
            }
        }
    }

    fn end_round(&mut self) {
        self.silence = Duration::ZERO;
        self.read_clock(self.decoder.queue.newest());
        self.horizon = self.decoder.queue.end_round(0);
        self.tick_owed = self.frames.input.arrival().is_some() && self.last_tick.elapsed() >= TICK;
    }

    /// Returns whether records were released.
    fn read_feature(&mut self) -> bool {
        let endian = self.header.endian;
        let body = &self.frames.record()[RECORD_HEADER_SIZE..];
        match (endian.u64(body, 0), endian.u64(body, 16)) {
            (Some(feature::CLOCK_DATA), _) => {
                if let Some((_, now)) = header::clock_data(endian, &body[8..]) {
                    self.read_clock(now);
                }
                return false;
            }
            (Some(feature::SAMPLE_TIME), Some(END_OF_TIME)) if self.header.pushed => self.end(),
            (Some(feature::SAMPLE_TIME), Some(horizon)) if self.header.pushed => {
                self.decoder.queue.release_all();
                self.horizon = horizon;
                self.tick_owed = self.frames.input.arrival().is_some();
            }
            _ => return false,
        }
        true
    }

    fn read_clock(&mut self, sender_time: u64) {
        if sender_time > 0 {
            self.clock_reading = self.frames.input.arrival().map(|arrival| (sender_time, arrival));
        }
    }

    fn end(&mut self) {
        self.ended = true;
        self.decoder.queue.release_all();
    }

    fn report_damage(&mut self) -> Result<()> {
        self.frames.input.hide_progress();
        let Some(damage) = self.damage.take() else { return Ok(()) };
        let time = match self.decoder.queue.newest() {
            0 => String::new(),
            time => format!(", time {}.{:06}", time / 1_000_000_000, time / 1000 % 1_000_000),
        };
        let (name, byte) = (&self.frames.input.name, self.frames.position());
        let message =
            format!("{name} stops at byte {byte}{time}: {damage:#}; all before that was read");
        ensure!(!self.strict, message);
        tracing::warn!("{message}");
        Ok(())
    }
}

impl Source for PerfData {
    fn formats(&self) -> &[Arc<Format>] {
        &self.decoder.formats
    }

    fn machine(&self) -> &Machine {
        &self.header.machine
    }

    #[inline]
    fn event_index(&self) -> Option<usize> {
        self.decoder.event_index()
    }

    fn skip(&mut self, format: usize) {
        self.decoder.skip(format);
    }

    #[inline]
    fn advance(&mut self) -> Result<bool> {
        while !self.decoder.advance() {
            if std::mem::take(&mut self.tick_owed) {
                self.last_tick = Instant::now();
                self.decoder.tick(self.horizon);
                break;
            }
            if self.ended {
                return self.report_damage().map(|()| false);
            }
            if let Err(damage) = self.read_round() {
                self.damage = Some(damage);
                self.end();
            }
        }
        Ok(true)
    }

    #[expect(
        clippy::inline_always,
        reason = "a caller that reads two fields then builds no record"
    )]
    #[inline(always)]
    fn current(&self) -> Record<'_> {
        self.decoder.current()
    }
}
