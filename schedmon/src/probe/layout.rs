//! The running kernel's [`Layout`], from its BTF. Distributions backport, so nothing here looks at
//! a version number.

use std::cell::Cell;

use anyhow::{Context, Result, anyhow};
use bytemuck::Zeroable;
use schedmon_common::layout::{ABSENT, Bit, Layout};

use super::btf::{Btf, Member, Type};
use crate::os::namespace;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// The throttle clocks that kernels have had, newest first: the `cfs_rq`'s sum and its open start,
/// the run queue's clock that times them, and what is subtracted from that clock.
const THROTTLE_CLOCKS: [[&str; 4]; 3] = [
    ["throttled_clock_self_time", "throttled_clock_self", "clock", "-"],
    ["throttled_clock_pelt_time", "throttled_clock_pelt", "clock_pelt", "lost_idle_time"],
    ["throttled_clock_task_time", "throttled_clock_task", "clock_task", "-"],
];

pub(super) struct Structure<'a> {
    btf: &'a Btf<'a>,
    name: &'a str,
    found: Option<Type<'a>>,
}

impl<'a> Structure<'a> {
    pub fn new(btf: &'a Btf<'a>, name: &'a str) -> Self {
        Self { btf, name, found: btf.structure(name) }
    }

    fn member(&self, path: &str) -> Option<Member> {
        self.btf.member(self.found?, path)
    }

    /// The first of these names that the kernel has.
    fn required(&self, names: &[&str]) -> Result<Member> {
        let found = names.iter().find_map(|name| self.member(name));
        found.with_context(|| format!("it has no field {}.{}", self.name, names[0]))
    }

    pub fn offset(&self, path: &str) -> Result<u32> {
        Ok(self.required(&[path])?.byte_offset())
    }

    pub fn optional(&self, path: &str) -> u32 {
        self.member(path).map_or(ABSENT, Member::byte_offset)
    }
}

#[expect(clippy::too_many_lines, reason = "it is a table, with a line for each field")]
pub fn read(btf: &Btf) -> Result<Layout> {
    let structure = |name| Structure::new(btf, name);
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
    let counter = structure("page_counter");
    let cpuset_cpus = structure("cpuset").member("effective_cpus");
    Ok(Layout {
        switch_has_prev_state: (switch_arguments > 3).into(),

        possible_cpus: possible_cpus()?,
        slot_count: 0,
        slot_count_inverse: 0,
        stack_spacing_log2: stack_spacing_log2(btf),

        cast_function: btf.function_id("bpf_rdonly_cast").unwrap_or(ABSENT),
        word_type: btf.structure_id("timespec64").context("it has no struct timespec64")?,

        pid_namespace: namespace::own_pids().unwrap_or(ABSENT),
        task_thread_pid: task.offset("thread_pid")?,
        pid_level: structure("pid").offset("level")?,
        pid_numbers: structure("pid").offset("numbers")?,
        namespace_inode: structure("pid_namespace").offset("ns.inum")?,

        task_stack: task.offset("stack")?,
        task_cpu: task.required(&["thread_info.cpu", "cpu"])?.byte_offset(),
        task_state: task.required(&["__state", "state"])?.byte_offset(),
        task_flags: task.offset("flags")?,
        task_on_cpu: task.offset("on_cpu")?,
        task_on_rq: task.offset("on_rq")?,
        task_sched_delayed: task.optional("se.sched_delayed"),
        task_entity_on_rq: task.offset("se.on_rq")?,
        task_preempt_count: task.optional("thread_info.preempt_count"),
        task_signal: task.offset("signal")?,
        task_prio: task.offset("prio")?,
        task_policy: task.offset("policy")?,
        task_cpus_mask: task.offset("cpus_mask")?,
        task_last_arrival: task.optional("sched_info.last_arrival"),
        task_pid: task.offset("pid")?,
        task_tgid: task.offset("tgid")?,
        task_comm: task.offset("comm")?,
        task_group_leader: task.offset("group_leader")?,
        task_cgroups: task.offset("cgroups")?,
        task_cfs_rq: task.optional("se.cfs_rq"),
        task_in_iowait: Bit::at(task.required(&["in_iowait"])?.bit_offset),
        task_frozen: Bit::at(task.required(&["frozen"])?.bit_offset),

        traces_reclaim: btf.tracepoint_arguments("mm_vmscan_direct_reclaim_begin").is_some().into(),
        task_reclaim_state: task.offset("reclaim_state")?,
        css_set_memory: controller("memory_cgrp_id"),
        memcg_counter: structure("mem_cgroup").optional("memory"),
        counter_usage: counter.optional("usage"),
        counter_high: counter.optional("high"),
        counter_max: counter.optional("max"),
        counter_parent: counter.optional("parent"),
        // The first is as fresh as the run queue's clock, and the second moves at each tick.
        rq_steal: rq
            .required(&["prev_steal_time_rq", "prev_steal_time"])
            .map_or(ABSENT, Member::byte_offset),
        rq_to_system_time: super::lost::run_queue_to_system_time(btf).unwrap_or(ABSENT),

        signal_thread_count: structure("signal_struct").offset("nr_threads")?,

        calls: super::calls::layout(btf)?,
        sockets: super::exchanges::layout(btf),
        block: super::disks::layout(btf),

        css_set_default: css_set.offset("dfl_cgrp")?,
        css_set_cpu: controller("cpu_cgrp_id"),
        css_set_pids: controller("pids_cgrp_id"),
        css_set_cpuset: cpuset_cpus.map_or(ABSENT, |_| controller("cpuset_cgrp_id")),
        cpuset_cpus: cpuset_cpus.map_or(ABSENT, Member::byte_offset),
        cpuset_cpus_is_pointer: cpuset_cpus.is_some_and(|it| btf.is_pointer(it)).into(),
        css_cgroup: structure("cgroup_subsys_state").offset("cgroup")?,
        cgroup_level: cgroup.offset("level")?,
        cgroup_root: cgroup.offset("root")?,
        cgroup_kn: cgroup.offset("kn")?,
        root_hierarchy_id: structure("cgroup_root").offset("hierarchy_id")?,
        kn_id: kn.offset("id")?,
        kn_name: kn.offset("name")?,
        kn_hash: kn.offset("hash")?,
        kn_parent: kn.required(&["__parent", "parent"])?.byte_offset(),

        cfs_rq_rq: cfs_rq.optional("rq"),
        cfs_rq_tg: cfs_rq.optional("tg"),
        cfs_rq_throttle_count: throttle.map_or(ABSENT, |_| cfs_rq.optional("throttle_count")),
        cfs_rq_throttled_time: cfs_rq.optional(sum),
        cfs_rq_throttled_since: cfs_rq.optional(since),
        tg_cfs_rqs: cfs_rqs.map_or(ABSENT, Member::byte_offset),
        tg_idle: structure("task_group").optional("idle"),
        tg_parent: structure("task_group").optional("parent"),
        tg_shares: structure("task_group").optional("shares"),
        tg_quota: structure("task_group").optional("cfs_bandwidth.quota"),
        tg_period: structure("task_group").optional("cfs_bandwidth.period"),
        tg_throttled_periods: structure("task_group").optional("cfs_bandwidth.nr_throttled"),
        rq_clock: rq.offset("clock")?,
        rq_throttle_clock: rq.optional(clock),
        rq_throttle_clock_lag: rq.optional(lag),
        rq_to_preempt_count: run_queue_to_preempt_count(btf).unwrap_or(ABSENT),
        // Kernels that count nested disabling of interrupts have moved these bits up for that.
        hardirq_mask: match btf.per_cpu_offset("local_interrupt_disable_state") {
            Some(_) => 0x0f00_0000,
            None => 0x000f_0000,
        },
        ..of_pages(btf)
    })
}

/// The fields that lead from a bio to its first page and that page's file. The rest are zero.
fn of_pages(btf: &Btf) -> Layout {
    let structure = |name| Structure::new(btf, name);
    let [page, bio, inode] = ["page", "bio", "inode"].map(structure);
    let reads_pages = Cell::new(true);
    let for_pages = |structure: &Structure, names: &[&str]| {
        let found = structure.required(names).ok();
        reads_pages.set(reads_pages.get() && found.is_some());
        found.map_or(ABSENT, Member::byte_offset)
    };
    let swap_backed = btf.enumerator("pageflags", "PG_swapbacked");
    Layout {
        page_flags: for_pages(&page, &["flags"]),
        page_swap_backed: swap_backed.and_then(|bit| 1_u32.checked_shl(bit)).unwrap_or(0),
        page_mapping: for_pages(&page, &["mapping"]),
        page_index: for_pages(&page, &["index", "__folio_index"]),
        pages_in_2_mib_log2: 21 - procfs::page_size().ilog2(),
        mapping_inode: for_pages(&structure("address_space"), &["host"]),
        inode_file_system: for_pages(&inode, &["i_sb"]),
        file_system_device: for_pages(&structure("super_block"), &["s_dev"]),
        inode_number: for_pages(&inode, &["i_ino"]),
        inode_generation: for_pages(&inode, &["i_generation"]),
        bio_operation: for_pages(&bio, &["bi_opf"]),
        bio_pages: for_pages(&bio, &["bi_io_vec"]),
        bio_vec_page: for_pages(&structure("bio_vec"), &["bv_page"]),
        reads_pages: reads_pages.get().into(),
        ..Layout::zeroed()
    }
}

/// A stack has 16 KiB or a page at least. A virtually mapped one has a guard page too, and is
/// aligned to its size, so it takes twice that.
fn stack_spacing_log2(btf: &Btf) -> u32 {
    let task = btf.structure("task_struct");
    let has_guard = task.is_some_and(|task| btf.member(task, "stack_vm_area").is_some());
    procfs::page_size().max(16 << 10).ilog2() + u32::from(has_guard)
}

/// On x86 both are per-CPU data. From Linux 6.2 to 6.14, the count is a member of `pcpu_hot`.
fn run_queue_to_preempt_count(btf: &Btf) -> Option<u32> {
    let count = btf.per_cpu_offset("__preempt_count").or_else(|| {
        let member = btf.member(btf.structure("pcpu_hot")?, "preempt_count")?;
        Some(btf.per_cpu_offset("pcpu_hot")? + member.byte_offset())
    })?;
    Some(count.wrapping_sub(btf.per_cpu_offset("runqueues")?))
}

pub fn possible_cpus() -> Result<u32> {
    let count =
        aya::util::nr_cpus().map_err(|(path, error)| anyhow!("cannot read {path}: {error}"))?;
    Ok(count as u32)
}
