//! What a command asks of a source.

use super::glob::Glob;

/// The deepest call chain that the kernel gives by default.
pub const MAX_STACK: u16 = 127;

/// One tracepoint to deliver: the part of a selector that concerns the source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// Either name may hold `*` and `?` until the request is resolved.
    pub system: String,
    pub name: String,
    /// This is in the kernel's filter syntax, or empty.
    pub filter: String,
    /// How many frames of call chain to deliver; zero for none.
    pub max_stack: u16,
    /// Whether to go on without this event where the kernel or the file lacks it.
    pub optional: bool,
    /// Whether to take it from all tasks and CPUs, whichever are selected.
    pub everywhere: bool,
    /// Its place among the requests as they were made, which a wildcard's matches share.
    pub origin: usize,
    /// The endpoints of `push=` and `pull=`, one an element.
    pub push: Vec<String>,
    pub pull: Vec<String>,
    pub vm: Option<String>,
}

impl Request {
    pub fn new(system: &str, name: &str) -> Self {
        Self { system: system.into(), name: name.into(), ..Self::default() }
    }

    /// Spells out wildcards and drops the optional requests that `place` cannot meet. `known` is
    /// every `system:name` that it has.
    pub fn resolve(
        requests: &[Self],
        place: &str,
        known: Vec<String>,
    ) -> Result<Vec<Self>, UnknownEvent> {
        let mut resolved = Vec::new();
        for request in requests {
            let event = request.to_string();
            let pattern = Glob::new(&event);
            let matching = known.iter().filter(|name| pattern.matches(name.as_bytes()));
            let before = resolved.len();
            resolved.extend(matching.filter_map(|name| name.split_once(':')).map(
                |(system, name)| Self {
                    system: system.into(),
                    name: name.into(),
                    ..request.clone()
                },
            ));
            if resolved.len() == before && !request.optional {
                return Err(UnknownEvent { event, place: place.into(), known });
            }
        }
        Ok(resolved)
    }
}

/// `system:name`
impl std::fmt::Display for Request {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}:{}", self.system, self.name)
    }
}

/// A request names an event that its source lacks.
#[derive(Debug, thiserror::Error)]
#[error("{place} has no event {event}")]
pub struct UnknownEvent {
    pub event: String,
    /// "this kernel", or a file's or a sender's name.
    pub place: String,
    /// Every `system:name` that the source has.
    pub known: Vec<String>,
}

/// A request's filter is not valid for its event.
#[derive(Debug, thiserror::Error)]
#[error("the filter `{filter}` is refused for {event}: {reason}")]
pub struct RefusedFilter {
    pub event: String,
    pub filter: String,
    pub reason: String,
    /// The offset of the fault in `filter`.
    pub at: usize,
    /// When the fault is an unknown field, the fields that there are.
    pub fields: Vec<String>,
}
