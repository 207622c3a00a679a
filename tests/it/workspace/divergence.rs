//! When both sides have changed, adoption stops and both are kept.

use gateway_anchor::{CheckpointReason, CheckpointStamp, DivergenceSide};

use super::anchor_rig::{RoundTrip, STAMP, assert_says, contents, no_progress};

/// `a.txt` changes on both sides and `b.txt` on the box.
async fn diverged(trip: RoundTrip) -> RoundTrip {
    trip.gateway_side.files.write("a.txt", "anchor\n");
    trip.box_side.sh("echo box | tee a.txt > b.txt");
    for _ in 0..2 {
        let collected = trip.collect().await;
        assert_says(
            collected.diverged,
            &["on the box too: a.txt", "checkpoint 2", "resolve s"],
        );
        assert_eq!(
            (collected.uncollected_files, both(&trip)),
            (None, "anchor\nstart\n".into())
        );
    }
    trip
}

fn both(trip: &RoundTrip) -> String {
    trip.gateway_side.files.sh("cat a.txt b.txt")
}

const START: &str = "echo start | tee a.txt > b.txt";
/// Makes a tree large enough to be watched.
const WATCHED: &str = "mkdir many; cd many; seq 2500 | xargs touch";

#[tokio::test]
async fn resolve_takes_one_side_and_keeps_the_other_through_retention() {
    for (trip, take, taken, other) in [
        (
            RoundTrip::git(START).await,
            DivergenceSide::Box,
            "box\nbox\n",
            "anchor\nstart\n",
        ),
        (
            RoundTrip::plain(START).await,
            DivergenceSide::Anchor,
            "anchor\nstart\n",
            "box\nbox\n",
        ),
    ] {
        let mut trip = diverged(trip).await;
        trip.anchor_rig.reopen(&mut trip.gateway_side).await;
        let kept = trip
            .gateway_side
            .anchor
            .resolve(take, STAMP)
            .await
            .unwrap()
            .advice;
        assert_eq!(both(&trip), taken);
        assert!(
            trip.gateway_side
                .anchor
                .resolve(take, STAMP)
                .await
                .unwrap_err()
                .is_bad_request()
        );
        trip.send().await;
        trip.turn("echo on > c.txt").await;
        trip.gateway_side.files.write("c.txt", "later");
        trip.gateway_side
            .anchor
            .checkpoint(CheckpointStamp { keep: 1, ..STAMP })
            .await
            .unwrap();
        let way_back = kept.unwrap();
        assert_eq!(way_back.remedy, "restore");
        let id = way_back.argument;
        trip.gateway_side
            .anchor
            .restore(id.parse().unwrap(), STAMP)
            .await
            .unwrap();
        assert_eq!(both(&trip), other);
    }
}

#[tokio::test]
async fn a_divergence_outlasts_a_move_to_another_box() {
    let trip = diverged(RoundTrip::git(START).await).await;
    let next = trip.anchor_rig.box_side("next").await;
    trip.gateway_side.send(&next).await;
    assert!(trip.collect().await.diverged.is_some());
    assert_eq!(
        both(&trip),
        "anchor\nstart\n",
        "the old box does not overwrite what the new one was sent"
    );
    trip.gateway_side.send(&next).await;
    next.write("c.txt", "goes on");
    assert!(
        trip.gateway_side.collect(&next).await.diverged.is_some()
            && trip.gateway_side.files.has("c.txt")
    );
    assert!(
        trip.gateway_side
            .anchor
            .unkept_work()
            .await
            .unwrap()
            .is_some()
    );
    trip.gateway_side
        .anchor
        .resolve(DivergenceSide::Box, STAMP)
        .await
        .unwrap();
    assert_eq!(both(&trip), "box\nbox\n");
}

#[tokio::test]
async fn undoing_the_edit_in_the_anchor_ends_the_divergence() {
    let trip = diverged(RoundTrip::plain(START).await).await;
    trip.gateway_side.files.write("a.txt", "start\n");
    trip.turn("").await;
    assert_eq!(both(&trip), "box\nbox\n");
}

#[tokio::test]
async fn in_a_tree_large_enough_to_be_watched_no_edit_on_either_side_is_missed() {
    let trip = RoundTrip::plain(&format!("{START}; {WATCHED}")).await;
    let trip = diverged(trip).await;
    trip.gateway_side.files.write("a.txt", "start\n");
    trip.turn("echo first > many/1").await;
    // No watch hears of a write through a link from outside.
    trip.turn("ln many/2 ../link; echo linked > ../link").await;
    assert_eq!(trip.gateway_side.files.read("many/2"), "linked\n");

    for while_warm in ["", "echo stray > many/3; mkdir strays"] {
        let leaving = CheckpointStamp {
            reason: CheckpointReason::Move,
            ..STAMP
        };
        trip.gateway_side
            .anchor
            .collect(&trip.box_side.remote, leaving, no_progress())
            .await
            .unwrap();
        trip.gateway_side.files.sh("echo more >> many/4");
        trip.box_side.sh(while_warm);
        trip.send().await;
        assert_eq!(
            contents(&trip.box_side.path),
            contents(&trip.gateway_side.files.path)
        );
    }
}

#[tokio::test]
async fn a_commit_in_the_anchor_stops_adoption() {
    let trip = RoundTrip::git("").await;
    let mine = trip.gateway_side.files.commit("By hand");
    trip.box_side.commit("Agent");
    assert_says(
        trip.collect().await.diverged,
        &["committed or staged in the anchor"],
    );
    trip.gateway_side
        .anchor
        .resolve(DivergenceSide::Box, STAMP)
        .await
        .unwrap();
    assert_eq!(
        trip.gateway_side.files.git(["log", "-1", "--format=%s"]),
        "Agent"
    );
    assert_eq!(
        trip.gateway_side
            .files
            .git(["rev-parse", &format!("refs/outrigger/kept/{mine}")]),
        mine
    );
}

#[tokio::test]
async fn history_that_does_not_descend_from_the_base_is_kept_but_not_adopted() {
    for script in [
        "git checkout -q --orphan other; git commit -qm Unrelated",
        "git commit -q --amend -m Unrelated",
    ] {
        let trip = RoundTrip::git("").await;
        let before = trip.gateway_side.files.checkout();
        trip.box_side
            .sh(&format!("echo x > x; git add x; {script}"));
        assert_says(trip.collect().await.diverged, &["does not descend"]);
        assert_eq!(
            (
                trip.gateway_side.files.checkout(),
                trip.project.git(["branch", "--list", "outrigger/*"])
            ),
            (before, String::new())
        );
        trip.gateway_side
            .anchor
            .resolve(DivergenceSide::Box, STAMP)
            .await
            .unwrap();
        trip.send().await;
        trip.turn("git commit -q --allow-empty -m On").await;
        assert_eq!(
            trip.gateway_side.files.git(["log", "--format=%s"]),
            "On\nUnrelated"
        );
    }
}

#[tokio::test]
async fn a_box_that_lost_its_workspace_or_missed_a_restore_is_not_adopted() {
    let trip = RoundTrip::plain("").await;
    trip.turn("echo 1 > a").await;
    trip.gateway_side.anchor.restore(1, STAMP).await.unwrap();
    let restored = contents(&trip.gateway_side.files.path);
    assert_says(
        trip.collect().await.diverged,
        &["does not build on", "differ in a"],
    );
    trip.send().await;
    std::fs::remove_dir_all(&trip.box_side.path).unwrap();
    assert_says(
        trip.collect().await.diverged,
        &["does not build on", "README.md"],
    );
    assert_eq!(contents(&trip.gateway_side.files.path), restored);
}

#[tokio::test]
async fn an_anchor_that_was_removed_by_hand_comes_back_from_the_box() {
    let trip = RoundTrip::git("").await;
    std::fs::remove_dir_all(&trip.gateway_side.files.path).unwrap();
    trip.box_side.write("work", "x");
    assert_says(trip.collect().await.diverged, &["README.md"]);
    trip.gateway_side
        .anchor
        .resolve(DivergenceSide::Box, STAMP)
        .await
        .unwrap();
    assert_eq!(trip.gateway_side.files.checkout(), trip.box_side.checkout());
}

#[tokio::test]
async fn ignored_files_in_the_anchor_are_no_divergence_and_are_never_overwritten_silently() {
    for more in ["", WATCHED] {
        let trip = RoundTrip::git(&format!("echo '*.out' > .gitignore; {more}")).await;
        trip.gateway_side
            .files
            .sh("echo mine | tee a.out > b.out; sleep 0.05");
        trip.send().await;
        let collected = trip.turn("echo theirs > a.out; : > .gitignore").await;
        assert_says(collected.notices, &["in the way", "a.out"]);
        assert_eq!(
            trip.gateway_side
                .files
                .sh("cat a.out b.out ../set-aside/*/a.out"),
            "theirs\nmine\nmine\n"
        );
        trip.turn("echo again > a.out").await;
    }
}

#[tokio::test]
async fn an_edit_in_a_folder_that_was_ignored_until_the_box_tracked_it_is_a_divergence() {
    let trip = RoundTrip::git(&format!("echo dist > .gitignore; {WATCHED}")).await;
    trip.gateway_side.files.sh("mkdir dist; touch dist/old");
    trip.send().await;
    trip.turn("mkdir dist; echo box > dist/app; git add -f dist/app")
        .await;
    trip.gateway_side.files.write("dist/app", "anchor");
    trip.box_side.write("other", "box");
    assert_says(trip.collect().await.diverged, &["dist/app"]);
}

#[tokio::test]
async fn a_copy_ahead_to_another_machine_is_not_taken_for_a_restart_of_the_source() {
    let trip = RoundTrip::git(START).await;
    let mut next = trip.anchor_rig.box_side("next").await;
    next.boot("another").await;
    trip.gateway_side.send(&next).await;
    trip.turn("mv a.txt renamed.txt").await;
    trip.gateway_side.send(&next).await;
    assert!(next.has("renamed.txt") && !next.has("a.txt"));
}

#[tokio::test]
async fn files_that_a_restarted_box_has_lost_are_not_taken_for_edits() {
    for (script, is_loss) in [
        (": > a.txt", true),
        ("rm b.txt", true),
        ("echo box > a.txt", false),
    ] {
        let mut trip = RoundTrip::git(START).await;
        trip.box_side.boot("later").await;
        trip.box_side.sh(script);
        for _ in 0..2 {
            assert_eq!(
                trip.collect()
                    .await
                    .diverged
                    .is_some_and(|why| why.cause.contains("restarted")),
                is_loss,
                "{script}"
            );
        }
        assert_eq!(both(&trip) == "start\nstart\n", is_loss, "{script}");
    }
}
