//! The page must never say what is not so.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use schedmon_tests::{Browser, Cgroup, eventually, require};
use tempfile::TempDir;

use super::visit;
use crate::{ask, daemon, items, start_in};

/// The seconds of a length such as "≥ 2.1 s" or "33 ms".
fn seconds(text: &str) -> f64 {
    let words: Vec<_> = text.trim_start_matches("≥ ").split([' ', ',']).collect();
    words[0].parse::<f64>().unwrap() * if words[1] == "ms" { 1e-3 } else { 1.0 }
}

#[test]
#[ignore = "slow: it waits for a restart and for several rounds of the page"]
fn a_long_wait_is_one_row_a_restart_is_a_gap_and_a_stopped_daemon_is_noticed() {
    require!(Root, Program("chromium"), Program("chromedriver"));
    let (cgroup, folder) = (Cgroup::new("truth"), TempDir::new().unwrap());
    let flags = ["--cgroups", &cgroup.path, "--state-dir", folder.path().to_str().unwrap()];
    let place = "#workload?process=stuck&waits_state=blocked";
    let browser = Browser::start();
    let mut first = daemon(&flags);
    // A wait that begins within a poll's length of the start may count as older than the daemon.
    eventually("3 s of history", || {
        (ask(&first, "history").1["seconds"].as_f64()? > 3.0).then_some(())
    });
    let _stuck = start_in(&cgroup, "stuck", &["vfork", "600000000"]);
    visit(&browser, &first, place);
    let early = seconds(&browser.await_text("summary b", "≥"));
    eventually("the wait to grow", || {
        let rows = browser.texts("summary b");
        assert_eq!(rows.len(), 1, "{rows:?}");
        (seconds(&rows[0]) > early + 2.0).then_some(())
    });
    assert!(!browser.await_text("td[data-title='Longest wait']", "blocked").contains('≥'));

    // The page's own clock is the witness, so that a slow driver does not count.
    browser.evaluate(
        "window.marked = new Promise(resolve => new MutationObserver(() => resolve(Date.now()))
            .observe(document.querySelector('#trouble'), { childList: true })), 0",
    );
    first.process.stop();
    let stopped = browser.evaluate("Date.now()").as_f64().unwrap();
    let delay = browser.evaluate("marked").as_f64().unwrap() - stopped;
    println!("marked as old after {delay} ms");
    assert!(delay < 7000.0, "marked as old after {delay} ms, where a request times out at 15 s");
    browser.await_text("#trouble", "These numbers are old");
    first.process.signal(Signal::SIGCONT);
    browser.await_true("document.querySelector('#trouble').hidden");

    first.process.signal(Signal::SIGTERM);
    first.process.wait();
    let down = Instant::now();
    browser.await_text("#trouble", "not answering");
    std::thread::sleep(Duration::from_secs(2).saturating_sub(down.elapsed()));
    let second = daemon(&flags);
    visit(&browser, &second, place);
    browser.await_text("td[data-title='Longest wait']", "≥");
    browser.await_true("document.querySelector('#timeline .gap')?.title.includes('not running')");
    browser.await_text("#span", "recorded");
}

#[test]
#[ignore = "slow: it waits for several rounds of the page"]
fn none_dropped_and_off_read_differently_and_percentiles_stay_below_the_longest() {
    require!(Root, Program("chromium"), Program("chromedriver"));
    let parent = Cgroup::new("omissions");
    let [calm, capped] = ["calm", "capped"].map(|name| parent.child(name));
    capped.set_quota(2);
    let browser = Browser::start();
    let daemon = daemon(&["--cgroups", &parent.path, "--slow.iowait=off", "--slow.limit=1"]);
    let _napper = start_in(&calm, "napper", &["sleep", "100000", "33000"]);
    let mut quiet = start_in(&calm, "quiet", &["vfork", "2005000"]);
    let _noisy = start_in(&capped, "noisy", &["spin-threads", "4"]);
    // A poll that sends the open wait just before its end must leave room in the limit for that end.
    std::thread::sleep(std::time::Duration::from_millis(1900));
    daemon.scrape();
    assert_eq!(quiet.read_line().trim(), "done");
    eventually("its wait", || {
        items(&daemon, "waits?process=quiet&state=blocked").pop().filter(|it| it["open"] == false)
    });

    visit(&browser, &daemon, "#workload?process=quiet");
    let longest = seconds(&browser.await_text("details:has(.blocked) summary b", " s"));
    let figures = browser.await_text("figcaption:has(.blocked)", "p99");
    let p99 = seconds(figures.split_once("p99 ").unwrap().1);
    assert!((0.95 * longest..=longest).contains(&p99), "{figures}, and the longest is {longest}");
    browser.click("#waits a[href*='waits_state=throttled']");
    assert_eq!(browser.await_text("#waits .aside", "none"), "There was none.");
    browser.click("#waits a[href*='waits_state=iowait']");
    assert!(!browser.await_text("#waits .aside", "off for iowait").contains("none"));

    visit(&browser, &daemon, "#workload?process=noisy");
    browser.await_text("#waits .aside", "dropped");

    visit(&browser, &daemon, "#workload?process=napper");
    let figures = browser.await_text("figcaption:has(.sleeping)", "median");
    let median = seconds(figures.split_once("median ").unwrap().1);
    assert!((median / 0.033 - 1.0).abs() < 0.05, "{figures}");

    drop(quiet);
    visit(&browser, &daemon, "#workload?process=quiet");
    browser.await_text("article .badge", "ended");
    browser.await_text("summary", "blocked");
}
