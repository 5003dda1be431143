//! Selects a recording's tasks by cgroup, pod and unit, from the labels in the recording.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::{Annotation, AnnotationReader, SYSTEM};
use crate::events::{Format, Machine, Record, Source};
use crate::identity::TaskFilter;

/// Passes every record on, and keeps the filter's members up to date as it does.
pub struct LabelFollower<S> {
    inner: S,
    filter: TaskFilter,
    /// The event's index, and its reader.
    labels: (usize, AnnotationReader),
}

impl<S: Source> LabelFollower<S> {
    /// `place` names the source in errors.
    pub fn new(inner: S, place: &str, filter: TaskFilter) -> Result<Self> {
        let formats = inner.formats();
        let index = formats.iter().position(|format| format.is(SYSTEM, "labels"));
        let Some(labels) = index.and_then(|at| Some((at, AnnotationReader::new(&formats[at])?)))
        else {
            bail!(
                "the events in {place} name no cgroups; select with -p, -t or --filter, \
                 or record with `schedmon record` and no -e"
            );
        };
        Ok(Self { inner, filter, labels })
    }
}

impl<S: Source> Source for LabelFollower<S> {
    fn formats(&self) -> &[Arc<Format>] {
        self.inner.formats()
    }

    fn machine(&self) -> &Machine {
        self.inner.machine()
    }

    fn advance(&mut self) -> Result<bool> {
        match self.inner.next()? {
            None => return Ok(false),
            Some(Record::Fork { tid, parent_tid, .. }) => self.filter.inherit(tid, parent_tid),
            Some(Record::Event(event)) if event.index == self.labels.0 => {
                if let Some(Annotation::Labels { tid, workload }) =
                    self.labels.1.read(event.payload)
                {
                    self.filter.label(tid, &workload);
                }
            }
            Some(_) => {}
        }
        Ok(true)
    }

    #[inline]
    fn current(&self) -> Record<'_> {
        self.inner.current()
    }

    fn finish(&mut self) -> bool {
        self.inner.finish()
    }
}
