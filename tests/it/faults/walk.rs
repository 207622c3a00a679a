//! The failpoint walk: note the names that a scenario passes, then play it once for each, with a fault at that name.

use std::collections::BTreeSet;

use outrigger_protocol::control::{ListEnvironmentsRequest, Session};
use outrigger_tests::{
    faults::{Failpoints, Remote, environment_of, kill_box, restarting, side_by_side, worker_on},
    model::{Fault, Step, script},
    promises::{Witness, persist},
    rig::{Rig, Signal},
};
use serde_json::json;

/// A case waits about as much as it computes.
const LANES: usize = 3;
const BARRIER: [&str; 8] =
    ["stop_admission", "drain", "revoke", "flush", "end_processes", "fence", "reconcile", "activate"];
const DIRECTIONS: [(&str, &str); 3] = [("local", "sandbox"), ("sandbox", "local"), ("sandbox", "other")];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scenario {
    /// A session is created on a box, works, is sent a message, and has its box destroyed.
    Life(&'static str),
    /// A session is moved in the middle of a turn.
    Move(&'static str, &'static str),
    /// A local session dispatches a child, and takes its report.
    Dispatch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Source,
    Destination,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Gateway,
    Worker(Side),
    Box(Side),
}

#[derive(Debug)]
struct Case {
    scenario: Scenario,
    /// Without one, the names that are passed are noted.
    fault: Option<(Victim, String)>,
}

struct Played {
    seen: BTreeSet<String>,
    struck: bool,
}

async fn play(case: &Case) -> Played {
    let rig = Rig::new().await;
    let (witness, failpoints) = (Witness::new(&rig), Failpoints::new(&rig));
    witness.add_sandbox("other");
    rig.configure(&format!("search = {{ api = 'searxng', base_url = '{}' }}", rig.model.search_url()));
    let _remote =
        if case.scenario == Scenario::Life(Remote::PROFILE) { Some(Remote::start(&witness).await) } else { None };
    let arm = || match &case.fault {
        None => failpoints.record(),
        Some((Victim::Gateway, name)) => failpoints.kill_at(name),
        Some((_, name)) => failpoints.pause_at(name),
    };
    if matches!(case.scenario, Scenario::Life(_)) {
        arm();
    }
    let scenario = async {
        match case.scenario {
            Scenario::Life(profile) => life(&witness, profile).await,
            Scenario::Dispatch => dispatch(&witness, arm).await,
            Scenario::Move(from, to) => {
                let victim = case.fault.as_ref().map(|(victim, _)| *victim).filter(|victim| *victim != Victim::Gateway);
                move_mid_turn(&witness, &failpoints, (from, to), victim, arm).await;
            }
        }
        let seen = failpoints.seen();
        witness.verify().await;
        seen
    };
    let seen = restarting(&rig, scenario).await;
    Played { seen, struck: case.fault.as_ref().is_none_or(|(_, name)| failpoints.has_killed_at(name)) }
}

async fn life(witness: &Witness<'_>, profile: &str) {
    let rig = witness.rig;
    let search = Step::tool("web_search", json!({ "query": "once" }));
    let first = witness.mark("a").calling(search).saying("Here goes. ").fail(Fault::Status(500), 1);
    witness.create("s", &rig.git_project("app"), profile, &script([first])).await;
    witness.completed("s").await;
    witness.send("s", &script([witness.commit("b").fail(Fault::NoFinalEvent, 1), witness.mark("c")])).await;
    let view = witness.completed("s").await;
    assert_eq!(witness.destroy(environment_of(&view)).await.unwrap().state, "destroyed");
    assert!(rig.model.searches().len() <= 1, "a Gateway tool ran twice");
    assert!(["a", "b", "c"].iter().all(|tag| witness.has_run(tag)), "a call on a box did not outlive the Gateway");
    assert_eq!(persist("a listing", || list_boxes(rig)).await.unwrap(), 1, "a second box was leased");
}

async fn list_boxes(rig: &Rig) -> Result<tonic::Response<usize>, tonic::Status> {
    let request = ListEnvironmentsRequest { ended: true };
    Ok(rig.environments().list_environments(request).await?.map(|list| list.environments.len()))
}

async fn dispatch(witness: &Witness<'_>, arm: impl Fn()) {
    let (rig, child) = (witness.rig, script([witness.commit("child")]));
    let project = rig.git_project("app");
    let steps = [Step::tool("dispatch_worker", json!({ "prompt": child })).gate("armed")];
    witness.create("s", &project, "local", &script(steps)).await;
    rig.model.reached("armed").await;
    arm();
    rig.model.open_gate("armed");
    witness.completed("s").await;
    witness.until("s", "the child has reported", |view| view.children_running == 0).await;
    witness.completed("s").await;
}

async fn move_mid_turn(
    witness: &Witness<'_>,
    failpoints: &Failpoints,
    (from, to): (&str, &str),
    victim: Option<Victim>,
    arm: impl Fn(),
) {
    let rig = witness.rig;
    let steps = [witness.mark("before"), witness.commit("last").gate("barrier"), witness.mark("after")];
    witness.create("s", &rig.git_project("app"), from, &script(steps)).await;
    rig.model.reached("barrier").await;
    let source = environment_of(&witness.until("s", "the turn runs", |view| view.turn.is_some()).await).to_owned();
    let destination = || {
        let boxes = std::fs::read_dir(rig.home().join("boxes")).unwrap().map(|entry| entry.unwrap().file_name());
        let mut boxes = boxes.map(|name| name.into_string().unwrap());
        boxes.find(|name| source.is_empty() || !name.contains(&source)).unwrap()
    };
    arm();
    let strike = async {
        let Some(victim @ (Victim::Worker(side) | Victim::Box(side))) = victim else { return };
        let strike = async {
            let environment = if side == Side::Source { source.clone() } else { destination() };
            if victim == Victim::Box(side) {
                kill_box(rig, &environment).await;
            } else if let Some(worker) = worker_on(rig, &environment) {
                worker.signal(Signal::KILL);
            }
        };
        failpoints.while_paused(strike).await;
    };
    if victim == Some(Victim::Box(Side::Source)) {
        witness.may_lose_work("s");
    }
    // The step that is under way when the barrier begins is the source's last.
    let last_step = async {
        let draining = |view: &Session| view.placement.as_ref().is_some_and(|placement| placement.step == "drain");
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

/// Plays the cases, and gives those that did not reach their failpoint.
fn walk(cases: &[Case]) -> Vec<&Case> {
    let played = side_by_side(LANES, cases, play);
    let failures: Vec<_> = played.iter().filter_map(|(case, out)| Some((case, out.as_ref().err()?))).collect();
    assert!(failures.is_empty(), "{failures:#?}");
    played.into_iter().filter(|(_, out)| out.as_ref().is_ok_and(|out| !out.struck)).map(|(case, _)| case).collect()
}

#[test]
fn the_gateway_may_die_at_every_failpoint() {
    let moves = DIRECTIONS.map(|(from, to)| Scenario::Move(from, to));
    let others = [Scenario::Life("sandbox"), Scenario::Life(Remote::PROFILE), Scenario::Dispatch];
    let scenarios: Vec<_> = others.into_iter().chain(moves).map(|scenario| Case { scenario, fault: None }).collect();
    let mut listed = side_by_side(LANES, &scenarios, play);
    listed.sort_by_key(|(case, _)| scenarios.iter().position(|one| one.scenario == case.scenario));

    // A name is tried in the first scenario that passes it, and each step of the barrier in every direction.
    let (mut cases, mut tried) = (Vec::new(), BTreeSet::new());
    let in_barrier = |name: &str| BARRIER.iter().any(|step| name.starts_with(&format!("move.{step}.")));
    for (&Case { scenario, .. }, played) in listed {
        let (seen, is_move) = (played.unwrap().seen, moves.contains(&scenario));
        assert!(!is_move || seen.iter().filter(|name| in_barrier(name)).count() == 2 * BARRIER.len(), "{seen:?}");
        let names = seen.into_iter().filter(|name| tried.insert(name.clone()) || is_move && in_barrier(name));
        cases.extend(names.map(|name| Case { scenario, fault: Some((Victim::Gateway, name)) }));
    }
    // Whether a few names are passed at all depends on timing, such as a result that misses its ride.
    let missed = walk(&cases);
    eprintln!("{} kills at {} names; not reached: {missed:?}", cases.len() - missed.len(), tried.len());
    let needed = |case: &&Case| case.fault.as_ref().is_some_and(|(_, name)| in_barrier(name));
    assert!(missed.len() <= cases.len() / 10 && !missed.iter().any(needed), "{missed:?}");
}

#[test]
fn either_worker_or_box_may_die_at_every_step_of_the_barrier() {
    let mut cases = Vec::new();
    for (from, to) in DIRECTIONS {
        let sides = [(from, Side::Source), (to, Side::Destination)].into_iter().filter(|(place, _)| *place != "local");
        for victim in sides.flat_map(|(_, side)| [Victim::Worker(side), Victim::Box(side)]) {
            // The source's worker has been closed by the time that it is fenced.
            let steps = if victim == Victim::Worker(Side::Source) { &BARRIER[..5] } else { &BARRIER[..] };
            let fault = |step| Some((victim, format!("move.{step}.before")));
            cases.extend(steps.iter().map(|step| Case { scenario: Scenario::Move(from, to), fault: fault(step) }));
        }
    }
    assert!(walk(&cases).is_empty());
}
