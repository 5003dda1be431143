//! Signing in with a browser, beside another server on the same host that must learn nothing.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use schedmon_tests::{Browser, require};
use serde_json::json;

use crate::{TOKEN, daemon};

/// Serves an empty page on loopback. Gives its address, and the head of each request that it gets.
fn other_server() -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (heads, received) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let heads = heads.clone();
            // A browser also opens connections on which it sends nothing.
            thread::spawn(move || {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let _ = heads.send(head.join("\n").to_lowercase());
                let _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n<html><h1>elsewhere</h1>");
            });
        }
    });
    (url, received)
}

fn await_signed_in(browser: &Browser) {
    browser.await_text(".pager", "workload");
    assert_eq!(browser.evaluate("location.search"), "");
}

fn type_token(browser: &Browser, text: &str) {
    browser.await_text("h1", "needs its token");
    browser.press(&format!("{text}{}", Browser::ENTER));
}

#[test]
fn every_way_to_sign_in_works_and_no_credential_reaches_another_origin() {
    require!(Root, Program("chromium"), Program("chromedriver"));
    let daemon = daemon(&[]);
    let (elsewhere, heads) = other_server();
    let browser = Browser::start();
    let printed = format!("{}/?token={TOKEN}", daemon.url);
    let assert_nothing_leaks = || {
        browser.evaluate(&format!("location.assign({elsewhere:?})"));
        browser.await_text("h1", "elsewhere");
        let visible = "[document.cookie, document.referrer, name, localStorage.length]";
        assert_eq!(browser.evaluate(visible), json!(["", "", "", 0]));
        let heads = heads.try_iter().collect::<Vec<_>>().join("\n");
        assert!(heads.contains("get / http"), "{heads}");
        for leak in ["cookie", "authorization", "token", &TOKEN[..10], daemon.address()] {
            assert!(!heads.contains(leak), "{heads}");
        }
        let back_list = browser.devtools("Page.getNavigationHistory", &json!({}));
        for entry in back_list["entries"].as_array().unwrap() {
            assert!(!entry["url"].as_str().unwrap().contains("token"), "{entry}");
        }
    };

    browser.open(&printed);
    await_signed_in(&browser);
    browser.reload();
    await_signed_in(&browser);
    assert_nothing_leaks();

    // A second tab is signed in, even through a link with the token of an earlier start.
    browser.new_tab();
    browser.open(&format!("{}/?token=outdated", daemon.url));
    await_signed_in(&browser);

    browser.evaluate("document.querySelector('#sign-out').click()");
    type_token(&browser, "wröng");
    browser.await_text("#wrong-token", "not this daemon's token");
    assert_eq!(browser.evaluate("localStorage.length"), 0);
    type_token(&browser, &format!(" {TOKEN} "));
    await_signed_in(&browser);

    browser.evaluate("document.querySelector('#sign-out').click()");
    type_token(&browser, &printed);
    await_signed_in(&browser);
    browser.reload();
    await_signed_in(&browser);
    assert_nothing_leaks();
    assert_eq!(browser.devtools("Storage.getCookies", &json!({}))["cookies"], json!([]));
}
