//! The control API of a rig's Gateway. Every client has a connection of its own, so a restart leaves none stale.

use outrigger_protocol::control::{
    CreateSessionRequest, Entry, Environment, ListEntriesRequest, ListEnvironmentsRequest,
    SendRequest, SendResponse, Session, SessionRef, changes_service_client::ChangesServiceClient,
    environment_service_client::EnvironmentServiceClient,
    gateway_service_client::GatewayServiceClient, project_service_client::ProjectServiceClient,
    session_service_client::SessionServiceClient,
};
use parking_lot::Mutex;
use tonic::{
    Response, Status,
    transport::{Channel, Endpoint},
};

use super::{Project, Rig, eventually, within};

/// Prints the last view of a session if the wait for it fails.
struct LastSeen(Mutex<Option<Result<Session, Status>>>);

impl Drop for LastSeen {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- last seen: {:?}", self.0.get_mut());
        }
    }
}

async fn answer<T>(call: &str, response: impl Future<Output = Result<Response<T>, Status>>) -> T {
    let response = within(&format!("{call} answers"), response).await;
    response
        .unwrap_or_else(|status| panic!("{call} failed: {status}"))
        .into_inner()
}

fn is_note_of_facts(entry: &Entry) -> bool {
    entry.kind == "note" && entry.text.starts_with("Facts about where you work")
}

impl Rig {
    /// Connects at its first call.
    pub fn channel(&self) -> Channel {
        Endpoint::from_shared(format!("unix://{}", self.control_socket().display()))
            .expect("a socket")
            .connect_lazy()
    }

    pub fn sessions(&self) -> SessionServiceClient<Channel> {
        SessionServiceClient::new(self.channel()).max_decoding_message_size(usize::MAX)
    }

    pub fn changes(&self) -> ChangesServiceClient<Channel> {
        ChangesServiceClient::new(self.channel()).max_decoding_message_size(usize::MAX)
    }

    pub fn environments(&self) -> EnvironmentServiceClient<Channel> {
        EnvironmentServiceClient::new(self.channel())
    }

    pub fn projects(&self) -> ProjectServiceClient<Channel> {
        ProjectServiceClient::new(self.channel())
    }

    pub fn gateway_service(&self) -> GatewayServiceClient<Channel> {
        GatewayServiceClient::new(self.channel())
    }

    /// Creates a session on a profile or `"local"`, and returns once the folder has been copied.
    pub async fn create(
        &self,
        name: &str,
        project: &Project,
        placement: &str,
        prompt: &str,
    ) -> SendResponse {
        let request = CreateSessionRequest {
            name: name.into(),
            dir: project.dir().into(),
            placement: placement.into(),
            prompt: prompt.into(),
            wait_for_copy: true,
            ..Default::default()
        };
        answer("CreateSession", self.sessions().create_session(request)).await
    }

    /// Stores a message, without waiting for its turn.
    pub async fn send(&self, session: &str, text: &str) -> SendResponse {
        let request = SendRequest {
            session: session.into(),
            text: text.into(),
            ..Default::default()
        };
        answer("Send", self.sessions().send(request)).await
    }

    /// Creates a session, and waits until its first turn has completed and is saved.
    pub async fn run(
        &self,
        name: &str,
        project: &Project,
        placement: &str,
        prompt: &str,
    ) -> Session {
        self.create(name, project, placement, prompt).await;
        self.completed(name).await
    }

    /// Sends a message, and waits until its turn has completed and is saved.
    pub async fn turn(&self, session: &str, text: &str) -> Session {
        self.send(session, text).await;
        self.completed(session).await
    }

    pub async fn session(&self, session: &str) -> Session {
        answer(
            "GetSession",
            self.sessions().get_session(SessionRef {
                session: session.into(),
            }),
        )
        .await
    }

    /// Polls the session, through restarts, until the condition holds.
    pub async fn wait_for(
        &self,
        session: &str,
        what: &str,
        holds: impl Fn(&Session) -> bool,
    ) -> Session {
        let client = self.sessions();
        let last = LastSeen(Mutex::default());
        eventually(what, || async {
            let view = client
                .clone()
                .get_session(SessionRef {
                    session: session.into(),
                })
                .await;
            let view = view.map(Response::into_inner);
            *last.0.lock() = Some(view.clone());
            view.ok().filter(&holds)
        })
        .await
    }

    /// Waits until every message so far is answered and saved, however its turn ended.
    pub async fn settled(&self, session: &str) -> Session {
        self.wait_for(session, "every message is answered and saved", |view| {
            view.messages_saved >= view.messages_sent
        })
        .await
    }

    /// Like [`Rig::settled`], and asserts that the last turn completed.
    pub async fn completed(&self, session: &str) -> Session {
        let answered = |view: &Session| view.messages_answered >= view.messages_sent;
        let view = self
            .wait_for(session, "every message is answered", answered)
            .await;
        assert_eq!(view.last_outcome, "completed", "{view:?}");
        self.settled(session).await
    }

    /// The transcript, without its notes of facts, whose text and number depend on the machine and the day.
    pub async fn entries(&self, session: &str) -> Vec<Entry> {
        let mut entries = self.whole_transcript(session).await;
        entries.retain(|entry| !is_note_of_facts(entry));
        entries
    }

    /// The text of each note of facts, in order.
    pub async fn notes_of_facts(&self, session: &str) -> Vec<String> {
        let entries = self.whole_transcript(session).await.into_iter();
        let notes = entries.filter(is_note_of_facts);
        notes.map(|note| note.text).collect()
    }

    pub async fn whole_transcript(&self, session: &str) -> Vec<Entry> {
        let mut client = self.sessions();
        let mut entries = Vec::<Entry>::new();
        loop {
            let after = entries.last().map_or(0, |entry| entry.id);
            let request = ListEntriesRequest {
                session: session.into(),
                after,
                before: 0,
                limit: 1000,
            };
            match answer("ListEntries", client.list_entries(request))
                .await
                .entries
            {
                page if page.is_empty() => return entries,
                page => entries.extend(page),
            }
        }
    }

    /// The transcript's tool results, in order.
    pub async fn tool_results(&self, session: &str) -> Vec<Entry> {
        self.entries(session)
            .await
            .into_iter()
            .filter(|entry| entry.kind == "tool_result")
            .collect()
    }

    /// Every box, ended ones too, newest first.
    pub async fn boxes(&self) -> Vec<Environment> {
        let request = ListEnvironmentsRequest { ended: true };
        answer(
            "ListEnvironments",
            self.environments().list_environments(request),
        )
        .await
        .environments
    }

    /// The Gateway's copy of the session's workspace.
    pub async fn anchor(&self, session: &str) -> Project {
        self.folder(
            answer(
                "GetPath",
                self.changes().get_path(SessionRef {
                    session: session.into(),
                }),
            )
            .await
            .path,
        )
    }
}
