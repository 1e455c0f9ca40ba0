//! Drives Chromium through its DevTools protocol, over a pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

pub(crate) struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
}

impl Browser {
    pub(crate) fn open(profile: &Path, url: &str) -> Self {
        let mut process = Command::new("sh")
            .args(["-c", r#"[ "$(id -u)" = 0 ] && set -- --no-sandbox "$@"; exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1"#, "sh"])
            .args(["--headless", "--disable-gpu", "--no-first-run", "--remote-debugging-pipe", "--window-size=1200,800"])
            .args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"])
            .arg(format!("--user-data-dir={}", profile.display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut browser = Self {
            replies: BufReader::new(process.stdout.take().unwrap()),
            process,
            session: Value::Null,
        };
        let target = browser.call("Target.createTarget", json!({"url": url}))["targetId"].take();
        browser.session = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"].take();
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": params});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.process.stdin.as_mut().unwrap(), "{request}\0").unwrap();
        loop {
            let mut message = Vec::new();
            assert!(
                self.replies.read_until(0, &mut message).unwrap() > 0,
                "chromium is installed and runs"
            );
            let mut reply: Value = serde_json::from_slice(&message[..message.len() - 1]).unwrap();
            if reply["id"] == 1 {
                return reply["result"].take();
            }
        }
    }

    pub(crate) fn evaluate(&mut self, script: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true}))["result"]["value"].take()
    }

    /// Waits until the page has nothing under way, and the script gives true.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, script: &str) {
        let started = Instant::now();
        while self.evaluate(&format!(
            "document.readyState == 'complete' && document.body.ariaBusy != 'true' && ({script})"
        )) != true
        {
            assert!(
                started.elapsed() < Duration::from_secs(60),
                "{script} is not so in: {}",
                self.evaluate("document.body.innerText")
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    pub(crate) fn wait_for_text(&mut self, text: &str) {
        self.wait_for(&format!("document.body.innerText.includes({})", json!(text)));
    }

    /// Replaces a field's text, and leaves it with Escape.
    pub(crate) fn fill(&mut self, field: &str, text: &str) {
        self.type_into(field, text);
        self.press("Escape");
    }

    pub(crate) fn type_into(&mut self, field: &str, text: &str) {
        self.evaluate(&format!(
            "document.querySelector('{field}').focus(); document.activeElement.select()"
        ));
        self.call("Input.insertText", json!({"text": text}));
    }

    pub(crate) fn press(&mut self, key: &str) {
        let (modifiers, key) = match key.split_once(' ') {
            Some(("Ctrl", key)) => (2, key),
            Some(("Shift", key)) => (8, key),
            _ => (0, key),
        };
        self.call(
            "Input.dispatchKeyEvent",
            json!({"type": "rawKeyDown", "key": key, "modifiers": modifiers}),
        );
    }

    /// Clicks the middle of an element with the mouse. The second click of a pair has the `count` 2.
    pub(crate) fn click(&mut self, selector: &str, count: u8) {
        self.click_at(selector, [0.5, 0.5], count);
    }

    /// Clicks at these shares of an element's width and height.
    pub(crate) fn click_at(&mut self, selector: &str, [x, y]: [f64; 2], count: u8) {
        let place = self.evaluate(&format!(
            "{{ const it = document.querySelector('{selector}'); it.scrollIntoView({{block: 'center'}});
            const box = it.getBoundingClientRect(); [box.x + box.width * {x}, box.y + box.height * {y}].map(Math.round) }}"
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": count});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    pub(crate) fn reload(&mut self) {
        self.evaluate("window.isOld = true; location.reload()");
        self.wait_for("!window.isOld");
    }

    /// Narrows the window to a phone's, and checks that the page fits it.
    #[track_caller]
    pub(crate) fn use_phone(&mut self) {
        let screen = json!({"width": 390, "height": 700, "deviceScaleFactor": 1, "mobile": true});
        self.call("Emulation.setDeviceMetricsOverride", screen);
        self.call("Emulation.setTouchEmulationEnabled", json!({"enabled": true}));
        self.reload();
        assert_eq!(self.evaluate("document.documentElement.scrollWidth"), 390);
    }

    /// Whether an element lies wholly within the window.
    pub(crate) fn is_in_sight(&mut self, selector: &str) -> bool {
        self.evaluate(&format!(
            "{{ const box = document.querySelector('{selector}').getBoundingClientRect();
            box.height > 0 && box.top >= 0 && box.left >= 0 && box.bottom <= innerHeight && box.right <= innerWidth }}"
        )) == true
    }

    /// Saves a picture of the page under `target/tmp`, to look at.
    pub(crate) fn screenshot(&mut self, name: &str) {
        self.wait_for("[...document.images].every((image) => image.complete)");
        let png = BASE64_STANDARD
            .decode(self.call("Page.captureScreenshot", json!({}))["data"].as_str().unwrap())
            .unwrap();
        std::fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.png")), png)
            .unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
