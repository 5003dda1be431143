//! The items of the stream. They borrow from their source until its next step.

use super::{Format, TaskNames};
use crate::symbols::FileId;

/// Stands for a CPU, pid or tid that the source does not know; perf prints it as -1.
pub const UNKNOWN: u32 = u32::MAX;

/// Times are nanoseconds on the source's clock: `CLOCK_MONOTONIC` when it is live. What describes
/// the machine as it was before the first event has time zero.
#[derive(Clone, Copy)]
pub enum Record<'a> {
    Event(Event<'a>),
    /// Events went missing before this time. The count is zero when the source cannot tell.
    Lost {
        time: u64,
        cpu: u32,
        count: u64,
    },
    /// This CPU's events are missing from here to its next `Lost`. A source finds this by looking
    /// ahead, and it is never stored or sent.
    GapBegins {
        time: u64,
        cpu: u32,
    },
    /// A task has this name from now on. After an `exec` its process's old maps are gone.
    Name {
        time: u64,
        pid: u32,
        tid: u32,
        name: &'a [u8],
        exec: bool,
    },
    /// A new thread; a new process if `pid` differs from `parent_pid`.
    Fork {
        time: u64,
        pid: u32,
        tid: u32,
        parent_pid: u32,
        parent_tid: u32,
    },
    /// A thread began to exit. Its last events are still to come.
    Exit {
        time: u64,
        pid: u32,
        tid: u32,
    },
    Map(Map<'a>),
    /// Time has passed. A live source says so 20 times a second, however quiet the machine is, so
    /// this is the place to flush output and look at the keyboard. A file never does.
    Tick {
        time: u64,
    },
}

impl Record<'_> {
    #[inline]
    pub fn time(&self) -> u64 {
        match *self {
            Self::Event(Event { time, .. })
            | Self::Lost { time, .. }
            | Self::GapBegins { time, .. }
            | Self::Name { time, .. }
            | Self::Fork { time, .. }
            | Self::Exit { time, .. }
            | Self::Map(Map { time, .. })
            | Self::Tick { time } => time,
        }
    }

    /// The same record at another time.
    #[inline]
    pub fn at(mut self, new_time: u64) -> Self {
        let (Self::Event(Event { time, .. })
        | Self::Lost { time, .. }
        | Self::GapBegins { time, .. }
        | Self::Name { time, .. }
        | Self::Fork { time, .. }
        | Self::Exit { time, .. }
        | Self::Map(Map { time, .. })
        | Self::Tick { time }) = &mut self;
        *time = new_time;
        self
    }
}

/// One hit of a tracepoint.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub time: u64,
    pub cpu: u32,
    /// The task that was running.
    pub pid: u32,
    pub tid: u32,
    /// The place of `format` in [`Source::formats`](super::Source::formats).
    pub index: usize,
    pub format: &'a Format,
    /// The fields, from `common_type` on.
    pub payload: &'a [u8],
    pub stack: Stack<'a>,
    /// The endpoint that it was pulled from, counting from 1. It is 0 if it was not pulled.
    pub sender: u16,
    /// The guest's CPU, when `vm=` has put the host's thread and CPU in `pid`, `tid` and `cpu`.
    pub vcpu: Option<u32>,
    /// Every task's name at this time.
    pub names: &'a TaskNames,
}

impl<'a> Event<'a> {
    /// Whether it was pulled from another machine, whose addresses mean nothing here.
    pub fn is_pulled(&self) -> bool {
        self.sender != 0
    }

    /// The running task's name.
    pub fn comm(&self) -> &'a [u8] {
        self.name_of(self.thread())
    }

    pub fn name_of(&self, tid: u32) -> &'a [u8] {
        self.names.get(tid).unwrap_or(b"<...>")
    }

    /// Returns the running thread, even in a dying thread's last events, whose `tid` is -1.
    #[inline]
    pub fn thread(&self) -> u32 {
        if self.tid == UNKNOWN { self.common_pid() } else { self.tid }
    }

    /// The running thread, as the kernel that made the event knew it.
    pub fn common_pid(&self) -> u32 {
        let field = self.format.field("common_pid");
        field.and_then(|field| field.integer(self.payload)).map_or(UNKNOWN, |tid| tid as u32)
    }
}

/// Return addresses, innermost first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack<'a> {
    pub kernel: &'a [u64],
    pub user: &'a [u64],
}

impl Stack<'_> {
    pub fn is_empty(&self) -> bool {
        self.kernel.is_empty() && self.user.is_empty()
    }

    /// At most `depth` frames, the innermost ones.
    #[inline]
    pub fn limited(self, depth: usize) -> Self {
        let kernel = &self.kernel[..self.kernel.len().min(depth)];
        Self { kernel, user: &self.user[..self.user.len().min(depth - kernel.len())] }
    }
}

/// Executable memory. A recording gives its kernel the pid [`UNKNOWN`] and a path such as
/// `[kernel.kallsyms]_text`, with that symbol's address as `offset`.
#[derive(Clone, Copy)]
pub struct Map<'a> {
    pub time: u64,
    pub pid: u32,
    pub start: u64,
    pub length: u64,
    /// Where `start` lies in the file.
    pub offset: u64,
    pub file: FileId,
    pub path: &'a [u8],
}
