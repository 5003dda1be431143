//! Whether the BPF ring buffer is safe inside the scheduler of a real-time kernel.
//!
//! `PREEMPT_RT` makes every `spinlock_t` an `rt_mutex`, which sleeps when it is contended. The ring
//! buffer had such a lock until commit 8b62645b09f8 made it a `raw_spinlock_t` (CVE-2024-50138);
//! later kernels have an `rqspinlock_t`. Our programs write to ring buffers while the scheduler
//! holds a run queue's lock, where sleeping can hang the machine. The fix was backported widely, so
//! the lock's type decides, and not the kernel's version.

use super::btf::Btf;
use super::host::Finding;

const CHECK: &str = "real-time";

/// `None` on a kernel without `PREEMPT_RT`, where no spinlock sleeps.
pub fn examine(btf: &Btf) -> Option<Finding> {
    // Only a real-time `struct spinlock` has this field, which is part of its `rt_mutex`.
    btf.member(btf.structure("spinlock")?, "lock.wait_lock")?;
    let ring_buffer_has =
        |path| btf.structure("bpf_ringbuf").and_then(|ring| btf.member(ring, path)).is_some();
    // A lock that cannot be found is not known to be safe.
    if ring_buffer_has("spinlock") && !ring_buffer_has("spinlock.lock.wait_lock") {
        return Some(Finding::ok(CHECK, "PREEMPT_RT; the BPF ring buffer's lock does not sleep"));
    }
    Some(Finding::failure(
        CHECK,
        "on this PREEMPT_RT kernel the BPF ring buffer's lock may sleep, and schedmon takes it \
         inside the scheduler, which could hang the machine",
        "Boot a kernel with the fix for CVE-2024-50138 (commit 8b62645b09f8).",
    ))
}
