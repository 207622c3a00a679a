//! Model providers, through the real Gateway: transports, faults, compaction, keys and accounting.

mod accounting;
mod aimock;
mod compaction;
mod context;
mod cost;
mod damage;
mod endings;
mod export;
mod faults;
mod fetch;
mod images;
mod keys;
mod notes;
mod panics;
mod search;
mod strictness;
mod transports;

use outrigger_protocol::control::{
    AuditRow, CreateSessionRequest, ListAuditRequest, SendRequest, Session,
};
use outrigger_tests::{
    model::{Api, Request},
    rig::{MODEL_KEY_VARIABLE, Project, Rig},
};

/// The smallest PNG: one pixel.
const PNG: &[u8] =
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15\xc4\x89\
    \0\0\0\nIDATx\x9cc\0\x01\0\0\x05\0\x01\r\n-\xb4\0\0\0\0IEND\xaeB`\x82";

/// A rig with a provider for each API, named after it, and a project. Local commands need no approval.
struct Lab {
    rig: Rig,
    project: Project,
}

impl std::ops::Deref for Lab {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Lab {
    /// `options` goes into each provider's table.
    async fn new(options: &str) -> Self {
        let rig = Rig::new().await;
        rig.configure("gateway.local_exec = 'allow'");
        for api in Api::ALL.map(Api::word) {
            let url = rig.model.base_url();
            rig.configure(&format!(
                "[models.{api}]\napi = '{api}'\nbase_url = '{url}'\napi_key_env = '{MODEL_KEY_VARIABLE}'\n\
                 models = ['coder', 'other']\n{options}"
            ));
        }
        Self {
            project: rig.plain_project("app"),
            rig,
        }
    }

    async fn serving(options: &str) -> Self {
        let lab = Self::new(options).await;
        lab.serve().await;
        lab
    }

    fn request(&self, name: &str, api: Api, prompt: &str) -> CreateSessionRequest {
        CreateSessionRequest {
            name: name.into(),
            dir: self.project.dir().into(),
            placement: "local".into(),
            model: format!("{}/coder", api.word()),
            prompt: prompt.into(),
            ..Default::default()
        }
    }

    /// Starts a local session.
    async fn start(&self, name: &str, api: Api, prompt: &str) {
        self.sessions()
            .create_session(self.request(name, api, prompt))
            .await
            .unwrap();
    }

    /// Runs a local session's first turn, which must complete.
    async fn complete(&self, name: &str, api: Api, prompt: &str) -> Session {
        self.start(name, api, prompt).await;
        self.completed(name).await
    }

    /// Runs a turn on another model.
    async fn switch(&self, session: &str, model: &str, text: &str) {
        let request = SendRequest {
            session: session.into(),
            model: model.into(),
            text: text.into(),
            ..Default::default()
        };
        self.sessions().send(request).await.unwrap();
        self.completed(session).await;
    }

    /// The text of the entries of one kind.
    async fn texts(&self, session: &str, kind: &str) -> Vec<String> {
        self.entries(session)
            .await
            .into_iter()
            .filter(|entry| entry.kind == kind)
            .map(|entry| entry.text)
            .collect()
    }

    /// The session's audit rows of one kind, oldest first.
    async fn audited(&self, session: &str, kind: &str) -> Vec<AuditRow> {
        let request = ListAuditRequest {
            session: session.into(),
            ..Default::default()
        };
        let rows = self
            .environments()
            .list_audit(request)
            .await
            .unwrap()
            .into_inner()
            .rows;
        rows.into_iter()
            .rev()
            .filter(|row| row.kind == kind)
            .collect()
    }

    /// The model requests made while `work` runs.
    async fn requests_during<T>(&self, work: impl Future<Output = T>) -> Vec<Request> {
        let before = self.model.request_count();
        work.await;
        self.model.requests().split_off(before)
    }
}

/// No test may end with a history that a provider would have refused.
impl Drop for Lab {
    fn drop(&mut self) {
        let violations = self.model.violations();
        if std::thread::panicking() {
            eprintln!("--- refused by the scripted model: {violations:?}");
        } else {
            assert_eq!(violations, [""; 0]);
        }
    }
}
