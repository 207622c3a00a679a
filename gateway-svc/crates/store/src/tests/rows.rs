//! What commits, lists and retention do to the rows.

use futures_util::future::join_all;
use gateway_domain::{
    audit::{Audit, AuditKind},
    entry::{EntryBody, EntryId, NoticeLevel},
    session::{CheckpointReport, Draft},
};
use outrigger_protocol::ids::SessionId;
use sea_orm::ConnectionTrait;

use super::Fixture;
use crate::{
    audit::AuditFilter, query::raw_sql, transcript::EntryPage, turns::StoredTurn,
    workspaces::WorkspaceUpdate,
};

impl Fixture {
    /// Sends a message, and cancels its turn.
    async fn cancelled_turn(&mut self) {
        let body = EntryBody::User {
            text: "go".into(),
            images: Vec::new(),
        };
        self.change(|draft| assert!(draft.receive(None, body).is_ok()))
            .await;
        self.change(|draft| drop(draft.cancel())).await;
    }

    async fn turn(&self, message: u64) -> Option<StoredTurn> {
        self.store
            .turn_that_answered(self.id, message)
            .await
            .unwrap()
    }
}

#[tokio::test]
async fn of_changes_made_from_one_version_exactly_one_commits() {
    let fixture = Fixture::new().await;
    let Fixture {
        store, id, state, ..
    } = &fixture;
    let rivals = ["a", "b", "c", "d"]
        .map(|text| fixture.draft(|draft| draft.notice(NoticeLevel::Info, text)));

    let commits = join_all(
        rivals
            .iter()
            .map(|draft| store.commit("test", state, draft)),
    )
    .await;
    let mut winners = Vec::<&Draft>::new();
    for (draft, commit) in rivals.iter().zip(commits) {
        if commit.is_ok() {
            winners.push(draft);
        }
    }
    let [winner] = winners[..] else {
        panic!("{} committed", winners.len())
    };

    let all = EntryPage::After(EntryId::NONE);
    assert_eq!(
        store.entries(*id, all, 10).await.unwrap(),
        [(*winner.entries[0]).clone()]
    );
    assert_eq!(
        store.session(*id).await.unwrap().unwrap().state,
        *winner.state()
    );

    store.delete_session(*id).await.unwrap();
    assert_eq!(store.unfinished_deletions().await.unwrap(), [*id]);
    store.finish_deletion(*id).await.unwrap();
    assert_eq!(store.entries(*id, all, 10).await.unwrap(), []);
    assert_eq!(store.unfinished_deletions().await.unwrap(), []);
}

#[tokio::test]
async fn sessions_are_found_by_name_by_the_start_of_their_id_and_by_search() {
    let fixture = Fixture::new().await;
    let store = &fixture.store;
    let second = SessionId::random();
    assert!(!fixture.create(second, "First").await);
    assert!(fixture.create(second, "Second").await);

    assert_eq!(store.find_sessions("Second").await.unwrap(), [second]);
    assert_eq!(
        store
            .find_sessions(&second.to_string()[..12])
            .await
            .unwrap(),
        [second]
    );
    assert_eq!(store.find_sessions("").await.unwrap(), []);

    let found = store.sessions((i64::MAX, ""), "SEC", 10).await.unwrap();
    assert_eq!(found.len(), 1);
    assert_eq!(found[0].identity.id, second);

    let higher = second.max(fixture.id).to_string();
    let next_page = store.sessions((0, &higher), "", 10).await.unwrap();
    assert_eq!(next_page.len(), 1);
    assert_eq!(next_page[0].identity.id, second.min(fixture.id));
}

#[tokio::test]
async fn a_state_in_a_newer_format_says_so_and_hides_no_other_session() {
    let fixture = Fixture::new().await;
    fixture
        .run_sql("UPDATE placements SET data = json_set(data, '$.format', 2)")
        .await;
    assert!(fixture.create(SessionId::random(), "Second").await);

    let listed = fixture
        .store
        .sessions((i64::MAX, ""), "", 10)
        .await
        .unwrap();
    assert_eq!(listed.len(), 2);
    let causes: Vec<_> = listed
        .into_iter()
        .filter_map(|stored| stored.state.damaged)
        .collect();
    assert_eq!(
        causes,
        ["a newer Outrigger wrote it, in format 2; upgrade this program"]
    );
}

#[tokio::test]
async fn a_turn_gets_its_row_when_it_ends_and_its_checkpoint_when_it_is_saved() {
    let mut fixture = Fixture::new().await;
    fixture.cancelled_turn().await;
    let mut expected = StoredTurn {
        number: 1,
        prompt_entry: Some(EntryId::new(1)),
        model: Some("m".into()),
        outcome: "cancelled".into(),
        error: None,
        cost_micros: 0,
        leaf: EntryId::new(1),
        last_entry: EntryId::new(2),
        checkpoint: None,
        work_lost: false,
    };
    assert_eq!(fixture.turn(1).await.unwrap(), expected);
    assert_eq!(fixture.turn(2).await, None);

    let report = CheckpointReport {
        id: 7,
        saved: fixture.state.checkpoint_coverage(),
        diverged: None,
        uncollected_files: None,
    };
    fixture
        .change(|draft| draft.record_checkpoint(report))
        .await;
    fixture.cancelled_turn().await;
    fixture
        .change(|draft| draft.record_loss("The box is gone."))
        .await;

    expected.checkpoint = Some(7);
    assert_eq!(fixture.turn(1).await.unwrap(), expected);
    let second = fixture.turn(2).await.unwrap();
    assert_eq!(second.number, 2);
    assert_eq!(second.checkpoint, None);
    assert!(second.work_lost);
}

#[tokio::test]
async fn retention_keeps_the_newest_checkpoints_the_pinned_ones_and_the_spare() {
    let fixture = Fixture::new().await;
    let update = WorkspaceUpdate {
        ledger: Vec::new(),
        add: (1..=6).map(|id| (id, vec![id as u8])).collect(),
        pin: vec![1],
        keep: Some(2),
        spare: 3,
    };
    let store = &fixture.store;
    store
        .update_workspace("test", fixture.id, Some(Vec::new()), update)
        .await
        .unwrap();
    assert_eq!(
        store.checkpoints(fixture.id).await.unwrap(),
        [[6], [5], [3], [1]]
    );
}

#[tokio::test]
async fn retention_removes_audit_rows_and_keeps_their_sums() {
    let fixture = Fixture::new().await;
    let store = &fixture.store;
    let session = Some(fixture.id);
    for bytes_out in [3, 4] {
        let audit = Audit {
            session,
            bytes_out,
            ..Audit::new(AuditKind::Model, "m", Audit::OK)
        };
        store.audit(audit).await.unwrap();
    }
    let filter = AuditFilter {
        environment: None,
        session,
        before: None,
        limit: 10,
    };

    store.prune(0).await.unwrap();
    assert_eq!(store.list_audit(filter).await.unwrap().rows.len(), 2);

    store.prune(i64::MAX).await.unwrap();
    let audit = store.list_audit(filter).await.unwrap();
    assert_eq!(audit.rows.len(), 0);
    assert_eq!(audit.totals[0].kind, "model");
    assert_eq!(audit.totals[0].count, 2);
    assert_eq!(audit.totals[0].bytes_out, 7);
    assert_eq!(
        audit.hours.iter().map(|hour| hour.bytes_out).sum::<u64>(),
        7
    );
}

#[tokio::test]
async fn commits_are_logged_ahead_and_synced_in_full() {
    let fixture = Fixture::new().await;
    let query = raw_sql("SELECT * FROM pragma_journal_mode, pragma_synchronous", []);
    let read = fixture.store.write("test", |transaction| {
        Box::pin(transaction.query_one_raw(query))
    });
    let row = read.await.unwrap().unwrap();

    assert_eq!(row.try_get::<String>("", "journal_mode").unwrap(), "wal");
    assert_eq!(row.try_get::<i64>("", "synchronous").unwrap(), 2);
}
