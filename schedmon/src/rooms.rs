//! Tests that imports run down the list of rooms in `lib.rs`.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// The Rust files at or below `path`.
fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => {
            path.extension().filter(|&end| end == "rs").map(|_| path.into()).into_iter().collect()
        }
    }
}

fn captures<'a>(pattern: &Regex, text: &'a str) -> Vec<&'a str> {
    pattern.captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

#[test]
fn no_room_imports_from_one_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let rooms = captures(&Regex::new(r"//! - `(\w+)`").unwrap(), include_str!("lib.rs"));
    let import = Regex::new(r"\bcrate::(\w+)").unwrap();
    let (mut imports, mut faults) = (0, Vec::new());
    for path in sources(&root) {
        let file = path.strip_prefix(&root).unwrap();
        let room = file.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main", "rooms"].contains(&room) {
            continue;
        }
        let level = rooms.iter().position(|&listed| listed == room);
        let above = &rooms[..level.unwrap_or_else(|| panic!("list {room} in lib.rs"))];
        // A path that climbs to the crate's root is the same as one that starts there.
        let depth = file.iter().count() - usize::from(file.ends_with("mod.rs"));
        let text = fs::read_to_string(&path).unwrap().replace(&"super::".repeat(depth), "crate::");
        for target in captures(&import, &text) {
            imports += 1;
            if above.contains(&target) {
                faults.push(format!("{} imports {target}", file.display()));
            }
        }
        if text.contains("use crate::{") {
            faults.push(format!("{} must import each room on its own line", file.display()));
        }
    }
    assert!(imports > 100, "only {imports} imports were found");
    assert!(faults.is_empty(), "{faults:#?}");
}
