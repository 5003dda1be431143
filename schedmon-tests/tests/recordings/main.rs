//! `timehist`, `analyze` and `why --input`, on our recordings and on other tools'.

mod bad_input;
mod by_hand;
mod live;
mod options;
mod ours;
mod partial;
mod text;
mod timeline;
mod versus_perf;
mod versus_trace_cmd;
mod why;
mod writer;

use std::path::Path;

use schedmon_tests::schedmon;
use serde_json::Value;

/// How a run of schedmon ended.
struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

/// Runs a command line, split at its spaces, on a recording.
fn run(line: &str, recording: &Path) -> Outcome {
    let output = schedmon().args(line.split(' ')).arg("--input").arg(recording).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    Outcome { code: output.status.code(), stdout, stderr }
}

impl Outcome {
    #[track_caller]
    fn text(&self) -> &str {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        &self.stdout
    }

    #[track_caller]
    fn json(&self, kind: &str) -> Vec<Value> {
        json_lines(self.text(), kind)
    }
}

/// The JSON lines of one type.
fn json_lines(text: &str, kind: &str) -> Vec<Value> {
    let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line["type"] == kind).collect()
}

/// Text with single spaces, and no empty lines.
fn squeezed(text: &str) -> Vec<String> {
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.filter(|line| !line.is_empty()).collect()
}
