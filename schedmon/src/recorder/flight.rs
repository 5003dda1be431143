//! The flight recorder: it keeps the schedule around the worst stalls.

use std::cmp::Reverse;
use std::io::Cursor;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustc_hash::FxHashMap;
use schedmon_common::log::Record;
use schedmon_common::{Nanos, Tid};

use super::budget::{Budget, Kind, Verdict};
use super::excerpt::Excerpt;
use super::{annotations, write_evidence};
use crate::events::{Extent, Input, Machine, PerfData, Source, Writer, host};
use crate::explain::WAITING;
use crate::groups::Monitor;
use crate::groups::slow::SlowWaits;
use crate::history::{Feed, History, Span};
use crate::model::{Period, Wait};
use crate::os::{clock, memory};

/// A shorter stall is never recorded.
const SHORTEST: Nanos = 10_000_000;
/// A recording has this much on each side of its stall, as far as its size allows.
const MARGIN: Nanos = 20_000_000;
/// These make a file of about 9 MB, which is kept in under one.
const MOST_SWITCHES: usize = 32_768;
/// Any recording costs as much as so many switches, besides its own.
const FIXED_COST: usize = 100;
/// The log is read this far past the end, for the throttled waits that were open then.
const LOOK_AHEAD: Nanos = 200_000_000;
/// Waits come in bursts, and the worst of a burst should go first.
const GATHER: Duration = Duration::from_millis(20);
/// The log keeps a stall for a while, so it can wait this long for budget, with a try this often.
const PATIENCE: (Nanos, Duration) = (30_000_000_000, Duration::from_millis(250));
const MOST_QUEUED: usize = 1024;

#[derive(Default)]
pub struct FlightRecorder {
    /// The stalls that deserved a recording, and for which there was no budget, room or log.
    missed: AtomicU64,
}

struct Stall {
    kind: Kind,
    tid: Tid,
    time: Range<Nanos>,
    /// For how much of that something was wrong.
    severity: Nanos,
}

impl Stall {
    /// A sleep is a stall only when its chain leads to a task that was held up.
    fn of(wait: &Wait) -> Option<Self> {
        let is_direct = WAITING.contains(&wait.state);
        let severity = if is_direct {
            wait.length
        } else {
            let root = wait.chain.as_ref().filter(|chain| !chain.may_be_idle)?.root()?;
            WAITING.contains(&root.state).then_some(root.length)?
        };
        let time = wait.start.monotonic..wait.end().monotonic;
        let stall = Self { kind: (wait.group?, is_direct), tid: wait.task.tid, time, severity };
        (severity >= SHORTEST && !wait.open).then_some(stall)
    }
}

impl FlightRecorder {
    /// Its thread ends with the feed.
    pub fn start(monitor: Arc<Monitor>, slow: &SlowWaits, feed: &Arc<Feed>) -> Result<Arc<Self>> {
        let (recorder, (sender, stalls)) = (Arc::new(Self::default()), sync_channel(MOST_QUEUED));
        let (mine, feed) = (recorder.clone(), Arc::downgrade(feed));
        let machine = host::machine(&host::online_cpus()?)?;
        let record = move || mine.keep_up(&stalls, &monitor, &feed, &machine);
        thread::Builder::new().name("flight".into()).spawn(record)?;
        let mine = recorder.clone();
        slow.watch(move |wait| {
            if Stall::of(wait).is_some_and(|stall| sender.try_send(stall).is_err()) {
                mine.missed.fetch_add(1, Relaxed);
            }
        });
        Ok(recorder)
    }

    pub fn missed(&self) -> u64 {
        self.missed.load(Relaxed)
    }

    fn keep_up(
        &self,
        stalls: &Receiver<Stall>,
        monitor: &Monitor,
        feed: &Weak<Feed>,
        machine: &Machine,
    ) {
        let mut budget = Budget::new(clock::monotonic());
        // Each kind's worst that has no recording yet.
        let mut waiting = FxHashMap::<Kind, Stall>::default();
        loop {
            let first = if waiting.is_empty() { stalls.recv().ok() } else { None };
            thread::sleep(if first.is_some() { GATHER } else { PATIENCE.1 });
            let Some(feed) = feed.upgrade() else { return };
            for stall in stalls.try_iter().take(MOST_QUEUED).chain(first) {
                if waiting.get(&stall.kind).is_none_or(|known| stall.severity > known.severity) {
                    waiting.insert(stall.kind, stall);
                }
            }
            let mut round = Round { monitor, history: &feed.history, machine, kept: Vec::new() };
            let mut all: Vec<_> = waiting.drain().map(|(_, stall)| stall).collect();
            all.sort_by_key(|stall| Reverse(stall.severity));
            let now = clock::monotonic();
            budget.pass_time(now);
            for stall in all {
                let verdict = budget.judge(stall.kind, stall.severity);
                match verdict {
                    Verdict::Never => {}
                    _ if round.covers(&stall) => budget.cover(stall.kind, stall.severity),
                    Verdict::Record if round.record(&stall, &mut budget) => {
                        budget.cover(stall.kind, stall.severity);
                    }
                    Verdict::Later { .. } if now < stall.time.end + PATIENCE.0 => {
                        waiting.insert(stall.kind, stall);
                    }
                    Verdict::Later { is_repeat: true } => {}
                    _ => _ = self.missed.fetch_add(1, Relaxed),
                }
            }
        }
    }
}

/// One look at the stalls that wait.
struct Round<'a> {
    monitor: &'a Monitor,
    history: &'a History,
    machine: &'a Machine,
    /// The times of the recordings that it has made.
    kept: Vec<Range<Nanos>>,
}

impl Round<'_> {
    fn covers(&self, Stall { time, .. }: &Stall) -> bool {
        self.kept.iter().any(|kept| kept.start <= time.start && time.end <= kept.end)
    }

    /// Whether the stall now has a recording.
    fn record(&mut self, stall: &Stall, budget: &mut Budget) -> bool {
        let mut work = FIXED_COST;
        let size = self.cut(stall, &mut work).and_then(|excerpt| match excerpt {
            Some(excerpt) => self.keep(&excerpt, stall.severity),
            None => Ok(None),
        });
        let size = size.inspect_err(|error| tracing::error!("a recording is lost: {error:#}"));
        let size = size.ok().flatten();
        budget.spend(work, size.unwrap_or(0));
        // A recording passes through megabytes, and the next one may be hours away.
        memory::release_free();
        size.is_some()
    }

    /// It is `None` when the log no longer has the stall's end. It adds what it does to `work`.
    fn cut(&self, stall: &Stall, work: &mut usize) -> Result<Option<Excerpt>> {
        let Range { start, end } = stall.time;
        let (from, to) = (start.saturating_sub(MARGIN), clock::monotonic().min(end + MARGIN));
        let (mut until, mut still_throttled) = (to, Vec::new());
        let groups = &self.monitor.latest().groups;
        if groups.iter().any(|group| !group.quotas.limits.is_empty()) {
            *work += groups.iter().flat_map(|group| group.threads).sum::<u32>() as usize;
            still_throttled = annotations::throttled_now(self.monitor, to)?;
            until = clock::monotonic().min(to + LOOK_AHEAD);
        }
        let mut timeline = self.monitor.timeline(from, until);
        // A busy CPU's log may have gone past the stall. It is left out, and the others begin where
        // the shortest of them does.
        for records in &mut timeline.cpus {
            if records.first().is_some_and(|first| first.time() >= end) {
                records.clear();
            }
        }
        let firsts = timeline.cpus.iter().filter_map(|records| records.first().map(Record::time));
        let from = firsts.fold(from, Nanos::max);
        let mut times: Vec<_> = timeline.cpus.iter().flatten().map(Record::time).collect();
        // Copying a switch costs a fraction of writing it.
        *work += times.len() / 8;
        times.retain(|time| (from..=to).contains(time));
        times.sort_unstable();
        *work += times.len().min(MOST_SWITCHES);
        let (from, to) = shorten(&times, from..to, end);
        timeline.forget_before(from);
        let workloads = timeline.groups.keys();
        let workloads = workloads
            .filter_map(|&group| Some((group, self.monitor.workload(group, 0)?)))
            .collect();
        let excerpt = Excerpt { from, to, timeline, workloads, still_throttled };
        Ok(excerpt.has_thread(stall.tid).then_some(excerpt))
    }

    /// Gives the size of the recording, if it is kept.
    fn keep(&mut self, excerpt: &Excerpt, severity: Nanos) -> Result<Option<usize>> {
        let cpus = excerpt.cpus();
        let machine = Machine {
            wall_clock_offset: excerpt.timeline.clock.wall_offset,
            cpus: self.machine.cpus.max(cpus.last().map_or(0, |last| last + 1)),
            extent: Extent::whole(cpus),
            ..self.machine.clone()
        };
        let (time, mut bytes) = (excerpt.from..excerpt.to, Cursor::new(Vec::new()));
        excerpt.write(machine, &mut bytes)?;
        let size = self.history.keep_recording(time.clone(), severity, bytes.get_ref())?;
        self.kept.extend(size.map(|_| time));
        Ok(size)
    }
}

/// The part of `span` that has at most [`MOST_SWITCHES`] of `times`, and keeps the stall's end.
fn shorten(times: &[Nanos], span: Range<Nanos>, stall_end: Nanos) -> (Nanos, Nanos) {
    if times.len() <= MOST_SWITCHES {
        return (span.start, span.end);
    }
    let after = times.partition_point(|&time| time <= stall_end);
    let last = (after + MOST_SWITCHES / 16).clamp(MOST_SWITCHES, times.len()) - 1;
    (times[last + 1 - MOST_SWITCHES], if last + 1 == times.len() { span.end } else { times[last] })
}

/// A recording from the history, ready to be read.
pub struct Saved {
    pub source: PerfData,
    period: Period,
}

impl Saved {
    pub fn find(history: &History, id: u64) -> Result<Option<Self>> {
        let Some((period, bytes)) = history.recording(id)? else { return Ok(None) };
        let input = Input::stream(format!("recording {id}"), Cursor::new(bytes), None)?;
        Ok(Some(Self { source: PerfData::open_strictly(input)?, period }))
    }

    /// A `perf.data` with the history's evidence on `span`, or else on its own time, so that it
    /// gives the daemon's answer.
    pub fn into_perf_data(mut self, history: &History, span: Option<Span>) -> Result<Vec<u8>> {
        let evidence = history.evidence(span.unwrap_or(Span::of(self.period)?))?;
        let (formats, mut bytes) = (self.source.formats().to_vec(), Cursor::new(Vec::new()));
        let events = formats.iter().map(|format| (format.clone(), false)).collect();
        // The first step reads which CPUs it covers.
        let mut has_more = self.source.advance()?;
        let machine = Machine { live: true, ..self.source.machine().clone() };
        let (mut writer, mut end) = (Writer::new(&mut bytes, false, events, machine)?, 0);
        while has_more {
            let record = self.source.current();
            end = end.max(record.time());
            writer.write(record)?;
            has_more = self.source.advance()?;
        }
        write_evidence(&mut writer, &formats, end, evidence)?;
        writer.finish()?;
        Ok(bytes.into_inner())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_stretch_is_cut_down_to_the_end_of_its_stall() {
        let times: Vec<Nanos> = (0..200_000).collect();
        for stall_end in [10, 100_000, 199_999] {
            let (from, to) = shorten(&times, 0..200_000, stall_end);
            let kept = times.iter().filter(|time| (from..=to).contains(time)).count();
            assert!(from < stall_end && stall_end < to && kept == MOST_SWITCHES, "{from} {to}");
        }
        assert_eq!(shorten(&times[..9], 0..50, 5), (0, 50));
    }
}
