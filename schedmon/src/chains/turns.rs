//! Finds a thread's turns on a CPU in the log, backwards in time.

use rustc_hash::FxHashMap;
use schedmon_common::exchange::Exchange;
use schedmon_common::log::{Flag, Record};
use schedmon_common::wakeup::{WakeKind, Wakeup};
use schedmon_common::{GroupHash, Nanos, Reason, State, ThreadId};

use crate::model::ChainEnd;
use crate::schedule::timeline::Log;

/// A packet wakes its receiver within this time, and two clocks differ by less than the second.
const DELIVERY: (Nanos, Nanos) = (500_000, 20_000);
/// A blocked writer is woken within this time after its reader begins to make room.
const DRAINING: Nanos = 5_000_000;
/// A proxy passes a request or a reply on within this time, and a hundredth of the whole.
const PASSING_ON: Nanos = 1_000_000;
/// A wait's holders are taken from at most so many switches before its end.
const MOST_HOLDERS: usize = 512;

/// One interval of one thread.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub thread: ThreadId,
    pub group: GroupHash,
    pub state: State,
    pub reason: Reason,
    pub start: Nanos,
    pub end: Nanos,
    /// The CPU of the turn that it belongs to.
    pub cpu: usize,
    /// What ended a sleep.
    pub wakeup: Option<Wakeup>,
}

impl Span {
    pub fn length(&self) -> Nanos {
        self.end - self.start
    }

    /// The part between these instants, if there is one.
    pub fn within(self, from: Nanos, to: Nanos) -> Option<Self> {
        let (start, end) = (self.start.max(from), self.end.min(to));
        (start < end).then_some(Self { start, end, ..self })
    }
}

/// A thread's switch-in, with the sleep and the wait that led to it.
#[derive(Clone, Copy)]
pub struct Turn {
    pub cpu: usize,
    pub record: Record,
}

impl Turn {
    fn span(&self, state: State, start: Nanos, end: Nanos) -> Span {
        let (thread, group) = (self.record.incoming(), self.record.incoming_group());
        let (reason, cpu) = (Reason::Other, self.cpu);
        Span { thread, group, state, reason, start, end, cpu, wakeup: None }
    }

    fn ready_at(&self) -> Nanos {
        self.record.time().saturating_sub(self.record.delay())
    }

    /// When the thread last left a CPU, or was born.
    pub fn start(&self) -> Nanos {
        self.ready_at().saturating_sub(self.record.sleep().map_or(0, |(_, length)| length))
    }

    /// Its run up to `until`, its wait and its throttled time, the latest first. Some may be empty.
    pub fn awake(&self, until: Nanos) -> [Span; 3] {
        let (ready, arrival) = (self.ready_at(), self.record.time());
        let (state, waited) = self.record.wait().unwrap_or((State::Woken, 0));
        let released = arrival.saturating_sub(waited);
        [
            self.span(State::Running, arrival, until.max(arrival)),
            self.span(state, released, arrival),
            self.span(State::Throttled, ready, released),
        ]
    }

    pub fn sleep(&self) -> Option<Span> {
        let (state, _) = self.record.sleep()?;
        let (reason, wakeup) = (self.record.sleep_reason(), self.record.wakeup());
        Some(Span { reason, wakeup, ..self.span(state, self.start(), self.ready_at()) })
    }

    /// How the thread was made, if this is its first turn.
    pub fn fork(&self) -> Option<Wakeup> {
        self.record.wakeup().filter(|wakeup| wakeup.kind == WakeKind::Fork)
    }
}

pub struct Turns<'a> {
    log: &'a dyn Log,
    /// Where each CPU's last search ended. The next one is usually near.
    hints: Vec<u64>,
    /// How many records have been read, which is the measure of work.
    pub reads: u64,
}

impl<'a> Turns<'a> {
    pub fn new(log: &'a dyn Log) -> Self {
        Self { log, hints: vec![u64::MAX; log.cpu_count()], reads: 0 }
    }

    pub fn cpu_count(&self) -> usize {
        self.hints.len()
    }

    fn read(&mut self, cpu: usize, position: u64) -> Option<Record> {
        self.reads += 1;
        self.log.record(cpu, position)
    }

    /// The position of a CPU's first record after `time`.
    fn first_after(&mut self, cpu: usize, time: Nanos) -> u64 {
        let positions = self.log.positions(cpu);
        let (mut low, mut high) = (positions.start, positions.end);
        let (mut next, mut reach) = (self.hints[cpu].min(high.saturating_sub(1)).max(low), 1);
        while low < high {
            if !(low..high).contains(&next) {
                (next, reach) = (low.midpoint(high), u64::MAX);
            }
            // A record that is missing has been overwritten meanwhile, so it is old.
            if self.read(cpu, next).is_none_or(|record| record.time() <= time) {
                (low, next) = (next + 1, next.saturating_add(reach));
            } else {
                (high, next) = (next, next.wrapping_sub(reach));
            }
            reach = reach.saturating_mul(4);
        }
        self.hints[cpu] = low;
        low
    }

    /// The last switch before `position`, and its own position.
    fn switch_before(&mut self, cpu: usize, position: u64) -> Option<(u64, Record)> {
        let earlier = (self.log.positions(cpu).start..position).rev();
        let mut records = earlier.map_while(|position| Some((position, self.read(cpu, position)?)));
        records.find(|(_, record)| !record.has(Flag::Migration))
    }

    /// The turn that a CPU was in at `time`.
    fn on_cpu(&mut self, cpu: usize, time: Nanos) -> Result<Turn, ChainEnd> {
        if cpu >= self.cpu_count() {
            return Err(ChainEnd::Unknown);
        }
        let next = self.first_after(cpu, time);
        let (_, record) = self.switch_before(cpu, next).ok_or(ChainEnd::LeftLog)?;
        if self.read(cpu, next).is_some_and(|next| next.has(Flag::AfterGap)) {
            return Err(ChainEnd::Unknown);
        }
        Ok(Turn { cpu, record })
    }

    /// The turn in which a task did the waking.
    pub fn of_waker(&mut self, wakeup: &Wakeup) -> Result<Turn, ChainEnd> {
        // A waking and a switch may read different clocks.
        for time in [wakeup.time, wakeup.time.saturating_sub(2000), wakeup.time + 2000] {
            let turn = self.on_cpu(wakeup.cpu as usize, time)?;
            if turn.record.incoming() == wakeup.waker && wakeup.waker != ThreadId::NONE {
                return Ok(turn);
            }
        }
        Err(ChainEnd::Unknown)
    }

    /// The same thread's turn before this one.
    pub fn previous(&mut self, turn: &Turn) -> Result<Turn, ChainEnd> {
        // A long length has lost its last digits.
        let rounding = ((turn.record.time() - turn.start()) >> 23) + 1;
        let time = turn.start().checked_sub(rounding).ok_or(ChainEnd::LeftLog)?;
        let (count, mut failure) = (self.cpu_count(), ChainEnd::Unknown);
        for cpu in (turn.cpu..count).chain(0..turn.cpu) {
            match self.on_cpu(cpu, time) {
                Ok(found) if found.record.incoming() == turn.record.incoming() => return Ok(found),
                Err(ChainEnd::LeftLog) if !self.log.positions(cpu).is_empty() => {
                    failure = ChainEnd::LeftLog;
                }
                _ => {}
            }
        }
        Err(failure)
    }

    /// The turn that follows the sleep which `thread` ended at `end`, if it came soon.
    pub fn after_sleep(&mut self, thread: ThreadId, end: Nanos) -> Option<Turn> {
        let starts: Vec<_> =
            (0..self.cpu_count()).map(|cpu| self.first_after(cpu, end.saturating_sub(1))).collect();
        let places = (0..MOST_HOLDERS as u64)
            .flat_map(|ahead| starts.iter().map(move |start| start + ahead).enumerate());
        let mut turns = places
            .filter_map(|(cpu, position)| Some(Turn { cpu, record: self.read(cpu, position)? }));
        turns.find(|turn| {
            turn.record.incoming() == thread
                && turn.sleep().is_some_and(|sleep| sleep.end.abs_diff(end) < DELIVERY.1)
        })
    }

    /// The packet that a softirq was delivering for the task that it ran on, when it woke `sleep`.
    pub fn packet(&self, sleep: &Span) -> Option<Exchange> {
        let wakeup = sleep.wakeup.filter(|wakeup| wakeup.kind == WakeKind::Softirq)?;
        let all = self.log.exchanges();
        let before = &all[..all.partition_point(|it| it.end <= wakeup.time + DELIVERY.1)];
        let recent = before.iter().rev().take_while(|it| it.end + DRAINING >= wakeup.time);
        let is_for_sleeper = |it: &Exchange| match it.receiver {
            ThreadId::NONE => sleep.reason == Reason::Socket,
            _ => {
                it.receiver_group.owner() == sleep.group.owner()
                    && it.end + DELIVERY.0 >= wakeup.time
            }
        };
        recent.filter(|it| it.sender == wakeup.waker).find(|it| is_for_sleeper(it)).copied()
    }

    /// The request that `thread` passed on when it was asked at `from`, and whose reply it passed back
    /// at `to`. A proxy does other things meanwhile, so only the fit of both ends shows which it is.
    pub fn passed_on(&mut self, thread: ThreadId, from: Nanos, to: Nanos) -> Option<Exchange> {
        let (all, slack) = (self.log.exchanges(), PASSING_ON + to.saturating_sub(from) / 100);
        let before = &all[..all.partition_point(|it| it.end <= to)];
        let recent = before.iter().rev().take_while(|it| it.end + slack >= to);
        let fitting = recent.inspect(|_| self.reads += 1).filter(|it| {
            (it.receiver, it.kind()) == (thread, WakeKind::Reply)
                && (from..from + slack).contains(&it.start)
                && it.end.saturating_sub(it.start) > 4 * slack
        });
        fitting.max_by_key(|it| it.end - it.start).copied()
    }

    /// Adds who held the CPU during a wait for it.
    pub fn add_holders(&mut self, wait: &Span, holders: &mut FxHashMap<GroupHash, Nanos>) {
        let (mut position, mut to) = (self.first_after(wait.cpu, wait.end - 1), wait.end);
        // The CPUs that it waited on before a migration are not known here.
        let has_migrated = self.read(wait.cpu, position).is_some_and(|it| it.has(Flag::Migrated));
        for _ in 0..if has_migrated { 0 } else { MOST_HOLDERS } {
            let Some((earlier, record)) = self.switch_before(wait.cpu, position) else { break };
            let from = record.time().clamp(wait.start, to);
            *holders.entry(record.incoming_group()).or_default() += to - from;
            (position, to) = (earlier, from);
            if to == wait.start {
                return;
            }
        }
        *holders.entry(GroupHash::UNKNOWN).or_default() += to - wait.start;
    }
}
