//! Files that are cut, damaged, or not what was asked for.

use std::process::Command;
use std::{env, fs};

use schedmon_tests::{binary, output_of, schedmon};
use tempfile::TempDir;

use crate::options::time_shift;
use crate::text::Layout;
use crate::writer::{PAGE, Shape, busy_script, file_of, trace};
use crate::{Outcome, run};

#[track_caller]
fn assert_refused(outcome: &Outcome, code: i32, words: &str) {
    assert_eq!((outcome.code, &*outcome.stdout), (Some(code), ""), "{}", outcome.stderr);
    assert!(outcome.stderr.contains(words), "{}", outcome.stderr);
}

fn switches(outcome: &Outcome, cpu: u32) -> Vec<u64> {
    let rows = outcome.json("switch").into_iter().filter(|row| row["cpu"] == cpu);
    rows.map(|row| row["time_ns"].as_u64().unwrap()).collect()
}

#[test]
fn a_truncated_file_gives_what_it_has_and_says_where_it_stops() {
    for shape in Shape::all().step_by(3) {
        let bytes = shape.write(&busy_script());
        let whole = run("timehist --json", file_of(&bytes).path());
        let cut = bytes.len() - 2 * PAGE - 100;
        let part = run("timehist --json", file_of(&bytes[..cut]).path());
        assert!(part.stderr.contains(&format!("at byte {cut}")), "{shape:?}: {}", part.stderr);
        assert_eq!(switches(&part, 0), switches(&whole, 0), "{shape:?}");
        let (some, all) = (switches(&part, 1), switches(&whole, 1));
        assert!(all.starts_with(&some) && (16..all.len()).contains(&some.len()), "{shape:?}");

        // What was running when CPU 1's events end is not taken to run on.
        let cpus = run("analyze --json", file_of(&bytes[..cut]).path()).json("cpu");
        assert!(cpus[1]["idle"]["longest_ns"].as_u64().unwrap() < 200_000_000, "{shape:?}");
    }
}

#[test]
fn a_recorder_killed_before_it_filled_in_its_table_loses_nothing_that_it_wrote() {
    let mut bytes = Shape::PLAIN.write(&busy_script());
    let whole = run("timehist", file_of(&bytes).path());
    let table = bytes.windows(10).position(|label| label == b"flyrecord\0").unwrap() + 10;
    bytes[table..table + 32].fill(0);
    let killed = run("timehist", file_of(&bytes).path());
    assert_eq!(killed.text(), whole.text());
    assert!(killed.stderr.contains("without its table of CPUs"), "{}", killed.stderr);
}

#[test]
fn a_damaged_page_costs_only_its_own_events() {
    let mut bytes = Shape::PLAIN.write(&busy_script());
    let all = switches(&run("timehist --json", file_of(&bytes).path()), 1);
    let page = bytes.len() - 3 * PAGE;
    bytes[page + 8..page + 11].fill(0xff);
    let damaged = run("timehist --json", file_of(&bytes).path());
    assert!(damaged.stderr.contains(&format!("from byte {page}")), "{}", damaged.stderr);
    let some = switches(&damaged, 1);
    assert!((all.len() - 5..all.len()).contains(&some.len()) && some.last() == all.last());
}

#[test]
fn a_recording_with_no_switches_says_how_to_make_one() {
    for command in ["timehist", "analyze"] {
        let outcome = run(command, trace("0 0 waking a:1 b:2").path());
        assert_refused(&outcome, 1, "perf sched record");
    }
}

#[test]
fn a_wrong_kind_of_file_is_named() {
    assert_refused(&run("analyze", &env::current_exe().unwrap()), 1, "ELF");
    assert_refused(&run("timehist", file_of(b"").path()), 1, "empty");
    let mut bytes = Shape::PLAIN.write("");
    let label = bytes.windows(10).position(|label| label == b"flyrecord\0").unwrap();
    bytes[label..label + 10].copy_from_slice(b"latency  \0");
    assert_refused(&run("analyze", file_of(&bytes).path()), 1, "latency tracer");
    bytes[10] = b'9';
    assert_refused(&run("analyze", file_of(&bytes).path()), 1, "version is 9");
}

#[test]
fn sizes_in_a_header_are_checked_first() {
    let bytes = Shape::PLAIN.write(&busy_script());
    let after =
        |mark: &[u8]| bytes.windows(mark.len()).position(|at| at == mark).unwrap() + mark.len();
    for (place, words) in [
        (14..18, "pages of 2139062143 bytes"),
        (after(b"header_page\0")..after(b"header_page\0") + 8, "should follow byte"),
        (after(b"sched\0")..after(b"sched\0") + 4, "2139062143 kinds of event"),
        (after(b"1 init\n")..after(b"1 init\n") + 4, "2139062143 CPUs"),
    ] {
        let mut bytes = bytes.clone();
        bytes[place].fill(0x7f);
        assert_refused(&run("timehist", file_of(&bytes).path()), 1, words);
    }
}

#[test]
fn flags_that_cannot_work_are_refused() {
    let recording = trace(&busy_script());
    let path = recording.path();
    assert_refused(&run("timehist -s -w", path), 2, "cannot be used with");
    assert_refused(&run("timehist --time 2,1", path), 2, "ends before it starts");
    assert_refused(&run("analyze --unit cron", path), 2, "no cgroups");
    assert_refused(&run("analyze --instance other", path), 1, "it has: top");
    assert_refused(&run("analyze --timeline /dev/full", path), 1, "cannot write the timeline");
    assert_refused(
        &run(&format!("analyze --timeline {}", path.display()), path),
        2,
        "is the input",
    );
}

#[test]
fn a_selection_that_matches_no_task_is_pointed_out() {
    let file = trace(
        "0    0 switch idle:0 R redis:7
         1000 0 switch redis:7 S idle:0",
    );
    for command in ["timehist", "timehist -s", "analyze", "analyze --json"] {
        let is_pointed_out = |selection| {
            let outcome = run(&format!("{command} {selection}"), file.path());
            assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
            outcome.stderr.contains("no task matches")
        };
        let selections = ["--filter redis", "-t 7", "--filter reddis", "-t 8"];
        assert_eq!(selections.map(is_pointed_out), [false, false, true, true], "{command}");
    }
}

#[test]
fn the_recording_in_the_current_folder_is_the_default_whatever_its_name_says() {
    let (folder, recording) = (TempDir::new().unwrap(), trace(&busy_script()));
    fs::copy(&recording, folder.path().join("perf.data")).unwrap();
    let rows = output_of(schedmon().arg("timehist").current_dir(&folder));
    assert!(rows.contains(" b[11] ") && rows == run("timehist", recording.path()).text());
}

fn script_with_a_loss() -> String {
    busy_script() + "1600100 1 lost 5\n1600100 1 switch b:11 S idle:0"
}

/// The files' event formats are mutated with the rest of their headers.
#[test]
#[ignore = "slow: it reads hundreds of files"]
fn no_mutation_of_a_trace_dat_makes_it_panic_hang_or_take_much_memory() {
    let options = [time_shift(), (2, b"CPU: 1\ndropped events: 4\n".into()), (7, b"0x10\0".into())];
    let seeds = Shape::all().map(|shape| shape.write_with(&script_with_a_loss(), &options));
    let [read, refused] =
        fuzz(&seeds.collect::<Vec<_>>(), 400, &[b"\0", b"\x7f", b"\x80", b"\xff"]);
    assert!(read > refused / 10 && refused > read / 20, "{read} were read and {refused} refused");
}

#[test]
#[ignore = "slow: it reads hundreds of files"]
fn no_mutation_of_text_makes_it_panic_hang_or_take_much_memory() {
    let seeds = Layout::ALL.map(|layout| layout.print(&script_with_a_loss()).into_bytes());
    let pieces: [&[u8]; _] =
        [b"9", b"0", b" ", b":", b"[", b"]", b"-", b"\n", b"=", b"us", b"(", b">"];
    let [read, refused] = fuzz(&seeds, 100, &pieces);
    assert!(read > refused, "{read} were read and {refused} refused");
}

/// Gives how many files were read, and how many refused. Some mutations repeat one of `pieces`.
/// Set `SCHEDMON_FUZZ_CASES` for a longer run. A debug build also catches overflows.
fn fuzz(seeds: &[Vec<u8>], cases: usize, pieces: &[&[u8]]) -> [usize; 2] {
    let cases = env::var("SCHEDMON_FUZZ_CASES").map_or(cases, |cases| cases.parse().unwrap());
    let commands = [
        "timehist -SwMVn --state --show-prio",
        "analyze --timeline /dev/null",
        "timehist -IS --json",
        "trace",
    ];
    let mut state = 1_u64;
    let mut random = |below: usize| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % below
    };
    let mut endings = [0; 2];
    for case in 0..cases {
        let mut bytes = seeds[random(seeds.len())].clone();
        for _ in 0..=random(if bytes[0].is_ascii_graphic() { 60 } else { 6 }) {
            // The header and the index are at the ends, and a page's header is at its start.
            let place = match random(8) {
                0 => random(120),
                1 => bytes.len().saturating_sub(random(200)),
                2 => random(bytes.len() / PAGE + 1) * PAGE + random(24),
                _ => random(bytes.len() + 1),
            };
            let place = place.min(bytes.len())..(place + (1 << random(4))).min(bytes.len());
            match random(12) {
                0 if random(4) == 0 => bytes.truncate(place.start),
                0..=5 => {
                    let piece = pieces[random(pieces.len())].iter().cycle();
                    bytes[place].iter_mut().zip(piece).for_each(|(byte, new)| *byte = *new);
                }
                6..=8 => bytes[place].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random(8)),
                _ => bytes[place].fill_with(|| random(256) as u8),
            }
        }
        let file = file_of(&bytes);
        // Past either limit it dies of a signal.
        let mut limited = Command::new("prlimit");
        limited.args(["--cpu=10", "--data=200000000", "--core=0"]).arg(binary("schedmon"));
        limited.args(commands[case % commands.len()].split(' ')).arg("--input").arg(file.path());
        let outcome = limited.output().unwrap();
        match outcome.status.code() {
            Some(code @ 0..=1) => endings[code as usize] += 1,
            _ => panic!(
                "case {case}, kept as {}: {}",
                file.keep().unwrap().1.display(),
                String::from_utf8_lossy(&outcome.stderr)
            ),
        }
    }
    endings
}
