//! Ids as schedmon's own pid namespace has them, as on a node of kind.
//!
//! In the host's namespace, the verifier removes every call of this module.

use schedmon_common::layout::ABSENT;

use crate::kernel::Address;
use crate::layout;

/// The kernel's limit on the nesting of pid namespaces.
const MAX_LEVEL: u32 = 32;
/// A `struct upid` is a number, and then a pointer to the namespace that it is of.
const UPID_BYTES: u32 = 16;
const UPID_NAMESPACE: u32 = 8;

#[inline]
pub fn are_namespaced() -> bool {
    layout!(pid_namespace) != ABSENT
}

/// It is zero for a thread outside the namespace, and for one that has been reaped. This is a
/// [global function](crate::global).
#[unsafe(no_mangle)]
#[inline(never)]
pub(crate) extern "C" fn tid_in_namespace(task: u64) -> u32 {
    let pid: Address = Address(task).field(layout!(task_thread_pid));
    let deepest: u32 = pid.field(layout!(pid_level));
    for level in 1..=MAX_LEVEL {
        if level > deepest {
            break;
        }
        let upid = Address(pid.0.wrapping_add((layout!(pid_numbers) + level * UPID_BYTES).into()));
        let namespace: Address = upid.field(UPID_NAMESPACE);
        if namespace.field::<u32>(layout!(namespace_inode)) == layout!(pid_namespace) {
            return upid.field(0);
        }
    }
    0
}
