//! Scenarios about the life of a box.

use std::fs;

use outrigger_protocol::control::{
    AllowHostRequest, DeleteSessionRequest, DropSnapshotRequest, ListSnapshotsRequest, ProjectRef,
};
use outrigger_tests::{
    faults::{Remote, environment_of},
    model::{Fault, Step, script},
    plugin::Mishap,
    promises::{checkout_is_yours, no_lease_leaks},
    rig::until,
};
use serde_json::json;
use tonic::Code;

use super::Stage;

pub async fn life(stage: &Stage<'_>, profile: &str) {
    let Stage {
        rig,
        witness,
        project,
        ..
    } = stage;
    let _remote = if profile == Remote::PROFILE {
        Some(Remote::start(witness).await)
    } else {
        None
    };
    rig.configure(&format!(
        "search = {{ api = 'searxng', base_url = '{}' }}",
        rig.model.search_url()
    ));
    stage.arm();
    let work = async {
        let search = Step::tool("web_search", json!({ "query": "once" }));
        let first = witness
            .mark("a")
            .calling(search)
            .saying("Here goes. ")
            .fail(Fault::Status(500), 1);
        witness
            .create("s", project, profile, &script([first]))
            .await;
        witness.completed("s").await;
        witness
            .send(
                "s",
                &script([
                    witness.commit("b").fail(Fault::NoFinalEvent, 1),
                    witness.mark("c"),
                ]),
            )
            .await;
        let view = witness.completed("s").await;
        assert_eq!(
            witness.destroy(environment_of(&view)).await.unwrap().state,
            "destroyed"
        );
    };
    let evidence = stage.check(work).await;
    assert!(rig.model.searches().len() <= 1, "a Gateway tool ran twice");
    assert_eq!(
        (evidence.ran(), evidence.boxes.len()),
        (vec!["a", "b", "c"], 1)
    );
}

pub async fn cloud(stage: &Stage<'_>) {
    let Stage {
        rig,
        witness,
        project,
        ..
    } = stage;
    let plugin = rig.plugin("cloud").await;
    plugin.answer_with("seal", true.into());
    plugin.answer_with("renew_every_ms", 60_000.into());
    rig.configure("profiles.cloud = { setup = 'echo ran >>~/set-up', idle_stop = '1ms' }");
    stage.arm();
    let work = async {
        let steps = [
            Step::say("Waiting. ")
                .calling(Step::exec("true"))
                .gate("lost"),
            Step::exec("cat ~/set-up"),
        ];
        witness.create("s", project, "cloud", &script(steps)).await;
        rig.model.reached("lost").await;
        let view = witness
            .until("s", "it is on a box", |view| {
                !environment_of(view).is_empty()
            })
            .await;
        plugin.forget(&plugin.leases()[0]).await;
        witness
            .until("s", "the box is given up", |now| {
                environment_of(now) != environment_of(&view)
            })
            .await;
        plugin.spoil("destroy", Mishap::Refuse, 1);
        rig.model.open_gate("lost");
        witness.completed("s").await;
        until("no lease is left", || plugin.leases().is_empty()).await;
    };
    let evidence = stage.check(work).await;
    assert_eq!(
        evidence
            .session("s")
            .of_kind("tool_result")
            .next_back()
            .unwrap()
            .text
            .trim(),
        "ran"
    );
    assert_eq!((plugin.made().len(), evidence.boxes.len()), (2, 2));
}

/// With the session gone, only its boxes and files are left to check.
pub async fn delete(stage: &Stage<'_>) {
    let Stage {
        rig,
        witness,
        project,
        ..
    } = stage;
    witness.create("s", project, "sandbox", &script([])).await;
    witness
        .until("s", "the turn is saved", |view| view.messages_saved == 1)
        .await;
    stage.arm();
    let deleted = call!(rig.sessions().delete_session(DeleteSessionRequest {
        session: "s".into(),
        ..Default::default()
    }));
    assert!(
        deleted
            .as_ref()
            .map_or_else(|status| status.code() == Code::NotFound, |it| it.deleted),
        "{deleted:?}"
    );
    until("its files are gone", || {
        fs::read_dir(rig.home().join("workspaces"))
            .unwrap()
            .next()
            .is_none()
    })
    .await;
    stage.failpoints.stop_recording();
    let evidence = witness.gather().await;
    assert!(evidence.sessions.is_empty());
    no_lease_leaks(&evidence)
        .and(checkout_is_yours(&evidence))
        .unwrap();
}

pub async fn snapshot(stage: &Stage<'_>) {
    let Stage {
        rig,
        witness,
        project,
        ..
    } = stage;
    project.write("package.json", "{}");
    project.write(".gitignore", "node_modules\n");
    project.commit("Use Node");
    project.write("node_modules/lent", "lent\n");
    rig.configure("profiles.sandbox = { lend = 'auto', setup = 'echo ran >>~/set-up' }");
    stage.arm();
    let work = async {
        let allow = || AllowHostRequest {
            project: Some(ProjectRef {
                dir: project.dir().into(),
                ..Default::default()
            }),
            host: "listed.test".into(),
            ..Default::default()
        };
        call!(rig.projects().allow_host(allow())).unwrap();
        for name in ["s", "second"] {
            let look = Step::exec("cat ~/set-up node_modules/lent");
            witness
                .create(name, project, "sandbox", &script([look]))
                .await;
            let view = witness.completed(name).await;
            witness.destroy(environment_of(&view)).await.unwrap();
        }

        let listed = call!(
            rig.environments()
                .list_snapshots(ListSnapshotsRequest::default())
        );
        let [snapshot] = &listed.unwrap().snapshots[..] else {
            panic!("there is not exactly one snapshot");
        };
        let request = || DropSnapshotRequest {
            snapshot: snapshot.id.clone(),
        };
        // After a crash, the repeat may find it gone.
        call!(rig.environments().drop_snapshot(request())).ok();
        until("the snapshot is gone", || {
            fs::read_dir(rig.home().join("snapshots"))
                .unwrap()
                .next()
                .is_none()
        })
        .await;
    };
    for session in stage.check(work).await.sessions {
        let result = session.of_kind("tool_result").next().unwrap();
        assert_eq!(result.text, "ran\nlent\n");
    }
}
