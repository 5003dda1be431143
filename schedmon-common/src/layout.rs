//! Where the running kernel keeps the fields that the programs read.
//!
//! User space fills this in from BTF, and writes each value into the instructions that ask for it.
//! The programs therefore load kernel memory directly, and the verifier removes a branch on a field
//! that this kernel lacks before it could be refused. A read-only global would do that too, but it
//! takes twice the code, and a switch often runs with cold caches.

use bytemuck::{Pod, Zeroable};

use crate::calls::CallLayout;
use crate::disk::BlockLayout;
use crate::exchange::SocketLayout;

/// The offset of a field that this kernel does not have.
pub const ABSENT: u32 = u32::MAX;

/// An instruction that computes with this number plus a field's offset asks for that field.
pub const FIELD_PLACEHOLDER: u32 = 0x1a70_0000;

/// So does a load at this distance plus a field's offset, which is far outside any stack.
pub const DISTANCE_PLACEHOLDER: i16 = i16::MIN;

/// The programs call `bpf_rdonly_cast` as the helper with this number, which no kernel has. aya
/// cannot call a kernel function, so the loader rewrites those calls where the kernel has it.
pub const CAST_PLACEHOLDER: u32 = 0x0ca5_7ca5;

/// Where a bit field of one bit is.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Bit {
    pub byte: u32,
    pub mask: u32,
}

impl Bit {
    pub const fn at(bit_offset: u32) -> Self {
        Self { byte: bit_offset / 8, mask: 1 << (bit_offset % 8) }
    }
}

/// Offsets in bytes, unless a field says otherwise.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// 1 when `sched_switch` has the argument `prev_state`, as it does from Linux 5.18.
    pub switch_has_prev_state: u32,

    pub possible_cpus: u32,
    /// The size of the daemon's table of slots, and 2³² divided by that.
    pub slot_count: u32,
    pub slot_count_inverse: u32,
    /// The kernel stacks of two threads lie at least 2 to this power apart.
    pub stack_spacing_log2: u32,

    /// The BTF ids of `bpf_rdonly_cast`, which is `ABSENT` before Linux 6.2, and of a structure
    /// that starts with a 64-bit integer.
    pub cast_function: u32,
    pub word_type: u32,

    pub task_stack: u32,
    pub task_cpu: u32,
    pub task_state: u32,
    pub task_flags: u32,
    pub task_on_cpu: u32,
    pub task_on_rq: u32,
    pub task_sched_delayed: u32,
    pub task_entity_on_rq: u32,
    /// `ABSENT` where it is per-CPU data instead.
    pub task_preempt_count: u32,
    pub task_signal: u32,
    pub task_prio: u32,
    pub task_policy: u32,
    pub task_cpus_mask: u32,
    pub task_last_arrival: u32,
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_comm: u32,
    pub task_group_leader: u32,
    pub task_cgroups: u32,
    pub task_cfs_rq: u32,
    pub task_in_iowait: Bit,
    pub task_frozen: Bit,

    /// 1 when direct reclaim has tracepoints.
    pub traces_reclaim: u32,
    pub task_reclaim_state: u32,
    /// `ABSENT` without the memory controller, and then so are the counter's fields.
    pub css_set_memory: u32,
    pub memcg_counter: u32,
    pub counter_usage: u32,
    pub counter_high: u32,
    pub counter_max: u32,
    pub counter_parent: u32,
    /// 1 when the fields from here to `bio_vec_page` were all found.
    pub reads_pages: u32,
    pub page_flags: u32,
    /// A mask for those flags.
    pub page_swap_backed: u32,
    pub page_mapping: u32,
    pub page_index: u32,
    pub pages_in_2_mib_log2: u32,
    pub mapping_inode: u32,
    pub inode_file_system: u32,
    pub file_system_device: u32,
    pub inode_number: u32,
    pub inode_generation: u32,
    pub bio_operation: u32,
    pub bio_pages: u32,
    pub bio_vec_page: u32,
    /// The steal time that the run queue has seen, or `ABSENT`.
    pub rq_steal: u32,
    /// How far a CPU's system time lies from its run queue, as an `i32`, or `ABSENT`. Its softirq
    /// and irq times follow.
    pub rq_to_system_time: u32,

    pub signal_thread_count: u32,

    /// The inode number of schedmon's pid namespace, or `ABSENT` for the host's.
    pub pid_namespace: u32,
    pub task_thread_pid: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub namespace_inode: u32,

    pub calls: CallLayout,
    pub block: BlockLayout,
    pub sockets: SocketLayout,

    pub css_set_default: u32,
    pub css_set_cpu: u32,
    pub css_set_pids: u32,
    /// `ABSENT` without cpusets.
    pub css_set_cpuset: u32,
    pub cpuset_cpus: u32,
    /// 1 when that field points to the mask, and 0 when it is the mask.
    pub cpuset_cpus_is_pointer: u32,
    pub css_cgroup: u32,
    pub cgroup_level: u32,
    pub cgroup_root: u32,
    pub cgroup_kn: u32,
    pub root_hierarchy_id: u32,
    pub kn_id: u32,
    pub kn_name: u32,
    pub kn_hash: u32,
    pub kn_parent: u32,

    pub cfs_rq_rq: u32,
    pub cfs_rq_tg: u32,
    /// `ABSENT` without CPU quotas.
    pub cfs_rq_throttle_count: u32,
    /// The sum of the finished throttles.
    pub cfs_rq_throttled_time: u32,
    /// When the open throttle began, by the clock at `rq_throttle_clock`.
    pub cfs_rq_throttled_since: u32,
    /// The task group's array of a `cfs_rq` per CPU. `ABSENT` where they are per-CPU data instead.
    pub tg_cfs_rqs: u32,
    /// `ABSENT` where cgroups have no `cpu.idle`.
    pub tg_idle: u32,
    pub tg_parent: u32,
    /// `ABSENT` where cgroups have no weights.
    pub tg_shares: u32,
    /// `ABSENT` without CPU quotas.
    pub tg_quota: u32,
    pub tg_period: u32,
    pub tg_throttled_periods: u32,
    pub rq_clock: u32,
    pub rq_throttle_clock: u32,
    /// What to subtract from that clock, or `ABSENT`.
    pub rq_throttle_clock_lag: u32,
    /// How far a CPU's `preempt_count` lies from its run queue, as an `i32`, or `ABSENT`.
    pub rq_to_preempt_count: u32,
    /// The bits of `preempt_count` that are set in an interrupt handler.
    pub hardirq_mask: u32,
}
