//! What is known of each CPU, and when a recording could not see it.
//!
//! Many recordings are partial, and few say so. They may hold some CPUs, the switches of some tasks,
//! or buffers that wrapped at different times. So a CPU counts as hidden until the source vouches
//! for it or it has an event, and again from the start of a loss to its next event.

use schedmon_common::Nanos;
use schedmon_common::ledger::Interval;

use super::EARLY_WAKEUP;
use super::coverage::Coverage;
use super::tid_map::Key;
use crate::events::{MAX_CPUS, Machine, Tasks};

/// Even a whole recording misses a switch now and then, but not one in this many.
const RARE: u64 = 50;
/// Fewer missing switches than this show no pattern.
const FEW: u64 = 3;

#[derive(Clone, Copy, Default)]
pub struct Cpu {
    pub current: Option<Key>,
    /// The task that gave way to `current`.
    pub previous: Option<Key>,
    pub last_switch: Option<Nanos>,
    /// When the last gap in this CPU's events ended.
    pub gap_end: Nanos,
    /// When it last began to idle.
    pub went_idle: Nanos,
    /// The time for which it is known what ran here.
    pub seen: Nanos,
    pub has_gaps: bool,
    has_events: bool,
    sight: Sight,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Sight {
    /// It has no events, so it may be idle, busy with one task, or not recorded.
    #[default]
    Silent,
    /// A task has gone there, and it is silent even so.
    Unrecorded,
    /// Its events are being lost.
    InGap,
    Watched,
}

impl Sight {
    fn hides_work(self) -> bool {
        matches!(self, Self::Unrecorded | Self::InGap)
    }
}

pub struct Cpus {
    /// There is one for every number that an event can have.
    all: Vec<Cpu>,
    /// Those from here on have never been touched.
    count: usize,
    /// How many are known to run tasks unseen.
    hiding: usize,
    is_partial: bool,
    /// When the last loss on no CPU in particular ended.
    pub common_gap_end: Nanos,
    pub tasks: Tasks,
    pub switches: u64,
    /// How often a task left a CPU unseen.
    pub unseen_departures: u64,
}

impl std::ops::Index<u32> for Cpus {
    type Output = Cpu;

    #[inline]
    fn index(&self, cpu: u32) -> &Cpu {
        &self.all[cpu as usize]
    }
}

impl std::ops::IndexMut<u32> for Cpus {
    #[inline]
    fn index_mut(&mut self, cpu: u32) -> &mut Cpu {
        &mut self.all[cpu as usize]
    }
}

impl Cpus {
    pub fn new() -> Self {
        Self {
            all: vec![Cpu::default(); MAX_CPUS as usize],
            count: 0,
            hiding: 0,
            is_partial: false,
            common_gap_end: 0,
            tasks: Tasks::All,
            switches: 0,
            unseen_departures: 0,
        }
    }

    /// Takes in what the source says that it covers.
    pub fn learn(&mut self, machine: &Machine) {
        let extent = &machine.extent;
        self.count = self.count.max(machine.cpus as usize);
        self.is_partial = extent.lacks_cpus;
        self.tasks = if machine.live { Tasks::All } else { extent.tasks };
        for cpu in extent.cpus.iter().copied().chain((0..machine.cpus).filter(|_| machine.live)) {
            if self[cpu].sight == Sight::Silent {
                self.set_sight(cpu, Sight::Watched);
            }
        }
    }

    fn set_sight(&mut self, cpu: u32, sight: Sight) {
        let before = std::mem::replace(&mut self[cpu].sight, sight);
        self.hiding =
            self.hiding + usize::from(sight.hides_work()) - usize::from(before.hides_work());
        self.count = self.count.max(cpu as usize + 1);
    }

    /// The CPU has its first event, or the first since a loss.
    pub fn show(&mut self, cpu: u32) {
        self[cpu].has_events = true;
        if self[cpu].sight != Sight::InGap {
            self.set_sight(cpu, Sight::Watched);
        }
    }

    /// A task has gone to this CPU, so events should follow there.
    #[inline]
    pub fn expect_events(&mut self, cpu: u32) {
        if self[cpu].sight == Sight::Silent {
            self.set_sight(cpu, Sight::Unrecorded);
        }
    }

    pub fn begin_gap(&mut self, cpu: u32) {
        if cpu < MAX_CPUS {
            self.set_sight(cpu, Sight::InGap);
        }
    }

    /// A loss on a CPU that cannot be is one on all of them.
    pub fn end_gap(&mut self, cpu: u32, now: Nanos) {
        let hit = if cpu < MAX_CPUS { cpu..cpu + 1 } else { 0..self.count as u32 };
        if cpu >= MAX_CPUS {
            self.common_gap_end = now;
        }
        for cpu in hit {
            self.set_sight(cpu, Sight::Silent);
            let Cpu { seen, has_events, .. } = self[cpu];
            self[cpu] = Cpu { gap_end: now, has_gaps: true, seen, has_events, ..Cpu::default() };
        }
    }

    /// Whether a task could run there now with no event to show it.
    #[inline]
    pub fn is_hidden(&self, cpu: u32) -> bool {
        self[cpu].sight != Sight::Watched
    }

    /// Whether some CPU is known to run tasks unseen.
    #[inline]
    pub fn hide_work(&self) -> bool {
        self.hiding > 0 || self.is_partial
    }

    /// Whether switches were recorded only for some tasks, by the source's word or by their gaps.
    #[inline]
    pub fn show_some_tasks(&self) -> bool {
        match self.tasks {
            Tasks::Unknown => {
                self.unseen_departures >= FEW && self.unseen_departures * RARE > self.switches
            }
            Tasks::Filtered => self.unseen_departures > 0,
            tasks => tasks == Tasks::Some,
        }
    }

    /// A CPU does not go idle while a task waits for it, unless a quota holds that task back. In a
    /// partial recording, the task has more likely gone elsewhere.
    #[inline]
    pub fn idled_during(&self, cpu: u32, wait: Interval) -> bool {
        wait.length > EARLY_WAKEUP && wait.state.is_runqueue() && self[cpu].went_idle > wait.start
    }

    /// Adds to `coverage` what was not seen of each CPU.
    pub fn describe(&self, coverage: &mut Coverage) {
        let elapsed = coverage.end.saturating_sub(coverage.start);
        coverage.has_all_tasks = self.tasks == Tasks::All;
        coverage.has_only_some_tasks = self.show_some_tasks();
        for (number, cpu) in (0..).zip(&self.all[..self.count]) {
            let is_absent =
                cpu.sight == Sight::Unrecorded || self.is_partial && self.is_hidden(number);
            let is_unrecorded = is_absent && !cpu.has_events;
            coverage.unrecorded_cpus.extend(is_unrecorded.then_some(number));
            let is_partial = is_unrecorded || cpu.has_gaps || coverage.has_only_some_tasks;
            coverage.unseen.push(if is_partial { elapsed.saturating_sub(cpu.seen) } else { 0 });
        }
    }
}
