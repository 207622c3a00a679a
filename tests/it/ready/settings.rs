//! Project settings, the trust that they need, and a config that reloads.

mod browser;
mod hosts;
mod loans;
mod reload;
mod trust;

use outrigger_tests::rig::{Output, Project, Rig};
use serde_json::Value;

use super::exec;

const FILE: &str = ".outrigger.toml";

/// Runs a subcommand of `project` on a project.
async fn project_command(rig: &Rig, project: &Project, words: &[&str]) -> Output {
    let args = [&["project"], words, &["--dir", project.dir()]].concat();
    rig.cli(args).await
}

/// What `project show --json` says.
async fn shown(rig: &Rig, project: &Project) -> Value {
    let output = project_command(rig, project, &["show", "--json"]).await;
    output.json()
}

/// What a new session's one command printed, and what the user was told meanwhile.
struct Ran {
    printed: String,
    told: String,
}

/// Starts a session from the command line, with one command.
async fn run(rig: &Rig, name: &str, project: &Project, command: &str) -> Ran {
    let prompt = exec(command);
    let output = rig
        .cli(["run", "--name", name, "--dir", project.dir(), &prompt])
        .await;
    output.ok();
    let result = rig.tool_results(name).await.pop().unwrap();
    Ran {
        printed: result.text.trim_end().into(),
        told: output.stderr,
    }
}

#[track_caller]
pub(super) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
