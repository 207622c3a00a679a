//! The failpoint walk: note the names that a scenario passes, then play it once for each, with a fault at that name.

use std::collections::BTreeSet;

use outrigger_tests::faults::{Remote, side_by_side};

use super::scenarios::{Case, Scenario, Scenario::*, Side, Victim, play};

/// A case waits about as much as it computes.
const LANES: usize = 3;
/// Fewer would mean that a scenario has stopped doing its job.
const LEAST_NAMES: usize = 150;
const BARRIER: [&str; 8] =
    ["stop_admission", "drain", "revoke", "flush", "end_processes", "fence", "reconcile", "activate"];
const DIRECTIONS: [(&str, &str); 3] = [("local", "sandbox"), ("sandbox", "local"), ("sandbox", "other")];

/// Plays the cases, and gives those that did not reach their failpoint.
fn walk(cases: &[Case]) -> Vec<&Case> {
    let played = side_by_side(LANES, cases, play);
    let failures: Vec<_> = played.iter().filter_map(|(case, out)| Some((case, out.as_ref().err()?))).collect();
    assert!(failures.is_empty(), "{failures:#?}");
    played.into_iter().filter(|(_, out)| out.as_ref().is_ok_and(|out| !out.struck)).map(|(case, _)| case).collect()
}

fn barrier_names() -> impl Iterator<Item = String> {
    BARRIER.into_iter().flat_map(|step| ["before", "after"].map(|when| format!("move.{step}.{when}")))
}

fn kill_gateway(scenario: Scenario, name: String) -> Case {
    Case { scenario, fault: Some((Victim::Gateway, name)) }
}

#[test]
fn the_gateway_may_die_at_every_failpoint() {
    let moves = DIRECTIONS.map(|(from, to)| Move(from, to));
    let others = [Life("sandbox"), Life(Remote::PROFILE), Dispatch, Steering, Cloud, Review, Delete];
    let scenarios: Vec<_> = others.into_iter().chain(moves).map(|scenario| Case { scenario, fault: None }).collect();
    let mut listed = side_by_side(LANES, &scenarios, play);
    listed.sort_by_key(|(case, _)| scenarios.iter().position(|one| one.scenario == case.scenario));

    // A name is tried in the first scenario that passes it. The barrier's have a test of their own.
    let (mut cases, mut tried) = (Vec::new(), BTreeSet::from_iter(barrier_names()));
    for (case, played) in listed {
        let names = played.unwrap().seen.into_iter().filter(|name| tried.insert(name.clone()));
        cases.extend(names.map(|name| kill_gateway(case.scenario, name)));
    }
    // Whether a few names are passed at all depends on timing, such as a result that misses its ride.
    let missed = walk(&cases);
    eprintln!("{} names: {tried:?}\nnot reached: {missed:?}", tried.len());
    assert!(tried.len() >= LEAST_NAMES && missed.len() <= cases.len() / 20, "{tried:?}\nnot reached: {missed:?}");
}

#[test]
fn the_gateway_may_die_at_every_step_of_the_barrier() {
    let at_each_step = |(from, to)| barrier_names().map(move |name| kill_gateway(Move(from, to), name));
    let cases: Vec<_> = DIRECTIONS.into_iter().flat_map(at_each_step).collect();
    assert!(walk(&cases).is_empty());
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
            cases.extend(steps.iter().map(|step| Case { scenario: Move(from, to), fault: fault(step) }));
        }
    }
    assert!(walk(&cases).is_empty());
}
