//! The running kernel's [`Layout`], from its BTF. Distributions backport, so nothing here looks at
//! a version number.

use anyhow::{Context, Result};
use schedmon_common::layout::{ABSENT, Layout};

use super::btf::{Btf, Member, Type};

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// The throttle clocks that kernels have had, newest first: the `cfs_rq`'s sum and its open start,
/// the run queue's clock that times them, and what is subtracted from that clock.
const THROTTLE_CLOCKS: [[&str; 4]; 3] = [
    ["throttled_clock_self_time", "throttled_clock_self", "clock", "-"],
    ["throttled_clock_pelt_time", "throttled_clock_pelt", "clock_pelt", "lost_idle_time"],
    ["throttled_clock_task_time", "throttled_clock_task", "clock_task", "-"],
];

struct Structure<'a> {
    btf: &'a Btf<'a>,
    name: &'a str,
    found: Option<Type<'a>>,
}

impl Structure<'_> {
    fn member(&self, path: &str) -> Option<Member> {
        self.btf.member(self.found?, path)
    }

    /// The first of these names that the kernel has.
    fn required(&self, names: &[&str]) -> Result<Member> {
        let found = names.iter().find_map(|name| self.member(name));
        found.with_context(|| format!("it has no field {}.{}", self.name, names[0]))
    }

    fn offset(&self, path: &str) -> Result<u32> {
        Ok(self.required(&[path])?.byte_offset())
    }

    fn optional(&self, path: &str) -> u32 {
        self.member(path).map_or(ABSENT, Member::byte_offset)
    }
}

pub fn read(btf: &Btf) -> Result<Layout> {
    let structure = |name| Structure { btf, name, found: btf.structure(name) };
    let [task, css_set, cgroup, kn, cfs_rq, rq] =
        ["task_struct", "css_set", "cgroup", "kernfs_node", "cfs_rq", "rq"].map(structure);
    let controllers = css_set.offset("subsys")?;
    let controller =
        |name| btf.enumerator("cgroup_subsys_id", name).map_or(ABSENT, |id| controllers + id * 8);
    let throttle = THROTTLE_CLOCKS.iter().find(|[sum, ..]| cfs_rq.member(sum).is_some());
    let [sum, since, clock, lag] = *throttle.unwrap_or(&THROTTLE_CLOCKS[0]);
    let cfs_rqs =
        structure("task_group").member("cfs_rq").filter(|&member| btf.points_to_pointer(member));
    let switch_arguments =
        btf.tracepoint_arguments("sched_switch").context("it has no sched_switch")?;
    Ok(Layout {
        switch_has_prev_state: (switch_arguments > 3).into(),

        task_state: task.required(&["__state", "state"])?.byte_offset(),
        task_flags: task.offset("flags")?,
        task_on_cpu: task.offset("on_cpu")?,
        task_on_rq: task.offset("on_rq")?,
        task_sched_delayed: task.optional("se.sched_delayed"),
        task_prio: task.offset("prio")?,
        task_last_arrival: task.optional("sched_info.last_arrival"),
        task_pid: task.offset("pid")?,
        task_tgid: task.offset("tgid")?,
        task_comm: task.offset("comm")?,
        task_group_leader: task.offset("group_leader")?,
        task_cgroups: task.offset("cgroups")?,
        task_cfs_rq: task.optional("se.cfs_rq"),
        task_in_iowait: task.required(&["in_iowait"])?.bit_offset,
        task_frozen: task.required(&["frozen"])?.bit_offset,

        css_set_default: css_set.offset("dfl_cgrp")?,
        css_set_cpu: controller("cpu_cgrp_id"),
        css_set_pids: controller("pids_cgrp_id"),
        css_cgroup: structure("cgroup_subsys_state").offset("cgroup")?,
        cgroup_level: cgroup.offset("level")?,
        cgroup_root: cgroup.offset("root")?,
        cgroup_kn: cgroup.offset("kn")?,
        root_hierarchy_id: structure("cgroup_root").offset("hierarchy_id")?,
        kn_id: kn.offset("id")?,
        kn_name: kn.offset("name")?,
        kn_parent: kn.required(&["__parent", "parent"])?.byte_offset(),

        cfs_rq_rq: cfs_rq.optional("rq"),
        cfs_rq_tg: cfs_rq.optional("tg"),
        cfs_rq_throttle_count: throttle.map_or(ABSENT, |_| cfs_rq.optional("throttle_count")),
        cfs_rq_throttled_time: cfs_rq.optional(sum),
        cfs_rq_throttled_since: cfs_rq.optional(since),
        tg_cfs_rqs: cfs_rqs.map_or(ABSENT, Member::byte_offset),
        rq_cpu: rq.offset("cpu")?,
        rq_clock: rq.offset("clock")?,
        rq_throttle_clock: rq.optional(clock),
        rq_throttle_clock_lag: rq.optional(lag),
    })
}
