//! What the failpoint walk plays. Each scenario must reach the same end wherever its one fault strikes.

use std::{collections::BTreeSet, fs, future::ready};

use outrigger_protocol::control::{
    DecideRequest, DeleteSessionRequest, KeepAliveRequest, RestoreCheckpointRequest, Session,
    SessionRef,
};
use outrigger_tests::{
    faults::{Failpoints, Remote, environment_of, kill_box, restarting, worker_on},
    model::{Fault, Step, script},
    plugin::Mishap,
    promises::{Evidence, Witness, checkout_is_yours, no_lease_leaks, persist},
    rig::{Project, Rig, Signal, until},
};
use serde_json::json;
use tonic::Code;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scenario {
    /// A session is created on a box of this profile, works, gets a message, and has its box destroyed.
    Life(&'static str),
    /// A session is moved in the middle of a turn.
    Move(&'static str, &'static str),
    /// A local session dispatches a child, and takes its report.
    Dispatch,
    /// A local session is compacted, has a command approved, and is cancelled.
    Steering,
    /// A plugin's box is set up, sealed, renewed and lost. The next is stopped when idle, and resists teardown.
    Cloud,
    /// A checkpoint is restored, and the work is applied and published.
    Review,
    /// An apply that adds, overwrites, deletes and renames, which is then undone.
    Apply,
    /// The undo of that apply, which is then made again.
    Undo,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Source,
    Destination,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    Gateway,
    Worker(Side),
    Box(Side),
}

#[derive(Clone, Debug)]
pub struct Case {
    pub scenario: Scenario,
    /// Who dies, and at which failpoint. Without a fault, the names that are passed are noted.
    pub fault: Option<(Victim, String)>,
}

pub struct Played {
    pub seen: BTreeSet<String>,
    /// Whether the failpoint was reached.
    pub struck: bool,
}

struct Stage<'a> {
    rig: &'a Rig,
    witness: Witness<'a>,
    failpoints: Failpoints,
    project: Project,
    case: &'a Case,
}

/// Makes a control call until a Gateway answers it.
macro_rules! call {
    ($rig:ident.$client:ident().$method:ident($request:expr)) => {
        persist(stringify!($method), || async {
            $rig.$client().$method($request).await
        })
        .await
    };
}

pub async fn play(case: &Case) -> Played {
    let rig = &Rig::new().await;
    let witness = Witness::new(rig);
    let failpoints = Failpoints::new(rig);
    let project = rig.git_project("app");
    witness.add_sandbox("other");
    let stage = Stage {
        rig,
        witness,
        failpoints,
        project,
        case,
    };
    match case.scenario {
        Scenario::Life(profile) => life(&stage, profile).await,
        Scenario::Move(from, to) => drop(stage.check(move_mid_turn(&stage, from, to)).await),
        Scenario::Dispatch => drop(stage.check(dispatch(&stage)).await),
        Scenario::Steering => steering(&stage).await,
        Scenario::Cloud => cloud(&stage).await,
        Scenario::Review => drop(stage.check(review(&stage)).await),
        Scenario::Apply | Scenario::Undo => drop(stage.check(apply_and_undo(&stage)).await),
        Scenario::Delete => restarting(rig, delete(&stage)).await,
    }
    let struck = case
        .fault
        .as_ref()
        .is_none_or(|(_, name)| stage.failpoints.has_killed_at(name));
    Played {
        seen: stage.failpoints.seen(),
        struck,
    }
}

impl Stage<'_> {
    /// The fault may strike from here on.
    fn arm(&self) {
        match &self.case.fault {
            None => self.failpoints.record(),
            Some((Victim::Gateway, name)) => self.failpoints.kill_at(name),
            Some((_, name)) => self.failpoints.pause_at(name),
        }
    }

    /// Does the work and checks every promise, through any restarts.
    async fn check(&self, work: impl Future<Output = ()>) -> Evidence {
        let checked = async {
            work.await;
            self.failpoints.stop_recording();
            self.witness.verify().await
        };
        restarting(self.rig, checked).await
    }
}

fn session() -> SessionRef {
    SessionRef {
        session: "s".into(),
    }
}

async fn life(stage: &Stage<'_>, profile: &str) {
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

async fn dispatch(stage: &Stage<'_>) {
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

async fn steering(stage: &Stage<'_>) {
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

async fn cloud(stage: &Stage<'_>) {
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

async fn review(stage: &Stage<'_>) {
    let Stage {
        rig,
        witness,
        project,
        ..
    } = stage;
    let origin = rig.origin_of(project);
    witness
        .create("s", project, "sandbox", &script([witness.commit("a")]))
        .await;
    witness.completed("s").await;
    let good = call!(rig.changes().create_checkpoint(session())).unwrap();
    witness
        .send("s", &script([Step::exec("echo bad >README.md; touch bad")]))
        .await;
    witness
        .until("s", "the mistake is saved", |view| view.messages_saved == 2)
        .await;
    stage.arm();

    let restore = || RestoreCheckpointRequest {
        session: "s".into(),
        checkpoint: good.id,
    };
    call!(rig.changes().restore_checkpoint(restore())).unwrap();
    witness
        .send(
            "s",
            &script([witness.mark_then("b", "grep -q hello README.md && [ ! -e bad ]")]),
        )
        .await;
    witness
        .until("s", "the next turn is saved", |view| {
            view.messages_saved == 3
        })
        .await;
    witness.apply("s", project, ready(())).await.unwrap();
    assert!(!project.has("bad"));
    assert_eq!(
        [project.read("README.md"), project.read("marks.txt")],
        ["hello\n", "a\nb\n"]
    );
    let published = witness.publish("s", &origin, ready(())).await.unwrap();
    assert_eq!(origin.git(["rev-parse", &published.branch]), good.head);
}

async fn apply_and_undo(stage: &Stage<'_>) {
    let Stage {
        witness,
        project,
        case,
        ..
    } = stage;
    witness.stock(project, 1);
    // Git has no copy of these two, so only the undo can bring them back.
    project.write("notes.txt", "mine\n");
    project.write("draft.txt", "mine too\n");
    let steps = [
        witness.rework("a"),
        witness.mark_then("b", "echo theirs >notes.txt && rm draft.txt"),
    ];
    witness.create("s", project, "local", &script(steps)).await;
    witness
        .until("s", "the turn is saved", |view| view.messages_saved == 1)
        .await;

    if case.scenario == Scenario::Apply {
        stage.arm();
    }
    let applied = witness.apply("s", project, ready(())).await.unwrap();
    if case.scenario == Scenario::Undo {
        stage.arm();
    }
    witness.undo(applied).await;
    assert_eq!(
        [project.read("notes.txt"), project.read("draft.txt")],
        ["mine\n", "mine too\n"]
    );
    witness.apply("s", project, ready(())).await.unwrap();
    assert!(project.read("notes.txt") == "theirs\n" && !project.has("draft.txt"));
}

/// With the session gone, only its boxes and files are left to check.
async fn delete(stage: &Stage<'_>) {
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

async fn move_mid_turn(stage: &Stage<'_>, from: &str, to: &str) {
    let Stage {
        rig,
        witness,
        failpoints,
        project,
        case,
    } = stage;
    let victim = case.fault.as_ref().map(|(victim, _)| *victim);
    witness.stock(project, 2);
    let steps = [
        witness.rework("before"),
        witness.commit("last").gate("barrier"),
        witness.rework("after"),
    ];
    witness.create("s", project, from, &script(steps)).await;
    rig.model.reached("barrier").await;
    let source = environment_of(
        &witness
            .until("s", "the turn runs", |view| view.turn.is_some())
            .await,
    )
    .to_owned();
    let destination = || {
        let boxes = fs::read_dir(rig.home().join("boxes"))
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        let mut boxes = boxes.map(|name| name.into_string().unwrap());
        boxes
            .find(|name| source.is_empty() || !name.contains(&source))
            .unwrap()
    };
    stage.arm();
    let strike = async {
        let Some(victim @ (Victim::Worker(side) | Victim::Box(side))) = victim else {
            return;
        };
        let strike = async {
            let environment = if side == Side::Source {
                source.clone()
            } else {
                destination()
            };
            if victim == Victim::Box(side) {
                kill_box(rig, &environment).await;
            } else if let Some(worker) = worker_on(rig, &environment) {
                worker.signal(Signal::KILL);
            } else {
                assert_eq!(
                    side,
                    Side::Source,
                    "only a worker that was told to close may be gone"
                );
            }
        };
        failpoints.while_paused(strike).await;
    };
    if victim == Some(Victim::Box(Side::Source)) {
        witness.may_lose_work("s");
    }
    // The step that is under way when the barrier begins is the source's last.
    let last_step = async {
        let draining = |view: &Session| {
            view.placement
                .as_ref()
                .is_some_and(|placement| placement.step == "drain")
        };
        witness.until("s", "the barrier begins", draining).await;
        rig.model.open_gate("barrier");
        std::future::pending().await
    };
    let moving = async {
        tokio::select! {
            moved = witness.move_to("s", to) => moved,
            never = last_step => never,
        }
    };
    let (moved, ()) = tokio::join!(moving, strike);
    rig.model.open_gate("barrier");
    let view = witness.completed("s").await;
    if victim != Some(Victim::Box(Side::Destination)) {
        moved.unwrap();
        assert_eq!(view.placement.unwrap().profile, to.replace("local", ""));
    }
}
