//! Each CPU's count of what it lost, and the sums that it keeps in place of that.

use aya_ebpf::btf_maps::PerCpuArray;
use aya_ebpf::macros::btf_map;
use schedmon_common::loss::{Loss, Spill, Unlogged};
use schedmon_ebpf::sync::atomic_add;
use schedmon_ebpf::waits::value;

#[btf_map]
static SPILL: PerCpuArray<Spill, 1> = PerCpuArray::new();

#[btf_map]
static UNLOGGED: PerCpuArray<Unlogged, 1> = PerCpuArray::new();

#[inline]
pub fn spill() -> Option<&'static mut Spill> {
    value(SPILL.get_ptr_mut(0))
}

#[inline]
pub fn unlogged() -> Option<&'static mut Unlogged> {
    value(UNLOGGED.get_ptr_mut(0))
}

#[inline]
pub fn count(loss: Loss) {
    if let Some(spill) = spill() {
        atomic_add(&mut spill.losses[loss as usize], 1);
    }
}
