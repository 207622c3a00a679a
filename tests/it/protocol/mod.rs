//! The worker protocol: the ingress, the worker's end of it, and egress.

mod admission;
mod egress;
mod frames;
mod grpcurl;
mod impostor;
mod launcher;
mod link;
mod misbehaving;
pub mod registry;
mod shares;
mod streams;
mod traces;

use outrigger_protocol::control::{AuditRow, ListAuditRequest};
use outrigger_tests::rig::{Rig, eventually};

/// The audit rows of a session's present box, newest first.
async fn audit(rig: &Rig, session: &str, kind: &str) -> Vec<AuditRow> {
    let request = ListAuditRequest {
        environment: box_of(rig, session).await,
        limit: 1000,
        ..Default::default()
    };
    let rows = rig
        .environments()
        .list_audit(request)
        .await
        .unwrap()
        .into_inner()
        .rows;
    rows.into_iter().filter(|row| row.kind == kind).collect()
}

/// Waits for a row, since the ingress does not hold up a call to write one.
async fn audited(
    rig: &Rig,
    session: &str,
    kind: &str,
    what: &str,
    is_it: impl Fn(&AuditRow) -> bool,
) -> AuditRow {
    let what = format!("the audit shows {what}");
    eventually(&what, || async {
        audit(rig, session, kind).await.into_iter().find(&is_it)
    })
    .await
}

async fn box_of(rig: &Rig, session: &str) -> String {
    rig.session(session).await.placement.unwrap().environment_id
}

async fn epoch(rig: &Rig, session: &str) -> u64 {
    rig.session(session).await.placement.unwrap().owner_epoch
}

/// The text of the latest tool result.
async fn last_output(rig: &Rig, session: &str) -> String {
    rig.tool_results(session).await.pop().unwrap().text
}
