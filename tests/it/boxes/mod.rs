//! Boxes: providers, SSH, bootstrap, hygiene and lifetime.

mod accounts;
mod clock;
mod conformance;
mod crabbox;
mod damage;
mod doctor;
mod kubernetes;
mod leases;
mod machine;
mod sandbox;
mod setup;
mod ssh;
mod teardown;

use std::{fs, path::Path};

use outrigger_protocol::control::{
    CreateEnvironmentRequest, DestroyEnvironmentRequest, Environment, MoveRequest,
};
use outrigger_tests::{
    model::{Step, script},
    rig::{Project, Rig, eventually, within},
};

/// A prompt whose turn runs one command.
fn running(command: &str) -> String {
    script([Step::exec(command), Step::say("done")])
}

/// What the session's newest command printed.
async fn last_output(rig: &Rig, session: &str) -> String {
    rig.tool_results(session)
        .await
        .pop()
        .expect("a tool result")
        .text
}

/// Starts a session with one command, and gives what that printed.
async fn run_on(
    rig: &Rig,
    session: &str,
    project: &Project,
    profile: &str,
    command: &str,
) -> String {
    rig.run(session, project, profile, &running(command)).await;
    last_output(rig, session).await
}

async fn exec(rig: &Rig, session: &str, command: &str) -> String {
    rig.turn(session, &running(command)).await;
    last_output(rig, session).await
}

/// Runs a turn on the profile that reads a file and writes one, and checks that its work comes back.
async fn does_the_job(rig: &Rig, profile: &str) {
    let name = format!("job-{profile}");
    run_on(
        rig,
        &name,
        &rig.plain_project(&name),
        profile,
        "cat README.md README.md > twice",
    )
    .await;
    assert_eq!(rig.anchor(&name).await.read("twice"), "hello\nhello\n");
}

/// `env create`, with the error's text.
async fn create_box(rig: &Rig, profile: &str) -> Result<Environment, String> {
    let mut client = rig.environments();
    let request = CreateEnvironmentRequest {
        profile: profile.into(),
    };
    match within("the box is ready", client.create_environment(request)).await {
        Ok(created) => Ok(created.into_inner()),
        Err(status) => Err(status.message().into()),
    }
}

async fn destroy_box(rig: &Rig, id: &str) -> Result<Environment, tonic::Status> {
    let mut client = rig.environments();
    let request = DestroyEnvironmentRequest {
        environment: id.into(),
        force: false,
    };
    Ok(
        within("the box is destroyed", client.destroy_environment(request))
            .await?
            .into_inner(),
    )
}

/// Checks that the profile gives no box, and names these things as it says so.
async fn is_refused(rig: &Rig, profile: &str, words: &[&str]) {
    has_all(&create_box(rig, profile).await.expect_err(profile), words);
}

async fn pull_back(rig: &Rig, session: &str) {
    let request = MoveRequest {
        session: session.into(),
        to: "local".into(),
        force: false,
    };
    within("the session is back", rig.sessions().r#move(request))
        .await
        .unwrap();
}

/// Waits until a box is in this state.
async fn becomes(rig: &Rig, id: &str, state: &str) -> Environment {
    let found = || async {
        rig.boxes()
            .await
            .into_iter()
            .find(|found| found.id == id && found.state == state)
    };
    eventually(&format!("box {id} is {state}"), found).await
}

/// Waits until the boxes, oldest first, are in these states.
async fn states_become(rig: &Rig, states: &[&str]) -> Vec<Environment> {
    eventually(&format!("the boxes are {states:?}"), || async {
        let boxes: Vec<_> = rig.boxes().await.into_iter().rev().collect();
        boxes
            .iter()
            .map(|found| &found.state)
            .eq(states)
            .then_some(boxes)
    })
    .await
}

/// Makes the Gateway kill itself at this failpoint. The folder must exist before the Gateway starts.
fn arm(rig: &Rig, failpoint: &str) {
    rig.scratch
        .write(&rig.home().join("failpoints").join(failpoint), "");
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}

#[track_caller]
fn has_all(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}
