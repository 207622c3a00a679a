//! The failpoint walk: note the names that a scenario passes, then play it once for each, with a fault at that name.

use std::collections::BTreeSet;

use outrigger_tests::faults::{Remote, side_by_side};

use super::{
    names,
    scenarios::{Case, Scenario, Scenario::*, Side, Victim, play},
};

/// A case waits about as much as it computes.
const LANES: usize = 3;
/// How often a case is played before its failpoint counts as out of reach.
const TRIES: usize = 3;
const BARRIER: [&str; 8] = [
    "stop_admission",
    "drain",
    "revoke",
    "flush",
    "end_processes",
    "fence",
    "reconcile",
    "activate",
];
const DIRECTIONS: [(&str, &str); 3] = [
    ("local", "sandbox"),
    ("sandbox", "local"),
    ("sandbox", "other"),
];

/// Plays the cases, and gives those that did not reach their failpoint.
fn play_all(cases: &[Case]) -> Vec<Case> {
    let played = side_by_side(LANES, cases, play);
    let failures: Vec<_> = played
        .iter()
        .filter_map(|(case, out)| Some((case, out.as_ref().err()?)))
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
    let missed = played
        .into_iter()
        .filter(|(_, out)| out.as_ref().is_ok_and(|out| !out.struck));
    missed.map(|(case, _)| case.clone()).collect()
}

/// Fails unless each case reaches its failpoint, or that name is excused.
fn walk(mut cases: Vec<Case>) {
    for _ in 0..TRIES {
        cases = play_all(&cases);
        eprintln!("not reached: {cases:?}");
        cases.retain(|case| {
            case.fault
                .as_ref()
                .is_some_and(|(_, name)| !names::is_excused(name))
        });
    }
    assert!(
        cases.is_empty(),
        "these were not reached in {TRIES} tries, and names.rs does not excuse them: {cases:?}"
    );
}

/// Plays each scenario with no fault, and gives the names that it passes.
fn names_passed(scenarios: &[Scenario]) -> Vec<(Scenario, BTreeSet<String>)> {
    let cases: Vec<_> = scenarios
        .iter()
        .map(|&scenario| Case {
            scenario,
            fault: None,
        })
        .collect();
    let played = side_by_side(LANES, &cases, play).into_iter();
    let mut passed: Vec<_> = played
        .map(|(case, played)| (case.scenario, played.unwrap().seen))
        .collect();
    passed.sort_by_key(|(scenario, _)| scenarios.iter().position(|one| one == scenario));
    passed
}

fn barrier_names() -> impl Iterator<Item = String> {
    BARRIER
        .into_iter()
        .flat_map(|step| ["before", "after"].map(|when| format!("move.{step}.{when}")))
}

fn kill_gateway(scenario: Scenario, name: String) -> Case {
    Case {
        scenario,
        fault: Some((Victim::Gateway, name)),
    }
}

#[test]
fn the_gateway_may_die_at_every_failpoint() {
    let moves = DIRECTIONS.map(|(from, to)| Move(from, to));
    let others = [
        Life("sandbox"),
        Life(Remote::PROFILE),
        Dispatch,
        Steering,
        Cloud,
        Snapshot,
        Apply,
        Review,
        Delete,
    ];

    // A name is tried in the first scenario that passes it. The barrier's have a test of their own.
    let mut cases = Vec::new();
    let mut tried = BTreeSet::from_iter(barrier_names());
    for (scenario, seen) in names_passed(&[&others[..], &moves].concat()) {
        let names = seen.into_iter().filter(|name| tried.insert(name.clone()));
        cases.extend(names.map(|name| kill_gateway(scenario, name)));
    }
    eprintln!("{} names: {tried:?}", tried.len());
    let left_out = names::unaccounted_for(&tried);
    assert!(
        left_out.is_empty(),
        "no scenario passes {left_out:?}; extend one, or excuse them in names.rs"
    );
    walk(cases);
}

/// An undo passes the same names as an apply, which the walk above tries only there.
#[test]
fn the_gateway_may_die_at_every_step_of_an_undo() {
    let (_, seen) = names_passed(&[Undo]).remove(0);
    assert!(seen.contains("apply.writing"), "{seen:?}");
    walk(
        seen.into_iter()
            .map(|name| kill_gateway(Undo, name))
            .collect(),
    );
}

#[test]
fn the_gateway_may_die_at_every_step_of_the_barrier() {
    let at_each_step =
        |(from, to)| barrier_names().map(move |name| kill_gateway(Move(from, to), name));
    let cases: Vec<_> = DIRECTIONS.into_iter().flat_map(at_each_step).collect();
    assert!(play_all(&cases).is_empty());
}

#[test]
fn either_worker_or_box_may_die_at_every_step_of_the_barrier() {
    let mut cases = Vec::new();
    for (from, to) in DIRECTIONS {
        let sides = [(from, Side::Source), (to, Side::Destination)]
            .into_iter()
            .filter(|(place, _)| *place != "local");
        for victim in sides.flat_map(|(_, side)| [Victim::Worker(side), Victim::Box(side)]) {
            // The source's worker has been closed by the time that it is fenced.
            let steps = if victim == Victim::Worker(Side::Source) {
                &BARRIER[..5]
            } else {
                &BARRIER[..]
            };
            let fault = |step| Some((victim, format!("move.{step}.before")));
            cases.extend(steps.iter().map(|step| Case {
                scenario: Move(from, to),
                fault: fault(step),
            }));
        }
    }
    assert!(play_all(&cases).is_empty());
}
