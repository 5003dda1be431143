//! The evidence in a recording.
//!
//! A log of switches has neither CPU limits nor disks nor sockets. So our recordings carry what the
//! daemon had made of their time, and the same function answers from that. A question about a part
//! of the time, and any other file, is answered by replaying the events.

use std::io::{Seek, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use schedmon_common::Nanos;

use super::replay::{Replayed, SpanOf, replay};
use crate::events::own::{Annotation, AnnotationReader, Origin, PIECE_SIZE};
use crate::events::{Format, Machine, Record, Request, Source, Writer};
use crate::explain::Subject;
use crate::explain::why::{Evidence, Path};
use crate::groups::{Dimension, GroupId, Labels};
use crate::schedule::{self, TaskScope};

/// A hundred times what a machine with 500 groups writes.
const MOST_BYTES: usize = 64 << 20;

const NO_ANNOTATIONS: &str = "This file has only the scheduler's events, so it cannot show CPU \
    limits, cgroups, the reasons of sleeps or the direction of messages. Throttled time reads as a \
    wait for a CPU, and most I/O as blocked. `schedmon record` keeps all of them.";
const ONLY_REPLAYED: &str = "This answer is from the file's events alone, which do not show the \
    size of a CPU limit, who held a disk, or the direction of messages.";

/// The events that [`read_evidence`] needs.
pub fn requests() -> Vec<Request> {
    [schedule::requests(false, 0), Annotation::requests(["evidence"]).into()].concat()
}

/// `formats` are the writer's, and `time` is that of its last record.
pub fn write_evidence(
    writer: &mut Writer<impl Write + Seek>,
    formats: &[Arc<Format>],
    time: Nanos,
    mut evidence: Evidence,
) -> Result<()> {
    let index = formats.iter().position(|format| format.is("schedmon", "evidence"));
    let index = index.context("the recording has no place for evidence")?;
    // The file has no history behind it.
    evidence.oldest = None;
    for wait in evidence.waits.iter_mut().filter(|wait| wait.recording.is_some()) {
        Arc::make_mut(wait).recording = None;
    }
    let (bytes, mut payload) = (evidence.to_bytes()?, Vec::new());
    for (offset, data) in (0..).step_by(PIECE_SIZE).zip(bytes.chunks(PIECE_SIZE)) {
        Annotation::Evidence { offset, size: bytes.len() as u32, data }.encode(0, &mut payload);
        writer.write(Origin::at(time).event(index, &formats[index], &payload))?;
    }
    Ok(())
}

/// Reads `source` to its end. With no `span`, all of its time is asked about, and the critical
/// path of its command comes too.
pub fn read_evidence(
    source: Box<dyn Source>,
    scope: TaskScope,
    span: Option<SpanOf>,
) -> Result<(Evidence, Option<Path>)> {
    let is_ours = source.formats().iter().any(|format| format.is("schedmon", "throttled"));
    let readers = source
        .formats()
        .iter()
        .map(|format| AnnotationReader::new(format).filter(|_| format.is("schedmon", "evidence")));
    let mut source = Collector { readers: readers.collect(), source, bytes: Vec::new(), size: 0 };
    let Replayed { mut evidence, path, is_whole, coverage } = replay(&mut source, scope, span)?;
    evidence.window.hides_throttling = !is_ours;
    if source.size > 0 && is_whole {
        match Evidence::from_bytes(&source.bytes) {
            Ok(saved) => {
                if let Some(live) = selected_groups(&evidence, &saved) {
                    return Ok((Evidence { live, ..saved }, path));
                }
            }
            Err(error) => tracing::warn!("cannot read the file's saved answer: {error:#}"),
        }
    }
    coverage.warn_of_gaps("the intervals around them are left out")?;
    evidence.notes.push(if is_ours { ONLY_REPLAYED } else { NO_ANNOTATIONS }.into());
    Ok((evidence, path))
}

/// The saved groups of the threads that were selected by id or by their own names, as
/// [`Evidence::live`] has them. It is `None` if the daemon's groups were of another kind.
fn selected_groups(replayed: &Evidence, saved: &Evidence) -> Option<Vec<(GroupId, u32)>> {
    let find = |evidence: &'_ Evidence, id| {
        evidence.window.subjects.iter().find(|it| it.id == id).map(Subject::thread_count)
    };
    let subjects = replayed.window.subjects.iter();
    let selected = subjects.filter(|subject| !subject.labels.get(Dimension::Selected).is_empty());
    let whole_group = |subject: &Subject| {
        let label = |by| if by == Dimension::Selected { "" } else { subject.labels.get(by) };
        let id = GroupId::of(&Labels::from_fn(|by| label(by).into()));
        let others = find(saved, id)?.saturating_sub(subject.thread_count());
        Some((id, others.max(find(replayed, id).map_or(0, |count| count.max(1)))))
    };
    // A new task is briefly in the group of the name that it inherited.
    let most = selected.clone().map(Subject::awake).fold(0.0, f64::max);
    selected.filter(|it| it.awake() >= most / 100.0).map(whole_group).collect()
}

/// Passes every record on, and puts the pieces of the evidence together.
struct Collector {
    source: Box<dyn Source>,
    readers: Vec<Option<AnnotationReader>>,
    bytes: Vec<u8>,
    size: u32,
}

impl Source for Collector {
    fn formats(&self) -> &[Arc<Format>] {
        self.source.formats()
    }

    fn machine(&self) -> &Machine {
        self.source.machine()
    }

    fn advance(&mut self) -> Result<bool> {
        Ok(self.next()?.is_some())
    }

    fn current(&self) -> Record<'_> {
        self.source.current()
    }

    #[inline]
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        let record = self.source.next()?;
        if let Some(Record::Event(event)) = &record
            && let Some(reader) = &self.readers[event.index]
            && let Some(Annotation::Evidence { offset, size, data }) = reader.read(event.payload)
            && offset as usize == self.bytes.len()
            && self.bytes.len() < MOST_BYTES
        {
            self.bytes.extend_from_slice(data);
            self.size = size;
        }
        Ok(record)
    }
}
