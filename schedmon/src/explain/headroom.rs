//! How full the node's CPUs were.

use std::fmt;

use schedmon_common::Nanos;
use serde::Serialize;

use super::window::Window;
use super::words::{duration, list, percent};
use crate::groups::Named;
use crate::groups::cpus::{Load, OneCpu};
use crate::model::{Moment, seconds};

/// Low-priority work is mentioned from this many CPUs.
const WORTH_A_SENTENCE: f64 = 0.05;
/// A holder is left out below this share of a CPU, which sampling cannot tell from nothing.
const LEAST_SHARE: f64 = 0.005;
const MOST_HOLDERS: usize = 5;

#[derive(Clone, Debug, Serialize)]
pub struct Headroom {
    pub text: String,
    /// How many CPUs were online, on average.
    pub cpus: f64,
    /// How many of them stood idle.
    pub idle_cpus: f64,
    /// How many more ran work that gives way to any other.
    pub low_priority_cpus: f64,
    pub worst: Option<WorstStep>,
}

#[derive(Clone, Debug, Serialize)]
pub struct WorstStep {
    pub start: Moment,
    pub seconds: f64,
    pub idle_cpus: f64,
}

/// `None` for a window that is too short to tell, or whose source does not know the CPUs.
pub fn headroom(window: &Window) -> Option<Headroom> {
    of_load(&window.node.load)
}

fn of_load(load: &Load) -> Option<Headroom> {
    let (idle_cpus, measured) = (load.idle_cpus()?, seconds(load.measured));
    let cpus = load.cpus.iter().map(|cpu| seconds(cpu.measured)).sum::<f64>() / measured;
    let low_priority_cpus = (seconds(load.low_priority) / measured).min(cpus - idle_cpus).max(0.0);
    let worst = load.peak.map(|peak| WorstStep {
        start: peak.start,
        seconds: seconds(peak.length),
        idle_cpus: peak.idle_cpus.min(idle_cpus),
    });
    let at_worst = worst.as_ref().map_or_else(String::new, |worst| {
        let (idle, length) = (worst.idle_cpus, duration(worst.seconds));
        format!(", and {idle:.1} in its worst {length}")
    });
    let mut text =
        format!("The node had {idle_cpus:.1} of {cpus:.0} CPUs of headroom on average{at_worst}.");
    if low_priority_cpus >= WORTH_A_SENTENCE {
        text = format!("{text} Another {low_priority_cpus:.1} ran work that asked to come last.");
    }
    Some(Headroom { text, cpus, idle_cpus, low_priority_cpus, worst })
}

#[derive(Clone, Debug, Serialize)]
#[expect(clippy::struct_field_names, reason = "these are its names in JSON")]
pub struct Cpu {
    pub cpu: u32,
    pub busy: Option<f64>,
    pub queue: f64,
    /// The longest first.
    pub holders: Vec<Holder>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Holder {
    #[serde(flatten)]
    pub group: Named,
    pub seconds: f64,
    /// Its share of the CPU's time.
    pub share: f64,
}

/// In the order of their numbers.
pub fn cpus(window: &Window) -> Vec<Cpu> {
    let load = &window.node.load;
    load.cpus.iter().map(|cpu| Cpu::new(cpu, load.span)).collect()
}

impl Cpu {
    fn new(cpu: &OneCpu, span: Nanos) -> Self {
        let holders = cpu.holders.iter();
        let holder = |(labels, held): &(_, u128)| Holder {
            group: Named::new(labels),
            seconds: seconds(*held),
            share: *held as f64 / span.max(1) as f64,
        };
        let mut holders: Vec<_> =
            holders.map(holder).filter(|it| it.share >= LEAST_SHARE).collect();
        holders.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        holders.truncate(MOST_HOLDERS);
        Self { cpu: cpu.number, busy: cpu.busy(), queue: cpu.queue(span), holders }
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "CPU {}: ", self.cpu)?;
        self.busy.iter().try_for_each(|&busy| write!(out, "{} busy, ", percent(busy)))?;
        write!(out, "{:.2} threads waiting", self.queue)?;
        let held = |it: &Holder| format!("{} ({})", it.group, percent(it.share));
        let holders: Vec<_> = self.holders.iter().take(3).map(held).collect();
        if holders.is_empty() { Ok(()) } else { write!(out, ", held by {}", list(holders, 3)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::groups::cpus::Peak;

    /// A step of so many seconds, in which each CPU was idle for a share of the time.
    fn step(length: u64, idle: &[f64]) -> Load {
        let measured = length * 1_000_000_000;
        let cpu = |(number, idle)| {
            let idle = (idle * measured as f64) as u64;
            OneCpu { number, measured, idle, ..OneCpu::default() }
        };
        let (cpus, idle_cpus) = ((0..).zip(idle).map(cpu).collect(), idle.iter().sum());
        let peak = Some(Peak { start: Moment::default(), length: measured, idle_cpus });
        Load { span: measured, measured, low_priority: 0, cpus, peak }
    }

    #[test]
    fn the_worst_step_outlasts_merging_and_the_average_is_by_time() {
        let mut load = step(80, &[1.0, 1.0, 0.5, 0.5]);
        load.merge(&step(10, &[0.1, 0.1, 0.0, 0.0]));
        load.merge(&Load { low_priority: 50_000_000_000, ..step(10, &[0.5, 0.3, 0.0, 0.0]) });
        assert_eq!(
            of_load(&load).unwrap().text,
            "The node had 2.5 of 4 CPUs of headroom on average, and 0.2 in its worst 10 s. \
             Another 0.5 ran work that asked to come last."
        );
        assert!(of_load(&Load::default()).is_none());
    }
}
