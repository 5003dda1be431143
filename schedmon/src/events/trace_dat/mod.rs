//! trace-cmd's files, as `trace-cmd.dat.v6(5)` and `trace-cmd.dat.v7(5)` describe them.
//!
//! After a header, each CPU of each instance has its own run of ring-buffer pages. They are read
//! side by side and merged by time, so memory follows the number of CPUs and not the file's size.

mod clock;
mod header;
mod input;
mod latency;
mod options;
mod page;
mod ring;
mod salvage;
mod v6;
mod v7;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;

use self::header::{Header, Instance};
use self::input::Input;
use self::ring::{Item, Ring, Store};
use super::{Event, Field, Format, Machine, Map, Record, Source, Stack, UNKNOWN, text};
use crate::symbols::FileId;

/// What `--instance` calls the buffer that has no name.
const MAIN_INSTANCE: &str = "top";
/// What all rings together may hold in memory. They need about 40 KiB each.
const MEMORY_LIMIT: u64 = 1 << 30;
const MAX_RINGS: usize = 16_384;

struct TraceDat {
    header: Header,
    store: Store,
    rings: Vec<Ring>,
    /// The rings that have an item left, the earliest first.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    /// By `common_type`.
    kinds: Vec<Option<Kind>>,
    current: Current,
    /// Time never runs backwards in a source, whatever a damaged page says.
    latest: u64,
    payload: Vec<u8>,
    stack: Vec<u64>,
    without_format: u64,
    /// The next item of these CPUs is a loss, which has not been announced yet.
    gaps: Vec<u32>,
    /// Where the kernel lay if the events are an earlier boot's, until that has been announced.
    kernel_start: Option<u64>,
}

/// What is done with the events of one format.
struct Kind {
    index: usize,
    tid: Option<Field>,
    /// The instance that they are taken from, and whether another has them too.
    instance: Option<usize>,
    duplicated: bool,
    extra: Option<Extra>,
}

enum Extra {
    /// The incoming task of a switch. The header names only the last few tasks that ran.
    Name { tid: Field, name: Field },
    /// The kernel stack of the event before.
    Callers(Field),
}

enum Current {
    Event { time: u64, cpu: u32, tid: u32, index: usize },
    Lost { time: u64, cpu: u32, count: u64 },
    GapBegins { cpu: u32 },
    KernelStart(u64),
}

/// Opens one instance, or all of them merged.
pub fn open(
    file_name: &str,
    file: File,
    length: u64,
    progress: ProgressBar,
    instance: Option<&str>,
) -> Result<Box<dyn Source>> {
    let mut header = read_header(&file, length)
        .with_context(|| format!("cannot read {file_name} as a trace.dat"))?;
    let mut rings = rings(&header, instance)?;
    if let Some(latency) = header.latency_text.take().filter(|_| rings.is_empty()) {
        let name = format!("the latency tracer's text in {file_name}");
        let input = super::Input::stream(name, latency.reader(file, header.abi.endian)?, None)?;
        return Ok(Box::new(text::Trace::open(input)?));
    }
    let notes = |ring: &Ring| header.notes.get(&header.instances[ring.instance].name);
    let kernel_start = rings.iter().find_map(|ring| notes(ring)?.kernel_start);
    for ring in &mut rings {
        let dropped =
            notes(ring).and_then(|it| it.dropped.iter().find(|(cpu, _)| *cpu == ring.cpu));
        ring.dropped = dropped.map_or(0, |&(_, count)| count);
    }
    header.machine.extent.cpus = rings.iter().map(|ring| ring.cpu).collect();
    let store = Store {
        file,
        length,
        abi: header.abi,
        allowance: (MEMORY_LIMIT / rings.len().max(16) as u64),
        progress,
    };
    let mut queue = BinaryHeap::new();
    for (place, ring) in rings.iter_mut().enumerate() {
        ring.step(&store);
        queue.extend(ring.item.is_some().then_some(Reverse((ring.time(&header.clock), place))));
    }
    let mut kinds = Vec::new();
    for (index, format) in header.formats.iter().enumerate() {
        kinds.resize_with(kinds.len().max(usize::from(format.id) + 1), || None);
        kinds[usize::from(format.id)] = Some(Kind::of(index, format));
    }
    let current = Current::Lost { time: 0, cpu: UNKNOWN, count: 0 };
    let (payload, stack) = (Vec::new(), Vec::new());
    let gaps = rings.iter().filter(|ring| ring.is_at_loss()).map(|ring| ring.cpu).collect();
    Ok(Box::new(TraceDat {
        kernel_start,
        gaps,
        header,
        store,
        rings,
        queue,
        kinds,
        current,
        latest: 0,
        payload,
        stack,
        without_format: 0,
    }))
}

fn read_header(file: &File, length: u64) -> Result<Header> {
    let mut input = Input::of_file(file, length)?;
    let (version, mut header) = Header::begin(&mut input)?;
    match version.as_str() {
        // Older versions have the same layout.
        "0.5" | "0.6" | "6" => v6::read(&mut input, &mut header)?,
        "7" => v7::read(&mut input, &mut header)?,
        other => bail!("its version is {other}; `trace-cmd convert --file-version 7` may help"),
    }
    Ok(header)
}

fn name(instance: &Instance) -> &str {
    if instance.name.is_empty() { MAIN_INSTANCE } else { &instance.name }
}

fn rings(header: &Header, wanted: Option<&str>) -> Result<Vec<Ring>> {
    let names: Vec<_> = header.instances.iter().map(name).collect();
    if let Some(wanted) = wanted.filter(|wanted| !names.contains(wanted)) {
        bail!("the recording has no instance {wanted:?}; it has: {}", names.join(", "));
    }
    let mut rings = Vec::new();
    for (place, instance) in header.instances.iter().enumerate() {
        if wanted.is_some_and(|wanted| wanted != names[place]) {
            continue;
        }
        let counts = ["counter", "uptime", "x86-tsc", "ppc-tb"].contains(&instance.clock.as_str());
        if counts && header.clock.scale.is_none() {
            let clock = &instance.clock;
            tracing::warn!(
                "times are ticks of the {clock} clock; record with `-C mono` for seconds"
            );
        }
        let used = instance.cpus.iter().filter(|(_, data)| !data.is_empty());
        rings.extend(used.map(|(cpu, data)| Ring::new(*cpu, data.clone(), place, instance)));
        ensure!(rings.len() <= MAX_RINGS, "the recording has too many buffers; give --instance");
    }
    Ok(rings)
}

impl Kind {
    fn of(index: usize, format: &Format) -> Self {
        let field = |name| format.field(name).cloned();
        let extra = if format.is("sched", "sched_switch") {
            field("next_pid").zip(field("next_comm")).map(|(tid, name)| Extra::Name { tid, name })
        } else if format.is("ftrace", "kernel_stack") {
            // The format declares eight frames, and the event holds as many as there were.
            field("caller").map(|callers| Extra::Callers(Field { size: 0, ..callers }))
        } else {
            None
        };
        Self { index, tid: field("common_pid"), instance: None, duplicated: false, extra }
    }
}

impl TraceDat {
    /// Takes the earliest item off its ring. An event's payload is copied, since the ring moves on.
    fn pop(&mut self) -> Option<(Item, u64, usize)> {
        let Reverse((time, place)) = self.queue.pop()?;
        let ring = &mut self.rings[place];
        let item = ring.item.clone()?;
        self.payload.clear();
        self.payload.extend_from_slice(ring.payload().unwrap_or_default());
        ring.step(&self.store);
        self.gaps.extend(ring.is_at_loss().then_some(ring.cpu));
        self.queue
            .extend(ring.item.is_some().then_some(Reverse((ring.time(&self.header.clock), place))));
        if time != u64::MAX {
            self.latest = self.latest.max(time);
        }
        Some((item, self.latest, place))
    }

    /// The format's place and the running task, unless the event is to be left out.
    fn admit(&mut self, instance: usize) -> Option<(usize, u32)> {
        let id = self.header.abi.endian.u16(&self.payload, 0);
        let Some(kind) = id.and_then(|id| self.kinds.get_mut(usize::from(id))?.as_mut()) else {
            self.without_format += 1;
            return None;
        };
        // The same switch from two instances would be counted twice.
        if *kind.instance.get_or_insert(instance) != instance {
            kind.duplicated = true;
            return None;
        }
        let integer = |field: &Field| Some(field.integer(&self.payload)? as u32);
        if let Some(Extra::Name { tid, name }) = &kind.extra
            && let Some((tid, name)) = integer(tid).zip(name.text(&self.payload))
            && self.header.names.get(tid).is_none()
        {
            self.header.names.set(tid, name);
        }
        Some((kind.index, kind.tid.as_ref().and_then(integer).unwrap_or(UNKNOWN)))
    }

    /// With `trace-cmd record -T`, an event's stack is the next event on its CPU.
    fn peek_stack(&mut self, ring: usize) -> Option<()> {
        let payload = self.rings[ring].payload()?;
        let id = self.header.abi.endian.u16(payload, 0)?;
        let Some(Extra::Callers(callers)) = &self.kinds.get(usize::from(id))?.as_ref()?.extra
        else {
            return None;
        };
        let frames = (0..).map_while(|depth| callers.element(payload, depth));
        self.stack
            .extend(frames.take_while(|frame| ![0, -1].contains(frame)).map(i64::cast_unsigned));
        Some(())
    }

    /// Says, once, what was left out.
    fn finish(&mut self) {
        self.store.progress.finish_and_clear();
        let instances = &self.header.instances;
        for ring in self.rings.drain(..) {
            if let Some((offset, error)) = ring.damage {
                let (cpu, instance) = (ring.cpu, name(&instances[ring.instance]));
                tracing::warn!(
                    "CPU {cpu} of {instance} lacks events from byte {offset}: {error:#}"
                );
            }
        }
        for kind in self.kinds.drain(..).flatten().filter(|kind| kind.duplicated) {
            let format = &self.header.formats[kind.index];
            let instance = name(&instances[kind.instance.unwrap_or(0)]);
            tracing::warn!(
                "several instances have {format}, and only that of {instance} was read; \
                 choose with --instance"
            );
        }
        if let count @ 1.. = std::mem::take(&mut self.without_format) {
            tracing::warn!("{count} events were left out, since the file lacks their formats");
        }
    }
}

impl Source for TraceDat {
    fn formats(&self) -> &[Arc<Format>] {
        &self.header.formats
    }

    fn machine(&self) -> &Machine {
        &self.header.machine
    }

    fn advance(&mut self) -> Result<bool> {
        if let Some(address) = self.kernel_start.take() {
            self.current = Current::KernelStart(address);
            return Ok(true);
        }
        loop {
            if let Some(cpu) = self.gaps.pop() {
                self.current = Current::GapBegins { cpu };
                return Ok(true);
            }
            let Some((item, time, ring)) = self.pop() else { break };
            let Ring { cpu, instance, .. } = self.rings[ring];
            if let Item::Lost(count) = item {
                self.current = Current::Lost { time, cpu, count };
                return Ok(true);
            }
            if let Some((index, tid)) = self.admit(instance) {
                self.current = Current::Event { time, cpu, tid, index };
                self.stack.clear();
                self.peek_stack(ring);
                return Ok(true);
            }
        }
        self.finish();
        Ok(false)
    }

    fn current(&self) -> Record<'_> {
        match self.current {
            Current::KernelStart(start) => Record::Map(Map {
                time: 0,
                pid: UNKNOWN,
                start,
                length: 0,
                offset: start,
                file: FileId::default(),
                path: b"[kernel.kallsyms]_text",
            }),
            Current::GapBegins { cpu } => Record::GapBegins { time: self.latest, cpu },
            Current::Lost { time, cpu, count } => Record::Lost { time, cpu, count },
            Current::Event { time, cpu, tid, index } => Record::Event(Event {
                time,
                cpu,
                pid: UNKNOWN,
                tid,
                index,
                format: &self.header.formats[index],
                payload: &self.payload,
                stack: Stack { kernel: &self.stack, user: &[] },
                sender: 0,
                vcpu: None,
                names: &self.header.names,
            }),
        }
    }
}
