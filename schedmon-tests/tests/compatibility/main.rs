//! What the manual of the last release shows, and what that release stored, must keep working.
//!
//! These tests fail when a name goes, and not when one is added. To retire a name, put the upgrade
//! step in the changelog and take the name out here. Never regenerate the files in `0.1.0/`.

mod commands;
mod daemon;
mod stored;

use std::collections::BTreeSet;
use std::path::PathBuf;

use schedmon_tests::{STATES, checkout};
use serde_json::Value;

/// A file that release 0.1.0 wrote or accepted.
fn released(name: &str) -> PathBuf {
    checkout().join("schedmon-tests/tests/compatibility/0.1.0").join(name)
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// The paths of all fields in these objects, such as `waker.tid`. A list adds nothing to a path.
fn fields<'a>(objects: impl IntoIterator<Item = &'a Value>) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    for object in objects {
        paths.extend(object.as_array().map(fields).unwrap_or_default());
        for (key, value) in object.as_object().into_iter().flatten() {
            paths.insert(key.clone());
            paths.extend(fields([value]).iter().map(|inner| format!("{key}.{inner}")));
        }
    }
    paths
}

/// Asserts that each of the names in `expected`, which has spaces between them, is `present`.
#[track_caller]
fn assert_kept(what: &str, present: &BTreeSet<String>, expected: &str) {
    let gone: Vec<_> =
        expected.split_whitespace().filter(|name| !present.contains(*name)).collect();
    assert!(gone.is_empty(), "{what} has lost {gone:?}; it has {present:?}");
}
