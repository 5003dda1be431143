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
use schedmon_common::Nanos;
use schedmon_common::log::Record;

use super::budget::{Budget, Kind, SHORTEST, Verdict};
use super::tracepoints::Excerpt;
use super::{annotations, write_evidence};
use crate::events::{Extent, Input, Machine, PerfData, Source, Writer, host};
use crate::explain::WAITING;
use crate::groups::Monitor;
use crate::groups::slow::SlowWaits;
use crate::history::{Feed, History, Span};
use crate::model::{Period, Wait};
use crate::os::clock;

/// A recording has this much on each side of its stall, as far as its size allows.
const MARGIN: Nanos = 50_000_000;
/// These make a file of about 9 MB, which is kept in under one.
const MOST_SWITCHES: usize = 32_768;
/// The log is read this far past the end, for the throttled waits that were open then.
const LOOK_AHEAD: Nanos = 200_000_000;
/// Waits come in bursts, and the worst of a burst should go first.
const GATHER: Duration = Duration::from_millis(20);
const MOST_QUEUED: usize = 1024;

#[derive(Default)]
pub struct FlightRecorder {
    /// The stalls that deserved a recording, and for which there was no budget, room or log.
    missed: AtomicU64,
}

struct Stall {
    kind: Kind,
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
        let stall = Self { kind: (wait.group?, is_direct), time, severity };
        (severity >= SHORTEST && !wait.open).then_some(stall)
    }
}

impl FlightRecorder {
    /// Its thread ends with the feed.
    pub fn start(monitor: Arc<Monitor>, slow: &SlowWaits, feed: &Arc<Feed>) -> Result<Arc<Self>> {
        let (recorder, (sender, stalls)) = (Arc::new(Self::default()), sync_channel(MOST_QUEUED));
        let (mine, feed) = (recorder.clone(), Arc::downgrade(feed));
        let online = host::online_cpus()?;
        let machine = Machine { extent: Extent::whole(online.clone()), ..host::machine(&online)? };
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
        while let Ok(first) = stalls.recv() {
            thread::sleep(GATHER);
            let Some(feed) = feed.upgrade() else { return };
            let mut burst: Vec<_> = stalls.try_iter().take(MOST_QUEUED).chain([first]).collect();
            burst.sort_by_key(|stall| Reverse(stall.severity));
            let mut recorded: Vec<Range<Nanos>> = Vec::new();
            for stall @ Stall { kind, severity, .. } in burst {
                let Range { start, end } = stall.time;
                let verdict = budget.judge(kind, severity, clock::monotonic());
                let mut is_covered = recorded.iter().any(|it| it.start <= start && end <= it.end);
                if !is_covered && verdict == Verdict::Record {
                    let before = clock::thread_cpu_time();
                    let kept =
                        record(&stall, monitor, &feed.history, machine).unwrap_or_else(|error| {
                            tracing::error!("a recording is lost: {error:#}");
                            None
                        });
                    let (time, size) = kept.unzip();
                    budget.spend(clock::thread_cpu_time() - before, size.unwrap_or(0));
                    is_covered = time.is_some();
                    recorded.extend(time);
                }
                if is_covered {
                    budget.cover(kind, severity);
                } else if verdict != Verdict::Repeated {
                    self.missed.fetch_add(1, Relaxed);
                }
            }
        }
    }
}

/// Gives the time that the recording covers and its size, if one is kept.
fn record(
    stall: &Stall,
    monitor: &Monitor,
    history: &History,
    machine: &Machine,
) -> Result<Option<(Range<Nanos>, usize)>> {
    let Some(excerpt) = cut(&stall.time, monitor)? else { return Ok(None) };
    let machine = Machine {
        wall_clock_offset: excerpt.timeline.clock.wall_offset,
        cpus: machine.cpus.max(excerpt.busy_cpus()),
        ..machine.clone()
    };
    let (time, mut bytes) = (excerpt.from..excerpt.to, Cursor::new(Vec::new()));
    excerpt.write(machine, &mut bytes)?;
    let size = history.keep_recording(time.clone(), stall.severity, bytes.get_ref())?;
    Ok(size.map(|size| (time, size)))
}

/// It is `None` when the log no longer has the end of the stall.
fn cut(stall: &Range<Nanos>, monitor: &Monitor) -> Result<Option<Excerpt>> {
    let (from, to) =
        (stall.start.saturating_sub(MARGIN), clock::monotonic().min(stall.end + MARGIN));
    let still_throttled = annotations::throttled_now(monitor, to)?;
    let mut timeline = monitor.timeline(from, clock::monotonic().min(to + LOOK_AHEAD));
    // It begins where every CPU's log does.
    let firsts = timeline.cpus.iter().filter_map(|records| records.first().map(Record::time));
    let from = firsts.filter(|&first| first <= to).fold(from, Nanos::max);
    let mut times: Vec<_> = timeline.cpus.iter().flatten().map(Record::time).collect();
    times.retain(|time| (from..=to).contains(time));
    times.sort();
    let (from, to) = shorten(&times, from..to, stall.end);
    timeline.forget_before(from);
    let workloads = timeline.groups.keys();
    let workloads =
        workloads.filter_map(|&group| Some((group, monitor.workload(group, 0)?))).collect();
    Ok((from < stall.end).then_some(Excerpt { from, to, timeline, workloads, still_throttled }))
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
