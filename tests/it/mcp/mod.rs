//! MCP servers through the real binaries, on a box and on the Gateway.

mod approvals;
mod misbehaving;
mod real_servers;
mod settings;

use std::{path::Path, process::Command, sync::LazyLock};

use outrigger_protocol::control::Entry;
use outrigger_tests::{
    model::{Step, script},
    rig::Rig,
};
use serde_json::{Value, json};

/// Holds the servers. `deploy/test.sh` installs them.
const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/mcp");
const ON_GATEWAY: &str = "on = 'gateway'\napproval = 'allow'";

/// The caller's Node, by a path that needs nothing of the caller's environment.
static NODE: LazyLock<String> = LazyLock::new(|| {
    assert!(
        Path::new(FOLDER).join("venv/installed").exists(),
        "run deploy/test.sh once, to install the servers"
    );
    let printed = Command::new("node")
        .args(["-p", "process.execPath"])
        .output();
    String::from_utf8(printed.unwrap().stdout)
        .unwrap()
        .trim()
        .into()
});

/// A rig whose sandbox can run the servers.
async fn mcp_rig() -> Rig {
    let rig = Rig::new().await;
    let node_prefix = NODE
        .strip_suffix("/bin/node")
        .filter(|prefix| !prefix.starts_with("/usr"));
    let mounts = json!(Vec::from_iter([FOLDER].into_iter().chain(node_prefix)));
    rig.configure(&format!("profiles.sandbox.settings.mounts = {mounts}"));
    rig
}

/// The `command` of a server that is a script under [`FOLDER`].
fn node_command(script: &str, arguments: &[&str]) -> Value {
    let script = format!("{FOLDER}/{script}");
    json!([&[NODE.as_str(), &script], arguments].concat())
}

/// Configures `unruly.cjs` as a server, with further keys.
fn add_unruly(rig: &Rig, name: &str, more: &str) {
    let command = node_command("unruly.cjs", &[]);
    rig.configure(&format!("[mcp.{name}]\ncommand = {command}\n{more}"));
}

fn call(server: &str, tool: &str) -> Step {
    call_with(server, tool, json!({}))
}

fn call_with(server: &str, tool: &str, arguments: Value) -> Step {
    Step::tool(&format!("mcp__{server}__{tool}"), arguments)
}

/// Runs a turn that takes these steps, and gives their results.
async fn results_of(rig: &Rig, session: &str, steps: impl IntoIterator<Item = Step>) -> Vec<Entry> {
    let earlier = rig.tool_results(session).await.len();
    rig.turn(session, &script(steps)).await;
    assert_eq!(rig.model.violations(), [""; 0]);
    rig.tool_results(session).await.split_off(earlier)
}

/// The names of the MCP tools in the model's latest request.
fn offered(rig: &Rig) -> Vec<String> {
    let request = rig.model.requests().pop().unwrap().json();
    let tools = request["tools"].as_array().unwrap().iter();
    let names = tools.map(|tool| tool["function"]["name"].as_str().unwrap().to_owned());
    names.filter(|name| name.starts_with("mcp__")).collect()
}

async fn texts_of_kind(rig: &Rig, session: &str, kind: &str) -> Vec<String> {
    let entries = rig.entries(session).await.into_iter();
    entries
        .filter(|entry| entry.kind == kind)
        .map(|entry| entry.text)
        .collect()
}

#[track_caller]
fn assert_result(result: &Entry, outcome: &str, part: &str) {
    assert!(
        result.outcome == outcome && result.text.contains(part),
        "{}: {:.2000}",
        result.outcome,
        result.text
    );
}
