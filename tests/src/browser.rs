//! A real headless Chromium, driven over WebDriver as a user would: by real clicks and keys.
//!
//! Elements are named by a CSS selector, optionally followed by ` | ` and text that the element must contain. Every
//! helper waits for its element. The browser can resolve no name, so it reaches only the test's own loopback ports,
//! and it ends with the rig.

use std::{path::PathBuf, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use outrigger_protocol::control::CreateLoginUrlRequest;
use reqwest::Method;
use serde_json::{Value, json};

use crate::rig::{DEADLINE, Rig, Running, Scratch, eventually, within};

/// WebDriver's codes for keys.
pub mod key {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";
}

const FLAGS: &[&str] = &[
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,860",
    // Parts of the browser's own window that each cost a process.
    "--disable-features=InitialWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess",
    "--disable-software-rasterizer",
    // Spinners would otherwise be drawn in software, 60 times a second.
    "--force-prefers-reduced-motion",
];

/// Defines `all(target)`: the visible elements that a target names.
const ALL: &str = "const all = (target) => {
    const [selector, text = ''] = target.split(' | ');
    return [...document.querySelectorAll(selector)]
        .filter((it) => it.checkVisibility() && it.textContent.includes(text));
};";

pub struct Browser {
    http: reqwest::Client,
    /// The WebDriver session's URL.
    session: String,
    /// The UI's origin.
    pub site: String,
    scratch: Arc<Scratch>,
    _driver: Running,
}

impl Rig {
    pub async fn login_url(&self) -> String {
        let made = self
            .gateway_service()
            .create_login_url(CreateLoginUrlRequest {})
            .await;
        made.expect("`serve` makes login URLs").into_inner().url
    }

    /// A browser that is signed in and shows the first page. The UI keeps its port through restarts from now on.
    pub async fn browser(&self) -> Browser {
        let url = self.login_url().await;
        let site = url.split_once("/login").expect("a login URL").0;
        self.configure(&format!(
            "gateway.web = {:?}",
            site.trim_start_matches("http://")
        ));
        let browser = Browser::start(&self.scratch, site).await;
        browser.visit(&url).await;
        browser.sees("textarea").await;
        browser
    }
}

impl Browser {
    async fn start(scratch: &Arc<Scratch>, site: &str) -> Self {
        let mut command = scratch.command("chromedriver");
        command.arg("--port=0");
        let driver = scratch.spawn(command);
        let port = eventually("chromedriver listens", || async {
            assert!(
                driver.status().is_none(),
                "install chromium and chromium-driver: {}",
                driver.stderr()
            );
            driver
                .stdout()
                .split_once("successfully on port ")?
                .1
                .split_once('.')?
                .0
                .parse::<u16>()
                .ok()
        })
        .await;
        let mut flags = FLAGS.to_vec();
        // Chromium refuses to run as root with its sandbox on.
        flags.extend(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        let capabilities = json!({
            "goog:chromeOptions": {"args": flags, "prefs": {"download.default_directory": scratch.path("downloads")}},
            "goog:loggingPrefs": {"browser": "WARNING"},
            "timeouts": {"script": DEADLINE.as_millis() as u64},
        });
        let http = reqwest::Client::builder()
            .no_proxy()
            .build()
            .expect("an HTTP client");
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self {
            http,
            session,
            site: site.into(),
            scratch: scratch.clone(),
            _driver: driver,
        };
        let started = browser
            .post("", json!({"capabilities": {"alwaysMatch": capabilities}}))
            .await;
        browser.session += &format!("/{}", started["sessionId"].as_str().expect("a session id"));
        browser
    }

    /// Loads a URL, or a path of the UI.
    pub async fn visit(&self, url: &str) {
        let site = if url.starts_with('/') { &self.site } else { "" };
        self.post("/url", json!({"url": format!("{site}{url}")}))
            .await;
    }

    pub async fn reload(&self) {
        self.post("/refresh", json!({})).await;
    }

    pub async fn back(&self) {
        self.post("/back", json!({})).await;
    }

    pub async fn path(&self) -> String {
        string(
            self.run("return location.pathname + location.search", json!([]))
                .await,
        )
    }

    /// Opens a tab and turns to it. Gives its handle.
    pub async fn new_tab(&self, url: &str) -> String {
        let handle =
            string(self.post("/window/new", json!({"type": "tab"})).await["handle"].take());
        self.turn_to(&handle).await;
        self.visit(url).await;
        handle
    }

    pub async fn turn_to(&self, handle: &str) {
        self.post("/window", json!({"handle": handle})).await;
    }

    /// Runs a function body in the page, and awaits what it returns. It may call `all(target)`.
    pub async fn run(&self, script: &str, arguments: Value) -> Value {
        self.post(
            "/execute/sync",
            json!({"script": format!("{ALL}\n{script}"), "args": arguments}),
        )
        .await
    }

    /// The text of each visible element that the target names, now.
    pub async fn texts(&self, target: &str) -> Vec<String> {
        let texts = self
            .run(
                "return all(arguments[0]).map((it) => it.value || it.textContent)",
                json!([target]),
            )
            .await;
        serde_json::from_value(texts).expect("a list of strings")
    }

    /// Waits for an element, and gives its text or value.
    pub async fn sees(&self, target: &str) -> String {
        self.wait(&format!("the page shows {target}"), || async {
            self.texts(target).await.into_iter().next()
        })
        .await
    }

    pub async fn sees_no(&self, target: &str) {
        self.wait(&format!("{target} is gone"), || async {
            self.texts(target).await.is_empty().then_some(())
        })
        .await;
    }

    /// Clicks an element, once it can be clicked.
    pub async fn click(&self, target: &str) {
        self.on(target, "click", json!({})).await;
    }

    /// Types into a field. For a file input, `text` is a path.
    pub async fn type_in(&self, target: &str, text: &str) {
        self.on(target, "value", json!({"text": text})).await;
    }

    /// Replaces a field's text at one go, as pasting would.
    pub async fn fill(&self, target: &str, text: &str) {
        self.click(target).await;
        self.run("document.activeElement.select()", json!([])).await;
        self.devtools("Input.insertText", json!({"text": text}))
            .await;
    }

    /// Presses keys, wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.post("/actions", json!({"actions": [keyboard]})).await;
    }

    pub async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": command, "params": parameters}),
        )
        .await
    }

    /// Sets the page's size, and the system's theme: `light` or `dark`.
    pub async fn emulate(&self, (width, height): (u32, u32), theme: &str) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size)
            .await;
        let features = json!([{"name": "prefers-color-scheme", "value": theme}]);
        self.devtools("Emulation.setEmulatedMedia", json!({"features": features}))
            .await;
    }

    /// The page as a PNG.
    pub async fn screenshot(&self) -> Vec<u8> {
        let encoded = self
            .call(Method::GET, "/screenshot", Value::Null)
            .await
            .expect("a screenshot");
        BASE64_STANDARD.decode(string(encoded)).expect("base64")
    }

    /// Waits for a download, and gives its text.
    pub async fn downloaded(&self, name: &str) -> String {
        let file: PathBuf = self.scratch.path("downloads").join(name);
        self.wait(&format!("{name} is saved"), || async {
            std::fs::read_to_string(&file)
                .ok()
                .filter(|it| !it.is_empty())
        })
        .await
    }

    /// The console's warnings and errors since the last call.
    pub async fn console(&self) -> Vec<String> {
        let log = self.post("/se/log", json!({"type": "browser"})).await;
        log.as_array()
            .expect("a log")
            .iter()
            .map(|entry| string(entry["message"].clone()))
            .collect()
    }

    pub async fn assert_quiet_console(&self) {
        assert_eq!(self.console().await, [""; 0]);
    }

    /// The element may be replaced or covered between finding it and using it, so both are repeated.
    async fn on(&self, target: &str, verb: &str, body: Value) {
        const FIND: &str = "return all(arguments[0])[0] ?? document.querySelector(arguments[0].split(' | ')[0] + '[hidden]')";
        self.wait(&format!("{target} takes a {verb}"), || async {
            let found = self.run(FIND, json!([target])).await;
            let element = found.as_object()?.values().next()?.as_str()?;
            self.call(
                Method::POST,
                &format!("/element/{element}/{verb}"),
                body.clone(),
            )
            .await
            .ok()
        })
        .await;
    }

    /// Like [`eventually`], and a failure shows the page and its console.
    async fn wait<T, F: Future<Output = Option<T>>>(
        &self,
        what: &str,
        check: impl FnMut() -> F,
    ) -> T {
        // Just ahead of the rig's own deadline, whose panic would show neither.
        if let Ok(value) = tokio::time::timeout(DEADLINE * 9 / 10, eventually(what, check)).await {
            return value;
        }
        let page = string(
            self.run(
                "return document.body.innerText.replace(/\\s+/g, ' ').slice(-3000)",
                json!([]),
            )
            .await,
        );
        panic!(
            "gave up waiting until {what}\n--- the page\n{page}\n--- its console\n{:#?}",
            self.console().await
        )
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        self.call(Method::POST, path, body)
            .await
            .unwrap_or_else(|error| panic!("WebDriver {path} failed: {error}"))
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> Result<Value, String> {
        let request = self.http.request(method, format!("{}{path}", self.session));
        let request = if body.is_null() {
            request
        } else {
            request.json(&body)
        };
        let response = within("chromedriver answers", request.send())
            .await
            .expect("chromedriver is running");
        let succeeded = response.status().is_success();
        let value = response.json::<Value>().await.expect("JSON")["value"].take();
        if succeeded {
            Ok(value)
        } else {
            Err(value["message"].to_string())
        }
    }
}

fn string(value: Value) -> String {
    serde_json::from_value(value).expect("a string")
}
