//! A wait's chain, on a pipe whose reader is throttled.

use std::fs;
use std::process::{Command, Stdio};

use schedmon_tests::{Cgroup, Process, eventually, require};
use serde_json::json;
use tempfile::TempDir;

use super::{follow, open};
use crate::daemon;

#[test]
#[ignore = "slow: it waits for a finding and a recording"]
fn a_wait_opens_as_lanes_with_an_arrow_and_a_root_and_its_recording_is_saved() {
    require!(Root, Program("chromium"), Program("chromedriver"));
    let parent = Cgroup::new("lanes");
    let [free, capped] = ["free", "capped"].map(|name| parent.child(name));
    capped.set_quota(2);
    let daemon = daemon(&["--cgroups", &parent.path]);
    let mut writer = Process::spawn(Command::new("yes").stdout(Stdio::piped()));
    let pipe = writer.child.stdout.take().unwrap();
    let reader = Process::spawn(Command::new("sha512sum").stdin(pipe));
    free.add(writer.pid());
    capped.add(reader.pid());

    let browser = open(&daemon);
    browser.await_text(".findings article.chain", "yes");
    follow(&browser, ".findings article.chain h2 a");
    browser
        .await_text("#finding", &format!("for sha512sum in {}, which was throttled", capped.path));
    browser.await_text(".remedy", "The cause is in sha512sum");
    browser.await_text("summary", "root: sha512sum, throttled");
    eventually("a wait with its recording", || {
        browser.evaluate(
            "document.querySelectorAll('details').forEach(wait =>
                wait.open = wait.textContent.includes('root: sha512sum, throttled'))",
        );
        browser.texts("details button").pop()
    });
    let wait = "details:has(button)";
    let lanes = browser.texts(&format!("{wait} .lanes li"));
    assert!(lanes[0].starts_with(&format!("yes {} sleeping · pipe", writer.pid())), "{lanes:?}");
    browser.await_text(&format!("{wait} li.root"), &format!("root {} throttled", reader.pid()));

    // The arrow goes from the root's lane to the end of the waiter's sleep.
    let [sleep, root, arrow] = ["li i", ".root i", ".arrow"].map(|part| {
        let found = format!("document.querySelector('{wait} .lanes {part}')");
        let place = browser.evaluate(&format!("{found}.getBoundingClientRect()"));
        move |edge: &str| place[edge].as_f64().unwrap()
    });
    assert!((arrow("left")..arrow("right")).contains(&sleep("right")));
    assert!((arrow("top") - sleep("bottom")).abs() < 2.0);
    assert!((root("top")..root("bottom")).contains(&arrow("bottom")));

    let folder = TempDir::new().unwrap();
    let saving = json!({ "behavior": "allow", "downloadPath": folder.path() });
    browser.devtools("Browser.setDownloadBehavior", &saving);
    browser.click(&format!("{wait} button"));
    let saved = eventually("the download", || {
        let path = fs::read_dir(&folder).unwrap().next()?.ok()?.path();
        let name = path.file_name()?.to_str()?;
        (name.starts_with("schedmon") && !name.ends_with("download"))
            .then(|| fs::read(&path).ok())?
    });
    assert!(saved.windows(9).any(|bytes| bytes == b"sha512sum"));
    assert_eq!(browser.errors(), json!([]));
}
