//! What the eBPF programs share: reading the kernel, and the plumbing that aya lacks.
//!
//! The verifier checks every access before anything runs. The `unsafe` here is about what it
//! cannot check: that an offset names the field that we think it does.

#![no_std]
#![feature(asm_experimental_arch, core_intrinsics)]
#![expect(internal_features, reason = "the BPF target has no stable atomic add")]
#![expect(clippy::needless_pass_by_value, reason = "aya passes a program its context by value")]

pub mod cgroup;
pub mod direction;
pub mod global;
pub mod iter;
pub mod kernel;
pub mod pids;
pub mod reason;
pub mod storage;
pub mod sync;
pub mod throttle;
pub mod waits;
pub mod wakeup;

/// Most helpers are only for programs under a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier refuses a program that can reach this.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
