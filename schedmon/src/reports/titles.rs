//! The titles that live processes have given themselves, such as `postgres: walwriter`.
//!
//! A title is in the process's memory, where its arguments were. So only commands ask for one, and
//! never the daemon, and arguments that are still as `exec` left them are not shown.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use lru::LruCache;
use procfs::process::Process;
use procfs::{Current, Uptime};
use schedmon_common::{Nanos, Pid};
use serde::Serialize;

use crate::model::{Moment, Wait};
use crate::os::{clock, timeout};
use crate::text::{printable, until_nul};

const MOST_KNOWN: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// A title changes with what its process does, so it is read again after this long.
const FRESH_FOR: Nanos = 500_000_000;
/// Reading waits for the lock on the process's memory, which a stuck process may hold for good.
/// After so many have taken this long, no more titles are read.
const PATIENCE: (u32, Duration) = (4, Duration::from_millis(250));
/// Reading takes one part in so many of a report's time, which it can save up for this long.
const PRICE: Nanos = 10;
const MOST_SAVED: Nanos = 10_000_000_000;
const MOST_READ: u64 = 4096;
const MOST_SHOWN: usize = 100;

pub type Title = Arc<str>;

/// An object of JSON, with the title of its process if that has one.
#[derive(Serialize)]
pub struct Titled<T> {
    #[serde(flatten)]
    pub item: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<Title>,
}

pub struct Titles {
    known: LruCache<Pid, (Nanos, Option<Title>)>,
    timeouts: u32,
    spent_until: Nanos,
}

impl Default for Titles {
    fn default() -> Self {
        Self { known: LruCache::new(MOST_KNOWN), timeouts: 0, spent_until: 0 }
    }
}

impl Titles {
    /// A process that has just exited keeps the title that it was last seen with.
    pub fn of(&mut self, pid: Option<Pid>) -> Option<Title> {
        let pid = pid?;
        let (known, start) = (self.known.get(&pid).cloned(), clock::monotonic());
        let saved = start.saturating_sub(self.spent_until).min(MOST_SAVED);
        // Half of the allowance is kept for processes that have not been read yet.
        let is_due = match &known {
            Some((at, _)) => *at + FRESH_FOR < start && saved > MOST_SAVED / 2,
            None => saved > 0,
        };
        let last = known.and_then(|(_, title)| title);
        if !is_due || self.timeouts == PATIENCE.0 {
            return last;
        }
        let (at, title) = match timeout::within(PATIENCE.1, move || read(pid)) {
            Ok(Some(title)) => (start, Some(title).filter(|it| !it.is_empty())),
            Ok(None) => (start, last),
            Err(timeout::TimedOut) => {
                self.timeouts += 1;
                (start + 100 * FRESH_FOR, last)
            }
        };
        self.spent_until = start - saved + (clock::monotonic() - start) * PRICE;
        self.known.put(pid, (at, title.clone()));
        title
    }
}

/// The titles of the processes in these waits and their chains. An id may have been reused since, so
/// a process counts only if it is older than its wait and still has the same name.
pub fn of_past_waits(waits: &[Arc<Wait>]) -> BTreeMap<Pid, Title> {
    let (mut titles, mut found) = (Titles::default(), BTreeMap::new());
    for wait in waits {
        let links = wait.chain.iter().flat_map(|chain| &chain.links);
        let others = links.map(|link| (&link.task, link.labels.get("process")));
        for (task, process) in [(&wait.task, wait.process.as_ref())].into_iter().chain(others) {
            let is_same = |&pid: &Pid| existed(pid, process.unwrap_or(&task.name), wait.end());
            let pid = task.pid.filter(|pid| is_same(pid) == Some(true));
            found.extend(pid.zip(titles.of(pid)));
        }
    }
    found
}

fn existed(pid: Pid, name: &str, at: Moment) -> Option<bool> {
    let stat = Process::new(pid as i32).ok()?.stat().ok()?;
    let started = stat.starttime as f64 / procfs::ticks_per_second() as f64;
    let age = Uptime::current().ok()?.uptime - started;
    Some(stat.comm == name && age + 1.0 > Timestamp::now().duration_since(at.wall()?).as_secs_f64())
}

/// `None` once the process has no memory, and empty while it has no title.
fn read(pid: Pid) -> Option<Title> {
    let mut arguments = Vec::new();
    File::open(format!("/proc/{pid}/cmdline"))
        .ok()?
        .take(MOST_READ)
        .read_to_end(&mut arguments)
        .ok()?;
    let name = fs::read(format!("/proc/{pid}/comm")).ok().filter(|_| !arguments.is_empty())?;
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let names = [name.trim_ascii_end(), program.file_name().map_or(&[][..], OsStr::as_bytes)];
    Some(title(&arguments, names).unwrap_or_default().into())
}

/// A title is one string in place of all the arguments. It has spaces, or leaves room behind it. So
/// may the path of a program that was given no arguments, but that ends in one of its `names`.
fn title(arguments: &[u8], names: [&[u8]; 2]) -> Option<String> {
    let (first, rest) = arguments.split_at(until_nul(arguments).len());
    let is_rewritten =
        rest.iter().all(|&byte| byte == 0) && (rest.len() > 1 || first.contains(&b' '));
    let first = first.trim_ascii();
    let file = first.rsplit(|&byte| byte == b'/').next()?;
    let shown = || printable(first).chars().take(MOST_SHOWN).collect();
    (is_rewritten && !names.contains(&file)).then(shown)
}

/// The first two words, which say what a process is for. The rest says what it is doing.
pub fn role(title: &str) -> &str {
    title.match_indices(' ').nth(1).map_or(title, |(end, _)| &title[..end])
}

/// The words that both begin with.
pub fn common_start<'a>(one: &'a str, other: &str) -> &'a str {
    let words = one.split(' ').zip(other.split(' ')).take_while(|(one, other)| one == other);
    &one[..words.map(|(word, _)| word.len() + 1).sum::<usize>().saturating_sub(1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rewritten_arguments_are_a_title() {
        for (arguments, name, expected) in [
            (&b"postgres: checkpointer \0\0\0\0"[..], "postgres", Some("postgres: checkpointer")),
            (b"nginx: worker process\0", "nginx", Some("nginx: worker process")),
            (
                b"/usr/bin/redis-server *:6379\0\0",
                "redis-server",
                Some("/usr/bin/redis-server *:6379"),
            ),
            (b"a \x1b[2J\0", "a", Some(r"a \x1b[2J")),
            (b"mysql\0--password=secret word\0", "mysql", None),
            (b"/opt/My App/run\0", "run", None),
            (b"-bash\0", "bash", None),
            (b"cat\0\0", "cat", None),
        ] {
            assert_eq!(title(arguments, [name.as_bytes(), b"/"]).as_deref(), expected);
        }
    }

    #[test]
    fn titles_are_cut_between_words() {
        let [idle, busy] = ["idle", "idling UPDATE"].map(|it| format!("postgres: app shop {it}"));
        assert_eq!(common_start(&idle, &busy), "postgres: app shop");
        assert_eq!(
            [role(&idle), role("sidekiq"), common_start("a", "b")],
            ["postgres: app", "sidekiq", ""]
        );
    }
}
