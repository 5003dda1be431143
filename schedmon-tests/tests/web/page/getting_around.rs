//! Addresses, pages of rows, and what must stay as the reader left it.

use schedmon_tests::{Browser, Cgroup, require};
use serde_json::json;

use super::{await_refresh, fits, visit};
use crate::{daemon, start_in};

#[test]
#[ignore = "slow: it waits for several rounds of the page"]
fn the_reader_keeps_their_place_on_a_desktop_and_on_a_phone() {
    require!(Root, Program("chromium"), Program("chromedriver"));
    let parent = Cgroup::new("around");
    let [pool, capped] = ["pool", "capped"].map(|name| parent.child(name));
    capped.set_quota(2);
    let daemon = daemon(&["--cgroups", &parent.path]);
    let nap = ["sleep", "100000", "200000"];
    let _pool: Vec<_> = (10..70).map(|n| start_in(&pool, &format!("w{n}"), &nap)).collect();
    let _spinner = start_in(&capped, "spinner", &["spin"]);
    let browser = Browser::start();

    visit(&browser, &daemon, &format!("#workload?cgroup={}", pool.path));
    browser.await_text("#choice h2", "workloads have these labels");
    browser.await_text("#choice li", "w42");
    visit(&browser, &daemon, "#workload?process=w42&foo=1&sort=nonsense");
    browser.await_text("#finding", "");
    visit(&browser, &daemon, "#?window=nonsense");
    browser.click("#trouble a");
    browser.await_text("#span", "Live");
    browser.errors();
    visit(&browser, &daemon, "#?window=1h&sort=name&search=w");
    browser.await_text("#windows [aria-current=true]", "1h");

    // The next page starts at its top, and Escape comes back to it.
    browser.click("#workloads .pager a");
    browser.await_text("#workloads .pager", "26–50");
    let top = "document.querySelector('#workloads').getBoundingClientRect().top";
    browser.await_true(&format!("{top} >= 0 && {top} < 200"));
    browser.click("#workloads tbody tr:last-child a");
    let name = browser.await_text("h1", "w");
    browser.press(Browser::ESCAPE);
    browser.await_text("#workloads .pager", "26–50");
    browser.await_true(&format!("document.activeElement.text == {name:?}"));
    browser.await_true("document.activeElement.getBoundingClientRect().bottom < innerHeight");

    // The page updates around a selected word, an open wait and the focus.
    visit(&browser, &daemon, "");
    browser.await_text(".findings article.throttled", "spinner");
    browser.click("#waits summary");
    browser.await_text("#waits details[open]", "was throttled");
    let kept = "[document.querySelector('details[open]').dataset.key,
        document.activeElement.parentElement.dataset.key, String(getSelection())]";
    browser.evaluate(
        "(text => getSelection().setBaseAndExtent(text, 0, text, 9))
            (document.querySelector('.findings article.throttled p').firstChild)",
    );
    let before = (browser.evaluate(kept), browser.texts("#workloads h2"));
    assert_eq!((&before.0[1], &before.0[2]), (&before.0[0], &json!("Throttled")));
    await_refresh(&browser);
    assert_eq!(browser.evaluate(kept), before.0);
    assert_ne!(browser.texts("#workloads h2"), before.1);

    browser.resize(360, 700);
    let hidden = "#workloads tbody tr:first-child td.wide";
    assert_eq!(browser.texts(hidden), [""; 0]);
    browser.click("#workloads .opener button");
    browser.await_text(&format!("{hidden}[data-title='Longest wait']"), "ms");
    assert_eq!(browser.texts(hidden).len(), 6);
    let small = "[...document.querySelectorAll('button, .button, input, nav a, .pager a, summary')]
        .filter(control => control.checkVisibility() && control.offsetHeight < 44)
        .map(control => control.outerHTML)";
    assert_eq!(browser.evaluate(small), json!([]));
    assert!(fits(&browser));
    assert_eq!(browser.errors(), json!([]));
}
