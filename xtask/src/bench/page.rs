//! What the page and its history cost with 10,000 threads in 500 groups.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use schedmon_tests::{Browser, Daemon, http};
use serde_json::{Value, json};

use super::median;
use super::per_switch::cpu_time;
use super::scale::Crowd;

const TOKEN: &str = "for-the-benchmark";
const WATCH: Duration = Duration::from_secs(24);

/// Settles, with the milliseconds since the navigation began, once the table has been painted.
const USABLE: &str = "window.usable = new Promise(resolve => new MutationObserver(() => {
    if (document.querySelector('tbody tr'))
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
}).observe(document, { childList: true, subtree: true }))";

pub fn run() -> Result<()> {
    let token = tempfile::NamedTempFile::new()?;
    fs::write(&token, TOKEN)?;
    let token = format!("--web.token-file={}", token.path().display());
    let _crowd = Crowd::start(10_000, 500);
    let daemon = Daemon::start(&[&token, "--max-groups=600"]);
    let forgetful = Daemon::start(&[&token, "--max-groups=600", "--web.disable-history"]);
    let started = Instant::now();
    let browser = Browser::start();
    browser.devtools("Page.addScriptToEvaluateOnNewDocument", &json!({ "source": USABLE }));
    println!("10000 threads in 500 groups");

    for (view, place) in
        [("the machine", "#?window=15m"), ("a workload", "#workload?process=crowd")]
    {
        let mut loads = Vec::new();
        for _ in 0..3 {
            browser.open("about:blank");
            // Each load has to wait for a poll of its own.
            thread::sleep(Duration::from_secs(2));
            browser.open(&format!("{}/?token={TOKEN}{place}", daemon.url));
            loads.push(browser.evaluate("usable").as_f64().context("no time")?);
        }
        let (start, used) = (Instant::now(), cpu_time(daemon.process.pid())?);
        // The other daemon answers as much, so that the two differ only in their history.
        while start.elapsed() < WATCH {
            ask(&forgetful, "groups?limit=25")?;
            thread::sleep(Duration::from_secs(3));
        }
        let share = (cpu_time(daemon.process.pid())? - used) / start.elapsed().as_secs_f64();
        let slowest = loads.iter().copied().fold(0.0, f64::max);
        println!(
            "  {view}: usable in {:.0} ms (at worst {slowest:.0}); while it is open the daemon takes {:.2} % of a CPU",
            median(loads),
            share * 100.0
        );
    }
    let counted = ask(&daemon, "status")?["history"]["bytes"].as_f64().context("no history")?;
    println!(
        "  history after {} s: {:.1} MB of steps, and {:.1} MB more resident than without",
        started.elapsed().as_secs(),
        counted / 1e6,
        (daemon.resident() as f64 - forgetful.resident() as f64) / 1e6
    );
    Ok(())
}

fn ask(daemon: &Daemon, route: &str) -> Result<Value> {
    let request = http().get(format!("{}/api/v1/{route}", daemon.url));
    let mut response = request.header("Authorization", format!("Bearer {TOKEN}")).call()?;
    Ok(serde_json::from_str(&response.body_mut().read_to_string()?)?)
}
