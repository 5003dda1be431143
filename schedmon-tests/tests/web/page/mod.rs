//! The page in Chromium, used by keyboard as a newcomer would.

mod chain;
mod getting_around;
mod spans;
mod truth;

use schedmon_tests::{Browser, Cgroup, Daemon, eventually, pin_to, require};

use crate::{TOKEN, daemon, items, start_in};

const MARKUP: &str = "<img src=x>";

/// Opens a place of the page, such as `#?window=5m`.
fn visit(browser: &Browser, daemon: &Daemon, place: &str) {
    browser.open("about:blank");
    browser.open(&format!("{}/?token={TOKEN}{place}", daemon.url));
}

/// Waits until the page has asked for new numbers, and has shown them.
fn await_refresh(browser: &Browser) {
    let rounds = "performance.getEntriesByType('resource').filter(load => load.name.includes('/v1/groups')).length";
    browser.evaluate("performance.clearResourceTimings()");
    browser.await_true(&format!("{rounds} >= 2"));
}

/// The number in a column of a workload's row.
fn cell(browser: &Browser, name: &str, column: &str) -> String {
    let selector = format!("#workloads tr[data-key*='\"{name}\"'] td[data-title='{column}']");
    browser.await_text(&selector, "")
}

fn open(daemon: &Daemon) -> Browser {
    let browser = Browser::start();
    visit(&browser, daemon, "");
    browser.await_text(".pager", "workload");
    browser
}

/// Presses Tab until the focus is on `selector`, and then Enter.
fn follow(browser: &Browser, selector: &str) {
    eventually(selector, || {
        browser.press(Browser::TAB);
        (browser.evaluate(&format!("document.activeElement.matches({selector:?})")) == true)
            .then_some(())
    });
    browser.press(Browser::ENTER);
}

/// The first percentage in a sentence.
fn percent(sentence: &str) -> f64 {
    sentence.split_once(" %").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap()
}

fn fits(browser: &Browser) -> bool {
    let within = "[...document.querySelectorAll('header > *, section, table, canvas, .pager')]
        .every(part => part.getBoundingClientRect().right <= innerWidth)";
    browser.evaluate(within) == true
}

#[test]
#[ignore = "slow: it needs the machine for 12 s"]
fn the_throttled_and_the_contended_workload_are_found_and_explained() {
    require!(Root, Program("chromium"), Program("chromedriver"));
    let parent = Cgroup::new("page");
    let [limited, light, heavy, idle] =
        ["limited", "light", "heavy", "idle"].map(|name| parent.child(name));
    limited.set_quota(2);
    // Whatever else runs on the machine, the quota and the hog are what hold these two back.
    parent.set_weight(800);
    limited.set_weight(1000);
    heavy.set_weight(1000);
    let daemon = daemon(&["--cgroups", &parent.path]);
    let _sleepers = start_in(&idle, "sleepers", &["threads", "200", "1", "600000000"]);
    let spinners = [(&limited, "capped", 0), (&light, "victim", 1), (&heavy, "hog", 1)].map(
        |(cgroup, name, cpu)| {
            let spinner = start_in(cgroup, name, &["spin"]);
            pin_to(spinner.pid(), cpu);
            spinner
        },
    );
    let browser = open(&daemon);
    assert_eq!(browser.evaluate("location.search"), "", "the token leaves the address bar");
    browser.await_text(".findings article.throttled", "capped");
    browser.await_text(".findings article.contended", "behind hog");
    let row = browser.await_text("#workloads tbody tr", "victim");
    assert!(row.ends_with(&format!("hog {}", heavy.path)), "{row}");
    browser.await_text("#workloads tbody tr:last-child", "sleepers");

    follow(&browser, "th a[href*='sort=threads']");
    browser.await_text("#workloads tbody tr:first-child", "sleepers");
    browser.press("/capp");
    browser.await_text(".pager", "1 workload");
    follow(&browser, "#workloads td a");
    let finding = browser.await_text("#finding", "of the time awake by its limit of");
    assert!((60.0..=100.0).contains(&percent(&finding)), "{finding}");
    browser.await_text("#quota", "CPU limit 0.02");
    browser.await_text("#quota", "at least");
    browser.await_text("figcaption", "throttled");
    browser.await_text("tbody tr", &format!("capped {}", spinners[0].pid()));
    browser.await_text("summary", "throttled");

    // Every view has a URL, so going back finds the filter and the order as they were.
    browser.evaluate("history.back()");
    browser.await_text("th[aria-sort]", "Threads");
    browser.await_text(".pager", "1 workload");
    browser.await_text("#headroom", "CPUs of headroom");
    browser.await_text("#headroom .legend:last-child", "hog");
    browser.open(&format!("{}/#workload?cgroup={}&process=victim", daemon.url, light.path));
    let finding = browser.await_text("#finding", &format!("behind hog in {}", heavy.path));
    assert!(finding.starts_with("Waited for a CPU") && percent(&finding) > 80.0, "{finding}");
    let painted = "[...document.querySelectorAll('#timeline canvas')].map(canvas => canvas.getContext('2d')
        .getImageData(0, 0, canvas.width, canvas.height).data.some((red, at, all) => at % 4 == 0 && red > all[at + 2] + 100))";
    eventually("orange in both plots", || {
        (browser.evaluate(painted) == serde_json::json!([true, true])).then_some(())
    });

    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let [light, dark] = ["light", "dark"].map(|scheme| {
        browser.prefer(scheme);
        background()
    });
    assert_ne!(light, dark);
    browser.resize(360, 700);
    eventually("the workload to fit", || fits(&browser).then_some(()));
    browser.press(Browser::ESCAPE);
    browser.await_text("th[aria-sort]", "Threads");
    browser.await_text(".pager", "1 workload");
    eventually("the machine to fit", || fits(&browser).then_some(()));

    let foreign = "performance.getEntriesByType('resource').filter(load => !load.name.startsWith(origin)).length";
    assert_eq!(browser.evaluate(foreign), 0);
    assert_eq!(browser.errors(), serde_json::json!([]));
    drop(daemon);
    browser.await_text("#trouble", "The daemon is not answering");
}

#[test]
#[ignore = "slow: it starts a browser"]
fn every_finding_can_be_reached_in_the_daemon_s_order() {
    require!(Root, Program("chromium"), Program("chromedriver"));
    let cgroup = Cgroup::new("cards");
    cgroup.set_quota(2);
    let daemon = daemon(&["--cgroups", &cgroup.path, "--max-groups", "4"]);
    let browser = open(&daemon);
    browser.await_text(".findings article.fine", "No workload has waited much");
    let _spinners = ["a", "b", "c", "d", "e"].map(|name| start_in(&cgroup, name, &["spin"]));
    browser.await_text(".more", "more finding");
    assert_eq!(browser.texts(".findings article").len(), 3);
    follow(&browser, ".more a");
    let last = browser.await_text(".findings article.overflow:last-child", "(other)");
    assert!(last.contains("Raise --max-groups") && !last.contains("CPU limit"), "{last}");
    follow(&browser, ".more a.overflow");
    browser.await_text("#workloads .pager", "1 workload");
    assert_eq!(browser.texts(".findings article").len(), 1);
    assert_eq!(browser.errors(), serde_json::json!([]));
}

#[test]
#[ignore = "slow: it starts a browser"]
fn a_name_that_is_markup_stays_text_and_a_slow_wait_shows_its_stack() {
    require!(Root, Program("chromium"), Program("chromedriver"));
    let parent = Cgroup::new("markup");
    let cgroup = parent.child("<img src=y> &?#\"");
    let daemon = daemon(&["--cgroups", &parent.path, "--web.disable-history"]);
    let _blocked = start_in(&cgroup, MARKUP, &["vfork", "400000"]);
    eventually("the slow wait", || items(&daemon, "waits?state=blocked").pop());

    // Without the token there is only the form, and the address survives it.
    let browser = Browser::start();
    browser.open(&format!("{}/#?search=img", daemon.url));
    browser.await_text("h1", "needs its token");
    eventually("the focus", || {
        (browser.evaluate("document.activeElement.name") == "token").then_some(())
    });
    browser.press(&format!("{TOKEN}{}", Browser::ENTER));
    browser.await_text("#workloads td", &format!("{MARKUP} {}", cgroup.path));
    assert_eq!(browser.evaluate("document.querySelector('#search').value"), "img");
    browser.await_text(".aside", "keeps no history");
    assert_eq!(browser.evaluate("document.images.length"), 0);

    follow(&browser, "#workloads td:first-child a[href*='process=%3Cimg']");
    assert_eq!(browser.await_text("h1", "img"), MARKUP);
    browser.await_text("summary", &format!("blocked · child {MARKUP}"));
    browser.await_text("#reasons td", "a child process");
    follow(&browser, "summary:has(.blocked)");
    browser.await_text(".stacks li", "clone");
    assert_eq!(browser.evaluate("document.images.length"), 0);
}
