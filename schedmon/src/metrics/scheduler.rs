//! The metrics of the node and of each group.

use std::fmt;

use prometheus_client::encoding::{
    DescriptorEncoder, EncodeLabel, EncodeLabelSet, LabelSetEncoder,
};
use prometheus_client::metrics::MetricType::{Counter, Gauge, Histogram};
use schedmon_common::culprit::Cause;
use schedmon_common::lost::LostTo;
use schedmon_common::{Reason, State};

use super::histogram::{self, Classic};
use super::{counter, seconds};
use crate::groups::{Circumstance, Group, GroupId, Labels, Snapshot};

/// Which states get a histogram in each group. The node always has them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum GroupHistograms {
    /// Every state but `other`
    All,
    /// `woken` and `preempted`
    Runqueue,
    None,
}

impl GroupHistograms {
    /// With 3, a group has at most 80 series.
    pub fn max_neighbors(self) -> usize {
        if self == Self::All { 8 } else { 3 }
    }

    fn classic(self, state: State) -> Option<Classic> {
        match self {
            Self::All => Some(Classic::COARSE),
            Self::Runqueue => state.is_runqueue().then_some(Classic::LEAN),
            Self::None => None,
        }
    }
}

/// A group's labels, and what tells its series of one metric apart.
enum Series<'a> {
    Whole(&'a Group),
    State(&'a Group, State),
    Sleep(&'a Group, State, Reason),
    Cause(&'a Group, Cause),
    Lost(&'a Group, LostTo),
    Reason(&'a Group, &'a str),
    Culprit(&'a Group, &'a Labels),
}

impl EncodeLabelSet for Series<'_> {
    fn encode(&self, encoder: &mut LabelSetEncoder) -> fmt::Result {
        let mut label = |name: &str, value: &str| (name, value).encode(encoder.encode_label());
        let (Self::Whole(group)
        | Self::State(group, _)
        | Self::Sleep(group, ..)
        | Self::Cause(group, _)
        | Self::Lost(group, _)
        | Self::Reason(group, _)
        | Self::Culprit(group, _)) = self;
        group.labels.iter().try_for_each(|(dimension, value)| label(dimension.name(), value))?;
        match self {
            Self::Whole(_) => Ok(()),
            Self::State(_, state) => label("state", state.name()),
            Self::Sleep(_, state, reason) => {
                label("state", state.name()).and_then(|()| label("reason", reason.name()))
            }
            Self::Cause(_, cause) => label("cause", cause.name()),
            Self::Lost(_, to) => label("to", to.name()),
            Self::Reason(_, reason) => label("reason", reason),
            Self::Culprit(_, culprit) => culprit
                .iter()
                .try_for_each(|(dimension, value)| label(dimension.culprit_name(), value)),
        }
    }
}

pub fn encode(
    encoder: &mut DescriptorEncoder,
    snapshot: &Snapshot,
    histograms: GroupHistograms,
) -> fmt::Result {
    node(encoder, snapshot)?;
    lost(encoder, snapshot)?;
    states(encoder, &snapshot.groups, histograms)?;
    reasons(encoder, &snapshot.groups, histograms)?;
    causes(encoder, snapshot)
}

pub fn encode_cpus(encoder: &mut DescriptorEncoder, snapshot: &Snapshot) -> fmt::Result {
    let help = "Time that threads waited for each CPU, unfinished waits included.";
    let mut family =
        encoder.encode_descriptor("schedmon_cpu_runqueue_wait_seconds", help, None, Counter)?;
    snapshot.load.waited().try_for_each(|(cpu, waited)| {
        counter(&mut family.encode_family(&[("cpu", cpu.to_string())])?, &seconds(waited))
    })
}

fn node(encoder: &mut DescriptorEncoder, snapshot: &Snapshot) -> fmt::Result {
    let help =
        "Time that all threads of the machine spent in each state, unfinished intervals included.";
    let mut family =
        encoder.encode_descriptor("schedmon_node_state_seconds", help, None, Counter)?;
    for (state, time) in State::ALL.into_iter().zip(snapshot.node.time) {
        counter(&mut family.encode_family(&[("state", state.name())])?, &seconds(time))?;
    }

    // A native histogram's count takes a function that older Prometheus servers refuse in a rule.
    let help = "Times that a thread of the machine left a CPU.";
    let mut family = encoder.encode_descriptor("schedmon_node_switches", help, None, Counter)?;
    counter(&mut family, &snapshot.node.histograms[State::Running as usize].count())?;

    let help = "Finished intervals of all threads of the machine.";
    let mut family =
        encoder.encode_descriptor("schedmon_node_state_duration_seconds", help, None, Histogram)?;
    for (state, intervals) in State::ALL.into_iter().zip(&snapshot.node.histograms) {
        histogram::encode(
            &mut family.encode_family(&[("state", state.name())])?,
            intervals,
            Classic::FINE,
        )?;
    }

    let help =
        "Time in the node's totals that no group got, because its thread's last record was lost.";
    let mut family =
        encoder.encode_descriptor("schedmon_unattributed_seconds", help, None, Counter)?;
    counter(&mut family, &seconds(snapshot.unattributed))?;

    let help = "Time in the node's totals that went to groups which have expired or were evicted.";
    let mut family = encoder.encode_descriptor("schedmon_removed_seconds", help, None, Counter)?;
    counter(&mut family, &seconds(snapshot.removed))?;

    let help = "Groups that gave their place to another, as --max-groups was reached.";
    let mut family = encoder.encode_descriptor("schedmon_group_evictions", help, None, Counter)?;
    counter(&mut family, &snapshot.evictions)?;

    let help = "Time of the threads that are in the group (other), as --max-groups was reached.";
    let mut family = encoder.encode_descriptor("schedmon_overflow_seconds", help, None, Counter)?;
    let overflow = snapshot.group(GroupId::OTHER).map_or(0, |it| it.counters.time.iter().sum());
    counter(&mut family, &seconds(overflow))?;

    let help = "Threads whose place in the table of slots was taken. Their switches cost more.";
    let mut family = encoder.encode_descriptor("schedmon_colliding_threads", help, None, Gauge)?;
    family.encode_gauge(&snapshot.colliding_threads)?;

    let help = "The most groups that there can be, not counting (other).";
    let mut family = encoder.encode_descriptor("schedmon_max_groups", help, None, Gauge)?;
    family.encode_gauge(&(snapshot.max_groups as i64))?;

    let help = "Groups, not counting (other).";
    let groups = snapshot.groups.iter().filter(|group| group.id != GroupId::OTHER).count();
    encoder.encode_descriptor("schedmon_groups", help, None, Gauge)?.encode_gauge(&(groups as i64))
}

fn states(
    encoder: &mut DescriptorEncoder,
    groups: &[Group],
    histograms: GroupHistograms,
) -> fmt::Result {
    let all = || groups.iter().flat_map(|group| State::ALL.map(|state| (group, state)));

    let help = "Time in each state, unfinished intervals included.";
    let mut family = encoder.encode_descriptor("schedmon_state_seconds", help, None, Counter)?;
    for (group, state) in all() {
        let time = seconds(group.counters.time[state as usize]);
        counter(&mut family.encode_family(&Series::State(group, state))?, &time)?;
    }

    let help = "Finished intervals in each state.";
    let mut family =
        encoder.encode_descriptor("schedmon_state_duration_seconds", help, None, Histogram)?;
    for (group, state) in all() {
        let intervals = group.counters.histogram(state).filter(|intervals| intervals.count() > 0);
        if let Some((intervals, classic)) = intervals.zip(histograms.classic(state)) {
            histogram::encode(
                &mut family.encode_family(&Series::State(group, state))?,
                intervals,
                classic,
            )?;
        }
    }

    let occupied = || all().filter(|&(group, state)| group.threads[state as usize] > 0);
    let mut family =
        encoder.encode_descriptor("schedmon_threads", "Threads in each state now.", None, Gauge)?;
    for (group, state) in occupied() {
        family
            .encode_family(&Series::State(group, state))?
            .encode_gauge(&group.threads[state as usize])?;
    }

    let help = "Age of the oldest unfinished wait for a CPU or in D.";
    let mut family =
        encoder.encode_descriptor("schedmon_longest_open_seconds", help, None, Gauge)?;
    for (group, state) in occupied()
        .filter(|(_, state)| !matches!(state, State::Running | State::Sleeping | State::Other))
    {
        let age = seconds(group.longest_open[state as usize]);
        family.encode_family(&Series::State(group, state))?.encode_gauge(&age)?;
    }

    let help = "The tightest CPU quota above the group, in CPUs.";
    let mut family = encoder.encode_descriptor("schedmon_cpu_limit_cpus", help, None, Gauge)?;
    for group in groups {
        if let Some(limit) = group.quotas.limits.first() {
            family.encode_family(&Series::Whole(group))?.encode_gauge(&limit.cpus())?;
        }
    }

    let help = "Times that a thread ran on another CPU than before.";
    let mut family = encoder.encode_descriptor("schedmon_migrations", help, None, Counter)?;
    groups.iter().try_for_each(|group| {
        counter(&mut family.encode_family(&Series::Whole(group))?, &group.counters.migrations)
    })
}

fn lost(encoder: &mut DescriptorEncoder, snapshot: &Snapshot) -> fmt::Result {
    let help = "The part of running that went to interrupts, to the hypervisor or to reclaim.";
    let mut family =
        encoder.encode_descriptor("schedmon_running_lost_seconds", help, None, Counter)?;
    for group in &snapshot.groups {
        for &to in &snapshot.lost_to {
            let time = seconds(group.counters.lost.to(to));
            counter(&mut family.encode_family(&Series::Lost(group, to))?, &time)?;
        }
    }
    Ok(())
}

/// The reasons of ordinary sleeps take 12 series a group, so they come with those sleeps' histogram.
fn reasons(
    encoder: &mut DescriptorEncoder,
    groups: &[Group],
    histograms: GroupHistograms,
) -> fmt::Result {
    let help = "Time asleep by what it waited for, unfinished intervals included.";
    let mut family =
        encoder.encode_descriptor("schedmon_wait_reason_seconds", help, None, Counter)?;
    let is_wanted =
        |state: &State| state.is_uninterruptible() || histograms == GroupHistograms::All;
    for group in groups {
        for state in Reason::STATES.into_iter().filter(is_wanted) {
            for (reason, time) in group.counters.by_reason(state) {
                let series = Series::Sleep(group, state, reason);
                counter(&mut family.encode_family(&series)?, &seconds(time))?;
            }
        }
    }
    Ok(())
}

fn causes(encoder: &mut DescriptorEncoder, snapshot: &Snapshot) -> fmt::Result {
    let help = "Finished run-queue waits, by what held the CPU.";
    let mut family =
        encoder.encode_descriptor("schedmon_runqueue_wait_seconds", help, None, Counter)?;
    for group in &snapshot.groups {
        for (cause, wait) in Cause::ALL.into_iter().zip(group.counters.causes) {
            counter(&mut family.encode_family(&Series::Cause(group, cause))?, &seconds(wait))?;
        }
    }

    let help = "Run-queue waits that are no sign of trouble.";
    let mut family =
        encoder.encode_descriptor("schedmon_harmless_wait_seconds", help, None, Counter)?;
    for group in &snapshot.groups {
        for (circumstance, reason) in Circumstance::HARMLESS {
            let wait = seconds(group.counters.circumstances[circumstance as usize]);
            counter(&mut family.encode_family(&Series::Reason(group, reason))?, &wait)?;
        }
    }

    let help = "Run-queue waits for the worst neighbors, by the group that held the CPU.";
    let mut family =
        encoder.encode_descriptor("schedmon_neighbor_wait_seconds", help, None, Counter)?;
    for group in &snapshot.groups {
        let named = group.neighbors.named();
        for (culprit, wait) in
            named.chain([(&snapshot.other, group.neighbors.other)]).filter(|&(_, wait)| wait > 0)
        {
            counter(&mut family.encode_family(&Series::Culprit(group, culprit))?, &seconds(wait))?;
        }
    }
    Ok(())
}
