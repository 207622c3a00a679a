use super::*;

/// One row of the table: what holds while a move waits at a step, and what an abort would leave.
fn describe(placement: &Placement) -> String {
    let step = placement.step().map_or("(arrived)", MoveStep::word);
    let state = placement.state().word();
    let epoch = placement.epoch;
    let writer = match placement.writer() {
        Some(Caller::Local) => "gateway",
        Some(Caller::Worker { .. }) => "worker",
        None => "nobody",
    };
    let admits_turns = placement.admits_turns();

    let abort = PlacementEvent::Abort {
        generation: placement.generation,
        error: None,
    };
    let aborted = match placement.next(abort) {
        Ok(after) => format!("{} in epoch {}", after.state().word(), after.epoch),
        Err(_) => "refused".into(),
    };
    format!("{step:15}{state:14}{epoch:<7}{writer:9}{admits_turns:7}{aborted}")
}

/// Does a step as a driver would if all went well.
fn complete(placement: &Placement, step: MoveStep) -> Placement {
    let generation = placement.generation;
    if step != MoveStep::Request {
        return placement
            .next(PlacementEvent::Done { generation, step })
            .unwrap();
    }

    let assignment = BoxAssignment {
        environment: EnvironmentId::random(),
        profile: "a".into(),
        is_embedded: false,
        worker: Some(WorkerIdentity {
            key: [0; 32],
            bundle_hash: String::new(),
        }),
        not_isolated: None,
    };
    placement
        .next(PlacementEvent::Leased {
            generation,
            assignment,
        })
        .unwrap()
}

#[test]
fn a_move_from_the_gateway_to_a_box_never_has_two_writers_in_an_epoch() {
    let request = PlacementEvent::Request {
        to: Destination::Profile("a".into()),
        mode: MoveMode::Orderly,
    };
    let mut placement = Placement::new(None).next(request).unwrap();
    let mut rows =
        vec!["next step      state         epoch  writer   turns  if aborted".to_owned()];
    while let Some(step) = placement.step() {
        rows.push(describe(&placement));
        placement = complete(&placement, step);
    }
    rows.push(describe(&placement));

    insta::assert_snapshot!(rows.join("\n"), @r"
    next step      state         epoch  writer   turns  if aborted
    request        requested     1      gateway  true   local in epoch 1
    provision      provisioning  1      gateway  true   local in epoch 1
    sync           syncing       1      gateway  true   local in epoch 1
    start          starting      1      gateway  true   local in epoch 1
    stop_admission draining      1      gateway  true   local in epoch 1
    drain          draining      1      gateway  false  local in epoch 1
    revoke         draining      1      gateway  false  local in epoch 1
    flush          draining      1      gateway  false  local in epoch 1
    end_processes  draining      1      gateway  false  local in epoch 1
    fence          draining      1      gateway  false  local in epoch 1
    reconcile      reconciling   2      nobody   false  local in epoch 3
    activate       reconciling   2      nobody   false  local in epoch 3
    (arrived)      active        3      worker   true   refused
    ");
}
