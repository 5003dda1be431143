//! How soon the page's views are drawn with a day of 500 groups, and what an open page costs.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use schedmon_tests::{Browser, Daemon, output_of, schedmon};
use serde_json::json;
use tempfile::TempDir;

use super::median;
use super::per_switch::cpu_time;

const TOKEN: &str = "for-the-benchmark";
const WATCH: Duration = Duration::from_mins(1);

/// `painted(selector)` settles, with the milliseconds since the navigation began, once that shows.
const PAINTED: &str =
    "const painted = selector => new Promise(resolve => new MutationObserver(() => {
        if (document.querySelector(selector))
            requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
    }).observe(document, { childList: true, subtree: true }));
    window.times = Promise.all([painted('tbody tr'), painted('#waits .actions')])";

pub fn run() -> Result<()> {
    let folder = TempDir::new()?;
    let (token, state) = (folder.path().join("token"), folder.path().join("state"));
    fs::write(&token, TOKEN)?;
    output_of(schedmon().args(["generate-history", "--groups", "500"]).arg(&state));
    let daemon = Daemon::start_with(
        schedmon().arg("--web.token-file").arg(token).arg("--state-dir").arg(state),
    );
    let browser = Browser::start();
    browser.devtools("Page.addScriptToEvaluateOnNewDocument", &json!({ "source": PAINTED }));

    let time = |view: &str, place: &str| {
        let (mut first, mut whole) = (Vec::new(), Vec::new());
        for _ in 0..5 {
            browser.open("about:blank");
            browser.open(&format!("{}/?token={TOKEN}{place}", daemon.url));
            let times = browser.evaluate("times");
            first.push(times[0].as_f64().context("no time")?);
            whole.push(times[1].as_f64().context("no time")?);
            // The next load must not queue behind this one's last requests.
            thread::sleep(Duration::from_secs(1));
        }
        println!(
            "{view}: drawn in {:.0} ms, with its waits in {:.0}",
            median(first),
            median(whole)
        );
        anyhow::Ok(())
    };
    time("the machine, live", "")?;
    time("the machine, a day", "#?window=24h&search=team")?;
    let workload = browser.evaluate("document.querySelector('#workloads td a').hash");

    let (start, used) = (Instant::now(), cpu_time(daemon.process.pid())?);
    thread::sleep(WATCH);
    let share = (cpu_time(daemon.process.pid())? - used) / start.elapsed().as_secs_f64();
    println!("  while that is open, the daemon takes {:.1} % of a CPU", share * 100.0);

    time("a workload, a day", workload.as_str().context("no link")?)
}
