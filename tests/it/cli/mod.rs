//! The whole job, as a user at a shell sees it.

mod backup;
mod commands;
mod errors;
mod following;
mod hosting;
mod job;
mod metrics;
mod package;
mod rig;
mod setup;
mod terminal;
mod traces;
mod unsaved;

use std::{env, path::PathBuf};

use outrigger_tests::{
    model::{Step, script},
    rig::{Project, Rig, Running},
};

/// A file of this repository. Tests start in their package's folder.
fn source(path: &str) -> PathBuf {
    env::current_dir().unwrap().with_file_name(path)
}

/// The arguments of a `run` that names its session.
fn run_args(name: &str, project: &Project, steps: impl IntoIterator<Item = Step>) -> [String; 6] {
    [
        "run",
        "--name",
        name,
        "--dir",
        project.dir(),
        &script(steps),
    ]
    .map(String::from)
}

/// Starts a `run`, and returns while its turn, having written `kept.txt`, waits at the gate named after the session.
async fn run_until_gate(rig: &Rig, name: &str, project: &Project) -> Running {
    let run = rig.spawn(run_args(
        name,
        project,
        [
            Step::exec("echo kept > kept.txt"),
            Step::say("over").gate(name),
        ],
    ));
    rig.model.reached(name).await;
    run
}
