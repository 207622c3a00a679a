//! `apply` merges into the user's working files, all or nothing.

use gateway_config::workspace::SyncRules;
use outrigger_protocol::control::{ApplyRequest, PathProblem};
use outrigger_tests::rig::{Account, Rig};

use super::{
    anchor_rig::{AnchorRig, RoundTrip, assert_says, contents},
    through_the_gateway::work,
};

fn paths(problems: &[PathProblem]) -> Vec<&str> {
    problems
        .iter()
        .map(|problem| problem.path.as_str())
        .collect()
}

#[tokio::test]
async fn it_merges_with_later_edits_and_leaves_the_index_and_head_alone() {
    let trip = RoundTrip::git(
        "seq 9 > n; echo x > gone; echo s > script; git add -A; \
        git commit -qm N; echo dirty >> README.md",
    )
    .await;
    trip.turn(
        "sed -i s/1/one/ n; rm gone; chmod +x script; mkdir -p new/empty; \
        echo x > new/x; git add -A; git commit -qm Work",
    )
    .await;
    trip.project
        .sh("sed -i s/9/nine/ n; chmod 600 n; echo mine >> script; echo mine > untracked");
    let before = trip.project.checkout();
    let dry = trip
        .gateway_side
        .anchor
        .apply(&ApplyRequest {
            dry_run: true,
            ..Default::default()
        })
        .await
        .unwrap();
    assert_eq!(
        (dry.applied, &dry.changed, trip.project.checkout()),
        (
            false,
            &["gone", "n", "new/x", "script"].map(String::from).to_vec(),
            before
        )
    );

    assert_eq!(trip.gateway_side.apply(false).await.changed, dry.changed);
    assert_eq!(
        trip.project
            .sh("sed -n '1p;9p' n; stat -c %a n; cat script; test -x script -a -d new/empty"),
        "one\nnine\n600\ns\nmine\n"
    );
    assert_eq!(
        trip.project.git(["status", "-s"]),
        " M README.md\n D gone\n M n\n M script\n?? new/\n?? untracked"
    );
    assert_eq!(trip.gateway_side.anchor.unkept_work().await.unwrap(), None);

    // The next merge starts from this one, so what the user has undone since stays undone.
    trip.project.sh("rm -r new");
    assert_eq!(trip.gateway_side.apply(false).await.changed, [""; 0]);
    trip.turn("sed -i s/one/uno/ n").await;
    assert_eq!(trip.gateway_side.apply(false).await.changed, ["n"]);
    assert_eq!(
        trip.project.sh("sed -n '1p;9p' n; test ! -e new"),
        "uno\nnine\n"
    );

    trip.project
        .sh("git checkout -q n; rm script; git checkout -q script");
    trip.gateway_side
        .anchor
        .apply(&ApplyRequest {
            from_start: true,
            ..Default::default()
        })
        .await
        .unwrap();
    assert_eq!(trip.project.sh("head -1 n; cat new/x"), "uno\nx\n");
}

#[tokio::test]
async fn commits_that_the_user_has_merged_count_as_applied() {
    let trip = RoundTrip::git("seq 9 > n; git add n; git commit -qm N").await;
    trip.turn(
        "mkdir debug; echo x | tee debug/log kept > edited; sed -i s/1/one/ n; \
        git add -A; git commit -qm First",
    )
    .await;
    trip.project
        .sh("git merge -q outrigger/s; sed -i s/9/nine/ n; echo mine >> kept");
    trip.turn(
        "git rm -qr debug; git commit -qm Second; sed -i s/one/1/ n; \
        echo more >> edited; echo new > new",
    )
    .await;
    let response = trip.gateway_side.apply(false).await;
    assert_eq!(
        response.changed,
        ["debug/log", "edited", "n", "new"],
        "{response:?}"
    );
    assert_eq!(
        trip.project
            .sh("sed -n '1p;9p' n; cat edited kept; test ! -e debug"),
        "1\nnine\nx\nmore\nx\nmine\n"
    );
    trip.project.sh("rm new; touch debug");
    assert_eq!(trip.gateway_side.apply(false).await.changed, [""; 0]);
}

#[tokio::test]
async fn a_merge_counts_only_for_the_files_that_it_wrote_and_that_travel() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.git("");
    let rules = SyncRules {
        exclude: vec!["/data".into()],
        ..SyncRules::default()
    };
    let trip = anchor_rig.trip_with(project, &rules).await;
    trip.turn("echo x > undone; git add -A; git commit -qm First")
        .await;
    assert_eq!(trip.gateway_side.apply(false).await.changed, ["undone"]);
    trip.turn("rm undone; mkdir data; echo x > data/new; git add -A; git commit -qm Second")
        .await;
    trip.project.sh("git merge -q outrigger/s");
    assert_eq!(trip.gateway_side.apply(false).await.changed, ["undone"]);
    assert_eq!(trip.project.git(["status", "-s"]), "");
}

#[tokio::test]
async fn on_any_conflict_nothing_changes() {
    let trip = RoundTrip::git(
        "mkdir folder linked ../outside; \
        echo 1 | tee folder/a linked/a deleted changed > .gitignore; printf '\\0a' > binary; \
        echo secret > .env",
    )
    .await;
    trip.turn(
        "echo theirs | tee README.md .env fine linked/b > deleted; \
        printf '\\0b' > binary; rm -r folder changed; echo file > folder",
    )
    .await;
    trip.project
        .sh("echo mine | tee README.md folder/untracked > changed; \
        printf '\\0c' > binary; rm -r deleted linked; ln -s ../outside linked");
    let before = contents(trip.project.path.parent().unwrap());
    let response = trip.gateway_side.apply(true).await;
    assert_eq!(
        paths(&response.conflicts),
        [
            ".env",
            "README.md",
            "binary",
            "changed",
            "deleted",
            "folder",
            "linked/b"
        ]
    );
    assert_says([&response.conflicts[0].reason], &["never travelled"]);
    assert_eq!(
        (
            response.applied,
            contents(trip.project.path.parent().unwrap())
        ),
        (false, before)
    );
}

#[tokio::test]
async fn what_would_run_unasked_is_flagged_first() {
    let trip = RoundTrip::git(
        "git config core.hooksPath hooks; git config include.path ../shared.gitconfig",
    )
    .await;
    let script = "mkdir hooks; echo x > hooks/pre-commit; echo '[core]' > shared.gitconfig; \
        git init -q --bare --template= src/bare
        ln -s /etc absolute; ln -s ../README.md src/inside; ln -s .. src/up; \
        ln -s up/.. src/escape; ln -s .git/config meta";
    trip.turn(script).await;
    let before = trip.project.checkout();
    let response = trip.gateway_side.apply(false).await;
    assert_eq!(
        paths(&response.flagged),
        [
            "absolute",
            "hooks/pre-commit",
            "meta",
            "shared.gitconfig",
            "src/escape",
            "src/bare"
        ]
    );
    assert_eq!((response.applied, trip.project.checkout()), (false, before));
    assert!(trip.gateway_side.apply(true).await.applied && trip.project.has("src/bare/HEAD"));
}

#[tokio::test]
async fn hooks_behind_a_link_are_flagged_before_they_exist() {
    for link in [
        "rm -r .git/hooks; ln -s ../tools .git/hooks",
        "ln -s ../../tools/pre-commit .git/hooks",
    ] {
        let trip = RoundTrip::git(link).await;
        trip.turn("mkdir tools; echo x > tools/pre-commit").await;
        assert_eq!(
            paths(&trip.gateway_side.apply(false).await.flagged),
            ["tools/pre-commit"]
        );
    }
}

#[tokio::test]
async fn a_folder_that_the_session_removed_stays_if_the_user_has_files_in_it() {
    let trip = RoundTrip::plain("").await;
    trip.turn("rm -r src").await;
    trip.project.write("src/mine", "x");
    assert!(trip.gateway_side.apply(false).await.applied);
    assert_eq!(trip.project.sh("ls src"), "mine\n");
}

#[tokio::test]
async fn a_file_that_cannot_be_written_is_named_and_a_repeat_finishes_the_job() {
    let rig = Rig::as_account(Account::Ordinary).await;
    rig.configure("gateway.local_exec = 'allow'");
    rig.serve().await;
    let project = rig.plain_project("app");
    rig.run(
        "s",
        &project,
        "local",
        &work("echo new | tee README.md > src/new"),
    )
    .await;
    project.sh("chmod a-w src");
    rig.cli(["apply", "s"]).await.fails_with(&[
        "except for",
        "src/new",
        "Permission denied",
        "apply again",
    ]);
    assert_eq!(
        (project.read("README.md"), project.has("src/new")),
        ("new\n".into(), false)
    );
    project.sh("chmod u+w src");
    assert_eq!(
        rig.cli(["apply", "s", "--json"]).await.json()["changed"],
        serde_json::json!(["src/new"])
    );
    assert_eq!(project.read("src/new"), "new\n");
}
