//! ftrace's text as a source: the `trace` and `trace_pipe` files of tracefs, what `trace-cmd report`
//! prints, and systrace's pages.
//!
//! The scheduler's events are read. Whatever surrounds them is passed over, be it other events,
//! markup or the rest of a bug report.

mod fields;
mod line;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use memchr::{memchr, memmem};

use self::fields::{DEFINITIONS, FieldParser};
use self::line::{Line, last_number, number};
use super::input::Input;
use super::own::Definition;
use super::queue::{Entry, Queue};
use super::source::MonotonicTime;
use super::{
    Endian, Event, Format, IN_HARDIRQ, MAX_CPUS, Machine, Record, Source, Stack, TaskNames, UNKNOWN,
};
use crate::text::printable;

/// This much is read at a time, and a longer line is passed over.
const BUFFER_SIZE: usize = 256 << 10;
/// Lines are put in order, and the start of a gap is found, within this many bytes of records.
const ROUND_SIZE: usize = 2 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A queued record has a CPU, a pid and a tid. A name and a payload follow, or a count of events.
const IDS_SIZE: usize = 12;
const NAME_SIZE: usize = 16;
/// Other tags are places in [`DEFINITIONS`].
const LOST: u16 = u16::MAX;
const GAP_BEGINS: u16 = u16::MAX - 1;

/// Whether a file that begins with these bytes is text, and no `perf.data`.
pub fn begins_as(start: &[u8]) -> bool {
    let is_text = |byte: &u8| byte.is_ascii_whitespace() || !byte.is_ascii_control();
    let is_other = [&b"PERF"[..], b"2ELIFREP", b"BZh"].iter().any(|magic| start.starts_with(magic));
    // Archives and UTF-16 begin with bytes that UTF-8 cannot begin with.
    let is_utf8 = str::from_utf8(start).err().is_none_or(|error| error.valid_up_to() > 0);
    !start.is_empty() && !is_other && is_utf8 && start.iter().all(is_text)
}

pub struct Trace {
    input: Input,
    buffer: Vec<u8>,
    /// The buffer begins with this much of a line whose end has not come yet.
    held: usize,
    /// That line began before the buffer does.
    is_overlong: bool,
    has_ended: bool,
    parser: Parser,
    formats: Vec<Arc<Format>>,
    machine: Machine,
    names: TaskNames,
    monotonic: MonotonicTime,
    /// There is none at a tick.
    current: Option<Entry>,
    time: u64,
    tick_owed: bool,
}

/// Turns lines into queued records.
#[derive(Default)]
struct Parser {
    queue: Queue,
    fields: FieldParser,
    cpus: Vec<Cpu>,
    /// The text has its header, so it says when a CPU's first events are missing.
    has_header: bool,
    /// The kernel overwrote old events, so each CPU's begin at another time.
    has_wrapped: bool,
    has_pids: bool,
    is_in_ticks: bool,
    /// The instance that each kind of event is taken from.
    instances: [Option<Vec<u8>>; DEFINITIONS.len()],
    lines: u64,
    events: u64,
    other_events: u64,
    duplicates: u64,
    malformed: u64,
    first_malformed: u64,
    payload: Vec<u8>,
    record: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
struct Cpu {
    last_event: Option<u64>,
    /// A line has said that this many events are missing before the next one.
    lost: Option<u64>,
}

impl Trace {
    /// Reads up to the first event, so that text of another kind is refused here.
    pub fn open(input: Input) -> Result<Self> {
        let mut trace = Self {
            input,
            buffer: vec![0; BUFFER_SIZE],
            held: 0,
            is_overlong: false,
            has_ended: false,
            parser: Parser::default(),
            formats: DEFINITIONS.iter().map(Definition::format).collect(),
            machine: Machine::default(),
            names: TaskNames::default(),
            monotonic: MonotonicTime::default(),
            current: None,
            time: 0,
            tick_owed: false,
        };
        while trace.parser.events == 0 && !trace.has_ended {
            trace.read_lines()?;
        }
        let Parser { events, malformed, first_malformed, .. } = trace.parser;
        let name = &trace.input.name;
        ensure!(
            events > 0 || malformed == 0,
            "cannot read {name}: line {first_malformed} has a scheduler event whose fields are \
             cut short or wrapped, as are all the others"
        );
        ensure!(
            events > 0,
            "cannot read {name}: it is text with none of the scheduler's events in ftrace's \
             layout; record some with `trace-cmd record -e sched`, or give the perf.data itself"
        );
        trace.machine.cpus = trace.parser.cpus.len() as u32;
        Ok(trace)
    }

    /// Returns `false` if a stream has fallen silent.
    fn read_lines(&mut self) -> Result<bool> {
        let read = self.input.read(&mut self.buffer[self.held..]);
        let Some(size) = read.with_context(|| format!("cannot read {}", self.input.name))? else {
            return Ok(false);
        };
        let (filled, mut start) = (self.held + size, 0);
        for end in memchr::memchr_iter(b'\n', &self.buffer[self.held..filled]) {
            let line = &self.buffer[start..self.held + end];
            self.parser.accept(if std::mem::take(&mut self.is_overlong) { b"" } else { line });
            start = self.held + end + 1;
        }
        if size == 0 {
            self.has_ended = true;
            self.parser.accept(if self.is_overlong { b"" } else { &self.buffer[..filled] });
        } else if filled - start == BUFFER_SIZE {
            (self.is_overlong, start) = (true, filled);
        }
        self.buffer.copy_within(start..filled, 0);
        self.held = filled - start;
        Ok(true)
    }

    fn read_round(&mut self) -> Result<()> {
        while !self.has_ended && self.parser.queue.round_size() < ROUND_SIZE {
            if !self.read_lines()? {
                self.tick_owed = true;
                break;
            }
        }
        self.machine.cpus = self.parser.cpus.len() as u32;
        self.machine.extent.cpus = self.parser.watched_cpus();
        if self.has_ended || self.tick_owed {
            self.parser.queue.release_all();
        } else {
            self.parser.queue.end_round(0);
        }
        Ok(())
    }

    /// Says, once, what was left out.
    fn finish(&mut self) {
        self.input.hide_progress();
        let parser = std::mem::take(&mut self.parser);
        if let count @ 1.. = parser.malformed {
            let first = parser.first_malformed;
            tracing::warn!("{count} events could not be read, the first in line {first}");
        }
        if let count @ 1.. = parser.duplicates {
            tracing::warn!("{count} events were left out, as another instance has their kind too");
        }
        if let count @ 1.. = parser.other_events {
            tracing::info!(
                "{count} other events were skipped; only the scheduler's are read from text"
            );
        }
        if parser.is_in_ticks {
            tracing::warn!("times are ticks of a counter; write `mono` to trace_clock for seconds");
        }
    }
}

impl Parser {
    #[inline]
    fn accept(&mut self, text: &[u8]) {
        self.lines += 1;
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).trim_ascii_end();
        // Old versions of systrace keep the lines in a JavaScript string.
        let text = text.strip_suffix(br"\n\").unwrap_or(text);
        match Line::parse(text).filter(|line| line.cpu < MAX_CPUS) {
            Some(line) => self.event(&line),
            None => self.remark(text),
        }
    }

    fn cpu(&mut self, cpu: u32) -> &mut Cpu {
        if self.cpus.len() <= cpu as usize {
            self.cpus.resize(cpu as usize + 1, Cpu::default());
        }
        &mut self.cpus[cpu as usize]
    }

    /// Those that are known to have been recorded from the start, however late their first event.
    fn watched_cpus(&self) -> Vec<u32> {
        let is_watched = |cpu: &Cpu| self.has_header && cpu.last_event.is_some();
        (0..).zip(&self.cpus).filter(|(_, cpu)| is_watched(cpu)).map(|(number, _)| number).collect()
    }

    #[inline]
    fn event(&mut self, line: &Line) {
        let Some(index) = DEFINITIONS.iter().position(|it| it.name.as_bytes() == line.event) else {
            self.other_events += 1;
            return self.pass_time(line);
        };
        // The same switch from two instances would be counted twice.
        if *self.instances[index].get_or_insert_with(|| line.instance.into()) != line.instance {
            self.duplicates += 1;
            return;
        }
        let Some(values) = self.fields.parse(line) else {
            return self.count_malformed();
        };
        self.pass_time(line);
        self.events += 1;
        self.has_pids |= line.pid.is_some();
        self.is_in_ticks |= line.is_in_ticks;

        // The idle task wakes nobody but from an interrupt.
        let flags = line.flags.unwrap_or(if line.tid == 0 { IN_HARDIRQ } else { 0 });
        DEFINITIONS[index].encode(line.tid, flags, &values, &mut self.payload);
        let pid = line.pid.unwrap_or(if line.tid == 0 && self.has_pids { 0 } else { UNKNOWN });
        self.begin_record([line.cpu, pid, line.tid]);
        self.record.extend_from_slice(if line.name == b"<...>" { b"" } else { line.name });
        self.record.truncate(IDS_SIZE + NAME_SIZE - 1);
        self.record.resize(IDS_SIZE + NAME_SIZE, 0);
        self.record.extend_from_slice(&self.payload);
        self.queue.push(line.time, index as u16, &self.record);
    }

    /// An event of any kind bounds a gap on its CPU.
    #[inline]
    fn pass_time(&mut self, line: &Line) {
        let cpu = Cpu { last_event: Some(line.time), lost: None };
        let Cpu { last_event, lost } = std::mem::replace(self.cpu(line.cpu), cpu);
        let begins_late = self.has_wrapped && last_event.is_none() && self.events > 0;
        if let Some(count) = lost.or(begins_late.then_some(0)) {
            self.queue_loss(line.cpu, last_event.unwrap_or(0)..line.time, count);
        }
    }

    #[inline]
    fn begin_record(&mut self, ids: [u32; 3]) {
        self.record.clear();
        self.record.extend_from_slice(bytemuck::bytes_of(&ids));
    }

    fn queue_loss(&mut self, cpu: u32, gap: Range<u64>, count: u64) {
        self.begin_record([cpu, UNKNOWN, UNKNOWN]);
        self.record.extend(count.to_ne_bytes());
        self.queue.push(gap.start.min(gap.end), GAP_BEGINS, &self.record);
        self.queue.push(gap.end, LOST, &self.record);
    }

    fn count_malformed(&mut self) {
        self.malformed += 1;
        if self.malformed == 1 {
            self.first_malformed = self.lines;
        }
    }

    /// Takes in a line that is no event. Most say nothing that matters.
    #[cold]
    fn remark(&mut self, text: &[u8]) {
        let after = |mark: &str| {
            let rest = text[memmem::find(text, mark.as_bytes())? + mark.len()..].trim_ascii_start();
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            Some((number(&rest[..digits])?, &rest[digits..]))
        };
        let is_report_header = text.starts_with(b"cpus=");
        self.has_header |= is_report_header;
        let count = after("#P:").or_else(|| after("cpus=").filter(|_| is_report_header));
        if let Some((count @ 1.., _)) = count.filter(|&(count, _)| count <= MAX_CPUS.into()) {
            self.cpu(count as u32 - 1);
        }
        if let Some((kept, rest)) = after("entries-in-buffer/entries-written:") {
            let written = rest.split(|&byte| byte == b' ').next().and_then(last_number);
            self.has_header = true;
            self.has_wrapped |= written.is_some_and(|(_, written)| kept < written);
        }
        // These are `CPU:1 [LOST 5 EVENTS]` and `CPU:1 [5 EVENTS DROPPED]`, where the count may
        // be absent, and `##### CPU 1 buffer started ####`.
        let is_loss = text.ends_with(b"EVENTS]") || text.ends_with(b"EVENTS DROPPED]");
        let loss = after("CPU:").filter(|_| is_loss).or_else(|| after("##### CPU"));
        if let Some((cpu, _)) = loss.filter(|&(cpu, _)| cpu < MAX_CPUS.into()) {
            let count = after("[LOST").or_else(|| after("[")).map_or(0, |(count, _)| count);
            let lost = self.cpu(cpu as u32).lost.get_or_insert(0);
            *lost = lost.saturating_add(count);
        } else if !text.starts_with(b"#")
            && memchr(b'[', text).is_some()
            && memmem::find(text, b": sched_switch: ").is_some()
        {
            tracing::debug!("line {} has an unknown layout: {}", self.lines, printable(text));
            self.count_malformed();
        }
    }
}

impl Source for Trace {
    fn formats(&self) -> &[Arc<Format>] {
        &self.formats
    }

    fn machine(&self) -> &Machine {
        &self.machine
    }

    #[inline]
    fn advance(&mut self) -> Result<bool> {
        loop {
            self.current = self.parser.queue.pop();
            match self.current {
                Some(entry @ Entry { tag: ..GAP_BEGINS, .. }) => {
                    self.time = self.monotonic.pass_event(entry.time);
                    let record = self.parser.queue.record(entry);
                    let tid = Endian::NATIVE.u32(record, 8).unwrap_or(0);
                    if record[IDS_SIZE] != 0 {
                        self.names.set(tid, &record[IDS_SIZE..][..NAME_SIZE]);
                    }
                }
                Some(entry) => self.time = self.monotonic.pass(entry.time),
                None if std::mem::take(&mut self.tick_owed) => {}
                None if self.has_ended && self.parser.queue.is_empty() => {
                    self.finish();
                    return Ok(false);
                }
                None => {
                    self.read_round()?;
                    continue;
                }
            }
            return Ok(true);
        }
    }

    #[inline]
    fn current(&self) -> Record<'_> {
        let time = self.time;
        let Some(entry) = self.current else { return Record::Tick { time } };
        let record = self.parser.queue.record(entry);
        let [cpu, pid, tid] = bytemuck::pod_read_unaligned(&record[..IDS_SIZE]);
        match entry.tag {
            GAP_BEGINS => Record::GapBegins { time, cpu },
            LOST => {
                Record::Lost { time, cpu, count: bytemuck::pod_read_unaligned(&record[IDS_SIZE..]) }
            }
            index => Record::Event(Event {
                time,
                cpu,
                pid,
                tid,
                index: index.into(),
                format: &self.formats[usize::from(index)],
                payload: &record[IDS_SIZE + NAME_SIZE..],
                stack: Stack::default(),
                sender: 0,
                vcpu: None,
                names: &self.names,
            }),
        }
    }
}
