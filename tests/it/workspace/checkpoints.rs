//! Checkpoints are restored, bounded by retention, and repaired after a power cut.

use std::{fs, os::unix::fs::MetadataExt};

use gateway_anchor::CheckpointStamp;
use gateway_config::workspace::SyncRules;
use gateway_domain::{Epoch, entry::EntryId};

use super::anchor_rig::{AnchorRig, RoundTrip, STAMP, assert_says, no_progress, noise};

#[tokio::test]
async fn restoring_brings_back_files_index_and_head_and_can_be_undone() {
    let trip = RoundTrip::git("").await;
    let first = trip
        .turn("echo 1 > a; git add a; echo 2 > a")
        .await
        .checkpoint
        .id;
    let then = trip.gateway_side.files.checkout();
    trip.turn("git commit -qam Later; rm -r src").await;
    trip.gateway_side.files.write("by-hand", "x");
    let now = trip.gateway_side.files.checkout();
    let restored = trip
        .gateway_side
        .anchor
        .restore(first, STAMP)
        .await
        .unwrap();
    assert_eq!(trip.gateway_side.files.checkout(), then);
    trip.send().await;
    assert_eq!(trip.box_side.checkout(), then);
    trip.gateway_side
        .anchor
        .restore(restored.id - 1, STAMP)
        .await
        .unwrap();
    assert_eq!(trip.gateway_side.files.checkout(), now);
    assert_says(
        [trip
            .gateway_side
            .anchor
            .restore(99, STAMP)
            .await
            .unwrap_err()],
        &["no checkpoint 99", "--list"],
    );
}

#[tokio::test]
async fn retention_bounds_the_checkpoints_and_the_disk() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.rig.plain_project("app");
    let trip = anchor_rig
        .trip_with(
            project,
            &SyncRules {
                max_bytes: 9 << 20,
                ..SyncRules::default()
            },
        )
        .await;
    for round in 0..12 {
        trip.box_side.write("data", noise(8 << 20, round));
        let stamp = CheckpointStamp {
            keep: 3,
            epoch: Epoch::new(7),
            leaf: EntryId::new(round),
            ..STAMP
        };
        trip.gateway_side
            .anchor
            .collect(&trip.box_side.remote, stamp, no_progress())
            .await
            .unwrap();
    }
    let kept = trip.gateway_side.anchor.checkpoints().await.unwrap();
    assert_eq!(
        kept.iter()
            .map(|kept| (kept.id, kept.owner_epoch, kept.leaf))
            .collect::<Vec<_>>(),
        [(13, 7, 11), (12, 7, 10), (11, 7, 9)]
    );
    assert!(
        fs::metadata(trip.gateway_side.folder().join("content"))
            .unwrap()
            .len()
            < 72 << 20
    );
    trip.gateway_side.anchor.restore(11, STAMP).await.unwrap();
    assert!(fs::read(trip.gateway_side.files.path.join("data")).unwrap() == noise(8 << 20, 9));
    assert_says(
        [String::from_utf8(trip.gateway_side.diff(&[], false).await).unwrap()],
        &["b/data"],
    );
}

#[tokio::test]
async fn many_small_packs_are_joined_without_losing_what_only_a_checkpoint_names() {
    let trip = RoundTrip::git("").await;
    trip.turn("echo staged > a; git add a; rm a").await;
    trip.turn("git commit -qam One --allow-empty").await;
    trip.gateway_side
        .files
        .sh("cd ../git/objects/pack; touch $(seq 100)");
    trip.turn("git commit -qm Two --allow-empty").await;
    assert_eq!(
        trip.gateway_side
            .files
            .sh("ls ../git/objects/pack/*.pack | wc -l"),
        "2\n"
    );
    trip.gateway_side.anchor.restore(2, STAMP).await.unwrap();
    assert_eq!(trip.gateway_side.files.git(["show", ":a"]), "staged");
}

#[tokio::test]
async fn what_a_power_cut_lost_of_the_tree_is_written_again_and_edits_are_not() {
    let mut trip = RoundTrip::git("").await;
    trip.turn("echo work > src/new; echo work > README.md")
        .await;
    // The disk loses two files, and the ledger's time of writing is moved past that; then a person
    // edits a third.
    trip.gateway_side.files.sh("rm src/new; : > README.md");
    let lost_at = fs::metadata(trip.gateway_side.files.path.join("README.md")).unwrap();
    trip.gateway_side
        .files
        .sh("sleep 0.02; echo mine >> src/lib.txt");
    trip.reopen_with_ledger(|ledger| {
        prost::encoding::int64::encode(
            7,
            &(lost_at.ctime() * 1_000_000_000 + lost_at.ctime_nsec() + 1),
            ledger,
        );
        prost::encoding::string::encode(8, &"an earlier boot".into(), ledger);
    })
    .await;
    assert_eq!(
        trip.gateway_side
            .files
            .sh("cat src/new README.md; tail -1 src/lib.txt"),
        "work\nwork\nmine\n"
    );
}
