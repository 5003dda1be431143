//! The ledger's clock against perf's timestamps, at a rate of switches where it takes its short cut.

use std::collections::HashMap;
use std::process::Command;

use schedmon_tests::{assert_within, binary, output_of, require};

use crate::*;

/// Two tracers never see the same instant: each runs in turn at the tracepoint.
const SLACK: f64 = 600e-9;

/// The waits from wakeup to switch-in, in `perf script`'s lines.
fn woken_waits(script: &str, name: &str) -> Vec<f64> {
    let (mut asleep, mut woken) = (HashMap::new(), HashMap::new());
    let mut waits = Vec::new();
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
            waits.push(time - since);
        }
    }
    waits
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
    let (waits, scrape) = (woken_waits(&script, "rally"), daemon.scrape());
    let count = of(&scrape, COUNT, "rally", "woken");
    assert!(waits.len() > 10_000, "{}", waits.len());
    assert_within("waits", count, waits.len() as f64, 0.002);
    // Shares and not sums, since one long wait that perf lost would outweigh all the short ones.
    let perf_share = |bound: f64| {
        waits.iter().filter(|&&wait| wait <= bound).count() as f64 / waits.len() as f64
    };
    for bucket in scrape.select(BUCKET, &[("state", "woken")]) {
        let (bound, share): (f64, f64) =
            (bucket.label("le").parse().unwrap(), bucket.value / count);
        let allowed = perf_share(bound - SLACK) - 0.02..=perf_share(bound + SLACK) + 0.02;
        println!("up to {bound} s: {share:.3} here, {:.3} by perf", perf_share(bound));
        assert!(allowed.contains(&share), "{share} is outside {allowed:?}");
    }
}
