//! The stored form of each type. Databases and recordings hold these, so a list of fields or of
//! variants may only grow at its end.

use std::collections::BTreeMap;
use std::sync::Arc;

use schedmon_common::cgroup::CgroupId;
use schedmon_common::culprit::Cause;
use schedmon_common::lost::{LostTo, MemoryLimit};
use schedmon_common::wakeup::WakeKind;
use schedmon_common::{Reason, State, buckets};

use super::codec::{Reader, Stored, Writer, stored, stored_enum};
use crate::explain::{Subject, Window};
use crate::groups::cpus::{
    Constraints, Contest, CpuList, Entitlement, Load, OneCpu, Peak, Pinning, Restriction, Weight,
};
use crate::groups::quota::{Demand, Demands, Limit, Tally};
use crate::groups::slow::GroupWaits;
use crate::groups::{
    Counters, DeviceWaits, Dimension, DiskWaits, GroupId, Histogram, Labels, LostSums, NamedWait,
    Root, Roots, Usage,
};
use crate::model::{
    Chain, ChainEnd, Culprit, Frame, Link, Moment, Period, Stacks, Switch, Task, Timeline, Wait,
    Waker, WakerContext, Workload,
};

stored_enum!(State { Running, Woken, Preempted, Throttled, Sleeping, Blocked, IoWait, Other });
stored_enum!(Reason {
    Other,
    Futex,
    Poll,
    Timer,
    Socket,
    Pipe,
    File,
    Sync,
    Fault,
    Memory,
    Lock,
    Child
});
stored_enum!(Cause { Unattributed, Own, Neighbor, Kernel, Idle });
stored_enum!(ChainEnd { Unknown, Root, Idle, LeftLog, TooLong });
stored_enum!(WakeKind { Unknown, Task, Interrupt, Softirq, Fork, Request, Reply, Signal });
stored_enum!(LostTo { Interrupt, Steal, Reclaim });
stored_enum!(Dimension {
    Cgroup,
    Namespace,
    Pod,
    Container,
    Unit,
    Process,
    Thread,
    Pid,
    Tid,
    Selected,
    Pool
});

stored!(Window { subjects, period, node, max_groups, lost_to, hides_throttling });
stored!(Subject { id, labels, usage, threads, longest_open, is_kernel, limits, ended });
stored!(Usage {
    start,
    end,
    counters,
    culprits,
    disk_culprits,
    demands,
    entitlement,
    constraints,
    load,
    roots
});
stored!(Roots { all });
stored!(Root { labels, state, waited, wall, blocked });
stored!(Counters { time, reasons, histograms, causes, lost, disks, circumstances, migrations });
stored!(GroupId { 0 });
stored!(NamedWait { cause, labels, wait });
stored!(LostSums { sums, limit });
stored!(DiskWaits { 0 });
stored!(DeviceWaits { device, causes });
stored!(CgroupId { 0 });
stored!(Limit { cgroup, path, quota, period });
stored!(Demands { 0 });
stored!(Demand { needed, uncertain, held_back, caught_up, throttled });
stored!(Tally { 0 });
stored!(Period { start, end });

stored_enum!(Restriction { Affinity, Cpuset, Both });
stored!(Entitlement { cpus, weight });
stored!(CpuList { ranges });
stored!(Constraints { sampled, beside_idle_cpu, pinned, pinning, lead, contests });
stored!(Pinning { cpus, by, free });
stored!(Contest { weight, waited, ran, shortfall, span, was_only_late });
stored!(Load { span, measured, low_priority, cpus, peak });
stored!(OneCpu { number, measured, idle, waited, holders });
stored!(Peak { start, length, idle_cpus });

stored!(GroupWaits { id, labels, dropped, waits });
stored!(Wait {
    task,
    process,
    workload,
    group,
    state,
    reason,
    start,
    length,
    lower_bound,
    open,
    cpu,
    waker,
    culprits,
    timeline,
    stacks,
    chain,
    recording,
});
stored!(Chain { links, end, may_be_idle });
stored!(Link { task, labels, state, reason, start, end, length, depth, wakeup, culprits });
stored!(Culprit { cause, length, task, labels });
stored!(Task { tid, pid, name });
stored!(Workload { cgroup, namespace, pod, container, unit });
stored!(Waker { context, cpu, stacks });
stored!(Timeline { switch_out, wakeup, switch_in, throttled });
stored!(Switch { time, cpu, other });
stored!(Stacks { kernel, user });
stored!(Frame { address, function, offset, module });

impl Stored for Moment {
    fn put(&self, out: &mut Writer) {
        self.monotonic.put(out);
    }

    fn take(input: &mut Reader) -> Self {
        Self { monotonic: Stored::take(input), wall_offset: input.wall_offset }
    }
}

impl Stored for MemoryLimit {
    fn put(&self, out: &mut Writer) {
        bytemuck::cast::<_, u32>(*self).put(out);
    }

    fn take(input: &mut Reader) -> Self {
        bytemuck::cast(u32::take(input))
    }
}

/// Each bucket in use is its distance from the one before, and its count.
impl Stored for Histogram {
    fn put(&self, out: &mut Writer) {
        out.sized(|out| {
            (self.sum, self.longest).put(out);
            self.buckets().count().put(out);
            let mut last = 0;
            for (bucket, count) in self.buckets() {
                (bucket - std::mem::replace(&mut last, bucket), count).put(out);
            }
        });
    }

    fn take(input: &mut Reader) -> Self {
        let input = &mut input.sized();
        let (sum, longest) = Stored::take(input);
        let in_use = input.count().min(buckets::COUNT);
        let (mut counts, mut first) = (Vec::with_capacity(in_use + in_use / 2), 0);
        for _ in 0..in_use {
            let distance = usize::take(input).min(buckets::COUNT - 1);
            if counts.is_empty() {
                first = distance;
            } else if distance > 1 {
                counts.resize((counts.len() + distance - 1).min(buckets::COUNT), 0);
            }
            counts.push(u64::take(input));
        }
        counts.truncate(buckets::COUNT - first);
        Self::from_counts(sum, longest, first, counts)
    }
}

/// A group's labels, as the model's types hold them.
impl Stored for BTreeMap<&'static str, String> {
    fn put(&self, out: &mut Writer) {
        Arc::new(Labels::from_names(self)).put(out);
    }

    fn take(input: &mut Reader) -> Self {
        Arc::<Labels>::take(input).iter().map(|(by, value)| (by.name(), value.into())).collect()
    }
}

impl Stored for Weight {
    fn put(&self, out: &mut Writer) {
        out.sized(|out| match self {
            Self::RealTime => 0_u8.put(out),
            Self::Nice(nice) => (1_u8, *nice as u8).put(out),
            Self::Cgroup { path, shares, is_v2 } => {
                ((2_u8, path.clone()), (*shares, *is_v2)).put(out);
            }
        });
    }

    fn take(input: &mut Reader) -> Self {
        let input = &mut input.sized();
        match u8::take(input) {
            0 => Self::RealTime,
            1 => Self::Nice((u8::take(input) as i8).into()),
            _ => {
                let (path, (shares, is_v2)) = Stored::take(input);
                Self::Cgroup { path, shares, is_v2 }
            }
        }
    }
}

impl Stored for WakerContext {
    fn put(&self, out: &mut Writer) {
        out.sized(|out| match self {
            Self::Interrupt { handler } => (0_u8, handler.clone()).put(out),
            Self::Softirq { handler } => (1_u8, handler.clone()).put(out),
            Self::Task(task) => (2_u8, task.clone()).put(out),
        });
    }

    fn take(input: &mut Reader) -> Self {
        let input = &mut input.sized();
        match u8::take(input) {
            0 => Self::Interrupt { handler: Stored::take(input) },
            1 => Self::Softirq { handler: Stored::take(input) },
            _ => Self::Task(Stored::take(input)),
        }
    }
}
