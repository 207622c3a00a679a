//! Reading a transcript by following parents.

use gateway_domain::{
    Epoch,
    entry::{Entry, EntryBody, EntryId, NoticeLevel},
};

use super::Fixture;
use crate::transcript::{BranchWalk, EntryPage};

fn entry(id: u64, parent: u64, body: EntryBody) -> Entry {
    Entry {
        id: EntryId::new(id),
        parent: EntryId::new(parent),
        run: None,
        epoch: Epoch::new(1),
        at: 0,
        is_helper: false,
        body,
    }
}

fn note(id: u64, parent: u64) -> Entry {
    entry(id, parent, EntryBody::ModelNote { text: "n".into() })
}

/// The ids that a walk meets, oldest first, and whether it came to the known entry.
async fn walk(fixture: &Fixture, leaf: u64, known: Option<u64>) -> (Vec<u64>, bool) {
    let mut walk = BranchWalk::new(EntryId::new(leaf), known.map(EntryId::new));
    let entries = fixture
        .store
        .finish_walk(fixture.id, &mut walk)
        .await
        .unwrap();
    let ids = entries.iter().rev().map(|entry| entry.id.get()).collect();
    (ids, walk.has_reached_known())
}

/// ```text
/// 1 - 2 - 4 - 5 (summary) - 7
///     |\
///     | 6 - 8
///     3 (notice)
/// ```
async fn forked() -> Fixture {
    let notice = EntryBody::UserNotice {
        level: NoticeLevel::Info,
        text: "n".into(),
        advice: None,
    };
    let mut fixture = Fixture::new().await;
    fixture
        .put_entries(vec![
            note(1, 0),
            note(2, 1),
            entry(3, 2, notice),
            note(4, 2),
            entry(5, 4, EntryBody::Summary { text: "s".into() }),
            note(6, 2),
            note(7, 5),
            note(8, 6),
        ])
        .await;
    fixture
}

#[tokio::test]
async fn a_branch_starts_at_its_own_newest_summary_and_holds_nothing_of_another_branch() {
    let fixture = forked().await;
    assert_eq!(walk(&fixture, 7, None).await, (vec![5, 7], false));
    assert_eq!(walk(&fixture, 8, None).await, (vec![1, 2, 6, 8], false));
    assert_eq!(walk(&fixture, 4, None).await, (vec![1, 2, 4], false));
    assert_eq!(walk(&fixture, 0, None).await, (vec![], false));
}

#[tokio::test]
async fn a_walk_stops_at_a_known_entry_only_if_that_is_on_the_branch_after_the_summary() {
    let fixture = forked().await;
    assert_eq!(walk(&fixture, 8, Some(2)).await, (vec![6, 8], true));
    assert_eq!(walk(&fixture, 8, Some(8)).await, (vec![], true));
    assert_eq!(walk(&fixture, 7, Some(5)).await, (vec![7], true));

    assert_eq!(walk(&fixture, 8, Some(7)).await, (vec![1, 2, 6, 8], false));
    assert_eq!(walk(&fixture, 7, Some(4)).await, (vec![5, 7], false));
    assert_eq!(walk(&fixture, 4, Some(8)).await, (vec![1, 2, 4], false));
}

#[tokio::test]
async fn a_branch_of_many_pages_is_read_whole() {
    let large = EntryBody::ModelNote {
        text: "x".repeat(1 << 20),
    };
    let chain = (1..=5).map(|id| entry(id, id - 1, large.clone()));
    let mut fixture = Fixture::new().await;
    fixture.put_entries(chain.collect()).await;

    assert_eq!(walk(&fixture, 5, None).await, (vec![1, 2, 3, 4, 5], false));
}

#[tokio::test]
async fn a_missing_parent_or_a_circle_is_an_error() {
    let mut fixture = Fixture::new().await;
    fixture
        .put_entries(vec![note(1, 0), note(3, 2), note(4, 5), note(5, 4)])
        .await;

    for leaf in [3, 5] {
        let mut walk = BranchWalk::new(EntryId::new(leaf), None);
        assert!(
            fixture
                .store
                .finish_walk(fixture.id, &mut walk)
                .await
                .is_err()
        );
    }
}

#[tokio::test]
async fn a_damaged_entry_is_a_notice_in_a_page_and_fails_only_the_branches_through_it() {
    let fixture = forked().await;
    fixture
        .run_sql("UPDATE entries SET data = CAST(x'7bff' AS TEXT) WHERE id = 6")
        .await;

    let page = fixture
        .store
        .entries(fixture.id, EntryPage::After(EntryId::NONE), 10)
        .await
        .unwrap();
    assert_eq!(page.len(), 8);
    let EntryBody::UserNotice { level, text, .. } = &page[5].body else {
        panic!("{:?}", page[5]);
    };
    assert_eq!(*level, NoticeLevel::Error);
    assert!(text.starts_with("Entry 6 cannot be read"), "{text}");

    assert_eq!(walk(&fixture, 7, None).await, (vec![5, 7], false));
    let mut through_it = BranchWalk::new(EntryId::new(8), None);
    let error = fixture
        .store
        .finish_walk(fixture.id, &mut through_it)
        .await
        .unwrap_err();
    assert!(
        error.to_string().starts_with("entry 6 cannot be read"),
        "{error}"
    );
}
