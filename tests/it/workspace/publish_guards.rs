//! `publish` sends what it shows, and nothing of the user's, no secret and no loss of commits goes
//! unasked.

use outrigger_protocol::control::{PathProblem, PublishPlan, PublishRequest, Session};
use outrigger_tests::{
    model::{Step, script},
    rig::{Project, Rig, until},
};
use serde_json::json;

use super::{
    anchor_rig::{GatewaySide, RoundTrip, assert_says},
    through_the_gateway::work,
};

/// A remote that has the project's `main`.
const REMOTE: &str = "git init -q --bare -b main ../remote; git remote add origin ../remote; \
    git push -q origin main";
const KEY: &str = "printf -- '-----BEGIN PRIVATE KEY-----\\nnot a real one\\n'";
/// Makes a push wait for ever in the remote's hook, whose process id it notes.
const SILENT: &str = "printf '#!/bin/sh\\necho $$ > ~/pid; mv ~/pid ~/pushing; \
        exec sleep 600\\n' > ../remote/hooks/pre-receive
    chmod +x ../remote/hooks/pre-receive";

async fn session(config: &str, setup: &str) -> (Rig, Project) {
    let rig = Rig::new().await;
    rig.configure(&format!(
        "gateway.local_exec = 'allow'\ndefault_placement = 'local'\n{config}"
    ));
    let project = rig.git_project("app");
    project.sh(&format!("{REMOTE}; {setup}"));
    rig.serve().await;
    (rig, project)
}

async fn plan(gateway_side: &GatewaySide) -> PublishPlan {
    let request = PublishRequest {
        dry_run: true,
        ..Default::default()
    };
    gateway_side
        .anchor
        .publish(&request, None)
        .await
        .unwrap()
        .plan
        .unwrap()
}

fn paths(problems: &[PathProblem]) -> Vec<&str> {
    problems
        .iter()
        .map(|problem| problem.path.as_str())
        .collect()
}

fn remote_tip(project: &Project) -> String {
    project.git([
        "-C",
        "../remote",
        "for-each-ref",
        "--format=%(subject)",
        "refs/heads/outrigger",
    ])
}

#[tokio::test]
async fn the_users_untracked_file_is_shown_and_goes_only_with_their_consent() {
    let setup = "echo unpushed > own; git add own; git commit -qm 'My own'; \
        echo 'private notes' > notes.txt";
    let (rig, project) = session("", setup).await;
    let commands = "echo fleeting > temporary; echo work > work; git add -A; git commit -qm Work
        git rm -q temporary; git commit -qm Tidy; echo later > uncommitted";
    rig.run("s", &project, "local", &work(commands)).await;

    rig.cli(["publish", "s"])
        .await
        .fails_with(&["notes.txt: your uncommitted file", "--with-my-changes"]);
    assert_eq!(remote_tip(&project), "");
    let patch = rig.cli(["diff", "s", "--published"]).await.ok();
    assert_says(
        [&patch],
        &[
            "My own",
            "+unpushed",
            "+private notes",
            "+fleeting",
            "+work",
        ],
    );
    assert!(
        !patch.contains("later") && !patch.contains("hello"),
        "{patch}"
    );
    assert_says(
        [rig.cli(["diff", "s", "--published", "--stat"]).await.ok()],
        &["3 commits, 1 of them", "transient  temporary"],
    );

    let published = rig
        .cli(["publish", "s", "--with-my-changes", "--json"])
        .await
        .json();
    let listed = published["plan"]["commits"]
        .as_array()
        .unwrap()
        .iter()
        .map(|commit| commit["id"].as_str().unwrap());
    assert_eq!(
        Vec::from_iter(listed).join("\n"),
        project.git(["-C", "../remote", "rev-list", "main..outrigger/s"])
    );
    assert_eq!(published["plan"]["checkpoint"], 2);
    assert_eq!(rig.cli(["diff", "s", "--published"]).await.ok(), "");
    // What is on the remote needs no second consent.
    rig.turn("s", &work("echo more >> notes.txt; git commit -qam More"))
        .await;
    rig.cli(["publish", "s"]).await.ok();
}

#[tokio::test]
async fn the_users_work_is_recognised_when_edited_moved_staged_or_removed_again() {
    let setup = "for name in edited reverted staged shortened deleted clean; do seq 9 > $name; \
        done; git add -A; git commit -qm Files
        echo 'my line' >> edited; echo 'my other line' >> reverted; sed -i 5d shortened; \
        rm deleted
        echo 'only staged' > staged; git add staged; seq 9 > staged
        echo 'a draft of mine' > renamed; echo 'a second draft' > removed; \
        printf '\\0mine' > binary; echo kept > untouched";
    let trip = RoundTrip::git(&format!("{REMOTE}; {setup}")).await;
    let commands = "git add removed; git commit -qm First; git rm -q removed; \
        git checkout reverted; cp binary copy
        mv renamed other-name; for name in edited reverted shortened clean other-name; \
        do echo agent >> $name; done
        git add -u; git add other-name copy; git commit -qm Second";
    trip.turn(commands).await;
    let expected = [
        "copy",
        "deleted",
        "edited",
        "other-name",
        "removed",
        "shortened",
        "staged",
    ];
    assert_eq!(paths(&plan(&trip.gateway_side).await.my_changes), expected);
}

#[tokio::test]
async fn a_child_does_not_publish_what_its_parent_committed_of_the_users() {
    let trip = RoundTrip::git(&format!("{REMOTE}; echo notes > notes.txt")).await;
    trip.turn("echo token > .npmrc; git add -A; git commit -qm Parent; echo parent > unfinished")
        .await;
    let id = outrigger_protocol::ids::SessionId::random();
    let anchor = trip
        .anchor_rig
        .anchors
        .fork(&trip.gateway_side.anchor, id, "child")
        .await
        .unwrap();
    let child = GatewaySide {
        id,
        files: trip.anchor_rig.rig.folder(anchor.root()),
        anchor,
        notices: Vec::new(),
    };
    child.files.sh("git add -A; git commit -qm Child");
    child
        .anchor
        .checkpoint(super::anchor_rig::STAMP)
        .await
        .unwrap();
    let plan = plan(&child).await;
    assert_eq!(
        [paths(&plan.my_changes), paths(&plan.secrets)],
        [["notes.txt"], [".npmrc"]]
    );
}

#[tokio::test]
async fn a_secret_in_any_commit_is_refused_unless_it_is_in_the_users_own_history() {
    let setup = format!(
        "echo a > .npmrc; {KEY} > fixture.pem; \
        echo .env.test | tee .gitignore > .worktreeinclude; git add -A
        git commit -qm Tracked; echo TOKEN=1 > .env.test"
    );
    let trip = RoundTrip::git(&format!("{REMOTE}; {setup}")).await;
    trip.turn(
        "echo b >> .npmrc; mv fixture.pem moved.pem; echo A= > .env.example; git add -A; \
        git commit -qm Fine",
    )
    .await;
    assert_eq!(plan(&trip.gateway_side).await.secrets, []);
    let commands = format!(
        "git add -f .env.test; git commit -qm Leak; git rm -q .env.test; git commit -qm Hide
        git checkout -qb side HEAD~1; git commit -q --allow-empty -m Side; \
        git checkout -q outrigger/s
        git merge -q --no-ff --no-commit side; {KEY} > innocent.txt; \
        echo more >> innocent.txt; git add -A; git commit -qm Merge"
    );
    trip.turn(&commands).await;
    assert_eq!(
        paths(&plan(&trip.gateway_side).await.secrets),
        [".env.test", "innocent.txt"]
    );
    let request = PublishRequest {
        with_my_changes: true,
        ..Default::default()
    };
    assert_says(
        [trip
            .gateway_side
            .anchor
            .publish(&request, None)
            .await
            .unwrap_err()
            .to_string()],
        &["secrets", ".env.test"],
    );
    assert_eq!(remote_tip(&trip.project), "");
}

#[tokio::test]
async fn the_branch_that_the_user_was_merging_is_their_own_history() {
    let merging = "git checkout -qb topic; echo a > .npmrc; git add -A; git commit -qm Topic; \
        git checkout -q main
        git merge -q --no-ff --no-commit topic";
    let trip = RoundTrip::git(&format!("{REMOTE}; {merging}")).await;
    trip.turn("git commit -qm Merged").await;
    let plan = plan(&trip.gateway_side).await;
    assert_eq!([plan.commit_count, plan.own_commit_count], [2, 1]);
    assert_eq!([plan.secrets, plan.my_changes], [[], []]);
}

#[tokio::test]
async fn the_plan_follows_the_remote_and_not_the_tracking_refs() {
    let trip = RoundTrip::git(&format!(
        "{REMOTE}; git commit -q --allow-empty -m Purged; git push -q origin main"
    ))
    .await;
    trip.turn("git commit -q --allow-empty -m Work").await;
    let subjects = async || {
        Vec::from_iter(
            plan(&trip.gateway_side)
                .await
                .commits
                .into_iter()
                .map(|commit| commit.subject),
        )
    };
    let remote = trip
        .anchor_rig
        .rig
        .folder(trip.project.path.with_file_name("remote"));
    let refs = trip.project.git(["for-each-ref"]);
    remote.sh(
        "git update-ref refs/heads/main $(git commit-tree -p main -m Colleague \
        main^{tree})",
    );
    assert_eq!(subjects().await, ["Work"]);
    remote.sh(
        "git update-ref refs/heads/main $(git commit-tree -p main~2 -m Rewritten \
        main^{tree})",
    );
    assert_eq!(subjects().await, ["Work", "Purged"]);
    assert_eq!(trip.project.git(["for-each-ref"]), refs);
}

#[tokio::test]
async fn dropping_commits_from_the_remote_is_asked_and_they_stay_reachable() {
    let (rig, project) = session("", "").await;
    rig.run(
        "s",
        &project,
        "local",
        &work("git commit -q --allow-empty -m One"),
    )
    .await;
    rig.turn("s", &work("git commit -q --allow-empty -m Two"))
        .await;
    rig.cli(["publish", "s", "--checkpoint", "2"]).await.ok();
    assert_eq!(remote_tip(&project), "One");
    let tip = rig.cli(["publish", "s", "--json"]).await.json()["commit"]
        .as_str()
        .unwrap()
        .to_owned();
    rig.cli(["checkpoint", "s", "--restore", "2"]).await.ok();

    rig.cli(["publish", "s"])
        .await
        .fails_with(&["would lose", "Two", "--drop-commits"]);
    for (answer, left) in [("n\n", "Two"), ("y\n", "One")] {
        let asking = rig.spawn_on_terminal(["publish", "s"]);
        asking.shows("Drop them from the remote?").await;
        asking.input(answer);
        assert_says([asking.finish().await.to_string()], &["Two"]);
        assert_eq!(remote_tip(&project), left);
    }
    rig.cli(["sessions", "delete", "s", "--discard"]).await.ok();
    project.sh("git reflog expire --expire=now --all; git gc -q --prune=now");
    assert_eq!(
        project.git([
            "log",
            "-1",
            "--format=%s",
            &format!("refs/outrigger/dropped/{tip}")
        ]),
        "Two"
    );
}

#[tokio::test]
async fn the_agents_tool_has_the_same_guards_and_its_approval_lists_what_is_sent() {
    let (rig, project) = session("publish.tool = true", "echo notes > notes.txt").await;
    let publish = || Step::tool("publish", json!({"title": "Title"}));
    let steps = [
        Step::exec("echo work > work.txt; git add -A; git commit -qm Everything"),
        publish(),
        Step::exec("git rm -q --cached notes.txt; git commit -q --amend -m Mended"),
        publish(),
    ];
    rig.create("s", &project, "local", &script(steps)).await;
    let asked = rig
        .wait_for("s", "approval is asked for", |view| view.approval.is_some())
        .await;
    assert_says(
        [asked.approval.unwrap().summary],
        &["1 commit", "Mended", "added work.txt"],
    );
    rig.cli(["approve", "s"]).await.ok();
    rig.completed("s").await;
    assert_says(
        [&rig.tool_results("s").await[1].text],
        &["nothing was pushed", "notes.txt"],
    );
    assert_eq!(remote_tip(&project), "Mended");
}

/// Waits until a push has reached the silent hook, runs `stop`, and waits until the hook's process
/// has gone.
async fn ends_the_push(project: &Project, stop: impl Future<Output = ()>) {
    until("the push has begun", || project.has("../pushing")).await;
    let status = format!(
        "/proc/{}/status",
        project.sh("cat ../pushing; rm ../pushing").trim()
    );
    stop.await;
    let has_ended = || {
        std::fs::read_to_string(&status)
            .ok()
            .is_none_or(|status| status.contains("zombie"))
    };
    until("the push's processes have ended", has_ended).await;
}

#[tokio::test]
async fn ctrl_c_cancel_and_the_gateways_death_each_end_a_push_that_gets_no_answer() {
    let (rig, project) = session("publish = { tool = true, timeout = '1h' }", SILENT).await;
    let steps = [
        Step::exec("git commit -q --allow-empty -m One"),
        Step::tool("publish", json!({"title": "Title"})),
    ];
    rig.create("s", &project, "local", &script(steps)).await;
    rig.wait_for("s", "approval is asked for", |view: &Session| {
        view.approval.is_some()
    })
    .await;
    rig.cli(["approve", "s"]).await.ok();
    ends_the_push(&project, async { _ = rig.cli(["cancel", "s"]).await.ok() }).await;
    rig.settled("s").await;

    let publishing = rig.spawn(["publish", "s"]);
    ends_the_push(&project, async { publishing.interrupt() }).await;
    assert_eq!(publishing.wait().await.code(), Some(130));

    let mut changes = rig.changes();
    let publishing = changes.publish(PublishRequest {
        session: "s".into(),
        ..Default::default()
    });
    assert!(
        tokio::join!(publishing, ends_the_push(&project, rig.kill()))
            .0
            .is_err()
    );
    let hosting = rig.spawn(["publish", "s"]);
    ends_the_push(&project, async { hosting.interrupt() }).await;
    assert_eq!(hosting.wait().await.code(), Some(130));
    project.sh("rm ../remote/hooks/pre-receive");
    rig.cli(["publish", "s"]).await.ok();
    assert_eq!(remote_tip(&project), "One");
    rig.verify().await;
}

#[tokio::test]
async fn a_remote_that_accepts_and_never_answers_has_a_deadline() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let setup = format!(
        "git remote set-url origin git://{}/repository",
        listener.local_addr().unwrap()
    );
    let (rig, project) = session("publish.timeout = '1s'", &setup).await;
    rig.run(
        "s",
        &project,
        "local",
        &work("git commit -q --allow-empty -m One"),
    )
    .await;
    rig.cli(["publish", "s"]).await.fails_with(&[
        "no sign of life for 1s",
        "publish.timeout",
        "safe on the Gateway",
    ]);
    rig.verify().await;
}

#[tokio::test]
async fn a_file_of_secrets_is_refused_although_it_began_as_a_copy_of_a_tracked_file() {
    let setup = "echo KEY= > .env.example; touch empty; git add -A; git commit -qm Example";
    let trip = RoundTrip::git(&format!("{REMOTE}; {setup}")).await;
    trip.turn(
        "cp .env.example .env; touch .npmrc; git add -f .env .npmrc; git commit -qm Copy
        echo KEY=1 | tee .env > .npmrc; git commit -qam Fill",
    )
    .await;
    assert_eq!(
        paths(&plan(&trip.gateway_side).await.secrets),
        [".env", ".npmrc"]
    );
}

#[tokio::test]
async fn the_users_deletion_of_a_line_is_recognised_without_their_other_edits_to_the_file() {
    let setup = "seq 30 > n; git add n; git commit -qm N; sed -i '7d; s/^20$/mine/' n";
    let trip = RoundTrip::git(&format!("{REMOTE}; {setup}")).await;
    trip.turn("sed -i 's/^mine$/20/' n; git commit -qam Work")
        .await;
    assert_eq!(paths(&plan(&trip.gateway_side).await.my_changes), ["n"]);
}
