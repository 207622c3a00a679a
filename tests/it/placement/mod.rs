//! Moves, lifetime and dispatch.

mod belongings;
mod damage;
mod dispatch;
mod leases;
mod lifetime;
mod losses;
mod moves;
mod races;
mod set_up;

use outrigger_protocol::control::{MoveRequest, Placement, Session};
use outrigger_tests::rig::{Rig, eventually, within};
use tonic::Status;

/// A rig with two sandbox profiles, whose local commands need no approval.
async fn rig(config: &str) -> Rig {
    let rig = Rig::new().await;
    rig.configure("gateway.local_exec = 'allow'\nprofiles.other.provider = 'sandbox'");
    rig.configure(config);
    rig.serve().await;
    rig
}

async fn move_to(rig: &Rig, session: &str, to: &str) -> Result<Session, Status> {
    let request = MoveRequest {
        session: session.into(),
        to: to.into(),
        force: false,
    };
    within("the move ends", rig.sessions().r#move(request))
        .await
        .map(tonic::Response::into_inner)
}

fn placement(session: &Session) -> &Placement {
    session.placement.as_ref().unwrap()
}

/// The texts of one kind of entry, joined.
async fn texts(rig: &Rig, session: &str, kind: &str) -> String {
    let entries = rig
        .entries(session)
        .await
        .into_iter()
        .filter(|entry| entry.kind == kind);
    entries
        .map(|entry| entry.text)
        .collect::<Vec<_>>()
        .join("\n")
}

async fn every_box_is_destroyed(rig: &Rig) {
    let ended = |state: &str| ["destroyed", "failed"].contains(&state);
    eventually("every box is destroyed", || async {
        rig.boxes()
            .await
            .iter()
            .all(|it| ended(&it.state))
            .then_some(())
    })
    .await;
    rig.nothing_is_left().await;
}
