//! An apply is one transaction on a checkout: it does what was shown, takes turns, survives a crash
//! and can be undone.

use futures_util::future::join_all;
use outrigger_protocol::control::{ApplyRequest, ApplyResponse};
use outrigger_tests::{
    faults::Failpoints,
    rig::{Project, Rig},
};
use serde_json::json;

use super::{
    anchor_rig::{AnchorRig, RoundTrip, assert_says, contents, noise},
    through_the_gateway::work,
};

/// The failpoints of one write to the user's folder. It has been recorded as done only at the last.
const STEPS: [&str; 6] = [
    "workspace.apply.begin.before",
    "workspace.apply.begin.after",
    "apply.writing",
    "apply.written",
    "workspace.apply.before",
    "workspace.apply.after",
];

async fn undo(trip: &RoundTrip) -> ApplyResponse {
    trip.gateway_side
        .anchor
        .apply(&ApplyRequest {
            undo: true,
            ..Default::default()
        })
        .await
        .unwrap()
}

async fn local_rig() -> Rig {
    let rig = Rig::new().await;
    rig.configure("gateway.local_exec = 'allow'");
    rig
}

#[tokio::test]
async fn applies_from_several_sessions_and_gateways_at_once_all_arrive() {
    let rigs = [local_rig().await, local_rig().await];
    let project = rigs[0].plain_project("app");
    project.sh("seq 600000 > big");
    let sessions = [
        (&rigs[0], "one", 1),
        (&rigs[0], "two", 300_000),
        (&rigs[1], "three", 600_000),
    ];
    for rig in &rigs {
        rig.serve().await;
    }
    for (rig, name, line) in sessions {
        rig.run(
            name,
            &project,
            "local",
            &work(&format!("sed -i '{line}s/.*/{name}/' big")),
        )
        .await;
    }
    for output in join_all(sessions.map(|(rig, name, _)| rig.cli(["apply", name]))).await {
        output.ok();
    }
    assert_eq!(project.sh("grep '[a-z]' big"), "one\ntwo\nthree\n");
    rigs[0].cli(["apply", "one", "--undo"]).await.ok();
    assert_eq!(project.sh("grep '[a-z]' big"), "two\nthree\n");
}

#[tokio::test]
async fn an_apply_waits_for_one_to_a_folder_inside_its_own() {
    let rigs = [local_rig().await, local_rig().await];
    let failpoints = Failpoints::new(&rigs[0]);
    let project = rigs[0].plain_project("app");
    for rig in &rigs {
        rig.serve().await;
    }
    rigs[0]
        .run(
            "inner",
            &rigs[0].folder(project.path.join("src")),
            "local",
            &work("sed -i s/one/1/ lib.txt"),
        )
        .await;
    rigs[1]
        .run(
            "outer",
            &project,
            "local",
            &work("sed -i s/three/3/ src/lib.txt"),
        )
        .await;
    failpoints.pause_at("apply.writing");
    let inner = rigs[0].spawn(["apply", "inner"]);
    let mut outer = None;
    let start_the_other = async {
        outer
            .insert(rigs[1].spawn(["apply", "outer"]))
            .shows("Merging.")
            .await;
        assert_eq!(project.read("src/lib.txt"), "one\ntwo\nthree\n");
    };
    failpoints.while_paused(start_the_other).await;
    inner.finish().await.ok();
    outer.unwrap().finish().await.ok();
    assert_eq!(project.read("src/lib.txt"), "1\ntwo\n3\n");
}

#[tokio::test]
async fn what_an_apply_removes_outlives_the_session_in_the_place_that_it_names() {
    let rig = local_rig().await;
    let project = rig.git_project("app");
    project.sh("echo notes > notes.txt; chmod 600 notes.txt; echo draft > draft.txt");
    let commands = work("rm notes.txt; echo rewritten > draft.txt");
    rig.cli([
        "run",
        "--name",
        "s",
        "--on",
        "local",
        "--dir",
        project.dir(),
        &commands,
    ])
    .await
    .ok();
    let expired = rig.folder(rig.home().join("kept/expired"));
    expired.write("replaced/file", "");
    expired.sh("touch -d '31 days ago' .");

    let before = contents(&project.path);
    assert_says(
        [rig.cli(["apply", "s"]).await.ok()],
        &[
            "checkpoint 2",
            "deleted   notes.txt",
            "30 days",
            "apply s --undo",
        ],
    );
    assert!(!expired.path.exists());
    rig.cli(["apply", "s", "--undo"]).await.ok();
    assert_eq!(contents(&project.path), before);
    assert_eq!(project.sh("stat -c %a notes.txt"), "600\n");
    rig.cli(["sessions", "delete", "s"])
        .await
        .fails_with(&["never applied"]);
    rig.cli(["apply", "s", "--undo"])
        .await
        .fails_with(&["no apply of this session is left to undo"]);

    let applied = rig.cli(["apply", "s", "--json"]).await.json();
    rig.cli(["sessions", "delete", "s"]).await.ok();
    let kept = rig.folder(applied["kept"].as_str().unwrap());
    assert_eq!(
        kept.sh("cat replaced/notes.txt replaced/draft.txt"),
        "notes\ndraft\n"
    );
}

#[tokio::test]
async fn an_undo_goes_back_one_apply_at_a_time_and_never_over_a_later_edit() {
    let trip = RoundTrip::git("seq 9 > n").await;
    let start = contents(&trip.project.path);
    trip.turn("sed -i s/1/one/ n; mkdir -p new/deep; echo x > new/deep/x; rm -r src; ln -s n src")
        .await;
    trip.gateway_side.apply(false).await;
    trip.turn("sed -i s/5/five/ n; echo y > y").await;
    trip.gateway_side.apply(false).await;

    trip.project.sh("sed -i s/9/nine/ n; echo mine >> y");
    let before = contents(&trip.project.path);
    let refused = undo(&trip).await;
    assert_eq!(
        Vec::from_iter(refused.conflicts.iter().map(|conflict| &conflict.path)),
        ["y"]
    );
    assert_eq!(contents(&trip.project.path), before);

    let request = ApplyRequest {
        undo: true,
        keep_mine: vec!["y".into()],
        apply_id: 2,
        ..Default::default()
    };
    assert_eq!(
        trip.gateway_side
            .anchor
            .apply(&request)
            .await
            .unwrap()
            .changed,
        ["n"]
    );
    assert_eq!(
        trip.gateway_side
            .anchor
            .apply(&request)
            .await
            .unwrap()
            .changed,
        [""; 0],
        "a repeat undoes no more"
    );
    assert_eq!(
        trip.project.sh("grep '[a-z]' n; cat y"),
        "one\nnine\ny\nmine\n"
    );
    trip.project.sh("rm y; sed -i s/nine/9/ n");
    assert_eq!(undo(&trip).await.apply_id, 1);
    assert_eq!(contents(&trip.project.path), start);
    trip.gateway_side.apply(false).await;
    assert_eq!(contents(&trip.project.path), contents(&trip.box_side.path));
}

#[tokio::test]
async fn an_undo_still_has_its_content_after_old_checkpoints_are_compacted_away() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.git("seq 9 > n");
    let trip = anchor_rig.trip(project).await;
    trip.project.sh("sed -i s/9/mine/ n");
    trip.turn("sed -i s/1/theirs/ n").await;
    let before = contents(&trip.project.path);
    trip.gateway_side.apply(false).await;
    let content = trip.gateway_side.folder().join("content");
    let inode = || std::os::unix::fs::MetadataExt::ino(&content.metadata().unwrap());
    let first = inode();
    trip.box_side.write("large", noise(66 << 20, 1));
    trip.collect().await;
    assert_ne!(inode(), first, "the content was compacted");
    assert!(undo(&trip).await.applied);
    assert_eq!(contents(&trip.project.path), before);
}

/// Runs the command while the Gateway dies at the step, and then starts another Gateway.
async fn crash(rig: &Rig, failpoints: &Failpoints, step: &str, undo: bool) {
    failpoints.kill_at(step);
    let request = ApplyRequest {
        session: "s".into(),
        markers: true,
        undo,
        ..Default::default()
    };
    assert!(
        rig.changes().apply(request).await.is_err(),
        "{step} was not passed"
    );
    rig.gateway().wait().await;
    rig.serve().await;
}

async fn has(
    rig: &Rig,
    project: &Project,
    options: &[&str],
) -> std::collections::BTreeMap<std::path::PathBuf, String> {
    rig.cli([&["apply", "s"], options].concat()).await.ok();
    contents(&project.path)
}

#[tokio::test]
async fn after_a_crash_at_any_step_an_apply_or_an_undo_can_be_finished_or_taken_back() {
    let rig = local_rig().await;
    let failpoints = Failpoints::new(&rig);
    rig.serve().await;
    let project = rig.git_project("app");
    project.sh("seq 30 > renamed; seq 9 > contested; echo x > swapped; echo notes > notes");
    let commands = "mv renamed new-name; sed -i s/5/theirs/ contested; rm notes swapped; \
        mkdir swapped; echo y > swapped/y";
    rig.run("s", &project, "local", &work(commands)).await;
    project.sh("echo mine >> renamed; sed -i s/5/mine/ contested");
    let before = contents(&project.path);
    let after = has(&rig, &project, &["--markers"]).await;
    assert!(project.read("new-name").ends_with("mine\n"));
    assert_eq!(has(&rig, &project, &["--undo"]).await, before);

    for step in STEPS {
        crash(&rig, &failpoints, step, false).await;
        assert_eq!(
            has(&rig, &project, &["--markers"]).await,
            after,
            "an apply finishes an apply: {step}"
        );
        crash(&rig, &failpoints, step, true).await;
        assert_eq!(
            has(&rig, &project, &["--markers"]).await,
            after,
            "an apply takes back an undo: {step}"
        );
        assert_eq!(has(&rig, &project, &["--undo"]).await, before, "{step}");
    }
    for step in &STEPS[1..5] {
        crash(&rig, &failpoints, step, false).await;
        rig.cli(["sessions", "delete", "s"])
            .await
            .fails_with(&["interrupted"]);
        assert_eq!(
            has(&rig, &project, &["--undo"]).await,
            before,
            "an undo takes back an apply: {step}"
        );
        has(&rig, &project, &["--markers"]).await;
        crash(&rig, &failpoints, step, true).await;
        assert_eq!(
            has(&rig, &project, &["--undo"]).await,
            before,
            "an undo finishes an undo: {step}"
        );
    }
    rig.verify().await;
}

#[tokio::test]
async fn a_script_applies_the_checkpoint_or_the_plan_that_it_has_reviewed() {
    let rig = local_rig().await;
    rig.serve().await;
    let project = rig.git_project("app");
    rig.run("s", &project, "local", &work("echo first > first"))
        .await;
    let shown = rig.cli(["apply", "s", "--dry-run", "--json"]).await.json();
    let checkpoint = shown["checkpoint"].to_string();
    rig.turn("s", &work("echo second > second; rm README.md"))
        .await;

    let before = project.checkout();
    rig.cli(["apply", "s", "--token", shown["token"].as_str().unwrap()])
        .await
        .fails_with(&["changed since"]);
    rig.cli(["apply", "s", "--checkpoint", "99"])
        .await
        .fails_with(&["no checkpoint 99"]);
    assert_eq!(project.checkout(), before);
    let patch = rig
        .cli(["diff", "s", "--checkpoint", &checkpoint])
        .await
        .ok();
    assert!(
        patch.contains("+first") && !patch.contains("second"),
        "{patch}"
    );
    let applied = rig
        .cli(["apply", "s", "--checkpoint", &checkpoint, "--json"])
        .await
        .json();
    assert_eq!(
        [&applied["changed"], &applied["checkpoint"]],
        [&json!(["first"]), &shown["checkpoint"]]
    );

    let shown = rig.cli(["apply", "s", "--dry-run", "--json"]).await.json();
    assert_eq!(shown["files"][0]["status"], "deleted");
    rig.cli(["apply", "s", "--token", shown["token"].as_str().unwrap()])
        .await
        .ok();
    assert!(project.has("second") && !project.has("README.md"));
}

#[tokio::test]
async fn a_path_that_the_session_never_had_is_an_error_and_an_unchanged_one_is_not() {
    let rig = local_rig().await;
    rig.serve().await;
    let project = rig.git_project("app");
    for name in ["first", "second"] {
        rig.run(name, &project, "local", &work("rm -r src")).await;
    }
    rig.cli(["diff", "first", "second"])
        .await
        .fails_with(&["no file or folder called second", "one session"]);
    rig.cli(["diff", "first", "src", "typo"])
        .await
        .fails_with(&["called typo"]);
    assert_eq!(rig.cli(["diff", "first", "README.md"]).await.ok(), "");
    assert!(
        rig.cli(["diff", "first", "./src/"])
            .await
            .ok()
            .contains("-two")
    );
}

#[tokio::test]
async fn an_edit_after_a_crash_is_kept_and_does_not_keep_the_sessions_lines_from_being_undone() {
    let rig = local_rig().await;
    let failpoints = Failpoints::new(&rig);
    rig.serve().await;
    let project = rig.git_project("app");
    project.sh("seq 9 > n");
    rig.run("s", &project, "local", &work("sed -i s/1/agent/ n"))
        .await;

    for is_resumed in [false, true] {
        crash(&rig, &failpoints, "apply.written", false).await;
        project.sh("echo mine >> n");
        if is_resumed {
            rig.cli(["apply", "s"]).await.ok();
            assert_eq!(project.sh("grep '[a-z]' n"), "agent\nmine\n");
        }
        rig.cli(["apply", "s", "--undo"]).await.ok();
        assert_eq!(
            project.sh("grep '[a-z]' n"),
            "mine\n",
            "resumed: {is_resumed}"
        );
        project.sh("seq 9 > n");
    }

    crash(&rig, &failpoints, "apply.written", false).await;
    project.sh("sed -i s/agent/both/ n");
    rig.cli(["apply", "s", "--undo"])
        .await
        .fails_with(&["changed since the apply"]);
    rig.cli(["apply", "s", "--undo", "--keep-mine", "n"])
        .await
        .ok();
    assert_eq!(project.sh("grep '[a-z]' n"), "both\n");
}

#[tokio::test]
async fn an_undo_reports_what_an_interrupted_apply_wrote_beside_a_later_edit() {
    let rig = local_rig().await;
    let failpoints = Failpoints::new(&rig);
    rig.serve().await;
    let project = rig.git_project("app");
    project.sh("seq 9 > n");
    rig.run(
        "s",
        &project,
        "local",
        &work("sed -i s/5/agent/ n; echo new > other"),
    )
    .await;
    crash(&rig, &failpoints, "apply.written", false).await;
    project.sh("sed -i s/6/mine/ n");

    rig.cli(["apply", "s", "--keep-mine", "n"]).await.ok();
    rig.cli(["apply", "s", "--undo"])
        .await
        .fails_with(&["n: it has changed since the apply"]);
    rig.verify().await;
}
