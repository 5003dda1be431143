//! `analyze --timeline`.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::run;
use crate::writer::{busy_script, trace};

fn nanos(micros: &Value) -> u64 {
    (micros.as_f64().unwrap() * 1000.0).round() as u64
}

#[test]
fn it_has_a_track_per_cpu_and_per_thread_and_arrows_between_them() {
    let (recording, file) = (trace(&busy_script()), NamedTempFile::new().unwrap());
    let line = format!("analyze --json --timeline {}", file.path().display());
    let analysis = run(&line, recording.path());
    let timeline: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let events = timeline["traceEvents"].as_array().unwrap();

    let names = events.iter().filter(|event| event["name"] == "thread_name");
    let names: BTreeMap<_, _> = names
        .map(|event| (event["tid"].as_u64(), event["args"]["name"].as_str().unwrap()))
        .collect();
    assert_eq!(names.values().copied().collect::<Vec<_>>(), ["a", "b", "c", "CPU 0", "CPU 1"]);
    let track = |event: &Value| names[&event["tid"].as_u64()];
    let slices = |name: &'static str| {
        let slices =
            events.iter().filter(|event| event["ph"] == "X" && event["flow_out"].is_null());
        slices.filter(move |event| track(event) == name)
    };

    // A thread's states follow each other with no gap, and add up to what the report says.
    let mut end = 1000;
    for slice in slices("b") {
        assert_eq!(nanos(&slice["ts"]), end, "{slice}");
        end += nanos(&slice["dur"]);
    }
    let total = |track, name: &str| -> u64 {
        slices(track).filter(|slice| slice["name"] == name).map(|slice| nanos(&slice["dur"])).sum()
    };
    let b = analysis.json("task").into_iter().find(|task| task["task"]["name"] == "b").unwrap();
    for (state, stat) in b["states"].as_object().unwrap() {
        assert_eq!(stat["total_ns"], total("b", state), "{state}");
    }
    assert_eq!((total("CPU 1", "b[11]"), total("CPU 0", "b[11]")), (224_000, 0));

    let arrows: Vec<_> = (events.iter().filter(|event| event["flow_out"] == true))
        .map(|from| {
            let ends = |to: &&Value| to["flow_in"] == true && to["bind_id"] == from["bind_id"];
            let to = events.iter().find(ends).unwrap();
            assert_eq!(to["name"], "running");
            (track(from), nanos(&from["ts"]) / 1000, track(to), nanos(&to["ts"]) / 1000)
        })
        .collect();
    let first = [("a", 3, "c", 8), ("a", 13, "b", 34), ("CPU 0", 200_000, "a", 200_010)];
    assert_eq!((&arrows[..3], arrows.len()), (&first[..], 30));
}
