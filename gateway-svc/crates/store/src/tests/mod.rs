//! Tests of the store against a real database file.

mod branches;
mod rows;

use std::sync::Arc;

use gateway_domain::{
    entry::Entry,
    session::{Draft, SessionIdentity, SessionLimits, SessionState},
};
use outrigger_protocol::ids::{RunId, SessionId};
use sea_orm::ConnectionTrait;
use tempfile::TempDir;

use crate::{Store, query::raw_sql, sessions::FrozenSettings};

/// A store that holds one session, which runs on the Gateway.
struct Fixture {
    store: Store,
    id: SessionId,
    state: SessionState,
    _home: TempDir,
}

impl Fixture {
    async fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(&home.path().join("odd ?%20 name.db"))
            .await
            .unwrap();
        let mut state = SessionState::new("m".into(), None, 0);
        state.anchored = true;
        let fixture = Self {
            store,
            id: SessionId::random(),
            state,
            _home: home,
        };

        assert!(fixture.create(fixture.id, "First").await);
        fixture
    }

    /// Stores a session in the fixture's state. Returns false if the name is taken.
    async fn create(&self, id: SessionId, name: &str) -> bool {
        let identity = SessionIdentity {
            id,
            name: name.into(),
            title: String::new(),
            parent: None,
            dir: String::new(),
            created_at: 0,
        };
        let frozen = FrozenSettings {
            caller: Default::default(),
            prefix: Default::default(),
            sync: Default::default(),
        };
        let mut draft = self.draft(|_| {});
        draft.id = id;
        let created = self.store.create_session(&identity, None, &frozen, &draft);
        created.await.unwrap()
    }

    /// A finished change on top of the session's state.
    fn draft(&self, edit: impl FnOnce(&mut Draft)) -> Draft {
        let limits = SessionLimits {
            max_steps: 1,
            turn_retries: 0,
            max_inbox: 1,
        };
        let mut draft = Draft::new(self.id, self.state.clone(), limits, 0, RunId::random());
        edit(&mut draft);
        draft.finish(&self.state);
        draft
    }

    async fn change(&mut self, edit: impl FnOnce(&mut Draft)) {
        let draft = self.draft(edit);
        self.store
            .commit("test", &self.state, &draft)
            .await
            .unwrap();
        self.state = draft.into_state();
    }

    async fn run_sql(&self, text: &str) {
        let statement = raw_sql(text, []);
        let written = self.store.write("test", |transaction| {
            Box::pin(transaction.execute_raw(statement))
        });
        written.await.unwrap();
    }

    /// Stores entries as they are given, which lets a test shape a tree that no transition makes yet.
    async fn put_entries(&mut self, entries: Vec<Entry>) {
        self.change(|draft| draft.entries.extend(entries.into_iter().map(Arc::new)))
            .await;
    }
}
