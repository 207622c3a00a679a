//! Chosen situations, each with the one thing that must come of it.

use super::world::{RunHolder, World, ok_result};
use crate::{
    Refused,
    audit::{Audit, AuditKind},
    entry::{EntryBody, EntryId, ToolOutcome},
    placement::{Destination, MoveMode, PlacementEvent},
    session::{
        ApprovalDecision, Draft, EndedTurn, MessageCounts, SavedMessages, TurnEnding, TurnOutcome,
    },
};

/// Sends the result of the call `c0` as batch `seq`, on top of `leaf`, and gives the new leaf.
fn commit(world: &mut World, holder: RunHolder, seq: u64, leaf: u64) -> Result<u64, Refused> {
    let scope = holder.scope.with_seq(seq);
    let results = vec![ok_result("c0")];
    let leaf = world
        .change(|draft| draft.append_results(holder.caller, &scope, EntryId::new(leaf), results))?;
    Ok(leaf.get())
}

fn spend(world: &mut World, cost_micros: u64) {
    let mut audit = Audit::new(AuditKind::Model, "m", Audit::OK);
    audit.usage.cost_micros = cost_micros;
    world.apply(|draft| draft.audit(audit));
}

#[test]
fn a_write_is_checked_for_its_epoch_then_for_a_repeat_then_for_its_leaf() {
    let mut world = World::working(None);
    world.step(2);
    let holder = world.holder().unwrap();

    assert_eq!(commit(&mut world, holder, 1, 2), Ok(3));
    assert_eq!(commit(&mut world, holder, 1, 2), Ok(3));

    let wrong_leaf = commit(&mut world, holder, 2, 2);
    assert_eq!(
        wrong_leaf,
        Err(Refused::NotNow("the leaf is 3, not 2".into()))
    );
    let skipped_number = commit(&mut world, holder, 3, 3);
    assert!(matches!(skipped_number, Err(Refused::NotNow(_))));
    assert_eq!(world.entries.len(), 3);

    world.place(PlacementEvent::Restart);
    assert_eq!(commit(&mut world, holder, 1, 2), Err(Refused::Fenced));
}

#[test]
fn a_session_on_the_gateway_remembers_its_last_profile() {
    let mut world = World::new(Some("a"));
    let route = [
        (Destination::Gateway, "a"),
        (Destination::Profile("b".into()), "b"),
        (Destination::Gateway, "b"),
    ];
    for (to, last_profile) in route {
        let mode = MoveMode::Orderly;
        world.place(PlacementEvent::Request { to, mode });
        world.finish_move();
        assert_eq!(
            world.state.placement.last_profile.as_deref(),
            Some(last_profile)
        );
    }
    assert_eq!(world.state.placement.profile, None);
}

#[test]
fn a_crash_leaves_unknown_only_the_calls_that_may_have_run() {
    use ToolOutcome::{Cancelled, Unknown};
    let cases = [
        (None, [Unknown, Cancelled, Cancelled]),
        (
            Some(ApprovalDecision::Denied),
            [Unknown, Cancelled, Unknown],
        ),
        (
            Some(ApprovalDecision::Approved),
            [Unknown, Unknown, Unknown],
        ),
    ];
    for (decision, expected) in cases {
        let mut world = World::working(None);
        world.step(3);
        let RunHolder { caller, scope } = world.holder().unwrap();
        world
            .change(|draft| draft.ask(caller, &scope, "c1", String::new()))
            .unwrap();
        if let Some(decision) = decision {
            world.change(|draft| draft.decide(None, decision)).unwrap();
        }

        world.apply(Draft::recover);
        let outcomes = world.entries.iter().filter_map(|entry| match &entry.body {
            EntryBody::ToolResult(result) => Some(result.outcome),
            _ => None,
        });
        assert_eq!(outcomes.collect::<Vec<_>>(), expected, "{decision:?}");
    }
}

#[test]
fn lost_boxes_are_replaced_after_growing_waits_until_the_turn_fails() {
    let mut world = World::working(Some("a"));
    for seconds in [0, 1, 2] {
        world.step(1);
        world.step(1);
        world.lose_box();
        assert_eq!(world.state.wait_before_next_box().as_secs(), seconds);
    }

    world.step(1);
    world.lose_box();
    assert_eq!(
        world.state.last_turn.as_ref().unwrap().outcome,
        TurnOutcome::Failed
    );
    assert!(world.state.latest_work_is_lost());
    assert!(world.state.placement.moving.is_none());
}

#[test]
fn a_box_lost_after_long_progress_starts_a_new_row() {
    let mut world = World::working(Some("a"));
    world.limits.max_steps = 1000;
    for _ in 0..10 {
        for _ in 0..20 {
            world.step(1);
        }
        world.lose_box();
    }
    assert_eq!(world.state.turn.unwrap().losses.in_a_row, 1);
}

#[test]
fn a_turn_stopped_before_it_could_redo_lost_work_is_not_called_saved() {
    let mut world = World::working(Some("a"));
    world.step(1);
    world.lose_box();
    world.apply(Draft::cancel);

    let expected = MessageCounts {
        sent: 1,
        delivered: 1,
        answered: 1,
        saved: 0,
        lost: 1,
    };
    assert_eq!(world.state.messages, expected);
}

#[test]
fn a_turn_keeps_its_prompt_and_its_cost_across_a_retry() {
    let mut world = World::working(None);
    world.step(1);
    spend(&mut world, 3);
    world.apply(Draft::recover);
    spend(&mut world, 4);
    world.step(0);

    // The entries are the message, a reply, its call's result, the notice of the retry and the answer.
    let expected = EndedTurn {
        first_message: 1,
        last_message: 1,
        prompt_entry: EntryId::new(1),
        model: "m".into(),
        ending: TurnEnding {
            outcome: TurnOutcome::Completed,
            error: None,
        },
        cost_micros: 7,
        leaf: EntryId::new(5),
        last_entry: EntryId::new(5),
    };
    assert_eq!(world.ended_turns, [expected]);
}

#[test]
fn only_the_first_checkpoint_after_a_turn_is_said_to_hold_it() {
    let mut world = World::working(None);
    world.step(0);
    world.checkpoint(7);
    world.checkpoint(8);

    let expected = SavedMessages {
        first_message: 1,
        last_message: 1,
        checkpoint: 7,
    };
    assert_eq!(world.saved_messages, [expected]);
}

#[test]
fn a_turn_whose_calls_keep_killing_the_worker_is_warned_and_then_fails() {
    let mut world = World::working(Some("a"));
    for _ in 0..world.limits.turn_retries {
        world.step(1);
        world.restart_worker();
        assert!(world.state.notes.concat().contains("may have killed it"));
        assert!(world.state.turn.is_some());
    }

    world.step(1);
    world.restart_worker();
    let ending = world.state.last_turn.unwrap();
    assert_eq!(ending.outcome, TurnOutcome::Failed);
    assert!(
        ending
            .error
            .unwrap()
            .cause
            .contains("during 4 tool calls in a row")
    );
}

#[test]
fn worker_restarts_with_a_finished_call_between_them_fail_no_turn() {
    let mut world = World::working(Some("a"));
    world.limits.max_steps = 1000;
    for _ in 0..10 {
        world.step(1);
        world.step(1);
        world.restart_worker();
    }
    assert_eq!(world.state.turn.unwrap().worker_restarts, 1);
}
