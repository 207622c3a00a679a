//! The agent's loop and tools through the real binaries, on a box and locally. `shared/agent` tests the details.

mod helpers;
mod local;
mod offered;
mod processes;
mod tools;

use outrigger_protocol::control::Entry;
use outrigger_tests::rig::Rig;

const PLACEMENTS: [&str; 2] = ["sandbox", "local"];

/// A serving rig whose local commands need no approval.
async fn trusting_rig() -> Rig {
    let rig = Rig::new().await;
    rig.configure("gateway.local_exec = 'allow'");
    // On a loaded machine the Gateway could otherwise close a cancelled call before its loop does.
    rig.configure("timing.cancel_grace = '60s'");
    rig.serve().await;
    rig
}

fn outcomes(results: &[Entry]) -> Vec<&str> {
    results
        .iter()
        .map(|result| result.outcome.as_str())
        .collect()
}
