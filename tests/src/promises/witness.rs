//! A client that remembers what it was told. Its calls go on through Gateway restarts, as a careful user's would.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
};

use outrigger_protocol::{
    control::{
        CreateSessionRequest, DestroyEnvironmentRequest, Environment, Event, MoveRequest,
        SendRequest, SendResponse, Session, event,
    },
    ids::random_bytes,
};
use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::{Code, Response, Status};

use super::{
    Apply, Deletion, Exit, Greed, Publish, RoundTrip,
    evidence::Checkout,
    marks::{COMMIT, Ledger},
    rework::Spares,
    traces::Collector,
    watcher::{Log, Watcher},
};
use crate::{
    model::Step,
    rig::{DEADLINE, FORGE_TOKEN, MODEL_KEY, Project, Rig, eventually, until, within},
};

pub struct Witness<'a> {
    pub rig: &'a Rig,
    pub(super) ledger: Ledger,
    pub(super) sessions: Mutex<HashMap<String, Known>>,
    pub(super) checkouts: Mutex<BTreeMap<PathBuf, Checkout>>,
    pub(super) secrets: Mutex<BTreeMap<String, &'static str>>,
    pub(super) spares: Mutex<Spares>,
    pub(super) own_files: Mutex<Vec<String>>,
    pub(super) applies: Mutex<Vec<Apply>>,
    pub(super) publishes: Mutex<Vec<Publish>>,
    pub(super) round_trips: Mutex<Vec<RoundTrip>>,
    pub(super) deletions: Mutex<Vec<Deletion>>,
    pub(super) greeds: Mutex<Vec<Greed>>,
    pub(super) collector: Option<Collector>,
}

#[derive(Default)]
pub(super) struct Known {
    pub watcher: Option<Watcher>,
    pub acknowledged: BTreeMap<u64, String>,
    pub exits: Vec<Exit>,
    pub may_lose_work: bool,
    pub may_need_force: bool,
}

/// Makes a call again and again until a Gateway answers it.
pub async fn persist<T, F>(what: &str, call: impl Fn() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    let unanswered = |status: &Status| {
        status.code() == Code::Unavailable || std::error::Error::source(status).is_some()
    };
    let answer = || async {
        Some(call().await.map(Response::into_inner))
            .filter(|out| !out.as_ref().is_err_and(unanswered))
    };
    eventually(&format!("{what} is answered"), answer).await
}

impl<'a> Witness<'a> {
    /// Make it before `serve`: it lets local commands run unasked, shows its ledger to the profile `sandbox`, and has
    /// traces sent to it.
    pub fn new(rig: &'a Rig) -> Self {
        let witness = Self {
            collector: Some(Collector::start(rig)),
            ..Self::late(rig)
        };
        rig.configure(&format!(
            "gateway.local_exec = 'allow'\n{}",
            witness.ledger.mount("sandbox")
        ));
        rig.lookout.post();
        witness
    }

    /// A witness that changes no setting, and so can come in at any point of a test.
    pub fn late(rig: &'a Rig) -> Self {
        let planted = [
            (MODEL_KEY, "the model key"),
            (FORGE_TOKEN, "the forge token"),
            ("PRIVATE KEY", "an SSH key"),
        ];
        Self {
            rig,
            ledger: Ledger::new(rig),
            sessions: Mutex::default(),
            checkouts: Mutex::default(),
            secrets: Mutex::new(planted.map(|(secret, kind)| (secret.into(), kind)).into()),
            spares: Mutex::default(),
            own_files: Mutex::default(),
            applies: Mutex::default(),
            publishes: Mutex::default(),
            round_trips: Mutex::default(),
            deletions: Mutex::default(),
            greeds: Mutex::default(),
            collector: None,
        }
    }

    /// Adds another `sandbox` profile that sees the ledger.
    pub fn add_sandbox(&self, profile: &str) {
        self.rig.configure(&format!(
            "profiles.{profile}.provider = 'sandbox'\n{}",
            self.ledger.mount(profile)
        ));
    }

    /// A step that changes the workspace, and is counted each time that it runs. Each needs a tag of its own.
    pub fn mark(&self, tag: &str) -> Step {
        self.mark_then(tag, "true")
    }

    /// A mark that is followed by a shell command, in the same call.
    pub fn mark_then(&self, tag: &str, command: &str) -> Step {
        Step::exec(self.ledger.command(tag, command))
    }

    /// A mark that commits.
    pub fn commit(&self, tag: &str) -> Step {
        self.mark_then(tag, &format!("git add -A && {COMMIT} -qm {tag}"))
    }

    /// A mark that keeps running until [`Witness::release`].
    pub fn hold(&self, tag: &str) -> Step {
        self.mark_then(
            tag,
            &format!(
                "until [ -e {} ]; do sleep 0.05; done",
                self.ledger.gate(tag).display()
            ),
        )
    }

    pub fn release(&self, tag: &str) {
        self.rig.scratch.write(&self.ledger.gate(tag), "");
    }

    /// Whether this mark has begun.
    pub fn has_run(&self, tag: &str) -> bool {
        self.ledger.read().iter().any(|mark| mark.tag == tag)
    }

    /// Waits until it has.
    pub async fn running(&self, tag: &str) {
        until(&format!("the call {tag} runs"), || self.has_run(tag)).await;
    }

    /// All that Gateways have exported as traces so far.
    pub fn traces(&self) -> String {
        self.collector
            .as_ref()
            .map(Collector::text)
            .unwrap_or_default()
    }

    /// Says that the test leaves this session where no orderly move can work, such as on a box that does not answer.
    pub fn may_need_force(&self, session: &str) {
        self.may_lose_work(session);
        self.know(session, |known| known.may_need_force = true);
    }

    /// Says that the test takes a box from this session. Work since its last checkpoint may then go, if it is told so.
    pub fn may_lose_work(&self, session: &str) {
        self.know(session, |known| known.may_lose_work = true);
    }

    /// Notes how the project's checkout must stay. `create` does it; do it again after `apply` or an edit of your own.
    pub fn checkout(&self, project: &Project) {
        self.checkouts
            .lock()
            .insert(project.path.clone(), project.checkout());
    }

    /// Follows a session that was made in another way.
    pub fn watch(&self, session: &str) {
        self.watch_from(session, String::new());
    }

    /// Creates a session and watches it. A repeat changes nothing.
    pub async fn create(&self, name: &str, project: &Project, placement: &str, prompt: &str) {
        self.checkouts
            .lock()
            .entry(project.path.clone())
            .or_insert_with(|| project.checkout());
        let request = CreateSessionRequest {
            name: name.into(),
            dir: project.dir().into(),
            placement: placement.into(),
            prompt: prompt.into(),
            idempotency_key: name.into(),
            ..Default::default()
        };
        let created = persist("CreateSession", || async {
            self.rig.sessions().create_session(request.clone()).await
        });
        let cursor = self.acknowledge(name, prompt, created.await).cursor;
        self.watch_from(name, cursor);
    }

    /// Stores a message, and gives its number.
    pub async fn send(&self, session: &str, text: &str) -> u64 {
        self.send_keyed(session, text, &hex::encode(random_bytes::<8>()))
            .await
    }

    pub async fn send_keyed(&self, session: &str, text: &str, key: &str) -> u64 {
        let answer = self.try_send(session, text, key).await;
        self.acknowledge(session, text, answer).message
    }

    pub async fn move_to(&self, session: &str, to: &str) -> Result<Session, Status> {
        self.request_move(session, to, false).await
    }

    /// `move --force`, which may lose work.
    pub async fn force_to(&self, session: &str, to: &str) -> Result<Session, Status> {
        self.may_lose_work(session);
        self.request_move(session, to, true).await
    }

    /// `env destroy`.
    pub async fn destroy(&self, environment: &str) -> Result<Environment, Status> {
        let request = DestroyEnvironmentRequest {
            environment: environment.into(),
            force: false,
        };
        persist("DestroyEnvironment", || async {
            self.rig
                .environments()
                .destroy_environment(request.clone())
                .await
        })
        .await
    }

    /// The session as its watcher last saw it.
    pub async fn view(&self, session: &str) -> Session {
        self.until(session, "the watcher has seen the session", |_| true)
            .await
    }

    /// Waits, without polling, until the session's watcher sees it so.
    pub async fn until(
        &self,
        session: &str,
        what: &str,
        holds: impl Fn(&Session) -> bool,
    ) -> Session {
        let mut log = self.log(session);
        let seen = log.wait_for(|log| log.view.as_ref().is_some_and(&holds));
        let seen = tokio::time::timeout(DEADLINE, seen)
            .await
            .ok()
            .and_then(|log| log.ok()?.view.clone());
        seen.unwrap_or_else(|| panic!("gave up waiting until {what}: {:?}", log.borrow().view))
    }

    /// Waits until the watcher has been given a line of progress that holds this text.
    pub async fn sees_progress(&self, session: &str, text: &str) {
        let says = |event: &Event| matches!(&event.event, Some(event::Event::Progress(it)) if it.detail.contains(text));
        let mut log = self.log(session);
        within(
            &format!("the watcher is told {text:?}"),
            log.wait_for(|log| log.events.iter().any(says)),
        )
        .await
        .ok();
    }

    /// Waits until every acknowledged message has been answered.
    pub async fn answered(&self, session: &str) -> Session {
        let last = self.know(session, |known| {
            known.acknowledged.keys().max().copied().unwrap_or_default()
        });
        let answered = |view: &Session| view.messages_answered >= last.max(view.messages_sent);
        self.until(session, "every message is answered", answered)
            .await
    }

    /// The same, and asserts that the last turn completed.
    pub async fn completed(&self, session: &str) -> Session {
        let view = self.answered(session).await;
        assert_eq!(view.last_outcome, "completed", "{view:?}");
        view
    }

    pub(super) async fn try_send(
        &self,
        session: &str,
        text: &str,
        key: &str,
    ) -> Result<SendResponse, Status> {
        let request = SendRequest {
            session: session.into(),
            text: text.into(),
            idempotency_key: key.into(),
            ..Default::default()
        };
        persist("Send", || async {
            self.rig.sessions().send(request.clone()).await
        })
        .await
    }

    pub(super) async fn request_move(
        &self,
        session: &str,
        to: &str,
        force: bool,
    ) -> Result<Session, Status> {
        let request = MoveRequest {
            session: session.into(),
            to: to.into(),
            force,
        };
        persist("Move", || async {
            self.rig.sessions().r#move(request.clone()).await
        })
        .await
    }

    pub(super) fn acknowledge(
        &self,
        session: &str,
        text: &str,
        answer: Result<SendResponse, Status>,
    ) -> SendResponse {
        let answer =
            answer.unwrap_or_else(|status| panic!("a message to {session} was refused: {status}"));
        let earlier = self.know(session, |known| {
            known.acknowledged.insert(answer.message, text.into())
        });
        assert!(
            earlier.is_none_or(|earlier| earlier == text),
            "two messages got the number {}",
            answer.message
        );
        answer
    }

    pub(super) fn know<T>(&self, session: &str, edit: impl FnOnce(&mut Known) -> T) -> T {
        edit(self.sessions.lock().entry(session.into()).or_default())
    }

    fn log(&self, session: &str) -> watch::Receiver<Log> {
        self.know(session, |known| {
            known
                .watcher
                .as_ref()
                .expect("the session is watched")
                .log
                .clone()
        })
    }

    fn watch_from(&self, session: &str, cursor: String) {
        self.know(session, |known| {
            known
                .watcher
                .get_or_insert_with(|| Watcher::start(self.rig, session, cursor));
        });
    }
}
