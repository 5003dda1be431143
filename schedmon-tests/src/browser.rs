//! Headless Chromium, driven through chromedriver's WebDriver protocol.

use std::net::TcpListener;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::{Process, eventually, find_program, http};

pub struct Browser {
    /// The address of the session.
    url: String,
    _driver: Process,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";
    pub const HOME: &str = "\u{e011}";
    pub const RIGHT: &str = "\u{e014}";
    pub const END: &str = "\u{e010}";
    const SHIFT: &str = "\u{e008}";

    pub fn start() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let port = format!("--port={}", address.port());
        let driver = Process::spawn(Command::new("chromedriver").arg(port).stdout(Stdio::null()));
        eventually("chromedriver", || http().get(format!("http://{address}/status")).call().ok());
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--hide-scrollbars",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        if nix::unistd::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        let options = json!({ "binary": find_program("chromium"), "args": flags });
        let wanted =
            json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let mut browser = Self { url: format!("http://{address}"), _driver: driver };
        let session =
            browser.post("session", &json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.url = format!("{}/session/{}", browser.url, session["sessionId"].as_str().unwrap());
        browser.resize(1280, 800);
        browser
    }

    #[track_caller]
    fn post(&self, command: &str, parameters: &Value) -> Value {
        let request = http().post(format!("{}/{command}", self.url));
        let mut response = request.send(parameters.to_string()).unwrap();
        let body = response.body_mut().read_to_string().unwrap();
        assert!(response.status().is_success(), "{command} {parameters}: {body}");
        serde_json::from_str::<Value>(&body).unwrap()["value"].take()
    }

    /// A command of the DevTools protocol.
    pub fn devtools(&self, command: &str, parameters: &Value) -> Value {
        self.post("goog/cdp/execute", &json!({ "cmd": command, "params": parameters }))
    }

    pub fn open(&self, url: &str) {
        self.post("url", &json!({ "url": url }));
    }

    pub fn reload(&self) {
        self.post("refresh", &json!({}));
    }

    /// Opens an empty tab, to which the later commands go.
    pub fn new_tab(&self) {
        let tab = self.post("window/new", &json!({ "type": "tab" }));
        self.post("window", &json!({ "handle": tab["handle"] }));
    }

    pub fn resize(&self, width: u64, height: u64) {
        let screen =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", &screen);
    }

    /// `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.devtools("Emulation.setEmulatedMedia", &features);
    }

    /// The value of a JavaScript expression, once that has settled if it is a promise.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("execute/sync", &json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// The text of each visible element that the selector finds.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let texts = self.evaluate(&format!(
            "[...document.querySelectorAll({selector:?})].filter(found => found.checkVisibility())
                .map(found => found.innerText.replace(/\\s+/g, ' ').trim())"
        ));
        serde_json::from_value(texts).unwrap()
    }

    /// Waits for a visible element with `part` in its text, and gives all of that text.
    #[track_caller]
    pub fn await_text(&self, selector: &str, part: &str) -> String {
        eventually(&format!("{part:?} in `{selector}`"), || {
            self.texts(selector).into_iter().find(|text| text.contains(part))
        })
    }

    /// Presses each character as a key, wherever the focus is.
    pub fn press(&self, keys: &str) {
        for key in keys.chars() {
            self.strike(&key.to_string(), &["keyDown", "keyUp"]);
        }
    }

    pub fn with_shift(&self, act: impl FnOnce()) {
        self.strike(Self::SHIFT, &["keyDown"]);
        act();
        self.strike(Self::SHIFT, &["keyUp"]);
    }

    fn strike(&self, key: &str, motions: &[&str]) {
        let actions: Value = motions.iter().map(|it| json!({ "type": it, "value": key })).collect();
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": actions });
        self.post("actions", &json!({ "actions": [keyboard] }));
    }

    /// Drags the mouse across an element, between two shares of its width.
    pub fn drag(&self, selector: &str, from: f64, to: f64) {
        let place = eventually(selector, || {
            let place = self.evaluate(&format!(
                "(found => (found?.scrollIntoView({{ block: 'center' }}), found?.getBoundingClientRect()))
                    (document.querySelector({selector:?}))"
            ));
            (place["width"].as_f64()? > 0.0).then_some(place)
        });
        let [x, y, width, height] =
            ["x", "y", "width", "height"].map(|name| place[name].as_f64().unwrap());
        let go = |share: f64| json!({ "type": "pointerMove", "x": (x + share * width) as i64, "y": (y + height / 2.0) as i64 });
        let button = |motion| json!({ "type": motion, "button": 0 });
        let actions = [go(from), button("pointerDown"), go(to), button("pointerUp")];
        let mouse = json!({ "type": "pointer", "id": "mouse", "actions": actions });
        self.post("actions", &json!({ "actions": [mouse] }));
    }

    pub fn click(&self, selector: &str) {
        self.drag(selector, 0.5, 0.5);
    }

    /// Waits until a JavaScript expression is true.
    #[track_caller]
    pub fn await_true(&self, expression: &str) {
        eventually(expression, || (self.evaluate(expression) == true).then_some(()));
    }

    /// The errors in the console since the last call.
    pub fn errors(&self) -> Value {
        self.post("se/log", &json!({ "type": "browser" }))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({ "script": "return document.body.innerText", "args": [] });
            let answer = http().post(format!("{}/execute/sync", self.url)).send(script.to_string());
            let text = answer.and_then(|mut answer| answer.body_mut().read_to_string());
            eprintln!("the page said: {}", text.unwrap_or_default());
        }
        // Killing the driver alone would leave the browser running.
        let _ = http().delete(&self.url).call();
    }
}
