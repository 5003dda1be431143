//! The ledger's clock against perf's timestamps, at a rate of switches where it takes its short cut.

use std::collections::HashMap;
use std::process::Command;

use schedmon_tests::{assert_within, binary, output_of, require};

use crate::*;

/// Two tracers never see the same instant: each runs in turn at the tracepoint.
const NANOS_PER_WAIT: f64 = 600.0;

/// The sum and the number of the waits from wakeup to switch-in, in `perf script`'s lines.
fn woken_waits(script: &str, name: &str) -> (f64, f64) {
    let (mut asleep, mut woken) = (HashMap::new(), HashMap::new());
    let (mut sum, mut count) = (0.0, 0.0);
    for line in script.lines() {
        let field = |key: &str| line.split(' ').find_map(|word| word.strip_prefix(key));
        let time: f64 = line.trim_start().split(':').next().unwrap().parse().unwrap();
        if field("comm=") == Some(name) && asleep.insert(field("pid="), false) != Some(false) {
            woken.insert(field("pid="), time);
        }
        if field("prev_comm=") == Some(name) {
            asleep.insert(field("prev_pid="), !field("prev_state=").unwrap().starts_with('R'));
            woken.remove(&field("prev_pid="));
        }
        if let Some(since) = field("next_pid=").and_then(|tid| woken.remove(&Some(tid))) {
            (sum, count) = (sum + time - since, count + 1.0);
        }
    }
    (sum, count)
}

#[test]
fn short_waits_agree_with_perf_s_timestamps() {
    require!(Root, Program("perf"), Program("unshare"));
    let (daemon, folder) = (watching("rally"), tempfile::tempdir().unwrap());
    let record = "mount -t tracefs none /sys/kernel/tracing && \
        perf record -q -m 8192 -C 0 -e sched:sched_switch,sched:sched_wakeup -- \
        taskset -c 0 \"$0\" rally ping-pong 20000 </dev/null >/dev/null && perf script --ns -F time,trace";
    let script = output_of(
        Command::new("unshare")
            .args(["-m", "sh", "-c", record])
            .arg(binary("workload"))
            .current_dir(&folder),
    );
    let ((sum, count), scrape) = (woken_waits(&script, "rally"), daemon.scrape());
    assert!(count > 10_000.0, "{count}");
    assert_within("waits", of(&scrape, COUNT, "rally", "woken"), count, 0.002);
    let ours = of(&scrape, SUM, "rally", "woken");
    println!(
        "a wait takes {:.0} ns here and {:.0} ns by perf",
        ours / count * 1e9,
        sum / count * 1e9
    );
    assert!((ours - sum).abs() / count * 1e9 < NANOS_PER_WAIT);
}
