//! Drives headless Chromium over its DevTools pipe. It ends when the pipe closes.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::eventually;

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    /// Exceptions, and what the page's security policy blocked.
    pub errors: Vec<String>,
    _profile: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let profile = TempDir::new().unwrap();
        // No name resolves, so it can reach nothing but addresses that a test gives it.
        let start = r#"exec chromium --headless --no-sandbox --disable-gpu --disable-dev-shm-usage --no-proxy-server \
            --disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --window-size=1280,900 \
            --user-data-dir="$0" --remote-debugging-pipe 3<&0 4>&1 >/dev/null 2>&1"#;
        let mut command = Command::new("sh");
        command.args(["-c", start]).arg(profile.path()).env("TMPDIR", profile.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser =
            Self { child, replies, session: None, calls: 0, errors: Vec::new(), _profile: profile };
        let target =
            browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session =
            Some(
                browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))
                    ["sessionId"]
                    .take(),
            );
        for method in ["Runtime.enable", "Log.enable"] {
            browser.call(method, json!({}));
        }
        browser.call("Page.navigate", json!({"url": url}));
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        for session in self.session.iter() {
            request["sessionId"] = session.clone();
        }
        write!(self.child.stdin.as_ref().unwrap(), "{request}\0").expect("chromium on PATH");
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            let mut message: Value =
                serde_json::from_slice(bytes.strip_suffix(&[0]).expect("chromium on PATH"))
                    .unwrap();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{message}");
                return message["result"].take();
            }
            if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.errors.push(message.to_string());
            }
        }
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    /// Waits until the page's text has all of these, and returns it.
    #[track_caller]
    pub fn sees(&mut self, expected: &[&str]) -> String {
        eventually(&format!("the page to show {expected:?}"), || {
            let text = self.evaluate("document.body?.innerText").as_str()?.to_owned();
            assert!(
                self.errors.is_empty() && !text.contains("No news"),
                "{text} {:?}",
                self.errors
            );
            expected.iter().all(|part| text.contains(part)).then_some(text)
        })
    }

    pub fn press(&mut self, key: &str) {
        let (code, text) = if key == "Enter" { (13, "\r") } else { (9, "") };
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text}),
            );
        }
    }

    /// Presses Tab until the element with this text or name has the focus.
    #[track_caller]
    pub fn tab_to(&mut self, label: &str) {
        for _ in 0..40 {
            if self.evaluate("document.activeElement.name || document.activeElement.innerText")
                == label
            {
                return;
            }
            self.press("Tab");
        }
        panic!("the keyboard cannot reach {label}");
    }

    pub fn write(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    /// Switches to a colour scheme. If `SHARDMILL_SCREENSHOTS` names a folder, it saves a picture
    /// there.
    pub fn look(&mut self, name: &str, scheme: &str) {
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        if let Ok(folder) = std::env::var("SHARDMILL_SCREENSHOTS") {
            let picture =
                self.call("Page.captureScreenshot", json!({"captureBeyondViewport": true}));
            let bytes =
                bson::Binary::from_base64(picture["data"].as_str().unwrap(), None).unwrap().bytes;
            std::fs::write(format!("{folder}/{name}-{scheme}.png"), bytes).unwrap();
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Waiting closes the pipe.
        self.child.wait().ok();
    }
}
