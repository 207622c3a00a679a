use gateway_domain::entry::EntryId;
use outrigger_protocol::ids::{RunId, SessionId};

use super::{
    audit::Filter,
    sessions::{Frozen, Page},
    *,
};
use gateway_domain::{
    audit::{Audit, Kind},
    entry::Level,
    session::{Draft, Identity, Rules, SessionState},
};

fn noticing(id: SessionId, state: &SessionState, text: &str) -> Draft {
    let mut draft = Draft::new(
        id,
        state.clone(),
        Rules {
            max_steps: 1,
            turn_retries: 0,
            max_inbox: 1,
        },
        0,
        RunId::random(),
    );
    draft.notice(Level::Info, text);
    draft.finish(state);
    draft
}

#[tokio::test]
async fn of_changes_made_from_one_version_exactly_one_commits() {
    let home = tempfile::tempdir().unwrap();
    let store = Store::open(&home.path().join("odd ?%20 name.db"))
        .await
        .unwrap();
    let id = SessionId::random();
    let (name, title, dir) = Default::default();
    let identity = Identity {
        id,
        name,
        title,
        parent: None,
        dir,
        created_at: 0,
    };
    let first = noticing(id, &SessionState::new("m".into(), None, 0), "first");
    let frozen = Frozen {
        prefix: Default::default(),
        sync: Default::default(),
    };
    assert!(
        store
            .create_session(&identity, None, &frozen, &first)
            .await
            .unwrap()
    );

    let rivals = ["a", "b", "c", "d"].map(|text| noticing(id, first.state(), text));
    let commits = futures_util::future::join_all(
        rivals
            .iter()
            .map(|draft| store.commit("test", first.state(), draft)),
    );
    let winners: Vec<_> = commits
        .await
        .iter()
        .zip(&rivals)
        .filter_map(|(commit, draft)| commit.is_ok().then_some(draft))
        .collect();
    let [winner] = winners[..] else {
        panic!("{} committed", winners.len())
    };
    assert_eq!(
        store
            .entries(id, Page::After(EntryId::new(1)), 10)
            .await
            .unwrap(),
        [(*winner.entries[0]).clone()]
    );
    assert_eq!(
        store.session(id).await.unwrap().unwrap().state,
        *winner.state()
    );

    store.delete_session(id).await.unwrap();
    store.finish_deletion(id).await.unwrap();
    assert_eq!(
        store
            .entries(id, Page::After(EntryId::new(0)), 10)
            .await
            .unwrap(),
        []
    );
}

#[tokio::test]
async fn retention_removes_audit_rows_and_keeps_their_sums() {
    let home = tempfile::tempdir().unwrap();
    let store = Store::open(&home.path().join("db")).await.unwrap();
    let session = Some(SessionId::random());
    for bytes_out in [3, 4] {
        store
            .audit(Audit {
                session,
                bytes_out,
                ..Audit::new(Kind::Model, "m", Audit::OK)
            })
            .await
            .unwrap();
    }
    let filter = Filter {
        environment: None,
        session,
        before: None,
        limit: 10,
    };
    store.prune(0).await.unwrap();
    assert_eq!(store.list_audit(filter).await.unwrap().rows.len(), 2);
    store.prune(i64::MAX).await.unwrap();
    let audit = store.list_audit(filter).await.unwrap();
    assert_eq!(
        (
            audit.rows.len(),
            audit.totals[0].count,
            audit.totals[0].bytes_out
        ),
        (0, 2, 7)
    );
}

#[tokio::test]
async fn commits_are_logged_ahead_and_synced_in_full() {
    let home = tempfile::tempdir().unwrap();
    let store = Store::open(&home.path().join("db")).await.unwrap();
    let query = sql("SELECT * FROM pragma_journal_mode, pragma_synchronous", []);
    let row = store
        .write("test", |transaction| {
            Box::pin(transaction.query_one_raw(query))
        })
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        row.try_get_many_by_index::<(String, i64)>().unwrap(),
        ("wal".into(), 2)
    );
}
