//! What the set-up command gets, and how it is shown.

use std::fs;

use outrigger_tests::rig::until;

use super::*;

#[tokio::test]
async fn a_quiet_set_up_is_shown_from_its_start_and_gets_the_profiles_variables() {
    let rig = Rig::new().await;
    let install = "printenv ODD > ~/odd; until [ -e ~/go ]; do sleep 0.05; done";
    let plugin = cloud(&rig, install).await;
    rig.configure(r#"profiles.cloud.env.ODD = "a=b 'c' $d\ne""#);
    rig.serve().await;
    let app = project(&rig, "app");

    let prompt = exec("cat ~/odd");
    let dir = app.dir();
    let run = rig.spawn(["run", "--name", "s", "--on", "cloud", "--dir", dir, &prompt]);
    run.shows("set-up\n    $ printenv ODD").await;
    fs::write(plugin.folder(&plugin.made()[0]).join("home/go"), "").unwrap();
    run.finish().await.ok();
    assert_eq!(last_output(&rig, "s").await, "a=b 'c' $d\ne");
}

#[tokio::test]
async fn a_failed_set_up_gives_its_cause_once_and_leaves_no_snapshot() {
    let rig = Rig::new().await;
    set_up(&rig, "sandbox", "echo no such package | tr a-z A-Z; exit 7");
    let app = project(&rig, "app");
    let run = rig.cli(["run", "--dir", app.dir(), "hello"]).await;
    run.fails_with(&["exit status: 7"]);

    let shown = format!("{}{}", run.stdout, run.stderr);
    assert_eq!(shown.matches("exit status: 7").count(), 1, "{shown}");
    assert!(
        shown.ends_with("last output was: NO SUCH PACKAGE\n"),
        "{shown}"
    );
    snapshots_become(&rig, &[]).await;
}

#[tokio::test]
async fn losing_the_old_box_during_set_up_neither_undoes_it_nor_lets_the_sessions_files_in() {
    let rig = Rig::new().await;
    let old = rig.plugin("old").await;
    let install = "echo made > made; : > ~/began; until [ -e ~/go ]; do sleep 0.05; done";
    let plugin = cloud(&rig, install).await;
    rig.serve().await;
    let app = project(&rig, "app");
    rig.run("s", &app, "old", &exec(": > planted")).await;

    let moving = rig.spawn(["move", "s", "--to", "cloud"]);
    let home = eventually("set-up has begun", || async {
        let home = plugin.folder(plugin.made().first()?).join("home");
        home.join("began").exists().then_some(home)
    })
    .await;
    let source = box_of(&rig, "s").await;
    old.forget(&old.made()[0]).await;
    rig.wait_for("s", "its box is given up", |view| {
        let placement = view.placement.as_ref().unwrap();
        placement.environment_id != source && placement.step == "start"
    })
    .await;
    fs::write(home.join("go"), "").unwrap();
    moving.finish().await.ok();
    until("there is a snapshot", || plugin.snapshots().len() == 1).await;

    rig.turn("s", &exec("ls made planted")).await;
    assert_eq!(last_output(&rig, "s").await, "made\nplanted");
    let look = "cat made; ls planted 2> /dev/null; true";
    assert_eq!(output(&rig, "next", &app, "cloud", look).await, "made");
}

#[tokio::test]
async fn a_secret_that_set_up_leaves_in_a_file_fails_it_and_enters_no_snapshot() {
    let rig = Rig::new().await;
    rig.configure(
        "secrets.TOKEN.command = 'echo token-$((6 * 7))-value'\n\
         profiles.sandbox.secrets.setup = ['TOKEN']",
    );
    let app = project(&rig, "app");
    for file in ["deps/settings", "~/settings"] {
        // The file's own time says nothing of when it was written.
        let leak = format!("mkdir deps; echo $TOKEN | tee {file}; touch -d 2001-01-01 {file}");
        set_up(&rig, "sandbox", &leak);
        let run = rig.cli(["run", "--dir", app.dir(), "hello"]).await;
        run.fails_with(&[
            "[secret TOKEN]",
            "the secret TOKEN in /",
            "/settings, where",
        ]);
        assert!(!run.stderr.contains("42-value"), "{}", run.stderr);
    }
    snapshots_become(&rig, &[]).await;
    assert_eq!(rig.model.request_count(), 0);
}
