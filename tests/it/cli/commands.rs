//! The remaining commands, each as text and as JSON.

use outrigger_tests::{
    model::{Step, script},
    rig::{Rig, Signal, until},
};
use serde_json::{Value, json};

use super::{run_args, run_until_gate};

/// Runs a command both ways: the text must hold `words`, and the JSON is given.
async fn both(rig: &Rig, command: &str, words: &[&str]) -> Value {
    let text = rig.cli(command.split(' ')).await.ok();
    assert!(
        words.iter().all(|word| text.contains(word)),
        "`{command}` lacks one of {words:?}:\n{text}"
    );
    rig.cli(command.split(' ').chain(["--json"])).await.json()
}

#[tokio::test]
async fn every_report_is_there_for_people_and_for_programs() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    let steps = [
        Step::exec("echo 1 > a.txt; git add -A; git commit -qm 'Add a'"),
        Step::say("Added."),
    ];
    let run = rig
        .cli([&run_args("s", &project, steps)[..], &["--json".into()]].concat())
        .await
        .json();
    assert_eq!(
        json!([run["outcome"], run["saved"], run["answer"]]),
        json!(["completed", true, "Added."])
    );
    assert_eq!(run["changes"]["commits"][0]["subject"], "Add a");
    let id = &run["session"]["id"];
    let environment = run["session"]["placement"]["environment_id"]
        .as_str()
        .unwrap();

    assert_eq!(
        both(&rig, "sessions list", &["NAME", "idle", "sandbox"]).await["sessions"][0]["id"],
        *id
    );
    assert_eq!(
        both(&rig, "sessions list --search absent", &[]).await["sessions"],
        json!([])
    );
    assert_eq!(
        both(
            &rig,
            &format!("sessions show {:.6}", id.as_str().unwrap()),
            &[environment]
        )
        .await["name"],
        "s"
    );
    assert_ne!(
        both(&rig, "sessions keepalive s --for 2h", &["2h"]).await["placement"]["keepalive_until_ms"],
        0
    );
    assert_eq!(
        both(&rig, "sessions keepalive s --off", &["again"]).await["placement"]["keepalive_until_ms"],
        0
    );
    assert!(
        rig.cli(["sessions", "export", "s"])
            .await
            .ok()
            .contains("Added.")
    );
    assert!(
        rig.cli(["sessions", "export", "s", "--json"])
            .await
            .ok()
            .lines()
            .all(|line| line.parse::<Value>().is_ok())
    );
    let columns = [
        "PROVIDER",
        "LEASE",
        "STATE",
        "AGE",
        "IDLE",
        "SESSION",
        environment,
    ];
    assert_eq!(
        both(&rig, "env list", &columns).await["environments"][0]["session_name"],
        "s"
    );
    assert_eq!(
        both(&rig, &format!("env show {environment:.6}"), &["sandbox"]).await["id"],
        environment
    );
    assert_ne!(
        both(
            &rig,
            &format!("env audit {environment}"),
            &["lab/coder", "transfer"]
        )
        .await["totals"],
        json!([])
    );
    assert_eq!(
        both(&rig, "diff s --stat", &["Add a", "+1 -0"]).await["files"][0]["path"],
        "a.txt"
    );
    assert_eq!(
        both(&rig, "path s", &["/"]).await["path"],
        rig.anchor("s").await.dir()
    );
    assert_eq!(
        both(&rig, "apply s --dry-run", &["Would change 1 file"]).await["changed"],
        json!(["a.txt"])
    );
    assert!(both(&rig, "open --print", &["http://127.0.0.1:"]).await["url"].is_string());
    let grpcurl = rig.cli(["env", "credential", environment]).await.ok();
    assert!(project.sh(&grpcurl).contains(id.as_str().unwrap()));

    project.sh("git init -q --bare ../remote.git; git remote add origin ../remote.git");
    let published = both(&rig, "publish s --no-pull-request", &["Pushed"]).await;
    assert_eq!(
        published["commit"],
        project.git(["-C", "../remote.git", "rev-parse", "outrigger/s"])
    );

    let first = both(&rig, "checkpoint s", &["Checkpoint"]).await["id"].to_string();
    rig.turn("s", &script([Step::exec("echo 2 > a.txt")])).await;
    assert_ne!(
        both(&rig, "checkpoint s --list", &["REASON"]).await["checkpoints"][0]["id"].to_string(),
        first
    );
    rig.cli(["checkpoint", "s", "--restore", &first]).await.ok();
    project.write("a.txt", "mine\n");
    rig.cli(["apply", "s"])
        .await
        .fails_with(&["nothing was changed", "a.txt"]);

    assert_eq!(
        both(&rig, "move s --to local", &["now on local"]).await["placement"]["state"],
        "local"
    );
    assert_eq!(rig.anchor("s").await.read("a.txt"), "1\n");
    assert_eq!(
        rig.cli(["env", "create", "--json"]).await.json()["profile"],
        "sandbox"
    );
    assert_eq!(
        both(&rig, "env destroy --all", &["Destroyed box"]).await["environments"],
        json!([])
    );
    rig.cli(["sessions", "delete", "s"])
        .await
        .fails_with(&["left behind", "--discard"]);
    assert_eq!(
        rig.cli(["sessions", "delete", "s", "--discard", "--json"])
            .await
            .json()["deleted"],
        true
    );
    rig.nothing_is_left().await;
}

#[tokio::test]
async fn a_divergence_fails_the_run_and_names_the_command_that_settles_it() {
    let rig = Rig::serving().await;
    let run = run_until_gate(&rig, "s", &rig.git_project("app")).await;
    rig.anchor("s").await.write("kept.txt", "edited by hand\n");
    rig.model.open_gate("s");
    run.finish()
        .await
        .fails_with(&["kept.txt", "gateway-svc resolve s --take box"]);
    assert!(
        rig.cli(["resolve", "s", "--take", "box"])
            .await
            .ok()
            .contains("The anchor's side is kept")
    );
    assert_eq!(rig.anchor("s").await.read("kept.txt"), "kept\n");
    rig.cli(["sessions", "delete", "s"])
        .await
        .fails_with(&["never applied or published", "--discard"]);
    rig.cli(["sessions", "delete", "s", "--discard"]).await.ok();
}

#[tokio::test]
async fn a_forced_move_first_says_what_would_be_lost() {
    let rig = Rig::new().await;
    rig.configure("timing.heartbeat_deadline = '5s'");
    rig.serve().await;
    rig.run("s", &rig.plain_project("app"), "sandbox", "hello")
        .await;
    let asked = rig.spawn_on_terminal(["move", "s", "--to", "local", "--force"]);
    asked.shows("Go on?").await;
    asked.input("n\n");
    assert!(!asked.wait().await.success() && asked.stdout().contains("since the last checkpoint"));
    assert_eq!(rig.session("s").await.placement.unwrap().state, "active");

    let gateway = rig.gateway().pid();
    rig.scratch
        .processes()
        .iter()
        .filter(|it| it.pid != gateway)
        .for_each(|it| it.signal(Signal::STOP));
    let forced = rig.cli(["move", "s", "--to", "local", "--force"]).await;
    assert!(
        forced.ok().contains("now on local") && forced.stderr.contains("will be lost"),
        "{forced}"
    );
    rig.scratch
        .processes()
        .iter()
        .for_each(|it| it.signal(Signal::CONT));
    rig.verify().await;
}

#[tokio::test]
async fn a_message_takes_standard_input_images_and_another_model() {
    let rig = Rig::new().await;
    rig.configure("default_placement = 'local'\nmodels.lab.models = ['coder', 'thinker']");
    let project = rig.plain_project("app");
    project.write("shot.GIF", b"GIF89a\x01\x00\x01\x00\x00\x00\x00;");
    let mut command = rig.command(["run", "--name", "s", "-"]);
    command.current_dir(&project.path);
    let run = rig.scratch.spawn(command);
    run.input("\u{feff}line one\r\nline two\r\n");
    run.finish().await.ok();
    assert!(
        rig.model.requests()[0]
            .text()
            .contains(r#""line one\nline two""#)
    );

    rig.cli([
        "send",
        "s",
        "--model",
        "lab/thinker",
        "--image",
        "app/shot.GIF",
        "Look",
    ])
    .await
    .ok();
    let request = &rig.model.requests()[1];
    assert!(
        request.json()["model"] == "thinker"
            && request.text().contains("data:image/gif;base64,R0lGODlh")
    );
}

#[tokio::test]
async fn open_hands_a_login_url_to_the_browser() {
    let rig = Rig::serving().await;
    let opened = rig.scratch.user_home().join("opened");
    rig.scratch
        .program("xdg-open", "#!/bin/sh\necho \"$1\" > ~/opened\n");
    let url = rig.cli(["open"]).await.ok();
    until("the browser has the URL", || {
        std::fs::read_to_string(&opened).is_ok_and(|text| text == url)
    })
    .await;
}
