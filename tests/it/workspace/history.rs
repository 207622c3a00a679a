//! Commits come back from a box with their ids, and reach the user's repository.

use gateway_config::workspace::SyncRules;

use super::anchor_rig::{AnchorRig, RoundTrip, STAMP, assert_says, status};

#[tokio::test]
async fn commits_keep_their_ids_and_the_rest_stays_uncommitted() {
    let trip = RoundTrip::git("").await;
    assert_eq!(trip.gateway_side.anchor.unkept_work().await.unwrap(), None);
    let script =
        "for n in One Two; do echo $n > $n; git add $n; git commit -qm $n; done; git tag planted
        echo edit >> README.md; echo new > new; echo staged > staged; git add staged; rm staged";
    let collected = trip.turn(script).await;
    let ids = trip.box_side.git(["rev-list", "-2", "HEAD"]);
    assert_eq!(trip.project.git(["rev-list", "main..outrigger/s"]), ids);
    assert_eq!(status(&trip.gateway_side.files), status(&trip.box_side));
    assert_eq!(
        (
            trip.gateway_side.files.git(["show", ":staged"]),
            trip.gateway_side.files.git(["tag"])
        ),
        ("staged".into(), String::new())
    );
    let commits = trip.gateway_side.anchor.changes().await.unwrap().commits;
    assert_eq!(
        commits
            .iter()
            .map(|commit| (&commit.subject[..], &commit.author[..]))
            .collect::<Vec<_>>(),
        [("Two", "Tester"), ("One", "Tester")]
    );
    assert_eq!(
        [
            Some(collected.checkpoint.head),
            trip.gateway_side.anchor.head().await.unwrap()
        ],
        [(); 2].map(|()| Some(commits[0].id.clone()))
    );
    assert_eq!(
        trip.collect().await.checkpoint.id,
        collected.checkpoint.id,
        "with no change there is no new checkpoint"
    );
    assert!(
        trip.gateway_side
            .anchor
            .unkept_work()
            .await
            .unwrap()
            .is_some()
    );
}

#[tokio::test]
async fn rewritten_commits_side_branches_and_stashes_are_kept_under_refs() {
    let trip = RoundTrip::git("").await;
    let first = trip
        .turn("echo 1 > a; git add a; git commit -qm First")
        .await
        .checkpoint
        .head;
    let script = "git commit -q --amend -m Amended; git checkout -qb side; \
        git commit -q --allow-empty -m Side; git checkout -q outrigger/s
        for n in 1 2; do echo $n >> a; git stash -q; done";
    assert_says(
        trip.turn(script).await.notices,
        &["stash", "refs/outrigger/aside/"],
    );
    let kept =
        trip.gateway_side
            .files
            .git(["for-each-ref", "--format=%(objectname)", "refs/outrigger"]);
    for id in trip
        .box_side
        .git(["rev-parse", &first, "side", "stash@{0}", "stash@{1}"])
        .lines()
    {
        assert_says([&kept], &[id]);
    }
    assert_eq!(
        trip.project
            .git(["log", "-1", "--format=%s", "outrigger/s"]),
        "Amended"
    );
    assert_eq!(
        trip.gateway_side
            .files
            .git(["branch", "--format=%(refname:short)"]),
        "outrigger/s"
    );
    assert!(trip.gateway_side.apply(false).await.applied);
    assert_says(
        trip.gateway_side.anchor.unkept_work().await.unwrap(),
        &["a stash or another branch"],
    );
    trip.turn("git branch -qD side; git stash clear").await;
    assert_eq!(
        trip.gateway_side.anchor.unkept_work().await.unwrap(),
        None,
        "what the agent has dropped is not asked about"
    );
}

#[tokio::test]
async fn adopted_commits_that_the_head_leaves_behind_follow_the_session_as_work() {
    let leave = [
        "git switch -q -c other HEAD~2",
        "GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi HEAD~2",
        "git worktree add -q --detach ../elsewhere; git reset -q --hard HEAD~1",
    ];
    for script in leave {
        let trip = RoundTrip::git("").await;
        let tip = trip
            .turn("for n in 1 2; do echo $n > $n; git add $n; git commit -qm $n; done")
            .await
            .checkpoint
            .head;
        assert_says(
            trip.turn(script).await.notices,
            &["refs/outrigger/aside/", &tip],
        );
        // Back to the same box, whose branch the send moves, and then on to a new one.
        trip.send().await;
        trip.turn("true").await;
        let next = trip.anchor_rig.box_side("next").await;
        trip.gateway_side.send(&next).await;
        trip.gateway_side.collect(&next).await;
        assert_eq!(
            next.git(["show", &format!("refs/outrigger/aside/{tip}:2")]),
            "2",
            "{script}"
        );
        assert!(trip.gateway_side.apply(false).await.applied);
        assert_says(
            trip.gateway_side.anchor.unkept_work().await.unwrap(),
            &["another branch"],
        );
    }
}

#[tokio::test]
async fn a_local_stash_that_holds_a_secret_stays_home() {
    let trip = RoundTrip::git("").await;
    trip.gateway_side.files.sh(
        "echo a > notes; git stash -qu -m Notes; echo TOKEN=1 > .env; \
        git stash -qu -m Secret",
    );
    trip.send().await;
    let sent = trip.box_side.git([
        "for-each-ref",
        "--format=%(subject)",
        "refs/outrigger/aside",
    ]);
    assert_eq!(sent, "On outrigger/s: Notes");
    let secret = trip.gateway_side.files.git(["rev-parse", "stash^3:.env"]);
    trip.box_side.sh(&format!("! git cat-file -e {secret}"));
    assert_says(
        trip.gateway_side.anchor.describe_side_refs().await.unwrap(),
        &["only on the Gateway", "Secret"],
    );
    trip.turn("touch work").await;
    trip.gateway_side.files.sh("git stash clear");
    assert_eq!(
        trip.gateway_side.anchor.describe_side_refs().await.unwrap(),
        [""; 0],
        "the box's copy did not come back as new work"
    );
}

#[tokio::test]
async fn a_local_stash_is_unkept_work() {
    let trip = RoundTrip::git("").await;
    trip.gateway_side
        .files
        .sh("echo more >> README.md; git stash -q");
    assert_says(
        trip.gateway_side.anchor.unkept_work().await.unwrap(),
        &["a stash"],
    );
}

#[tokio::test]
async fn a_bad_side_branch_does_not_cost_the_session_its_commits() {
    let trip = RoundTrip::git("").await;
    let script = "git commit -q --allow-empty -m Good; \
        tree=$(printf '100644 blob %s\\t.GIT\\n' $(git rev-parse HEAD:README.md) | git mktree)
        git branch bad $(git commit-tree -m Bad $tree)";
    assert_says(
        trip.turn(script).await.notices,
        &["other branches", "refused"],
    );
    assert_eq!(
        trip.project
            .git(["log", "-1", "--format=%s", "outrigger/s"]),
        "Good"
    );
}

#[tokio::test]
async fn commits_in_a_submodule_that_the_agent_added_are_kept_as_a_bundle() {
    let trip = RoundTrip::git("").await;
    let script = "git init -q ../lib; git -C ../lib commit -q --allow-empty -m Lib; \
        git -c protocol.file.allow=always submodule add -q ../lib deps/lib
        git -C deps/lib commit -q --allow-empty -m Inside; git add -A; git commit -qm Added";
    assert_says(
        trip.turn(script).await.notices,
        &["modules/deps/lib", "git bundle"],
    );
    let heads = trip
        .gateway_side
        .files
        .sh("cd ../refused; git bundle list-heads $(grep bundle index.txt | cut -f1)");
    assert_says(
        [heads],
        &[&trip.box_side.git(["rev-parse", "HEAD:deps/lib"])],
    );
}

#[tokio::test]
async fn no_branch_is_made_in_a_repository_that_has_lost_the_starting_history() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig
        .git("git checkout -qb topic; for n in 1 2 3; do git commit -q --allow-empty -m $n; done");
    let trip = anchor_rig
        .trip_with(
            project,
            &SyncRules {
                history: 1.try_into().unwrap(),
                ..SyncRules::default()
            },
        )
        .await;
    trip.project.sh(
        "git checkout -q main; git branch -qD topic; git reflog expire --expire=now --all; \
        git gc -q --prune=now",
    );
    assert_says(
        trip.turn("git commit -q --allow-empty -m Agent")
            .await
            .notices,
        &["outrigger/s was not updated"],
    );
    assert_eq!(
        trip.project.sh("git fsck --no-dangling; git branch"),
        "* main\n"
    );
}

#[tokio::test]
async fn the_users_branch_is_left_alone_when_it_is_theirs() {
    let trip = RoundTrip::git(
        "printf '#!/bin/sh\\ntouch ../hooked\\n' > .git/hooks/reference-transaction",
    )
    .await;
    let commit = "git commit -q --allow-empty -m Agent";
    let first = trip.turn(commit).await.checkpoint.head;
    trip.project.git(["checkout", "-q", "outrigger/s"]);
    assert_says(
        trip.turn(commit).await.notices,
        &["outrigger/s", "checked out"],
    );
    assert_eq!(trip.project.git(["rev-parse", "HEAD"]), first);

    trip.project
        .sh("GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi HEAD 2>&1");
    trip.collect().await;
    assert_eq!(
        trip.project.git(["rev-parse", "outrigger/s"]),
        first,
        "it is being rebased"
    );

    trip.project
        .sh("git rebase --abort; git checkout -q main; chmod +x .git/hooks/reference-transaction");
    let second = trip.collect().await.checkpoint.head;
    assert_eq!(
        (
            trip.project.git(["rev-parse", "outrigger/s"]),
            trip.project.has("../hooked")
        ),
        (second, false)
    );

    trip.project.sh(
        "git checkout -q outrigger/s; git commit -q --allow-empty -m Mine; git checkout -q main",
    );
    assert_says(trip.turn(commit).await.notices, &["commits of your own"]);
    assert_eq!(
        trip.project
            .git(["log", "-1", "--format=%s", "outrigger/s"]),
        "Mine"
    );
    let again = trip
        .anchor_rig
        .gateway_side("s", &trip.project.path, &SyncRules::default())
        .await;
    assert_eq!(again.anchor.branch(), Some("outrigger/s-2"));
}

#[tokio::test]
async fn a_local_sessions_commits_are_exported_and_go_to_a_box() {
    let trip = RoundTrip::git("").await;
    trip.gateway_side.files.sh(
        "echo 1 > a; git add a; git commit -qm Local; echo 2 > b; git add b; echo 3 > b; \
        git gc -q",
    );
    let checkpoint = trip
        .gateway_side
        .anchor
        .checkpoint(STAMP)
        .await
        .unwrap()
        .checkpoint;
    assert_eq!(
        trip.project.git(["rev-parse", "outrigger/s"]),
        checkpoint.head
    );
    trip.send().await;
    assert_eq!(
        (
            status(&trip.box_side),
            trip.box_side.git(["rev-parse", "HEAD"])
        ),
        (status(&trip.gateway_side.files), checkpoint.head)
    );
    assert_eq!(trip.box_side.git(["show", ":b"]), "2");
}
