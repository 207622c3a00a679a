//! A child session's work reaches its parent.

use outrigger_protocol::ids::SessionId;

use super::anchor_rig::{GatewaySide, RoundTrip, assert_says, contents, names};

async fn child_of(trip: &RoundTrip, script: &str) -> String {
    let id = SessionId::random();
    let anchor = trip
        .anchor_rig
        .anchors
        .fork(&trip.gateway_side.anchor, id, "kid")
        .await
        .unwrap();
    let child = GatewaySide {
        id,
        files: trip.anchor_rig.rig.folder(anchor.root()),
        anchor,
        notices: Vec::new(),
    };
    let box_side = trip.anchor_rig.box_side("kid").await;
    child.send(&box_side).await;
    assert_eq!(
        contents(&box_side.path),
        contents(&trip.gateway_side.files.path)
    );
    box_side.sh(script);
    child.collect(&box_side).await;
    trip.gateway_side
        .anchor
        .import_child(&child.anchor)
        .await
        .unwrap()
}

#[tokio::test]
async fn a_childs_commits_and_uncommitted_work_reach_its_parent_on_a_box() {
    let trip = RoundTrip::git("").await;
    trip.gateway_side
        .files
        .sh("echo p > parent; git add parent; git commit -qm Parent; echo dirty >> README.md");
    let words = child_of(
        &trip,
        "echo 1 > one; git add one; git commit -qm One; echo 2 >> one; rm parent",
    )
    .await;
    assert_says(
        [words],
        &[
            "refs/outrigger/children/kid/commits",
            "refs/outrigger/children/kid/uncommitted",
        ],
    );
    assert_eq!(
        trip.project.git(["log", "--format=%s", "outrigger/kid"]),
        "One\nParent\nStart"
    );
    trip.send().await;
    trip.turn(
        "git merge -q refs/outrigger/children/kid/commits; \
        git cherry-pick --no-commit refs/outrigger/children/kid/uncommitted",
    )
    .await;
    assert_eq!(
        trip.gateway_side.files.sh("cat one README.md; ls"),
        "1\n2\nhello\ndirty\nREADME.md\none\nsrc\n"
    );
}

#[tokio::test]
async fn a_plain_childs_work_reaches_its_parent_as_a_patch_that_is_no_change_itself() {
    let trip = RoundTrip::plain("").await;
    let words = child_of(&trip, "echo 1 > one").await;
    trip.turn("echo meanwhile > other").await;
    trip.send().await;
    trip.turn(words.split('`').nth(1).unwrap()).await;
    assert!(trip.gateway_side.apply(false).await.applied);
    assert_eq!(
        names(&trip.project),
        ["README.md", "one", "other", "src/lib.txt"]
    );
}
