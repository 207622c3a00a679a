//! A strict, scripted model provider on loopback that speaks all three APIs, and both search APIs.
//!
//! It keeps no conversation state: [`script`] makes a prompt, and the Nth reply after that prompt is the Nth [`Step`].
//! So retries, restarts, compactions and many sessions need no set-up. Past the script's end it says "done". A history
//! that a real provider would refuse gets a 400, and is listed in [`ScriptedModel::violations`].

mod facts;
mod history;
mod play;
mod rules;
mod script;
mod search;
mod server;
pub mod tour;
mod wire;

use std::{
    collections::{BTreeSet, HashMap},
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::HeaderMap;
use parking_lot::Mutex;
pub use script::{Dialect, Ending, Fault, Step, script};
use tokio::sync::{oneshot, watch};

/// How long a test waits for a request before failing. Generous, because tests share a loaded machine.
const PATIENCE: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Anthropic,
    Responses,
    Chat,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Anthropic, Self::Responses, Self::Chat];

    /// The value of `api` in the Gateway's configuration.
    pub fn word(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::Responses => "openai-responses",
            Self::Chat => "openai-chat",
        }
    }
}

/// One request, as it arrived.
#[derive(Clone, Debug)]
pub struct Request {
    pub api: Api,
    /// The client's end of the connection.
    pub peer: SocketAddr,
    pub headers: HeaderMap,
    /// Empty after [`ScriptedModel::forget_bodies`].
    pub body: Bytes,
    /// Whether it asks for a summary, and so extends no other request.
    pub compaction: bool,
    /// The index of the step that answers it.
    pub step: usize,
    /// When the headers arrived, by [`now_micros`].
    pub began: u64,
    /// When the body had arrived.
    pub arrived: u64,
    /// When the reply's last bytes were handed to the socket. `None` until then, and for a reply that failed.
    pub answered: Option<u64>,
}

impl Request {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).expect("the request is JSON")
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("the request is UTF-8")
    }

    /// The body without the notes of facts, which differ between machines, and without the signatures
    /// and ids that the model derives from a history that holds them.
    pub fn without_facts(&self) -> String {
        let mut body = self.json();
        facts::remove(&mut body);
        body.to_string()
    }

    /// Whether this repeats every byte of an earlier request, up to the brackets that close its history.
    pub fn extends(&self, earlier: &Self) -> bool {
        earlier
            .body
            .strip_suffix(history::CLOSE)
            .is_some_and(|open| self.body.starts_with(open))
    }
}

/// Unix time in microseconds: the clock of [`Request`] and of [`Step::tokens`].
pub fn now_micros() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_micros() as u64
}

#[derive(Default)]
struct Settings {
    key: Option<String>,
    context_window: Option<usize>,
    forget_bodies: bool,
    /// The base64 of an image that is refused.
    refused_image: Option<String>,
    /// The window that it reports as Ollama would.
    ollama_window: Option<u64>,
    /// Played when a conversation holds no script.
    default_script: Option<Arc<script::Script>>,
}

#[derive(Default)]
struct Shared {
    settings: Mutex<Settings>,
    histories: history::Cache,
    requests: watch::Sender<Vec<Request>>,
    violations: Mutex<Vec<String>>,
    searches: Mutex<Vec<String>>,
    /// How often each step of each script has been asked for.
    attempts: Mutex<HashMap<(blake3::Hash, usize), usize>>,
    open_gates: watch::Sender<BTreeSet<String>>,
    /// The gate of each reply that has reached one.
    reached_gates: watch::Sender<Vec<String>>,
    streaming: watch::Sender<usize>,
}

/// The server. It has a thread of its own, so a test may block, and it stops when dropped.
pub struct ScriptedModel {
    address: SocketAddr,
    shared: Arc<Shared>,
    _stop: oneshot::Sender<()>,
}

impl ScriptedModel {
    pub async fn start() -> Self {
        Self::start_on(0).await.expect("a loopback port is free")
    }

    pub async fn start_on(port: u16) -> std::io::Result<Self> {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        // A thousand workers may connect at once.
        let listener = socket.listen(4096)?.into_std()?;
        let address = listener.local_addr()?;
        let shared = Arc::<Shared>::default();
        let (stop, stopped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let serving = server::serve(listener, shared.clone(), stopped);
        std::thread::spawn(move || {
            runtime
                .block_on(serving)
                .expect("the scripted model serves")
        });
        Ok(Self {
            address,
            shared,
            _stop: stop,
        })
    }

    /// The `base_url` of a `[models.NAME]` table, for any of the three APIs.
    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// The `base_url` of the `[search]` table, for either API.
    pub fn search_url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Answers 401 to any other key, quoting it as some providers do.
    pub fn require_key(&self, key: &str) {
        self.shared.settings.lock().key = Some(key.into());
    }

    /// Refuses longer prompts as overflows. A token is four bytes of the request.
    pub fn set_context_window(&self, tokens: usize) {
        self.shared.settings.lock().context_window = Some(tokens);
    }

    /// Refuses any request that holds this image.
    pub fn refuse_image(&self, file: &[u8]) {
        self.shared.settings.lock().refused_image = Some(BASE64_STANDARD.encode(file));
    }

    /// Answers as an Ollama that has loaded the model `scripted` with this window.
    pub fn play_ollama(&self, window: u64) {
        self.shared.settings.lock().ollama_window = Some(window);
    }

    /// Stops keeping request bodies and headers, which add up over thousands of steps.
    pub fn forget_bodies(&self) {
        self.shared.settings.lock().forget_bodies = true;
    }

    /// Plays these steps in conversations that hold no script.
    pub fn set_default_script(&self, steps: impl IntoIterator<Item = Step>) {
        self.shared.settings.lock().default_script =
            script::Script::find(&script(steps)).map(|(found, _)| found);
    }

    /// Every model request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.borrow().clone()
    }

    pub fn request_count(&self) -> usize {
        self.shared.requests.borrow().len()
    }

    /// Every search query so far.
    pub fn searches(&self) -> Vec<String> {
        self.shared.searches.lock().clone()
    }

    /// Why requests were refused as invalid. A correct Gateway leaves it empty.
    pub fn violations(&self) -> Vec<String> {
        self.shared.violations.lock().clone()
    }

    /// Lets replies through this gate, now and later.
    pub fn open_gate(&self, name: &str) {
        self.shared
            .open_gates
            .send_modify(|open| open.extend([name.into()]));
    }

    /// Waits until a reply has reached this gate.
    pub async fn reached(&self, gate: &str) {
        self.reached_times(gate, 1).await;
    }

    pub async fn reached_times(&self, gate: &str, times: usize) {
        let enough =
            |reached: &Vec<String>| reached.iter().filter(|name| *name == gate).count() >= times;
        wait(
            &self.shared.reached_gates,
            &format!("reply {times} at the gate {gate:?}"),
            enough,
        )
        .await;
    }

    pub async fn wait_for_requests(&self, count: usize) {
        wait(
            &self.shared.requests,
            &format!("request {count}"),
            |requests| requests.len() >= count,
        )
        .await;
    }

    /// Waits until every reply has ended or been hung up on.
    pub async fn wait_until_quiet(&self) {
        wait(&self.shared.streaming, "every reply to end", |&streaming| {
            streaming == 0
        })
        .await;
    }
}

async fn wait<T>(value: &watch::Sender<T>, what: &str, ready: impl FnMut(&T) -> bool) {
    let in_time = tokio::time::timeout(PATIENCE, value.subscribe().wait_for(ready))
        .await
        .is_ok();
    assert!(in_time, "the scripted model gave up waiting for {what}");
}
