//! Finds the command that a recording is of, for its critical path.

use schedmon_common::{Nanos, Pid};

use crate::events::Record;
use crate::explain::why::Path;
use crate::identity::Selection;
use crate::schedule::TaskIdentity;
use crate::schedule::timeline::Timeline;

/// perf gives its command this name while it holds it back.
const HELD_COMMAND: &[u8] = b"perf-exec";
/// This command only sets how long a recording is.
const TIMER: &[u8] = b"sleep";

/// The record that marks a recording's command, in the way that perf does.
pub fn command_mark(pid: Pid) -> Record<'static> {
    Record::Name { time: 0, pid, tid: pid, name: HELD_COMMAND, exec: false }
}

/// The command is the recorder's own, or else the one process that is selected by its id, if that
/// starts within the recording. It gets a path only if it ends there too.
pub struct CommandFinder {
    wanted: Option<Pid>,
    stage: Stage,
}

enum Stage {
    Unknown,
    Held(Pid),
    /// It has the time at which a held one ran its program.
    Running(Pid, Option<Nanos>),
    Exited(Pid, Option<Nanos>),
    Done(Option<Path>),
}

impl CommandFinder {
    pub fn new(selection: &Selection) -> Self {
        let mut pids = selection.pids.iter().copied();
        Self { wanted: pids.next().filter(|_| pids.next().is_none()), stage: Stage::Unknown }
    }

    pub fn on_record(&mut self, record: &Record) {
        let Record::Name { time, tid, name, exec, .. } = *record else { return };
        match self.stage {
            Stage::Unknown if name == HELD_COMMAND && self.wanted.is_none_or(|pid| pid == tid) => {
                self.stage = Stage::Held(tid);
            }
            Stage::Held(pid) if exec && pid == tid && name == TIMER => {
                self.stage = Stage::Done(None);
            }
            Stage::Held(pid) if exec && pid == tid => self.stage = Stage::Running(pid, Some(time)),
            _ => {}
        }
    }

    pub fn on_first_wakeup(&mut self, task: &TaskIdentity) {
        if matches!(self.stage, Stage::Unknown) && self.wanted == Some(task.tid) {
            self.stage = Stage::Running(task.tid, None);
        }
    }

    pub fn on_exit(&mut self, task: &TaskIdentity) {
        if let Stage::Running(pid, executed) = self.stage
            && pid == task.tid
        {
            self.stage =
                if task.selected { Stage::Exited(pid, executed) } else { Stage::Done(None) };
        }
    }

    /// Whether a path will need the switches so far.
    pub fn is_following(&self) -> bool {
        matches!(self.stage, Stage::Running(..) | Stage::Exited(..))
    }

    /// Call it whenever the timeline has every switch so far.
    #[inline]
    pub fn walk_if_exited(&mut self, timeline: &Timeline) {
        if let Stage::Exited(pid, executed) = self.stage {
            self.stage = Stage::Done(Path::of(timeline, pid, executed));
        }
    }

    pub fn into_path(self) -> Option<Path> {
        if let Stage::Done(path) = self.stage { path } else { None }
    }
}
