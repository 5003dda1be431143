//! The stacks that held the most time, short enough to paste into a ticket.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use schedmon_common::{Nanos, Reason, State, Tid};
use serde::Serialize;

use super::flame::label;
use super::text::Millis;
use crate::model::{Frame, Stacks, Wait, pool_name, seconds};
use crate::reports::titles;
use crate::reports::trace::write_json;

/// The waits of any further stacks count only in the total.
const MOST_STACKS: usize = 20_000;
/// A stack counts so many threads, and tells so many wakers apart.
const MOST_THREADS: usize = 1000;
const MOST_WAKERS: usize = 8;
/// Text has the innermost so many frames of each stack, in lines of this width.
const FRAMES_SHOWN: usize = 16;
const WIDTH: usize = 110;

/// Waits differ by functions and not by addresses, so that all workers of a service add up.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    pool: String,
    role: Option<String>,
    state: State,
    reason: Option<Reason>,
    functions: Vec<Option<Arc<str>>>,
}

struct Entry {
    length: Nanos,
    longest: Nanos,
    count: u64,
    threads: FxHashSet<Tid>,
    wakers: BTreeMap<String, Nanos>,
    /// What the titles of its processes have in common.
    title: Option<String>,
    /// Those of its first wait.
    stacks: Stacks,
}

pub struct Summary {
    limit: usize,
    entries: FxHashMap<Key, Entry>,
    length: u128,
    count: u64,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "stack")]
struct Row<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<&'a str>,
    state: &'static str,
    reason: Option<&'static str>,
    share: f64,
    total_seconds: f64,
    max_seconds: f64,
    calls: u64,
    threads: usize,
    /// Who ended most of that time.
    woken_by: Option<&'a str>,
    #[serde(flatten)]
    stacks: &'a Stacks,
}

impl Summary {
    /// It shows `limit` stacks.
    pub fn new(limit: usize) -> Self {
        Self { limit, entries: FxHashMap::default(), length: 0, count: 0 }
    }

    pub fn add(&mut self, wait: &Wait, title: Option<&str>, waker_title: Option<&str>) {
        self.length += u128::from(wait.length);
        self.count += 1;
        let frames = wait.stacks.kernel.iter().chain(&wait.stacks.user);
        let key = Key {
            pool: pool_name(&wait.task.name, wait.process.as_deref().unwrap_or_default()),
            role: title.map(|title| titles::role(title).into()),
            state: wait.state,
            reason: wait.reason,
            functions: frames.map(|it| it.function.clone().or_else(|| it.module.clone())).collect(),
        };
        if self.entries.len() == MOST_STACKS && !self.entries.contains_key(&key) {
            return;
        }
        let entry = self.entries.entry(key).or_insert_with(|| Entry {
            length: 0,
            longest: 0,
            count: 0,
            threads: FxHashSet::default(),
            wakers: BTreeMap::new(),
            title: title.map(ToString::to_string),
            stacks: wait.stacks.clone(),
        });
        entry.length += wait.length;
        entry.longest = entry.longest.max(wait.length);
        entry.count += 1;
        if entry.threads.len() < MOST_THREADS {
            entry.threads.insert(wait.task.tid);
        }
        if let Some((known, title)) = entry.title.as_mut().zip(title) {
            known.truncate(titles::common_start(known, title).len());
        }
        if let Some(waker) = wait.waker.as_ref().filter(|_| wait.state.is_asleep()) {
            let process = wait.process.as_deref().unwrap_or_default();
            let name = waker_title
                .map_or_else(|| pool_name(waker.name(), process), |it| titles::role(it).into());
            if entry.wakers.len() < MOST_WAKERS || entry.wakers.contains_key(&name) {
                *entry.wakers.entry(name).or_default() += wait.length;
            }
        }
    }

    pub fn write(&self, out: &mut impl Write, json: bool) -> io::Result<()> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.length));
        let rows: Vec<_> = entries.iter().take(self.limit).map(|it| self.row(it.0, it.1)).collect();
        if json {
            return rows.iter().try_for_each(|row| write_json(out, row));
        }
        let (shown, share) =
            (rows.len(), rows.iter().fold(0.0, |sum, row| sum + row.share) * 100.0);
        write!(out, "{} waits took {:.3} s. ", self.count, seconds(self.length))?;
        writeln!(out, "The top {shown} of {} stacks held {share:.0} % of that.\n", entries.len())?;
        rows.iter().try_for_each(|row| row.write_text(out))
    }

    fn row<'a>(&self, key: &'a Key, entry: &'a Entry) -> Row<'a> {
        let waker = entry.wakers.iter().max_by_key(|&(_, length)| length);
        Row {
            name: &key.pool,
            title: entry.title.as_deref(),
            state: key.state.name(),
            reason: key.reason.map(Reason::name),
            share: seconds(entry.length) / seconds(self.length.max(1)),
            total_seconds: seconds(entry.length),
            max_seconds: seconds(entry.longest),
            calls: entry.count,
            threads: entry.threads.len(),
            woken_by: waker.map(|(name, _)| name.as_str()),
            stacks: &entry.stacks,
        }
    }
}

impl Row<'_> {
    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { name, state, calls, threads, .. } = self;
        let [total, longest] =
            [self.total_seconds, self.max_seconds].map(|it| Millis((it * 1e9).round() as Nanos));
        write!(
            out,
            "== {:.1} %, {total}: {}, {state}",
            self.share * 100.0,
            self.title.unwrap_or(name)
        )?;
        self.reason.iter().try_for_each(|reason| write!(out, " ({reason})"))?;
        let [waits, pool] =
            [*calls, *threads as u64].map(|count| if count == 1 { "" } else { "s" });
        write!(out, "\n   {calls} wait{waits} of {threads} thread{pool}, the longest {longest}")?;
        self.woken_by.iter().try_for_each(|waker| write!(out, ", woken by {waker}"))?;
        writeln!(out)?;
        write_frames(out, "kernel", &self.stacks.kernel)?;
        write_frames(out, "user", &self.stacks.user)?;
        writeln!(out)
    }
}

/// Each function stands before its caller. Frames of one binary that have no names fold into one.
fn write_frames(out: &mut impl Write, heading: &str, frames: &[Frame]) -> io::Result<()> {
    let mut names: Vec<_> = frames.iter().map(|frame| label(frame, "")).collect();
    names.dedup();
    if names.len() > FRAMES_SHOWN {
        names.splice(FRAMES_SHOWN.., ["...".into()]);
    }
    let Some((first, callers)) = names.split_first() else { return Ok(()) };
    let mut line = format!("   {heading:<7}{first}");
    for name in callers {
        if line.len() + name.len() + 3 > WIDTH {
            writeln!(out, "{line}")?;
            line = " ".repeat(9);
        }
        line.extend([" < ", name]);
    }
    writeln!(out, "{line}")
}
