//! Snapshots of set-up.
//!
//! - `reuse`: which boxes start from one, and what they get.
//! - `upkeep`: limits, damage, crashes and the sweep.
//! - `warm`: warm boxes, and which free box a session may be given.
//! - `command`: what the set-up command gets, and how it is shown.

mod command;
mod reuse;
mod upkeep;
mod warm;

use outrigger_tests::{
    plugin::Plugin,
    rig::{Project, Rig, eventually},
};
use serde_json::Value;

use super::exec;

/// Installs into an ignored folder, with a mark that tells each of its runs from every other.
const INSTALL: &str = "mkdir -p deps; cat /proc/sys/kernel/random/uuid > deps/run";

/// A checkout with a lock file, which ignores `deps`.
fn project(rig: &Rig, name: &str) -> Project {
    let project = rig.git_project(name);
    project.write(".gitignore", "deps\n");
    project.write("lock", "1\n");
    project.commit("Lock");
    project
}

/// Gives a profile a set-up whose only input is the lock file.
fn set_up(rig: &Rig, profile: &str, command: &str) {
    let command = toml::Value::from(command);
    rig.configure(&format!(
        "[profiles.{profile}]\nsetup = {command}\nsetup_inputs = ['/lock']"
    ));
}

/// A plugin that takes snapshots, as the profile `cloud`.
async fn cloud(rig: &Rig, command: &str) -> Plugin {
    let plugin = rig.plugin("cloud").await;
    plugin.offer_snapshots();
    rig.configure("profiles.cloud.settings.snapshots = true");
    set_up(rig, "cloud", command);
    plugin
}

async fn last_output(rig: &Rig, session: &str) -> String {
    let result = rig.tool_results(session).await.pop();
    result.expect("a tool result").text.trim_end().into()
}

/// Starts a session with one command, and gives what that printed.
async fn output(rig: &Rig, session: &str, project: &Project, on: &str, command: &str) -> String {
    rig.run(session, project, on, &exec(command)).await;
    last_output(rig, session).await
}

/// Starts a session, and gives the mark of the run of [`INSTALL`] that its box has.
async fn mark(rig: &Rig, session: &str, project: &Project, on: &str) -> String {
    let mark = output(rig, session, project, on, "cat deps/run").await;
    assert_eq!(mark.len(), 36, "{mark}");
    mark
}

async fn notices(rig: &Rig, session: &str) -> String {
    let entries = rig.entries(session).await.into_iter();
    let notices = entries.filter(|entry| entry.kind == "notice");
    notices.map(|entry| entry.text + "\n").collect()
}

/// The id of the box that a session is on.
async fn box_of(rig: &Rig, session: &str) -> String {
    rig.session(session).await.placement.unwrap().environment_id
}

async fn destroy_box_of(rig: &Rig, session: &str) {
    let id = box_of(rig, session).await;
    rig.cli(["env", "destroy", &id]).await.ok();
}

/// Waits until the stored snapshots, oldest first, are in these states, and gives their ids.
async fn snapshots_become(rig: &Rig, states: &[&str]) -> Vec<String> {
    eventually(&format!("the snapshots are {states:?}"), || async {
        let rows: Vec<Value> = rig.query("SELECT record FROM snapshots ORDER BY rowid");
        let ids = rows.iter().map(|row| row["id"].as_str().unwrap().into());
        let are_there = rows.iter().map(|row| &row["state"]).eq(states);
        are_there.then(|| ids.collect())
    })
    .await
}

#[track_caller]
fn has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
