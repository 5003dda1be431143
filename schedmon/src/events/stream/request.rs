//! What a command asks of a source.

/// The deepest call chain that the kernel gives by default.
pub const MAX_STACK: u16 = 127;

/// One tracepoint to deliver: the part of a selector that concerns the source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub system: String,
    pub name: String,
    /// In the kernel's filter syntax; empty for none.
    pub filter: String,
    /// How many frames of call chain to deliver; zero for none.
    pub max_stack: u16,
    /// Whether to go on without this event where the kernel or the file lacks it.
    pub optional: bool,
    /// The endpoints of `push=` and `pull=`, one an element.
    pub push: Vec<String>,
    pub pull: Vec<String>,
    pub vm: Option<String>,
}

impl Request {
    pub fn new(system: &str, name: &str) -> Self {
        Self { system: system.into(), name: name.into(), ..Self::default() }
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
    /// The request's place in the list.
    pub request: usize,
    pub event: String,
    /// "this kernel", or a file's or a sender's name.
    pub place: String,
    /// Every `system:name` that the source has.
    pub known: Vec<String>,
}
