//! The options of a trace.dat, and the parts that a reader may skip.

use crate::text::Layout;
use crate::writer::{EPOCH, Shape, busy_script, file_of};
use crate::{Outcome, run};

const SCRIPT: &str = "
    0    0 switch idle:0 R a:1
    0    1 switch idle:0 R b:2
    1000 0 switch a:1 S c:3
    9000 1 switch b:2 S idle:0";
const SHAPES: [Shape; 2] =
    [Shape::PLAIN, Shape { version: 7, compression: "zstd", ..Shape::PLAIN }];

fn read(line: &str, shape: Shape, options: &[(usize, Vec<u8>)]) -> Outcome {
    run(line, file_of(&shape.write_with(SCRIPT, options)).path())
}

fn text(option: usize, text: &str) -> (usize, Vec<u8>) {
    (option, format!("{text}\0").into())
}

/// A guest's corrections: CPU 0 is 5 ns behind, and CPU 1 drifts by 2 ns a millisecond.
pub fn time_shift() -> (usize, Vec<u8>) {
    let words = |words: &[u64]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
    let [one, two] = [1_u32, 2].map(|count| count.to_le_bytes().to_vec());
    let drift = words(&[EPOCH, EPOCH + 10_000_000, 0, 20, 1, 1]);
    (12, [words(&[77]), one.clone(), two.clone(), one, words(&[0, 5, 1]), two, drift].concat())
}

#[test]
fn the_options_of_the_clock_give_the_times_that_trace_cmd_shows() {
    let halve = [&1_u32.to_le_bytes()[..], &1_u32.to_le_bytes(), &[0; 8]].concat();
    for (option, expected) in [
        (text(1, "0x10"), [EPOCH + 1_016_000, EPOCH + 9_016_000]),
        (text(1, "0xffffffffffffffff"), [EPOCH + 999_000, EPOCH + 8_999_000]),
        (text(7, "-7"), [EPOCH + 999_993, EPOCH + 8_999_993]),
        ((14, halve), [EPOCH / 2 + 500_000, EPOCH / 2 + 4_500_000]),
        (time_shift(), [EPOCH + 1_000_005, EPOCH + 9_000_018]),
    ] {
        for shape in SHAPES {
            let rows =
                read("timehist --json -t 1,2", shape, std::slice::from_ref(&option)).json("switch");
            let times: Vec<_> = rows.iter().map(|row| row["time_ns"].as_u64().unwrap()).collect();
            assert_eq!(times, expected, "option {} of {shape:?}", option.0);
        }
    }
}

#[test]
fn any_option_that_is_empty_unknown_or_of_a_fork_is_skipped() {
    let mut options: Vec<_> = (1..40).map(|option| (option, Vec::new())).collect();
    // One fork of trace-cmd keeps tgids under the id of the count of CPUs.
    options.extend([text(8, "1 1\n2 1\n"), text(12, "cut"), text(3, "cut"), text(0xfff0, "new")]);
    for shape in SHAPES {
        assert_eq!(
            read("timehist -S", shape, &options).text(),
            read("timehist -S", shape, &[]).text()
        );
    }
}

#[test]
fn an_option_replaces_the_count_of_cpus() {
    let mut bytes = Shape::PLAIN.write_with(SCRIPT, &[(8, 2_u32.to_le_bytes().into())]);
    let expected = run("timehist -S", file_of(&bytes).path());
    let count = bytes.windows(7).position(|label| label == b"options").unwrap() - 4;
    bytes[count] = 1;
    assert_eq!(run("timehist -S", file_of(&bytes).path()).text(), expected.text());
}

#[test]
fn a_blank_entry_of_an_empty_cpu_hides_no_later_one() {
    let mut bytes = Shape::PLAIN.write("0 1 switch idle:0 R b:2\n5 1 switch b:2 S idle:0");
    let table = bytes.windows(10).position(|label| label == b"flyrecord\0").unwrap() + 10;
    bytes[table..table + 16].fill(0);
    let outcome = run("timehist --json", file_of(&bytes).path());
    assert_eq!((&outcome.json("switch")[1]["cpu"], &*outcome.stderr), (&1.into(), ""));
}

#[test]
fn a_buffer_that_refused_events_hides_its_cpu_from_its_last_one_on() {
    let statistics = [text(2, "CPU: 0\nentries: 2\noverrun: 0\ndropped events: 40\n")];
    for shape in SHAPES {
        let cpu = read("analyze --json", shape, &statistics).json("cpu").remove(0);
        assert_eq!((&cpu["lost_events"], &cpu["unseen_ns"]), (&40.into(), &8_000_000.into()));
        let of_another = [text(2, "\nBuffer: other\n\n"), statistics[0].clone()];
        assert_eq!(read("analyze --json", shape, &of_another).json("cpu")[0]["unseen_ns"], 0);
    }
}

#[test]
fn a_latency_tracer_s_text_is_read() {
    let mut bytes = Shape::PLAIN.write(&busy_script());
    let expected = run("timehist", file_of(&bytes).path());
    bytes.truncate(bytes.windows(10).position(|label| label == b"flyrecord\0").unwrap());
    bytes.extend([b"latency  \0", Layout::Tracefs.print(&busy_script()).as_bytes()].concat());
    assert_eq!(run("timehist", file_of(&bytes).path()).text(), expected.text());
}
