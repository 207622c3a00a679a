//! Scenarios about what can happen in a turn.

use outrigger_protocol::control::{DecideRequest, KeepAliveRequest};
use outrigger_tests::model::{Fault, Step, script};
use serde_json::json;

use super::{Stage, session};

pub async fn dispatch(stage: &Stage<'_>) {
    let Stage {
        rig,
        witness,
        project,
        ..
    } = stage;
    let child = script([witness.commit("child")]);
    let steps = [Step::tool("dispatch_worker", json!({ "prompt": child })).gate("armed")];
    witness.create("s", project, "local", &script(steps)).await;
    rig.model.reached("armed").await;
    stage.arm();
    rig.model.open_gate("armed");
    witness.completed("s").await;
    witness
        .until("s", "the child has reported", |view| {
            view.children_running == 0
        })
        .await;
    witness.completed("s").await;
}

pub async fn steering(stage: &Stage<'_>) {
    let Stage {
        rig,
        witness,
        project,
        ..
    } = stage;
    rig.configure("gateway.local_exec = 'ask'");
    stage.arm();
    let work = async {
        let read = Step::tool("read", json!({ "path": "README.md" }));
        let steps = [
            read,
            witness.mark("a").fail(Fault::Overflow, 1),
            Step::say("late").gate("cancelled"),
        ];
        witness.create("s", project, "local", &script(steps)).await;
        // A restart takes the question back, perhaps before it is seen.
        let approve = async {
            witness
                .until("s", "it asks", |view| view.approval.is_some())
                .await;
            let approval = || DecideRequest {
                session: "s".into(),
                approve: true,
                ..Default::default()
            };
            call!(rig.sessions().decide(approval())).ok();
            std::future::pending().await
        };
        tokio::select! {
            () = rig.model.reached("cancelled") => {}
            never = approve => never,
        }
        call!(rig.sessions().keep_alive(KeepAliveRequest {
            session: "s".into(),
            duration_ms: 1000
        }))
        .unwrap();
        assert_eq!(
            call!(rig.sessions().cancel(session()))
                .unwrap()
                .last_outcome,
            "cancelled"
        );
    };
    stage.check(work).await;
}
