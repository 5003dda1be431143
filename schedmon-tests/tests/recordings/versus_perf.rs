//! `timehist` beside `perf sched timehist` 6.1, byte for byte.
//!
//! Where that perf is wrong (`docs/reference/recordings.md` lists how), it reads a repaired copy of the
//! recording, or its output is corrected here. schedmon always reads the original.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;

use schedmon_tests::{binary, output_of, require};
use tempfile::TempDir;

use crate::run;

/// Threads that exit, tasks that fight over a CPU or are moved, a wait in D, and idle time.
const LOAD: &str = r#"
    for i in 1 2 3; do head -c 2000000 /dev/zero | sha256sum & done; wait
    echo | "$0" threads threads 8 5 300
    echo | "$0" vforker vfork 2000
    echo | taskset -c 0 "$0" yielder yield 50
    echo | "$0" sleeper sleep 20 2000
    echo $$ >pid"#;

struct Recording {
    folder: TempDir,
}

impl Recording {
    fn make(flags: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let script = format!(
            r#"mount -t tracefs nodev /sys/kernel/tracing
            exec perf sched record {flags} -N -o perf.data -- sh -c "$1" "$0""#
        );
        let mut command = Command::new("unshare");
        command.args(["-m", "sh", "-c", &script]).arg(binary("workload")).arg(LOAD);
        output_of(command.current_dir(&folder));
        let recording = Self { folder };
        let mut bytes = fs::read(recording.path("perf.data")).unwrap();
        assert!(repair(&mut bytes) >= 8, "the workload's threads were not seen to exit");
        fs::write(recording.path("repaired.data"), bytes).unwrap();
        recording
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn ours(&self, flags: &str) -> String {
        run(format!("timehist {flags}").trim(), &self.path("perf.data")).text().into()
    }

    fn perfs(&self, flags: &str) -> String {
        let mut perf = Command::new("perf");
        perf.args(["sched", "timehist", "-i"]).arg(self.path("repaired.data"));
        let text = output_of(perf.args(flags.split_whitespace()));
        // Its table has no letter for an idle kernel thread, and these CPUs all had switches.
        text.replace("      K ", "      I ")
            .replace("idle entire time window", "idle for      0.000  msec  (  0.00%)")
    }

    /// `same` is asked about lines that differ, schedmon's first.
    #[track_caller]
    fn compare(&self, flags: &str, same: impl Fn(&str, &str) -> bool) -> usize {
        let (ours, perfs) = (self.ours(flags), self.perfs(flags));
        for (ours, perfs) in ours.lines().zip(perfs.lines()) {
            let agree = ours == perfs || names_the_unnamed(ours, perfs) || same(ours, perfs);
            assert!(agree, "with {flags:?}:\nschedmon {ours:?}\nperf     {perfs:?}");
        }
        assert_eq!(ours.lines().count(), perfs.lines().count(), "with {flags:?}");
        ours.lines().count()
    }
}

/// Gives the samples of exiting threads their tid back, and puts each switch's state where the
/// table of perf 6.1 expects it. It returns the number of tids restored.
fn repair(file: &mut [u8]) -> usize {
    const SAMPLE: u64 = 9;
    const CALLCHAIN: u64 = 1 << 5;
    const IDENTIFIER: u64 = 1 << 16;
    const PREV_STATE: usize = 32;
    let read = |file: &[u8], at: usize, size: usize| {
        file[at..at + size].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    // The first event is sched_switch, and all have the same fields in their samples.
    let attribute = read(file, 24, 8) as usize;
    let (switch, fields) = (read(file, attribute + 8, 8), read(file, attribute + 24, 8));
    let (mut at, mut restored) = (read(file, 40, 8) as usize, 0);
    let end = at + read(file, 48, 8) as usize;
    while at < end {
        if read(file, at, 4) == SAMPLE {
            let tid = at + 20 + if fields & IDENTIFIER == 0 { 0 } else { 8 };
            // Every field before the call chain takes eight bytes.
            let mut raw = at + 8 + 8 * (fields & 0x1_03cf).count_ones() as usize + 4;
            if fields & CALLCHAIN != 0 {
                raw += 8 + 8 * read(file, raw - 4, 8) as usize;
            }
            if read(file, tid, 4) == u64::from(u32::MAX) {
                file.copy_within(raw + 4..raw + 8, tid);
                restored += 1;
            }
            if read(file, raw, 2) == switch {
                let state: u64 = match read(file, raw + PREV_STATE, 8) {
                    0x100 => 0,
                    0x10 => 0x20,
                    0x20 => 0x10,
                    0x40 => 0x200,
                    state => state,
                };
                file[raw + PREV_STATE..][..8].copy_from_slice(&state.to_le_bytes());
            }
        }
        at += read(file, at + 6, 2) as usize;
    }
    restored
}

/// Where the wait time and the delay of a switch's row are.
fn wait_and_delay(row: &str) -> Option<(Range<usize>, Range<usize>)> {
    let is_time = |at: usize| {
        let time = row.get(at..at + 10).and_then(|time| time.trim_start().split_once('.'));
        time.is_some_and(|(whole, part)| whole.parse::<u32>().is_ok() && part.len() == 3)
    };
    let wait = (55..row.len()).find(|&at| is_time(at) && is_time(at + 11) && is_time(at + 22))?;
    Some((wait..wait + 10, wait + 11..wait + 21))
}

/// The row as it is after a preemption, when all of the wait is delay.
fn all_delay(row: &str) -> String {
    let Some((wait, delay)) = wait_and_delay(row) else { return row.into() };
    [&row[..delay.start], &row[wait], &row[delay.end..]].concat()
}

fn differs_in_delay(ours: &str, perfs: &str) -> bool {
    ours == all_delay(perfs)
}

/// perf has only `:TID` for a task that `/proc` did not show it, though the event has the name.
fn names_the_unnamed(ours: &str, perfs: &str) -> bool {
    let Some((before, rest)) = perfs.split_once("ed: :") else { return false };
    let (tid, after) = rest.split_at(rest.find(' ').unwrap_or(rest.len()));
    ours.starts_with(before) && ours.ends_with(&format!("[{tid}]{after}"))
}

/// The tid in a row's or a summary's name.
fn tid(line: &str) -> Option<&str> {
    line.rsplit_once('[')?.1.split(['/', ']']).next()
}

fn micros(millis: &str) -> u64 {
    millis.trim().replace('.', "").parse().unwrap()
}

/// The delay differs after each preemption and nowhere else, and the summary adds it up.
fn check_delays(recording: &Recording) {
    let (ours, perfs) = (recording.ours("--state"), recording.perfs("--state"));
    let mut tasks: HashMap<&str, (bool, u64, u64)> = HashMap::new();
    let mut corrected = 0;
    for (ours, perfs) in ours.lines().zip(perfs.lines()).skip(3) {
        if perfs.contains("<idle>") {
            assert_eq!(ours, perfs);
            continue;
        }
        let (preempted, total, rows) = tasks.entry(tid(perfs).unwrap()).or_default();
        assert_eq!(ours, if *preempted { all_delay(perfs) } else { perfs.into() });
        corrected += usize::from(ours != perfs);
        *total += micros(&ours[wait_and_delay(ours).unwrap().1]);
        *rows += 1;
        *preempted = perfs.ends_with("R ");
    }
    assert!(corrected > 0, "nobody was preempted");

    recording.compare("-s --state", |ours, perfs| {
        let (ours, delay) = ours.trim_end().rsplit_once(' ').unwrap();
        let (_, total, rows) = tasks[tid(ours).unwrap()];
        // Each row drops its nanoseconds.
        (total..=total + rows).contains(&micros(delay))
            && ours.trim_end() == perfs.trim_end().rsplit_once(' ').unwrap().0.trim_end()
    });
}

#[test]
#[ignore = "slow: it needs the machine for 4 s"]
fn every_option_gives_what_perf_gives() {
    require!(Root, Program("perf"));
    let recording = Recording::make("");
    check_delays(&recording);

    let rows = recording.ours("");
    let times: Vec<_> = rows.lines().skip(3).map(|row| row[..15].trim()).collect();
    let (start, end) = (times[times.len() / 4], times[times.len() * 3 / 4]);
    let shell = fs::read_to_string(recording.path("pid")).unwrap();
    let worker = rows.lines().find(|row| row.contains(" worker[")).unwrap();
    let process = worker.rsplit(['/', ']']).nth(1).unwrap();
    for flags in [
        "",
        "-s",
        "-S",
        "-w",
        "-SM",
        "-sM",
        "-n",
        "-V",
        "-wMVn --state",
        "-I",
        "-IS",
        "-Is",
        "-S -C 0",
        "-S -C 0-1 -w",
        &format!("-Sw --time {start},{end}"),
        &format!("-S --time {start},"),
        &format!("-S --time ,{end}"),
        &format!("-SwM -p {process},{}", shell.trim()),
        &format!("-SwM -t {}", tid(worker).unwrap()),
    ] {
        const HEADING: usize = 3;
        assert!(recording.compare(flags, differs_in_delay) > HEADING, "no rows with {flags:?}");
    }
}

#[test]
#[ignore = "slow: it needs the machine for 4 s"]
fn stacks_have_the_frames_that_perf_shows() {
    require!(Root, Program("perf"));
    let recording = Recording::make("-g");
    let kallsyms = recording.path("kallsyms");
    let symbols = fs::read_to_string("/proc/kallsyms").unwrap();
    fs::write(&kallsyms, symbols.replace(" do_nanosleep\n", " renamed\n")).unwrap();
    let nowhere = recording.path("nowhere");
    fs::create_dir(&nowhere).unwrap();

    // With no binaries to be found, both name the kernel's frames and no others.
    let bare = format!("--kallsyms {} --symfs {}", kallsyms.display(), nowhere.display());
    for flags in ["", "-g --max-stack 2", "--max-stack 12 -w", "-I"] {
        recording.compare(&format!("{bare} {flags}"), |ours, perfs| {
            // It drops a whole stack if code without frame pointers left one of its markers there.
            let dropped = |perfs: &str| ours.contains("[unknown]") && ours.starts_with(perfs);
            differs_in_delay(ours, perfs)
                || perfs.ends_with("   ") && (dropped(perfs) || dropped(&all_delay(perfs)))
        });
    }
    recording.compare("--no-call-graph", differs_in_delay);

    let sleeps = |text: String| -> Vec<String> {
        let rows =
            text.lines().filter(|row| row.contains(" sleeper[") && row.contains("nanosleep"));
        rows.map(|row| row[wait_and_delay(row).unwrap().1.end..].into()).collect()
    };
    let renamed = sleeps(recording.ours(&bare));
    assert!(!renamed.is_empty() && renamed.iter().all(|row| row.contains(" renamed <- ")));
    // Six frames reach into the C library.
    let named = sleeps(recording.ours("--max-stack 7"));
    assert!(named[0].contains("<- clock_nanosleep"), "{}", named[0]);
}
