//! Several sources as one. Each ticks while it is quiet, so waiting for the one that is furthest
//! behind never waits long.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::events::source::MonotonicTime;
use crate::events::{Format, Machine, Record, Request, Source, host};

/// A source, and the requests that its formats answer.
pub struct Part {
    pub source: Box<dyn Source>,
    pub requests: Vec<Request>,
}

/// Takes at least one part. The result has the requests in the order in which they were made, and
/// one that several senders answer only once.
pub fn merge(mut parts: Vec<Part>) -> Result<Part> {
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    let mut events: Vec<(Request, Arc<Format>)> = Vec::new();
    let mut machine = host::machine(&host::online_cpus()?)?;
    machine.live = parts.iter().any(|part| part.source.machine().live);
    for Part { source, requests } in &parts {
        machine.strings.extend(source.machine().strings.clone());
        for (request, format) in requests.iter().zip(source.formats()) {
            match events.iter().find(|(known, _)| known == request) {
                Some((_, known)) => ensure!(
                    known.fields == format.fields,
                    "the senders of {request} differ in its fields; give each a selector of its own"
                ),
                None => events.push((request.clone(), format.clone())),
            }
        }
    }
    events.sort_by_key(|(request, _)| request.origin);
    let (requests, formats): (Vec<_>, _) = events.into_iter().unzip();
    let input = |part: Part| {
        let place = |own| requests.iter().position(|request| request == own);
        let indices = part.requests.iter().filter_map(place).collect();
        MergeInput { source: part.source, indices, time: None, ended: false }
    };
    let inputs = parts.into_iter().map(input).collect();
    let monotonic = MonotonicTime::default();
    let source = Merged { inputs, formats, machine, monotonic, current: 0, time: 0, failure: None };
    Ok(Part { source: Box::new(source), requests })
}

struct Merged {
    /// Those that have not ended.
    inputs: Vec<MergeInput>,
    formats: Vec<Arc<Format>>,
    machine: Machine,
    monotonic: MonotonicTime,
    current: usize,
    time: u64,
    /// Kept until the other senders have ended too.
    failure: Option<anyhow::Error>,
}

struct MergeInput {
    source: Box<dyn Source>,
    /// From the source's index of an event to ours.
    indices: Vec<usize>,
    /// The time of its current record, until that has been delivered.
    time: Option<u64>,
    /// Whether that record is its last.
    ended: bool,
}

impl Merged {
    /// Gives every input a record, and drops those that have none left.
    fn refill(&mut self) {
        while let Some(at) = self.inputs.iter().position(|input| input.time.is_none()) {
            let input = &mut self.inputs[at];
            let failure = match if input.ended { Ok(false) } else { input.source.advance() } {
                Ok(true) => {
                    input.time = Some(input.source.current().time());
                    continue;
                }
                ended => ended.err(),
            };
            self.inputs.remove(at);
            let senders_remain = self.inputs.iter().any(|it| !it.source.machine().live);
            if let Some(failure) = failure {
                if senders_remain || self.failure.is_some() {
                    tracing::warn!("{failure:#}");
                }
                self.failure.get_or_insert(failure);
            }
            if self.failure.is_some() && !senders_remain {
                self.finish();
            }
        }
    }
}

impl Source for Merged {
    fn formats(&self) -> &[Arc<Format>] {
        &self.formats
    }

    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn advance(&mut self) -> Result<bool> {
        self.refill();
        let oldest = self.inputs.iter_mut().enumerate().min_by_key(|(_, input)| input.time);
        let Some((at, input)) = oldest else { return self.failure.take().map_or(Ok(false), Err) };
        self.current = at;
        self.time = match input.source.current() {
            Record::Event(event) => self.monotonic.pass_event(event.time),
            record => self.monotonic.pass(record.time()),
        };
        input.time = None;
        Ok(true)
    }

    #[inline]
    fn current(&self) -> Record<'_> {
        let input = &self.inputs[self.current];
        let mut record = input.source.current().at(self.time);
        if let Record::Event(event) = &mut record {
            event.index = input.indices[event.index];
        }
        record
    }

    fn finish(&mut self) -> bool {
        for input in &mut self.inputs {
            input.ended = !input.source.finish();
        }
        true
    }
}
