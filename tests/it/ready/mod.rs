//! A real project in its box: lending, project settings, snapshots and limits.

mod doctor;
mod facts;
mod lending;
mod limits;
mod mounts;
mod network;
mod ordinary_tools;
mod secrets;
mod settings;
mod snapshots;
mod times;

use outrigger_tests::{
    model::{Step, script},
    rig::Rig,
};

/// The prompt of a turn that runs one command.
fn exec(command: &str) -> String {
    script([Step::exec(command), Step::say("done")])
}

/// Runs a command in a turn of its own, and gives what it printed, without the last line break.
async fn output_of(rig: &Rig, session: &str, command: &str) -> String {
    rig.turn(session, &exec(command)).await;
    let result = rig.tool_results(session).await.pop().unwrap();
    result.text.trim_end().into()
}
