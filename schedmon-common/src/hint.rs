//! Keeps rare code out of the way of the path that every switch takes.
//!
//! A switch often runs on a CPU that has forgotten its branches, so each jump that is taken costs a
//! misprediction. The usual path should be one straight line. LLVM cannot reorder the blocks around
//! an eBPF comparison, whatever it is told of the odds, but it does put a label of `asm!` last.

/// Compares two unsigned numbers, where the comparison is nearly always false. The compiler learns
/// nothing from it, and the verifier as much as ever.
#[macro_export]
macro_rules! unlikely {
    ($left:expr, $operator:tt, $right:literal) => {
        $crate::unlikely!(@ $left, $operator, $right, const $right)
    };
    ($left:expr, $operator:tt, $right:expr) => {{
        #[allow(clippy::cast_lossless, reason = "it also takes states and sizes")]
        let right = $right as u64;
        $crate::unlikely!(@ $left, $operator, right, in(reg) right)
    }};
    (@ $left:expr, $operator:tt, $right:tt, $($operand:tt)*) => {
        'holds: {
            #[allow(clippy::cast_lossless, reason = "it also takes states and sizes")]
            let left = $left as u64;
            #[cfg(not(target_arch = "bpf"))]
            if left $operator $right {
                break 'holds true;
            }
            #[cfg(target_arch = "bpf")]
            // SAFETY: it only jumps.
            unsafe {
                core::arch::asm!(
                    concat!("if {} ", stringify!($operator), " {} goto {}"),
                    in(reg) left,
                    $($operand)*,
                    label { break 'holds true },
                    options(nomem, nostack),
                );
            }
            false
        }
    };
}

/// Rare code whose last step is a comparison would fall through into the usual path, and so stay in
/// its way. This gives it another last step.
#[inline]
pub fn end_of_rare_code() {
    // SAFETY: it emits nothing.
    unsafe { core::arch::asm!("", options(nomem, nostack)) }
}
