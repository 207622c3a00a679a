use outrigger_protocol::ids::SessionId;

use super::*;
use crate::ring::STEADY;

fn new_feed() -> Feed {
    let identity = SessionIdentity {
        id: SessionId::random(),
        name: String::new(),
        title: String::new(),
        parent: None,
        dir: String::new(),
        created_at: 0,
    };
    Feed::new(&identity, &SessionState::new("m".into(), None, 0), |_| None)
}

/// The number that a test put into a progress event's detail.
fn number_in(event: control::Event) -> usize {
    match event.event {
        Some(Event::Progress(progress)) => progress.detail.trim().parse().unwrap(),
        other => panic!("unexpected {other:?}"),
    }
}

fn current_phase(feed: &Feed) -> Option<String> {
    let progress = feed.state.lock().live.progress.clone();
    progress.map(|progress| progress.phase)
}

#[tokio::test]
async fn a_watcher_gets_every_later_event_once_or_a_snapshot_of_the_latest() {
    let mut snapshots = 0;
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let feed = new_feed();
        let mut published = 0;
        let mut seen = 0;
        let mut cursor = feed.format(feed.cursor());

        for _ in 0..20 {
            for _ in 0..rng.usize(1..200) {
                published += 1;
                let padding = " ".repeat(rng.usize(..40_000));
                feed.phase(Phase::Setup, format!("{published}{padding}"));
            }
            assert!(feed.state.lock().ring.bytes() <= BURST.bytes, "seed {seed}");

            let next = match feed.read(feed.parse(&cursor)) {
                FeedRead::Events(events, next) => {
                    for event in events {
                        seen += 1;
                        assert_eq!(number_in(event), seen, "seed {seed}");
                    }
                    next
                }
                FeedRead::Snapshot(snapshot, next) => {
                    let detail = snapshot.progress.unwrap().detail;
                    assert_eq!(detail.trim(), published.to_string(), "seed {seed}");
                    seen = published;
                    snapshots += 1;
                    next
                }
            };
            cursor = feed.format(next);
        }
    }
    assert!(snapshots > 0);
}

#[test]
fn a_cursor_of_another_feed_or_of_the_future_gets_a_snapshot() {
    let feed = new_feed();
    let other = new_feed();
    let foreign = other.format(other.cursor());
    let future = feed.format(FeedCursor(9));

    for cursor in [foreign, future, "junk".into()] {
        let read = feed.read(feed.parse(&cursor));
        assert!(matches!(read, FeedRead::Snapshot(..)), "{cursor}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_let_go_although_no_event_follows_it() {
    let feed = new_feed();
    for _ in 0..2 {
        for number in 0..5000 {
            feed.phase(Phase::Setup, format!("{number:400}"));
        }
        assert!(feed.state.lock().ring.bytes() > STEADY.bytes);

        tokio::time::sleep(3 * BURST.age).await;
        let state = feed.state.lock();
        let kept = state.ring.bytes();
        assert!((1..=STEADY.bytes).contains(&kept), "{kept} bytes are kept");
        assert!(state.ring.capacity() < 1000);
    }
}

#[test]
fn a_guard_ends_any_phase_and_a_meter_only_its_own() {
    let feed = new_feed();
    let guard = feed.begin_phase(Phase::Draining, "");
    drop(feed.meter(Phase::Syncing));
    assert_eq!(current_phase(&feed).as_deref(), Some("draining"));

    feed.phase(Phase::Reconciling, "");
    drop(guard);
    assert_eq!(current_phase(&feed), None);
}
