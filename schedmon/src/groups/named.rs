//! What people call a group.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::labels::{Dimension, Labels};

/// A group's labels, and the way that people would say them.
#[derive(Clone, Debug, Serialize)]
pub struct Named {
    /// What it runs, or else where.
    pub name: String,
    /// Its pod, unit or cgroup, unless that is the name.
    pub place: String,
    pub labels: Arc<Labels>,
}

impl Named {
    pub fn new(labels: &Arc<Labels>) -> Self {
        use Dimension::{Cgroup, Container, Namespace, Pid, Pod, Pool, Process, Thread, Tid, Unit};
        let joined = |dimensions: &[Dimension], separator| {
            let values = labels.iter().filter(|(dimension, _)| dimensions.contains(dimension));
            let mut values: Vec<_> = values.map(|(_, value)| value).collect();
            values.dedup_by(|a, b| a == b && [Labels::OTHER, Labels::OUTSIDE].contains(a));
            values.join(separator)
        };
        let places =
            [&[Namespace, Pod, Container][..], &[Unit], &[Cgroup]].map(|kind| joined(kind, "/"));
        let place = places.into_iter().find(|place| !place.is_empty()).unwrap_or_default();
        let (name, place) = match joined(&[Process, Thread, Pool, Pid, Tid], " ") {
            name if name.is_empty() && place.is_empty() => ("(no labels)".into(), place),
            name if name.is_empty() || name == place => (place, String::new()),
            // The root cgroup tells nothing of a task.
            name if place == "/" => (name, String::new()),
            name => (name, place),
        };
        Self { name, place, labels: labels.clone() }
    }
}

impl fmt::Display for Named {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, place, .. } = self;
        if place.is_empty() { write!(out, "{name}") } else { write!(out, "{name} in {place}") }
    }
}
