use outrigger_protocol::ids::SessionId;

use super::*;

fn feed() -> Feed {
    let (name, title, dir) = Default::default();
    let identity = Identity {
        id: SessionId::random(),
        name,
        title,
        parent: None,
        dir,
        created_at: 0,
    };
    Feed::new(&identity, &SessionState::new("m".into(), None, 0))
}

fn details(events: Vec<control::Event>) -> impl Iterator<Item = usize> {
    events.into_iter().map(|event| match event.event {
        Some(Event::Progress(progress)) => progress.detail.trim().parse().unwrap(),
        other => panic!("unexpected {other:?}"),
    })
}

#[tokio::test]
async fn a_watcher_gets_every_later_event_once_or_a_snapshot_of_the_latest() {
    let mut snapshots = 0;
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let feed = feed();
        let mut published = 0;
        let mut seen = 0;
        let mut cursor = feed.format(feed.cursor());
        for _ in 0..20 {
            for _ in 0..rng.usize(1..200) {
                published += 1;
                feed.phase(
                    "setup",
                    format!("{published}{}", " ".repeat(rng.usize(..40_000))),
                );
            }
            assert!(feed.inner.lock().ring_bytes <= BURST.1, "seed {seed}");
            cursor = feed.format(match feed.read(feed.parse(&cursor)) {
                Read::Events(events, next) => {
                    for number in details(events) {
                        seen += 1;
                        assert_eq!(number, seen, "seed {seed}");
                    }
                    next
                }
                Read::Snapshot(snapshot, next) => {
                    assert_eq!(
                        snapshot.progress.unwrap().detail.trim(),
                        published.to_string(),
                        "seed {seed}"
                    );
                    seen = published;
                    snapshots = snapshots + 1;
                    next
                }
            });
        }
    }
    assert!(snapshots > 0);
}

#[test]
fn a_cursor_of_another_feed_or_of_the_future_gets_a_snapshot() {
    let (feed, other) = (feed(), feed());
    for cursor in [
        other.format(other.cursor()),
        feed.format(Cursor(9)),
        "junk".into(),
    ] {
        assert!(
            matches!(feed.read(feed.parse(&cursor)), Read::Snapshot(..)),
            "{cursor}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_let_go_although_no_event_follows_it() {
    let feed = feed();
    for _ in 0..2 {
        for number in 0..5000 {
            feed.phase("setup", format!("{number:400}"));
        }
        assert!(feed.inner.lock().ring_bytes > KEEP.1);
        tokio::time::sleep(3 * BURST.0).await;
        let inner = feed.inner.lock();
        assert!(
            (1..=KEEP.1).contains(&inner.ring_bytes),
            "{} bytes are kept",
            inner.ring_bytes
        );
        assert!(inner.ring.capacity() < 1000);
    }
}
