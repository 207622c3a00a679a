//! A home that release 0.1.0 left with sessions in every state. `releases/0.1.0-sessions/make.sh` wrote it.

use std::path::Path;

use outrigger_tests::{
    model::{Step, script},
    rig::{Project, Rig, shell_word},
};
use serde_json::Value;

/// Where the release ran. A rig's folder has a path of the same length.
const RECORDED_ROOT: &str = "/tmp/rigRECORD";
const SESSIONS: [&str; 11] = [
    "s",
    "live",
    "reclaimed",
    "diverged",
    "plain",
    "long",
    "applied",
    "published",
    "parent",
    "child",
    "waiting",
];

/// Unpacks the home and the user's folders as if the release had run in this rig. Its boxes are gone.
async fn upgraded() -> Rig {
    let rig = Rig::new().await;
    let fixture = shell_word(Path::new("releases/0.1.0-sessions").canonicalize().unwrap());
    let root = rig.folder(rig.home().parent().unwrap());
    assert_eq!(
        root.dir().len(),
        RECORDED_ROOT.len(),
        "a path in a database page can only change to one as long"
    );
    root.sh(&format!(
        "tar -C home -xzf {fixture}/home.tar.gz --no-same-owner; tar -C user -xzf {fixture}/user.tar.gz --no-same-owner
         LC_ALL=C sed -i 's|{RECORDED_ROOT}|{}|g' home/gateway.db user/app/.git/config user/shown/*",
        root.dir()
    ));
    rig.configure("gateway.local_exec = 'allow'");
    rig
}

fn users(rig: &Rig, folder: &str) -> Project {
    rig.folder(rig.scratch.user_home().join(folder))
}

async fn output_of(rig: &Rig, session: &str, command: &str) -> String {
    rig.turn(session, &script([Step::exec(command), Step::say("done")]))
        .await;
    rig.tool_results(session)
        .await
        .pop()
        .unwrap()
        .text
        .trim_end()
        .into()
}

/// Later versions may add fields.
fn holds(now: &Value, released: &Value) -> bool {
    match (now, released) {
        (Value::Object(now), Value::Object(released)) => released
            .iter()
            .all(|(key, value)| now.get(key).is_some_and(|own| holds(own, value))),
        (Value::Array(now), Value::Array(released)) => {
            now.len() == released.len()
                && now
                    .iter()
                    .zip(released)
                    .all(|(own, value)| holds(own, value))
        }
        _ => now == released,
    }
}

fn json_lines(text: &str) -> Value {
    text.lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .collect()
}

#[tokio::test]
async fn every_session_shows_the_transcript_checkpoints_and_diff_that_the_release_showed() {
    let rig = upgraded().await;
    let shown = users(&rig, "shown");
    let listed = rig.cli(["--json", "sessions", "list"]).await.json();
    assert_eq!(listed["sessions"].as_array().unwrap().len(), SESSIONS.len());
    for session in SESSIONS {
        assert_eq!(
            rig.cli(["diff", session]).await.ok(),
            shown.read(format!("{session}.patch")),
            "{session}"
        );
        let reports = [
            (
                "transcript",
                vec!["sessions", "export", session, "--format", "jsonl"],
            ),
            (
                "checkpoints",
                vec!["--json", "checkpoint", session, "--list"],
            ),
            ("changes", vec!["--json", "diff", session]),
        ];
        for (report, command) in reports {
            let now = json_lines(&rig.cli(command).await.ok());
            let released = json_lines(&shown.read(format!("{session}.{report}")));
            assert!(
                holds(&now, &released),
                "the {report} of {session}:\n{now}\ninstead of\n{released}"
            );
        }
    }
}

#[tokio::test]
async fn every_session_goes_on_from_where_the_release_left_it() {
    let rig = upgraded().await;
    rig.model.open_gate("waiting");
    rig.serve().await;

    rig.completed("waiting").await;
    let entries = rig.entries("waiting").await;
    let messages = Vec::from_iter(
        entries
            .iter()
            .filter(|entry| entry.kind == "user")
            .map(|entry| &entry.text),
    );
    assert_eq!(messages.len(), 3);
    assert_eq!(messages[1], "The second message.");
    assert_eq!(
        rig.anchor("waiting").await.read("waiting.txt"),
        "answered\n"
    );

    let seen = output_of(
        &rig,
        "live",
        "git log -1 --format=%s; git status --short; cat live-draft.txt",
    )
    .await;
    assert_eq!(seen, "Live\n?? live-draft.txt\n?? untracked.txt\ndraft");
    let show_stash =
        "git show $(git for-each-ref --format='%(objectname)' refs/outrigger/aside):README.md";
    assert_eq!(
        output_of(
            &rig,
            "reclaimed",
            &format!("cat reclaimed.txt; {show_stash}")
        )
        .await,
        "reclaimed\nstashed"
    );
    assert_eq!(
        output_of(
            &rig,
            "parent",
            "git show refs/outrigger/children/child/commits:child.txt"
        )
        .await,
        "child"
    );
    assert_eq!(output_of(&rig, "child", "cat child.txt").await, "child");

    rig.cli(["checkpoint", "long", "--restore", "8"]).await.ok();
    assert_eq!(output_of(&rig, "long", "cat count.txt").await, "7");

    rig.wait_for("diverged", "its box is found gone", |view| {
        view.status == "reclaimed"
    })
    .await;
    let kept = rig.cli(["resolve", "diverged", "--take", "box"]).await.ok();
    let anchor = rig.anchor("diverged").await;
    assert_eq!(anchor.read("side.txt"), "box\n");
    let other_side = kept
        .split_once("--restore ")
        .unwrap()
        .1
        .split('`')
        .next()
        .unwrap();
    rig.cli(["checkpoint", "diverged", "--restore", other_side])
        .await
        .ok();
    assert_eq!(anchor.read("side.txt"), "anchor\n");
    assert_eq!(rig.model.violations(), [""; 0]);
}

#[tokio::test]
async fn apply_and_publish_build_on_what_the_release_applied_and_published() {
    let rig = upgraded().await;
    rig.serve().await;
    let app = users(&rig, "app");

    app.write("applied.txt", "edited since\n");
    output_of(&rig, "applied", "echo more > more.txt").await;
    assert_eq!(
        rig.cli(["--json", "apply", "applied"]).await.json()["changed"],
        serde_json::json!(["more.txt"])
    );
    assert_eq!(app.sh("cat applied.txt more.txt"), "edited since\nmore\n");

    rig.cli(["apply", "plain"]).await.ok();
    assert_eq!(
        users(&rig, "plain").sh("ls; test -x plain.txt"),
        "README.txt\nplain.txt\n"
    );

    output_of(
        &rig,
        "published",
        "echo again >> published.txt; git commit -qam Again",
    )
    .await;
    rig.cli(["publish", "published", "--no-pull-request"])
        .await
        .ok();
    let remote = users(&rig, "remote.git");
    assert_eq!(
        remote.git(["log", "--format=%s", "outrigger/published"]),
        "Again\nPublished\nStart"
    );

    for session in ["applied", "published"] {
        rig.cli(["sessions", "delete", session]).await.ok();
    }
    rig.cli(["sessions", "delete", "reclaimed"])
        .await
        .fails_with(&["--discard"]);
}
