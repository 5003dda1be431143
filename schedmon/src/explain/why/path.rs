//! A command's critical path, summed by process.

use rustc_hash::FxHashMap;
use schedmon_common::{Nanos, Pid, Reason, State};
use serde::Serialize;

use crate::chains::{CriticalPath, critical_path};
use crate::explain::words::{duration, list, percent};
use crate::model::{Link, seconds};
use crate::schedule::timeline::Timeline;

#[derive(Serialize)]
#[serde(tag = "type", rename = "critical_path")]
pub struct Path {
    pub text: String,
    pub duration_seconds: f64,
    /// It reaches back to the command's start.
    pub complete: bool,
    pub time: PathTime,
    /// In the order in which they come onto the path.
    pub processes: Vec<Process>,
}

#[derive(Serialize)]
pub struct Process {
    pub pid: Pid,
    /// The name under which it spent the most time on the path.
    pub name: String,
    /// From the start of the path.
    pub start_seconds: f64,
    pub duration_seconds: f64,
    pub time: PathTime,
}

/// Seconds, in the order of [`Self::PARTS`].
#[derive(Clone, Copy, Default)]
pub struct PathTime(pub [f64; 6]);

impl PathTime {
    /// Each part's key in JSON, its heading, and its words in a sentence.
    pub const PARTS: [[&str; 3]; 6] = [
        ["running", "running", "running"],
        ["runqueue", "CPU wait", "waiting for a CPU"],
        ["throttled", "throttled", "throttled"],
        ["io", "I/O", "in I/O"],
        ["timer", "timers", "on timers"],
        ["other", "other", "in other sleeps"],
    ];

    fn add(&mut self, link: &Link) {
        let part = match (link.state, link.reason) {
            (State::Running, _) => 0,
            (State::Woken | State::Preempted, _) => 1,
            (State::Throttled, _) => 2,
            (State::IoWait, _) | (State::Blocked, Some(Reason::File | Reason::Sync)) => 3,
            (_, Some(Reason::Timer)) => 4,
            _ => 5,
        };
        self.0[part] += seconds(link.length);
    }

    pub fn total(&self) -> f64 {
        self.0.iter().sum()
    }
}

impl Serialize for PathTime {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Self::PARTS.iter().map(|[key, ..]| key).zip(self.0))
    }
}

impl Path {
    /// `executed` is when the command ran its program, if that is known. There is no path for one
    /// that the timeline does not have.
    pub fn of(timeline: &Timeline, command: Pid, executed: Option<Nanos>) -> Option<Self> {
        let CriticalPath { segments, is_whole } = critical_path(timeline, command, executed);
        Self::new(command, &segments, is_whole)
    }

    /// The segments come oldest first.
    pub(super) fn new(command: Pid, segments: &[Link], complete: bool) -> Option<Self> {
        let start = segments.first()?.start;
        let (mut time, mut processes) = (PathTime::default(), Vec::new());
        let mut places = FxHashMap::default();
        let mut names = FxHashMap::<(Pid, &str), f64>::default();
        for link in segments {
            let pid = link.task.pid.unwrap_or(link.task.tid);
            let place = *places.entry(pid).or_insert(processes.len());
            if place == processes.len() {
                processes.push(Process {
                    pid,
                    name: String::new(),
                    start_seconds: seconds(link.start.since(start)),
                    duration_seconds: 0.0,
                    time: PathTime::default(),
                });
            }
            let process = &mut processes[place];
            time.add(link);
            process.time.add(link);
            process.duration_seconds = process.time.total();
            let name = link.labels.get("process").unwrap_or(&link.task.name);
            let to_beat = names.get(&(pid, &*process.name)).copied().unwrap_or(0.0);
            let under_name = names.entry((pid, name)).or_default();
            *under_name += seconds(link.length);
            if *under_name >= to_beat {
                process.name.clone_from(name);
            }
        }
        let program = &processes[*places.get(&command)?].name;
        let text = sentence(program, time, complete);
        Some(Self { text, duration_seconds: time.total(), complete, time, processes })
    }
}

fn sentence(program: &str, time: PathTime, complete: bool) -> String {
    let shares = time.0.map(|part| part / time.total());
    let mut parts: Vec<_> = shares.into_iter().zip(PathTime::PARTS).collect();
    parts.retain(|&(share, _)| share >= 0.005);
    parts.sort_by(|a, b| b.0.total_cmp(&a.0));
    let parts = parts.iter().map(|(share, [.., words])| format!("{} {words}", percent(*share)));
    let (parts, length) = (list(parts.collect(), PathTime::PARTS.len()), duration(time.total()));
    if complete {
        format!("The critical path of {program} took {length}: {parts}.")
    } else {
        format!("The critical path of {program} is known only for its last {length}: {parts}.")
    }
}
