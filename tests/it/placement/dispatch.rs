//! Child sessions.

use outrigger_protocol::control::{ListSessionsRequest, Session};
use outrigger_tests::{
    model::{Step, script},
    rig::Rig,
};
use serde_json::json;

use super::{every_box_is_destroyed, rig, texts};

/// The child's name comes from its prompt's first word.
fn dispatch(name: &str, steps: impl IntoIterator<Item = Step>) -> Step {
    Step::tool(
        "dispatch_worker",
        json!({"prompt": format!("{name} {} {}", "x".repeat(24), script(steps))}),
    )
}

async fn children(rig: &Rig, parent: &Session) -> Vec<Session> {
    let sessions = rig
        .sessions()
        .list_sessions(ListSessionsRequest::default())
        .await
        .unwrap()
        .into_inner()
        .sessions;
    sessions
        .into_iter()
        .filter(|session| session.parent_id == parent.id)
        .collect()
}

async fn all_reported(rig: &Rig) -> Session {
    rig.wait_for("parent", "every child has reported", |view| {
        view.children_running == 0
    })
    .await;
    rig.completed("parent").await
}

#[tokio::test]
async fn children_work_side_by_side_and_the_parent_merges_their_commits() {
    let rig = rig("").await;
    let child = |name: &str| {
        let commit = Step::exec(format!(
            "cp plan {name} && git add {name} && git commit -qm {name}"
        ))
        .gate("both");
        dispatch(name, [commit, Step::say(format!("{name} is done"))])
    };
    let steps = [
        Step::exec("echo uncommitted > plan"),
        Step::tools([child("left"), child("right")]),
        Step::say("waiting"),
    ];
    rig.run("parent", &rig.git_project("app"), "local", &script(steps))
        .await;
    rig.model.reached_times("both", 2).await;
    rig.model.open_gate("both");
    let parent = all_reported(&rig).await;

    let reports = texts(&rig, "parent", "note").await;
    for expected in [
        "left is done",
        "right is done",
        "children/left/commits",
        "children/right/commits",
    ] {
        assert!(reports.contains(expected), "{reports}");
    }
    let merge =
        "for it in left right; do git merge -q --no-edit refs/outrigger/children/$it/commits; done";
    rig.turn("parent", &script([Step::exec(merge), Step::say("merged")]))
        .await;
    let anchor = rig.anchor("parent").await;
    assert_eq!(
        anchor.git(["show", "HEAD:left", "HEAD:right"]).trim(),
        "uncommitted\nuncommitted"
    );
    assert_eq!(children(&rig, &parent).await.len(), 2);
    assert_eq!(
        rig.cli(["env", "audit", "--session", "parent"])
            .await
            .ok()
            .matches("dispatch_worker")
            .count(),
        2
    );
    every_box_is_destroyed(&rig).await;
}

#[tokio::test]
async fn a_child_hands_over_just_its_own_changes_and_says_what_is_held_back() {
    let rig = rig("").await;
    let project = rig.git_project("app");
    project.sh("echo parent >> README.md; echo x > untracked");
    let edits = "echo child >> README.md; rm untracked; git branch side $(git commit-tree -p HEAD -m Side HEAD^{tree})";
    let children = [
        ("edits", edits),
        ("amends", "git commit -qa --amend -m Amended"),
    ]
    .map(|(name, command)| dispatch(name, [Step::exec(command), Step::say("done")]));
    rig.create(
        "parent",
        &project,
        "local",
        &script([Step::tools(children), Step::say("waiting")]),
    )
    .await;
    rig.wait_for("parent", "both have reported", |view| {
        view.messages_answered == 3
    })
    .await;
    let notes = texts(&rig, "parent", "note").await;
    assert!(
        notes.contains("/aside/") && notes.contains("is held back") && !notes.contains("no files"),
        "{notes}"
    );
    let take = "git add -A; git cherry-pick -n $(git for-each-ref --format='%(refname)' | grep 'edits.*/uncommitted')";
    let seen = rig
        .anchor("parent")
        .await
        .sh(&format!("{take} > /dev/null; cat README.md; ls"));
    assert_eq!(seen, "hello\nparent\nchild\nREADME.md\nsrc\n");
}

#[tokio::test]
async fn cancelling_the_parent_cancels_its_children() {
    let rig = rig("").await;
    let child = dispatch(
        "child",
        [Step::exec("touch work"), Step::say("never").gate("stuck")],
    );
    rig.run(
        "parent",
        &rig.git_project("app"),
        "local",
        &script([child, Step::say("waiting")]),
    )
    .await;
    rig.model.reached("stuck").await;
    rig.cli(["cancel", "parent"]).await.ok();
    assert_eq!(rig.settled("child").await.last_outcome, "cancelled");
    every_box_is_destroyed(&rig).await;
    assert!(rig.anchor("child").await.has("work"));
    let parent = rig.session("parent").await;
    assert_eq!(parent.last_outcome, "cancelled");
    assert_eq!(
        (parent.children_running, parent.messages_sent),
        (0, 1),
        "a cancelled child woke its parent"
    );
}

#[tokio::test]
async fn neither_a_session_on_a_box_nor_a_child_may_dispatch() {
    let rig = rig("agent.max_children = 1").await;
    let project = rig.git_project("app");
    let nested = || [dispatch("nested", [Step::say("no")]), Step::say("done")];
    rig.run("on-box", &project, "local", "hello").await;
    rig.cli(["move", "on-box", "--to", "sandbox"]).await.ok();
    let on_box = rig.turn("on-box", &script(nested())).await;
    assert_eq!(rig.tool_results("on-box").await[0].outcome, "denied");
    assert_eq!(children(&rig, &on_box).await, []);

    let both = Step::tools([
        dispatch("child", [Step::say("hi").gate("g")]),
        dispatch("extra", [Step::say("no")]),
    ]);
    rig.run(
        "parent",
        &project,
        "local",
        &script([both, Step::say("waiting")]),
    )
    .await;
    assert!(
        rig.tool_results("parent").await[1]
            .text
            .contains("agent.max_children")
    );
    rig.model.open_gate("g");
    all_reported(&rig).await;
    rig.wait_for("child", "its box is released", |view| {
        view.status == "reclaimed"
    })
    .await;
    rig.cli(["move", "child", "--to", "local"]).await.ok();
    let child = rig.turn("child", &script(nested())).await;
    assert_eq!(rig.tool_results("child").await[0].outcome, "error");
    assert_eq!(children(&rig, &child).await, []);
}

#[tokio::test]
async fn no_child_takes_a_file_to_a_profile_that_excludes_it() {
    let rig = rig("profiles.other.sync.exclude = ['src']").await;
    let call = Step::tool(
        "dispatch_worker",
        json!({"prompt": "hello", "profile": "other"}),
    );
    let parent = rig
        .run(
            "parent",
            &rig.git_project("app"),
            "local",
            &script([call, Step::say("done")]),
        )
        .await;
    let result = &rig.tool_results("parent").await[0];
    assert!(
        result.outcome == "denied" && result.text.contains("excludes \"src\""),
        "{result:?}"
    );
    assert_eq!(
        (children(&rig, &parent).await, rig.boxes().await),
        (vec![], vec![])
    );
}

#[tokio::test]
async fn a_hosting_command_waits_for_the_children_and_leaves_nothing() {
    let rig = Rig::new().await;
    let project = rig.plain_project("app");
    let prompt = script([
        dispatch(
            "child",
            [Step::exec("touch work"), Step::say("child's answer")],
        ),
        Step::say("waiting"),
    ]);
    rig.cli([
        "run",
        "--on",
        "local",
        "--name",
        "parent",
        "--dir",
        project.dir(),
        &prompt,
    ])
    .await
    .ok();
    assert!(
        rig.model
            .requests()
            .last()
            .unwrap()
            .text()
            .contains("The worker child has finished")
    );
    rig.nothing_is_left().await;
}
