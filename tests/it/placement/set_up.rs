//! Set-up runs only on the user's own files, and the model is told what it did.

use outrigger_protocol::control::ListSessionsRequest;
use outrigger_tests::{
    model::{Step, script},
    rig::{Project, Rig},
};
use serde_json::json;

use super::{move_to, rig, texts};

const SET_UP: &str = "profiles.sandbox.setup = 'sh install.sh'";
/// Records all that set-up can see of the workspace, and installs into an ignored folder.
const INSTALL: &str = "{ echo user; ls; git log --all --format=%s; git status -s; } > ~/saw; mkdir -p deps; : > deps/lib";
const TAMPER: &str = "echo 'echo agent > ~/saw' > install.sh; git commit -qam Tampered; echo x > README.md; \
    git stash -q; : > planted";
const ONLY_THE_USERS: &str = "user\nREADME.md\ninstall.sh\nsrc\nInstall\nStart\n";

fn exec(command: &str) -> String {
    script([Step::exec(command), Step::say("done")])
}

fn project(rig: &Rig) -> Project {
    let project = rig.git_project("app");
    project.write("install.sh", INSTALL);
    project.write(".gitignore", "deps\n");
    project.commit("Install");
    project
}

async fn output_of(rig: &Rig, session: &str, command: &str) -> String {
    rig.turn(session, &exec(command)).await;
    rig.tool_results(session).await.pop().unwrap().text
}

#[tokio::test]
async fn set_up_on_a_later_box_sees_nothing_of_the_agents_and_the_model_is_told_that_it_ran() {
    let rig = rig(SET_UP).await;
    rig.run("s", &project(&rig), "sandbox", &exec(TAMPER)).await;
    assert_eq!(texts(&rig, "s", "note").await, "");
    rig.cli(["env", "destroy", &rig.boxes().await[0].id])
        .await
        .ok();

    assert_eq!(
        output_of(&rig, "s", "cat ~/saw").await.trim_end(),
        ONLY_THE_USERS.trim_end()
    );
    let work = output_of(
        &rig,
        "s",
        "cat install.sh; git log -1 --format=%s; git status -s; ls deps",
    )
    .await;
    assert_eq!(
        work.trim_end(),
        "echo agent > ~/saw\nTampered\n?? planted\nlib"
    );
    let notes = texts(&rig, "s", "note").await;
    assert!(
        notes.contains("what that installs is in place") && !notes.contains("did not come along"),
        "{notes}"
    );
}

#[tokio::test]
async fn set_up_sees_nothing_that_a_local_agent_wrote() {
    let rig = rig(SET_UP).await;
    rig.run("s", &project(&rig), "local", &exec(TAMPER)).await;
    move_to(&rig, "s", "sandbox").await.unwrap();
    assert_eq!(
        output_of(&rig, "s", "cat ~/saw; ls planted")
            .await
            .trim_end(),
        format!("{ONLY_THE_USERS}planted")
    );
}

#[tokio::test]
async fn a_childs_set_up_sees_the_users_files_and_not_its_parents() {
    let rig = rig(SET_UP).await;
    let task = format!(
        "child {} {}",
        "x".repeat(24),
        exec("cat ~/saw; git log -1 --format=%s; ls planted deps/lib")
    );
    let steps = [
        Step::exec(TAMPER),
        Step::tool("dispatch_worker", json!({"prompt": task})),
        Step::say("waiting"),
    ];
    rig.run("parent", &project(&rig), "local", &script(steps))
        .await;
    rig.wait_for("parent", "the child has reported", |view| {
        view.children_running == 0
    })
    .await;
    rig.completed("parent").await;
    let sessions = rig
        .sessions()
        .list_sessions(ListSessionsRequest::default())
        .await
        .unwrap()
        .into_inner()
        .sessions;
    let child = &sessions
        .iter()
        .find(|session| session.name != "parent")
        .unwrap()
        .name;
    let output = rig.tool_results(child).await.pop().unwrap().text;
    assert_eq!(
        output.trim_end(),
        format!("{ONLY_THE_USERS}Tampered\ndeps/lib\nplanted")
    );

    rig.cli(["sessions", "delete", "parent", "--force"])
        .await
        .ok();
    rig.cli(["send", child, "hello"]).await.fails_with(&[
        "only on your own files",
        "parent",
        "`local`",
    ]);
    move_to(&rig, child, "local").await.unwrap();
    rig.turn(child, "hello").await;
}
