//! Deleting a session, or releasing its box, takes the last copy of nothing without asking.

use super::session::{TestSession, running};

const COMMIT: &str = "echo $RANDOM >> file; git add -A; git commit -qm Work";

async fn asks_about(session: &TestSession, words: &[&str]) {
    session
        .rig
        .cli(["sessions", "delete", "s"])
        .await
        .fails_with(words);
}

async fn is_deleted_unasked(session: &TestSession) {
    session.rig.cli(["sessions", "delete", "s"]).await.ok();
}

#[tokio::test]
async fn commits_that_could_not_be_exported_are_asked_about() {
    let session = TestSession::start("sandbox", COMMIT).await;
    let review = session.rig.scratch.path("review");
    session.project.git([
        "worktree",
        "add",
        "-q",
        review.to_str().unwrap(),
        "outrigger/s",
    ]);
    session.exec(COMMIT).await;
    session.rig.cli(["apply", "s"]).await.ok();
    let head = session
        .anchor()
        .await
        .git(["rev-parse", "--short=12", "HEAD"]);
    asks_about(
        &session,
        &["commits that no branch of your repository has", &head],
    )
    .await;
    session
        .project
        .git(["worktree", "remove", review.to_str().unwrap()]);
    is_deleted_unasked(&session).await;
    assert_eq!(
        session
            .project
            .git(["rev-parse", "--short=12", "outrigger/s"]),
        head
    );
}

#[tokio::test]
async fn files_that_were_in_the_way_in_the_anchor_are_asked_about() {
    let session = TestSession::start("sandbox", "echo '*.out' > .gitignore").await;
    session.anchor().await.write("a.out", "mine\n");
    session.exec("echo theirs > a.out; git add -f a.out").await;
    session.rig.cli(["apply", "s"]).await.ok();
    asks_about(&session, &["in the way", "set-aside"]).await;
}

#[tokio::test]
async fn an_edit_in_the_anchor_of_a_session_on_a_box_is_asked_about() {
    let session = TestSession::start("sandbox", "true").await;
    session.anchor().await.write("by-hand", "mine\n");
    asks_about(&session, &["made in its anchor: by-hand"]).await;
    session.anchor().await.sh("rm by-hand");
    is_deleted_unasked(&session).await;
}

#[tokio::test]
async fn work_that_only_a_checkpoint_has_since_a_restore_is_asked_about() {
    let session = TestSession::start("sandbox", "echo work > file").await;
    session.restore(1).await;
    asks_about(&session, &["left behind, in checkpoint 2"]).await;
    session.restore(2).await;
    session.rig.cli(["apply", "s"]).await.ok();
    is_deleted_unasked(&session).await;
}

#[tokio::test]
async fn a_new_file_that_the_box_cannot_read_keeps_the_box() {
    let session = TestSession::start("sandbox", "true").await;
    let rig = &session.rig;
    let too_deep = "name=$(printf %0200d 0); mkdir deep; cd deep; for n in $(seq 25); \
        do mkdir $name; cd $name; done; echo x > x";
    rig.cli(["send", "s", &running(too_deep)])
        .await
        .fails_with(&["not saved", "cannot read", "deep/"]);
    rig.cli(["move", "s", "--to", "local"])
        .await
        .fails_with(&["cannot read", "--force"]);
    rig.cli(["send", "s", &running("rm -r deep")]).await.ok();
    rig.cli(["move", "s", "--to", "local"]).await.ok();
}

#[tokio::test]
async fn commits_that_a_restore_took_off_the_branch_are_asked_about() {
    let session = TestSession::start("sandbox", COMMIT).await;
    session.rig.cli(["apply", "s"]).await.ok();
    session.restore(1).await;
    asks_about(&session, &["left behind, in checkpoint 2"]).await;
}

#[tokio::test]
async fn work_that_the_user_has_merged_with_git_is_not_asked_about() {
    let session = TestSession::start("sandbox", COMMIT).await;
    session.exec("echo uncommitted > loose").await;
    session.project.git(["merge", "-q", "outrigger/s"]);
    asks_about(&session, &["never applied"]).await;
    session.exec("rm loose").await;
    is_deleted_unasked(&session).await;
}

#[tokio::test]
async fn a_checkpoint_that_a_restore_left_behind_outlasts_retention() {
    let config = "profiles.sandbox.checkpoint.keep = 2";
    let session = TestSession::start_with(config, "sandbox", "echo only copy > p.txt").await;
    session.restore(1).await;
    for number in 1..=3 {
        session.exec(&format!("echo {number} > later")).await;
    }
    session.rig.cli(["apply", "s"]).await.ok();
    asks_about(&session, &["left behind, in checkpoint 2"]).await;
    session.restore(2).await;
    assert_eq!(session.exec("cat p.txt").await, "only copy");
}

#[tokio::test]
async fn a_checkpoint_that_a_restore_left_behind_outlasts_the_undo_of_its_apply() {
    let config = "profiles.sandbox.checkpoint.keep = 2";
    let session = TestSession::start_with(config, "sandbox", "echo only copy > p.txt").await;
    session.rig.cli(["apply", "s"]).await.ok();
    session.restore(1).await;
    session.rig.cli(["apply", "s", "--undo"]).await.ok();
    for number in 1..=3 {
        session.exec(&format!("echo {number} > later")).await;
    }
    session.rig.cli(["apply", "s"]).await.ok();
    asks_about(&session, &["left behind, in checkpoint 2"]).await;
}
