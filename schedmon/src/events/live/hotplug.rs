//! Traces the CPUs that come online during a run.
//!
//! A CPU that goes offline loses its own counters for good, and keeps those that follow threads.

use anyhow::Result;

use super::cpu::Cpu;
use super::{Live, Options, Target, host, inject, open};
use crate::events::{Record, Request};
use crate::os::clock::monotonic;

/// What it takes to open another CPU as the first ones were.
pub struct Hotplug {
    online: Vec<u32>,
    maps: bool,
    requests: Vec<Request>,
    options: Options,
}

impl Hotplug {
    pub fn new(online: &[u32], maps: bool) -> Self {
        Self { online: online.into(), maps, requests: Vec::new(), options: Options::default() }
    }

    /// `cpus` are those that were opened at the start. Later ones get rings of the same size.
    pub fn trace(&mut self, requests: &[Request], options: &Options, cpus: &[Cpu]) {
        let pages = cpus.first().map(|cpu| cpu.ring.pages());
        (self.requests, self.options) = (requests.into(), Options { pages, ..options.clone() });
    }
}

impl Live {
    /// Call this at the end of a round, when the rings are empty.
    pub(super) fn follow_hotplug(&mut self) {
        let Ok(online) = host::online_cpus() else { return };
        let before = std::mem::replace(&mut self.hotplug.online, online.clone());
        for number in online.into_iter().filter(|number| before.binary_search(number).is_err()) {
            if let Err(error) = self.add_cpu(number) {
                tracing::warn!("CPU {number} came online, and is not traced: {error:#}");
            }
        }
    }

    fn add_cpu(&mut self, number: u32) -> Result<()> {
        let Hotplug { online, maps, requests, options } = &self.hotplug;
        let rings = if self.task_rings.is_empty() { &[][..] } else { online };
        let task_rings = open::task_rings(rings, *maps, &mut self.decoder)?;
        task_rings.iter().try_for_each(|ring| ring.owner.set_enabled(true))?;

        let follows_threads = |cpu: &Cpu| cpu.number == number && !cpu.thread_counters.is_empty();
        let target = match &options.target {
            _ if self.cpus.iter().any(follows_threads) => Target::Threads(Vec::new()),
            Target::Command(pid) => Target::Threads(host::threads_of(*pid).collect()),
            target => target.clone(),
        };
        let is_selected = options.cpus.as_ref().is_none_or(|cpus| cpus.contains(&number));
        let cpus = Some(is_selected.then_some(number).into_iter().collect());
        let options = Options { cpus, target, ..options.clone() };
        let added = open::tracepoints(None, requests, &options, &[number], &mut self.decoder)?;
        let mut counters =
            added.iter().flat_map(|cpu| cpu.counters.iter().chain(&cpu.thread_counters));
        counters.try_for_each(|counter| counter.set_enabled(true))?;

        self.drain();
        self.task_rings = task_rings;
        if added.iter().any(|cpu| !(cpu.counters.is_empty() && cpu.thread_counters.is_empty())) {
            // What happened there before now went unseen.
            inject(&mut self.decoder, Record::Lost { time: monotonic(), cpu: number, count: 0 });
        }
        // The CPU that `watched` points to was there from the start, so it keeps its place.
        let dead = self.cpus.iter().position(|cpu| cpu.number == number && !follows_threads(cpu));
        match (dead, added.into_iter().next()) {
            (Some(place), Some(cpu)) => self.cpus[place] = cpu,
            (_, cpu) => self.cpus.extend(cpu),
        }
        Ok(())
    }
}
