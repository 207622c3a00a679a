//! From a command to a box that can run the project's tests.
//!
//! - `start`: how soon a new session can use its dependencies.
//! - `work`: tests, builds and installs in a box, beside the same at home.

mod start;
mod work;

use std::{path::Path, time::Instant};

use outrigger_tests::{
    model::{Step, now_micros, script},
    rig::{Project, Rig},
};
use serde_json::json;

use crate::{
    probe::{follow, millis, turn},
    report::Report,
};

/// Printed after a command that has succeeded.
const SUCCESS: &str = "the-command-succeeded";

pub async fn measure(report: &mut Report, runs: u32, node_project: Option<&Path>) {
    start::with_many_files(report, runs).await;
    if let Some(checkout) = node_project {
        start::with_a_real_project(report, runs, checkout).await;
    }
    work::build(report, runs).await;
    work::install(report, runs).await;
}

async fn lending_rig() -> Rig {
    let rig = Rig::new().await;
    rig.configure("profiles.sandbox.lend = 'auto'");
    rig
}

fn prompt(command: &str) -> String {
    let command = format!("{command} && echo {SUCCESS}");
    let call = Step::tool("exec", json!({ "command": command, "timeout_secs": 600 }));
    script([call, Step::say("done")])
}

/// What the session's last command printed. It must have succeeded.
async fn output(rig: &Rig, session: &str) -> String {
    let result = rig.tool_results(session).await.pop().expect("a result");
    assert!(result.text.contains(SUCCESS), "{}", result.text);
    result.text
}

/// Starts sessions at once, and gives the milliseconds until the model has each one's first result.
async fn first_commands(rig: &Rig, names: &[String], project: &Project, command: &str) -> f64 {
    let prompt = prompt(command);
    let began = now_micros();
    let sessions = names.iter().map(async |name| {
        follow(rig, rig.create(name, project, "sandbox", &prompt).await).await;
    });
    futures_util::future::join_all(sessions).await;

    let last = rig.model.requests().pop().expect("a request");
    for name in names {
        output(rig, name).await;
    }
    millis(began, last.arrived)
}

/// The same for one session, which is then deleted.
async fn first_command(rig: &Rig, project: &Project, command: &str) -> f64 {
    let time = first_commands(rig, &["timed".into()], project, command).await;
    delete(rig, "timed").await;
    time
}

/// Deletes a session and its box, so that the next session gets a new one.
async fn delete(rig: &Rig, session: &str) {
    rig.cli(["sessions", "delete", session, "--discard"])
        .await
        .ok();
    rig.cli(["env", "destroy", "--all"]).await.ok();
}

/// The milliseconds from the model's call of a command to its result.
async fn in_box(rig: &Rig, session: &str, command: &str) -> f64 {
    turn(rig, session, &prompt(command)).await;
    output(rig, session).await;
    let requests = rig.model.requests();
    let [.., call, result] = &requests[..] else {
        panic!("the turn made no call");
    };
    millis(call.answered.expect("a reply"), result.arrived)
}

fn at_home(project: &Project, command: &str) -> f64 {
    let began = Instant::now();
    project.sh(command);
    began.elapsed().as_secs_f64() * 1000.0
}
