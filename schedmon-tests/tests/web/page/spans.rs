//! "What was that spike?", asked after its workloads have gone.

use std::thread::sleep;
use std::time::Duration;

use schedmon_tests::{Browser, Cgroup, Daemon, Schedstat, eventually, pin_to, require};
use serde_json::json;

use super::{await_refresh, cell, follow, open, visit};
use crate::{ask, daemon, start_in};

const CHART: &str = "#timeline .u-over";

/// The daemon's time, once it has recorded a few more steps.
fn after_some_steps(daemon: &Daemon) -> String {
    let recorded = || ask(daemon, "history").1["seconds"].as_f64().unwrap();
    let before = recorded();
    eventually("8 s of history", || {
        sleep(Duration::from_millis(200));
        (recorded() >= before + 8.0).then_some(())
    });
    ask(daemon, "status").1["now"].as_str().unwrap().into()
}

/// Where a time lies on a young daemon's chart, which shows its last minute.
fn place_of(browser: &Browser, time: &str) -> f64 {
    browser.evaluate(&format!("1 - (Date.now() - Date.parse({time:?})) / 60000")).as_f64().unwrap()
}

fn choice(browser: &Browser, name: &str) -> String {
    let value = browser
        .evaluate(&format!("new URLSearchParams(location.hash.split('?')[1]).get({name:?})"));
    value.as_str().unwrap_or_default().into()
}

#[test]
#[ignore = "slow: it needs the machine for 35 s"]
fn a_spike_is_selected_explained_compared_and_shared() {
    require!(Root, Program("chromium"), Program("chromedriver"));
    let parent = Cgroup::new("spike");
    let [light, heavy] = ["light", "heavy"].map(|name| parent.child(name));
    parent.set_weight(800);
    heavy.set_weight(1000);
    let browser = Browser::start();
    let daemon = daemon(&["--cgroups", &parent.path]);
    let victim = start_in(&light, "victim", &["duty", "20000", "20000"]);
    pin_to(victim.pid(), 1);
    let start = after_some_steps(&daemon);
    let hog = start_in(&heavy, "hog", &["spin"]);
    pin_to(hog.pid(), 1);
    let end = after_some_steps(&daemon);
    hog.stop();
    let hog_seconds = Schedstat::of(hog.pid()).running;
    drop((hog, victim));

    // Every row covers the same time, though the hog lived for only a part of it.
    visit(&browser, &daemon, "");
    browser.await_text("#workloads .badge", "ended");
    browser.press("p");
    browser.await_text("#span", "Selected");
    await_refresh(&browser);
    let span = format!("from={}&to={}", choice(&browser, "from"), choice(&browser, "to"));
    let seconds = ask(&daemon, &format!("groups?{span}")).1["seconds"].as_f64().unwrap();
    let cpus: f64 = cell(&browser, "hog", "CPUs").parse().unwrap();
    assert!((cpus - hog_seconds / seconds).abs() < 0.03, "{cpus}, {hog_seconds} in {seconds} s");

    // A pause is a selection, so another order has the same numbers.
    let numbers = || (browser.texts("#span"), cell(&browser, "victim", "Waiting"));
    let paused = numbers();
    browser.click("th a[href*='sort=name']");
    browser.await_text("th[aria-sort]", "Workload");
    assert_eq!(numbers(), paused);
    browser.click("#pause");
    browser.await_text("#span", "Live");

    browser.drag(CHART, place_of(&browser, &start) + 0.05, place_of(&browser, &end) - 0.01);
    browser.await_text("#span", "Selected");
    browser.await_text(".findings article.contended", "behind hog");
    browser.await_text("#waits summary", "behind hog");
    assert!(!browser.texts(".band.selection").is_empty() && !browser.texts(".mark").is_empty());

    // The keyboard takes the first step as the baseline.
    browser.evaluate(&format!("document.querySelector({CHART:?}).focus()"));
    browser.press(&format!("{}b", Browser::HOME));
    let change = browser.await_text("#changes li", "victim");
    assert!(change.contains("hog"), "{change}");

    let (link, shown) = (browser.evaluate("location.hash"), browser.texts("#span, .findings"));
    browser.new_tab();
    visit(&browser, &daemon, link.as_str().unwrap());
    browser.await_text("#changes li", "victim");
    assert_eq!(browser.texts("#span, .findings"), shown);

    follow(&browser, ".findings article.contended h2 a");
    browser.await_text("#finding", "behind hog");
    browser.await_text("figcaption", "preempted");
    browser.evaluate(&format!("document.querySelector({CHART:?}).focus()"));
    browser.press(Browser::HOME);
    browser.press(Browser::ENTER);
    eventually("a time before the hog", || {
        (!browser.await_text("#finding", "").contains(&heavy.path)).then_some(())
    });
    browser.press(Browser::HOME);
    browser.with_shift(|| browser.press(Browser::END));
    browser.press(Browser::ENTER);
    browser.await_text("#finding", "behind hog");
    browser.await_text("article .badge", "ended");
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "slow: it waits for the daemon's steps"]
fn a_span_can_be_typed_and_one_with_no_record_says_so() {
    require!(Root, Program("chromium"), Program("chromedriver"));
    let daemon = daemon(&[]);
    let browser = open(&daemon);
    browser.press("t");
    browser.evaluate(
        "document.querySelectorAll('#times input')
            .forEach((field, at) => field.value = `2020-03-07T03:1${at}:00`)",
    );
    browser.click("#times button");
    browser.await_text("#span", "Mar 7 2020 03:10:00");
    browser.await_text("#span", "nothing recorded");
    assert_eq!(browser.texts(".findings"), ["The daemon has no record of this span."]);
    browser.await_text("#waits .aside", "Nothing was recorded");
    browser.press(Browser::ESCAPE);
    browser.await_text("#span", "Live");
    assert_eq!(browser.errors(), json!([]));
}
