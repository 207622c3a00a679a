//! Going back to a checkpoint loses nothing, and can itself be undone.

use super::session::{TestSession, running};

const BUILD: &str = "echo out > .gitignore; mkdir -p out/deep out/empty; for n in $(seq 300); \
    do echo $n > out/deep/$n; done";

#[tokio::test]
async fn files_that_a_restore_stops_ignoring_are_neither_changes_nor_deleted() {
    for placement in ["sandbox", "local"] {
        let session = TestSession::start(placement, BUILD).await;
        session.restore(1).await;
        assert_eq!(session.changed().await, [""; 0], "{placement}");
        session.rig.restart().await;
        assert_eq!(
            session.exec("ls out/deep | wc -l").await,
            "300",
            "{placement}"
        );
        assert_eq!(session.changed().await, [""; 0], "{placement}");
        session.restore(2).await;
        assert_eq!(
            session.exec("ls out/deep | wc -l").await,
            "300",
            "{placement}"
        );
        assert_eq!(session.changed().await, [".gitignore"], "{placement}");
    }
}

#[tokio::test]
async fn a_file_that_was_ignored_is_work_once_the_agent_changes_it_adds_it_or_stops_ignoring_it() {
    let session = TestSession::start("sandbox", BUILD).await;
    session.restore(1).await;
    session
        .exec("echo more >> out/deep/1; git add out/deep/2; echo new > out/new")
        .await;
    assert_eq!(
        session.changed().await,
        ["out/deep/1", "out/deep/2", "out/new"]
    );
    session.restore(2).await;
    session.exec(": > .gitignore").await;
    assert_eq!(session.changed().await.len(), 1 + 298);
}

#[tokio::test]
async fn the_ignored_files_of_a_warm_box_are_not_the_next_sessions_work() {
    let session = TestSession::start("sandbox", BUILD).await;
    let rig = &session.rig;
    rig.cli(["move", "s", "--to", "local"]).await.ok();
    rig.run(
        "next",
        &session.project,
        "sandbox",
        &running("echo mine > mine"),
    )
    .await;
    assert_eq!(rig.boxes().await.len(), 1);
    assert_eq!(
        rig.anchor("next").await.git(["status", "--short"]),
        "?? mine"
    );
}

/// Checkpoint 3 is the box's side.
async fn diverged() -> TestSession {
    let session = TestSession::start_with(
        "profiles.sandbox.checkpoint.keep = 1",
        "sandbox",
        "echo start > side",
    )
    .await;
    session.anchor().await.write("side", "anchor\n");
    session.exec("echo box > side").await;
    session
}

/// Takes a side, and gives the checkpoints that are named as kept.
async fn resolve(session: &TestSession, take: &str) -> Vec<u64> {
    let said = session.rig.cli(["resolve", "s", "--take", take]).await.ok();
    let numbers = said.split("kept as checkpoint ").skip(1);
    numbers
        .map(|rest| {
            rest.split(|c: char| !c.is_ascii_digit())
                .next()
                .unwrap()
                .parse()
                .unwrap()
        })
        .collect()
}

#[tokio::test]
async fn looking_at_the_boxs_side_of_a_divergence_changes_neither_side() {
    for (take, other) in [("box", "anchor"), ("anchor", "box")] {
        let session = diverged().await;
        session.restore(3).await;
        assert_eq!(session.anchor().await.read("side"), "box\n");
        session.rig.restart().await;
        let kept = resolve(&session, take).await;
        assert_eq!(session.exec("cat side; echo 1 > later").await, take);
        session.exec("echo 2 > later").await;
        assert_eq!(kept.len(), 1);
        session.restore(kept[0]).await;
        assert_eq!(session.exec("cat side").await, other);
    }
}

#[tokio::test]
async fn work_done_after_a_restore_in_a_divergence_is_kept_and_named() {
    let session = diverged().await;
    session.restore(3).await;
    session.exec("echo later > side").await;
    let kept = resolve(&session, "anchor").await;
    assert_eq!(session.exec("cat side; echo 1 > more").await, "anchor");
    for (checkpoint, side) in kept.into_iter().zip(["box", "later"]) {
        session.restore(checkpoint).await;
        assert_eq!(session.exec("cat side").await, side);
    }
}

#[tokio::test]
async fn an_edit_in_the_anchor_follows_a_move_between_boxes_and_is_no_divergence() {
    let session = TestSession::start_with(
        "profiles.other.provider = 'sandbox'",
        "sandbox",
        "echo box > first",
    )
    .await;
    session.anchor().await.write("second", "anchor\n");
    session.rig.cli(["move", "s", "--to", "other"]).await.ok();
    assert_eq!(session.exec("cat first second").await, "box\nanchor");
    session
        .rig
        .cli(["resolve", "s", "--take", "box"])
        .await
        .fails_with(&["have not diverged"]);
}

const STAGE: &str = "echo staged > file; git add file; echo working > file";

#[tokio::test]
async fn garbage_collection_in_the_anchor_takes_nothing_that_a_checkpoint_needs() {
    for placement in ["sandbox", "local"] {
        let session = TestSession::start(placement, STAGE).await;
        session.exec("git commit -qam Later").await;
        session
            .anchor()
            .await
            .sh("git reflog expire --expire=now --all; git gc -q --prune=now");
        session.restore(2).await;
        session.rig.cli(["move", "s", "--to", "sandbox"]).await.ok();
        assert_eq!(
            session.exec("git show :file; cat file").await,
            "staged\nworking",
            "{placement}"
        );
    }
}

#[tokio::test]
async fn a_checkpoint_whose_git_objects_were_removed_still_gives_its_files() {
    let session = TestSession::start("sandbox", STAGE).await;
    session
        .exec("echo later > file; git commit -qam Later")
        .await;
    session
        .anchor()
        .await
        .sh("git config --unset extensions.preciousObjects; git gc -q --prune=now");
    session.restore(2).await;
    assert_eq!(
        session.exec("git log -1 --format=%s; cat file").await,
        "Later\nworking"
    );
    let entries = session.rig.entries("s").await;
    assert!(entries.iter().any(|entry| {
        entry
            .text
            .contains("Only the checkpoint's files were restored")
    }));
}
