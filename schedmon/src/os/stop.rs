//! SIGINT, SIGTERM and SIGHUP end a run gracefully, so that its last report still prints.

use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::low_level;

use super::clock::monotonic;

/// A later signal kills a run that is slow to end. `timeout` sends two at once, hence the grace.
const GRACE_NANOS: u64 = 1_000_000_000;

/// When the first signal came, or zero.
static REQUESTED_AT: AtomicU64 = AtomicU64::new(0);

/// From now on those signals only make [`requested`] true, and interrupt a `poll`.
pub fn catch_signals() {
    static CATCH: Once = Once::new();
    CATCH.call_once(|| {
        for signal in [SIGINT, SIGTERM].into_iter().chain(heeds_hangup().then_some(SIGHUP)) {
            // SAFETY: the handler reads a clock, uses an atomic and may raise the signal, all of
            // which are async-signal-safe.
            unsafe { low_level::register(signal, move || on_signal(signal)) }
                .expect("these signals can be caught");
        }
    });
}

/// False under `nohup`.
fn heeds_hangup() -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign & 1 << (SIGHUP - 1) == 0)
}

pub fn requested() -> bool {
    REQUESTED_AT.load(Relaxed) != 0
}

fn on_signal(signal: i32) {
    let now = monotonic();
    if let Err(first) = REQUESTED_AT.compare_exchange(0, now, Relaxed, Relaxed)
        && now.saturating_sub(first) > GRACE_NANOS
    {
        let _ = low_level::emulate_default_handler(signal);
    }
}
