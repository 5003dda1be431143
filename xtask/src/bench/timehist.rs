//! `timehist` and `why --input` beside `perf sched timehist`, on a large recording and on one a
//! tenth of its size, and then on their text. `why` is compared with perf's faster mode, the summary.

use std::fs;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use schedmon_tests::schedmon;
use tempfile::TempDir;

use super::median;
use crate::shell::Run;

const ROUNDS: usize = 5;
/// This many round trips make a recording of about 400 MB.
const LOOPS: u32 = 720_000;
const LEAST_BYTES: u64 = 300_000_000;

pub fn run() -> Result<()> {
    let folder = TempDir::new()?;
    println!("timehist: medians of {ROUNDS}, from the page cache to /dev/null");
    println!("{:>8} {:8} {:>16} {:>16} {:>7}", "file", "", "schedmon", "perf", "faster");
    for loops in [LOOPS / 10, LOOPS] {
        let file = folder.path().join("perf.data");
        record(&file, loops)?;
        // Writeback would compete with the first rounds.
        fs::File::open(&file)?.sync_all()?;
        let bytes = fs::metadata(&file)?.len();
        ensure!(
            bytes * u64::from(LOOPS / loops) >= LEAST_BYTES,
            "only {bytes} bytes were recorded"
        );
        for (mode, line, flags) in [
            ("rows", &["timehist"][..], &[][..]),
            ("summary", &["timehist", "-s"], &["-s"]),
            ("why", &["why"], &["-s"]),
        ] {
            let mut ours = schedmon();
            ours.args(line).arg("-i").arg(&file);
            let mut perf = Command::new("perf");
            perf.args(["sched", "timehist"]).args(flags).arg("-i").arg(&file);
            let rounds = (0..ROUNDS).map(|_| Ok((measure(&mut ours)?, measure(&mut perf)?)));
            let (ours, perf): (Vec<_>, Vec<_>) = rounds.collect::<Result<_>>()?;
            let [(ours, our_memory), (perf, perfs_memory)] = [ours, perf].map(|rounds| {
                let (seconds, megabytes) = rounds.into_iter().unzip();
                (median(seconds), median(megabytes))
            });
            println!(
                "{:5} MB {mode:8} {ours:6.2} s {our_memory:4.0} MB {perf:6.2} s \
                 {perfs_memory:4.0} MB {:5.1} x",
                bytes / 1_000_000,
                perf / ours,
            );
        }
        text(&file, &folder.path().join("trace.txt"))?;
    }
    Ok(())
}

/// Prints the same recording as the kernel's `trace` file would, and reads that.
fn text(recording: &Path, file: &Path) -> Result<()> {
    let mut printer = schedmon();
    let mut printer =
        printer.args(["trace", "--input"]).arg(recording).stdout(Stdio::piped()).spawn()?;
    let mut out = BufWriter::new(fs::File::create(file)?);
    for line in BufReader::new(printer.stdout.take().context("it has no stdout")?).lines() {
        let line = line?;
        let Some((head, event)) = line.split_once(": sched:") else { continue };
        let (task, rest) = head.rsplit_once(" [").context("a line has no CPU")?;
        let (name, tid) = task.rsplit_once(' ').context("a line has no tid")?;
        let (name, rest) = (name.trim(), rest.replacen(']', "] d..2.", 1));
        // A dying thread's last events have the tid -1.
        writeln!(out, "{name:>16}-{:<7} [{rest}: {event}", tid.trim_start_matches('-'))?;
    }
    ensure!(printer.wait()?.success(), "`schedmon trace` failed");
    out.into_inner()?.sync_all()?;
    let megabytes = fs::metadata(file)?.len() as f64 / 1e6;
    for (mode, flags) in [("rows", &[][..]), ("summary", &["-s"])] {
        let mut ours = schedmon();
        ours.arg("timehist").args(flags).arg("-i").arg(file);
        let (seconds, memory) = (0..ROUNDS).map(|_| measure(&mut ours)).collect::<Result<_>>()?;
        let (seconds, memory) = (median(seconds), median(memory));
        let speed = megabytes / seconds;
        println!(
            "{megabytes:5.0} MB {mode:8} {seconds:6.2} s {memory:4.0} MB  as text, {speed:.0} MB/s"
        );
    }
    Ok(())
}

/// Two pairs of tasks pass a byte back and forth, a pair on each of two CPUs.
fn record(file: &Path, loops: u32) -> Result<()> {
    let pair = |cpu| format!("taskset -c {cpu} perf bench sched pipe -l {}", loops / 2);
    let script = format!(
        "mount -t tracefs nodev /sys/kernel/tracing && rm -f \"$0\" && \
         perf sched record -q -N -o \"$0\" -- sh -c '{} & {}; wait'",
        pair(0),
        pair(1)
    );
    Command::new("unshare").args(["-m", "sh", "-c", &script]).arg(file).read().map(drop)
}

/// The seconds that a command takes, and its peak resident megabytes.
fn measure(command: &mut Command) -> Result<(f64, f64)> {
    let start = Instant::now();
    let pid = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?.id();
    let mut status = 0;
    // SAFETY: all zeros are a valid `rusage`, and both pointers outlive the call.
    let (reaped, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(pid as i32, &raw mut status, 0, &raw mut usage), usage)
    };
    ensure!(reaped > 0 && status == 0, "{command:?} failed");
    Ok((start.elapsed().as_secs_f64(), usage.ru_maxrss as f64 * 1024.0 / 1e6))
}
