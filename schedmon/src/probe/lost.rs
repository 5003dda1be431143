//! Which losses of running time this kernel lets the programs see.

use std::fs;

use procfs::{CurrentSI, KernelStats};
use schedmon_common::layout::{ABSENT, Layout};
use schedmon_common::lost::LostTo;

use super::btf::Btf;
use super::host::Finding;

/// Each end comes before its beginning, so that no reclaim stays open.
pub const TRACEPOINTS: [&str; 5] = [
    "mm_vmscan_direct_reclaim_end",
    "mm_vmscan_direct_reclaim_begin",
    "mm_vmscan_memcg_reclaim_end",
    "mm_vmscan_memcg_reclaim_begin",
    "mm_filemap_delete_from_page_cache",
];

/// Whether each is measured. The others are left out, as a zero would say that nothing was lost.
pub fn measured(layout: &Layout) -> [bool; LostTo::COUNT] {
    let has_run_queue = layout.task_cfs_rq != ABSENT;
    LostTo::ALL.map(|to| match to {
        LostTo::Interrupt => has_run_queue && layout.rq_to_system_time != ABSENT,
        LostTo::Steal => has_run_queue && layout.rq_steal != ABSENT && has_seen_steal(),
        LostTo::Reclaim => layout.traces_reclaim != 0,
    })
}

/// Nothing else tells a hypervisor that reports steal from one that does not.
fn has_seen_steal() -> bool {
    KernelStats::current().is_ok_and(|stats| stats.total.steal.is_some_and(|ticks| ticks > 0))
}

/// How far a CPU's system, softirq and irq times, in that order, lie from its run queue.
pub fn run_queue_to_system_time(btf: &Btf) -> Option<u32> {
    let index = |name| btf.enumerator("cpu_usage_stat", name);
    let system = index("CPUTIME_SYSTEM")?;
    let is_in_order =
        index("CPUTIME_SOFTIRQ")? == system + 1 && index("CPUTIME_IRQ")? == system + 2;
    if !is_in_order || !times_interrupts(btf) && has_tickless_cpus() {
        return None;
    }
    let times = btf.member(btf.structure("kernel_cpustat")?, "cpustat")?.byte_offset();
    let place = btf.per_cpu_offset("kernel_cpustat")? + times + system * 8;
    Some(place.wrapping_sub(btf.per_cpu_offset("runqueues")?))
}

/// Otherwise it only samples them at each tick.
fn times_interrupts(btf: &Btf) -> bool {
    btf.structure("rq").is_some_and(|rq| btf.member(rq, "prev_irq_time").is_some())
}

fn has_tickless_cpus() -> bool {
    let cpus = fs::read_to_string("/sys/devices/system/cpu/nohz_full").unwrap_or_default();
    cpus.starts_with(|first: char| first.is_ascii_digit())
}

/// The lines of `schedmon check`.
pub fn examine(btf: &Btf, layout: &Layout) -> [Finding; LostTo::COUNT] {
    let measured = measured(layout);
    LostTo::ALL.map(|to| {
        let how = match (to, measured[to as usize]) {
            (LostTo::Interrupt, true) if times_interrupts(btf) => "the kernel times each one",
            (LostTo::Interrupt, true) => {
                "sampled at each tick, which sees softirqs but few hardware interrupts"
            }
            (LostTo::Interrupt, false) if has_tickless_cpus() => {
                "this kernel samples it at each tick, and `nohz_full` stops the tick"
            }
            (LostTo::Interrupt, false) => "this kernel's counters for it were not found",
            (LostTo::Steal, true) => "the hypervisor reports it",
            (LostTo::Steal, false) => "no hypervisor has reported any",
            (LostTo::Reclaim, true) if layout.reads_pages == 0 => {
                "traced, but swap-ins and refaults cannot be told from other reads"
            }
            (LostTo::Reclaim, true) => "traced, with no need for PSI",
            (LostTo::Reclaim, false) => "this kernel has no tracepoints for it",
        };
        let check = ["interrupt time", "steal time", "reclaim time"][to as usize];
        if measured[to as usize] {
            return Finding::ok(check, how);
        }
        Finding::ok(check, format!("{how}, so `to=\"{}\"` is left out of the metrics", to.name()))
    })
}
