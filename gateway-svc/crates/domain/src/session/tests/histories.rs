//! Arbitrary sequences of commands, moves, faults and honest work. A failing one is shrunk.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashSet},
};

use outrigger_protocol::ids::EnvironmentId;
use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    test_runner::{Config, TestRng, TestRunner},
};
use strum::VariantArray;

use super::world::{RunHolder, World, ok_result};
use crate::{
    Refused,
    entry::{Entry, EntryBody, EntryId},
    placement::{Destination, MoveMode, Owner, PlacementEvent, PlacementState},
    session::{CallPurpose, Draft, LoopStop, RetryMode},
};

/// Something that can happen to a session. Where it does not apply, nothing happens.
#[derive(Clone, Debug)]
enum Action {
    Work,
    Drive,
    Send,
    Cancel,
    CancelTimesOut,
    RequestMove(Destination, MoveMode),
    AbortMove(Option<String>),
    LoseBox,
    RestartWorker,
    RestartGateway,
    FailModelCall,
    StopAsOrdered,
    ReplayStaleWrite,
    Checkpoint,
    FailLocalLoop,
    Compact,
}

/// An action, with a seed for its smaller choices. Each has its own, so that shrinking away one
/// action does not change the others.
#[derive(Clone, Debug)]
struct SeededAction {
    action: Action,
    seed: u64,
}

fn any_action() -> impl Strategy<Value = SeededAction> {
    let destination = select(vec![
        Destination::Gateway,
        Destination::Release,
        Destination::Profile("b".into()),
    ]);
    let request = (destination, select(MoveMode::VARIANTS));
    let action = prop_oneof![
        13 => Just(Action::Work),
        12 => Just(Action::Drive),
        3 => Just(Action::Send),
        1 => Just(Action::Cancel),
        1 => Just(Action::CancelTimesOut),
        1 => request.prop_map(|(to, mode)| Action::RequestMove(to, mode)),
        1 => option::of(Just("failed".to_owned())).prop_map(Action::AbortMove),
        1 => Just(Action::LoseBox),
        1 => Just(Action::RestartWorker),
        1 => Just(Action::RestartGateway),
        1 => Just(Action::FailModelCall),
        1 => Just(Action::StopAsOrdered),
        2 => Just(Action::ReplayStaleWrite),
        1 => Just(Action::Checkpoint),
        1 => Just(Action::FailLocalLoop),
        1 => Just(Action::Compact),
    ];
    (action, any::<u64>().no_shrink()).prop_map(|(action, seed)| SeededAction { action, seed })
}

#[test]
fn any_history_has_one_owner_a_whole_transcript_and_a_way_out() {
    let config = Config {
        cases: 1500,
        failure_persistence: None,
        ..Config::default()
    };
    // The last assertion depends on which histories are drawn, so they are the same in every run.
    let rng = TestRng::deterministic_rng(config.rng_algorithm);
    let histories = (option::of(Just("a")), vec(any_action(), 0..200));

    let final_states = RefCell::new(BTreeSet::new());
    let result = TestRunner::new_with_rng(config, rng).run(&histories, |(profile, actions)| {
        let mut world = World::new(profile);
        world.uses_helpers = true;
        for SeededAction { action, seed } in actions {
            world.rng.seed(seed);
            world.act(action);
        }
        final_states
            .borrow_mut()
            .insert(world.state.placement.state());

        world.bring_home();
        world.check_transcript();
        world.check_turns();
        world.check_attempts();
        Ok(())
    });
    result.unwrap();

    assert_eq!(
        Vec::from_iter(final_states.into_inner()),
        PlacementState::VARIANTS,
        "the way out was not tried from every state"
    );
}

impl World {
    fn act(&mut self, action: Action) {
        match action {
            Action::Work => self.work(3),
            Action::Drive => self.drive(),
            Action::Send => self.send(),
            Action::Cancel => self.apply(Draft::cancel),
            Action::CancelTimesOut => {
                if let Some(run) = self.state.turn.as_ref().map(|turn| turn.run) {
                    self.apply(|draft| draft.end_cancelled(run));
                }
            }
            Action::RequestMove(to, mode) => self.place(PlacementEvent::Request { to, mode }),
            Action::AbortMove(error) => {
                let generation = self.state.placement.generation;
                self.place(PlacementEvent::Abort {
                    generation,
                    error: error.map(Into::into),
                });
            }
            Action::LoseBox => {
                if let Some(environment) = self.pick_box() {
                    self.place(PlacementEvent::Lost { environment });
                }
            }
            Action::RestartWorker => {
                if let Some(environment) = self.pick_box() {
                    self.greet(environment);
                }
            }
            Action::RestartGateway => self.apply(Draft::recover),
            Action::FailModelCall => {
                if let Some(scope) = self.state.calling() {
                    self.change(|draft| draft.fail_call(&scope, "cut".into(), RetryMode::AsNewRun))
                        .unwrap();
                }
            }
            Action::StopAsOrdered => {
                if let Some(RunHolder { caller, scope }) = self.holder() {
                    self.change(|draft| draft.stopped(caller, &scope, LoopStop::AsOrdered))
                        .unwrap();
                }
            }
            Action::ReplayStaleWrite => self.replay_stale_write(),
            Action::Checkpoint => self.checkpoint(1),
            Action::Compact => self.compact(),
            Action::FailLocalLoop => {
                if self.state.placement.owner == Owner::Gateway {
                    self.apply(|draft| draft.loop_failed("bug".into()));
                }
            }
        }
    }

    /// Asks for a summary, and stores one if a call could be making it now.
    fn compact(&mut self) {
        self.change(Draft::request_compaction).ok();
        if let Some(scope) = self
            .state
            .calling()
            .or(self.state.compacting_between_turns())
        {
            self.change(|draft| draft.record_attempt(&scope, CallPurpose::Compaction))
                .unwrap();
            self.change(|draft| draft.compact(&scope, "summary".into()))
                .unwrap();
        }
    }

    /// The owning box or the destination's.
    fn pick_box(&mut self) -> Option<EnvironmentId> {
        let assignments: Vec<_> = self.state.placement.assignments().collect();
        Some(self.rng.choice(assignments)?.environment)
    }

    /// Has a loop that no longer has the run write to it, which must be refused.
    fn replay_stale_write(&mut self) {
        let Some(&stale) = self.rng.choice(&self.past_holders) else {
            return;
        };
        if Some(stale) == self.holder() {
            return;
        }

        let scope = stale.scope.with_seq(self.rng.u64(1..3));
        let leaf = self.state.leaf;
        let results = vec![ok_result("late")];
        let write = self.change(|draft| draft.append_results(stale.caller, &scope, leaf, results));
        assert_eq!(write, Err(Refused::Fenced));
    }

    /// Gives the one command that leads out of any state, and works until all is answered.
    fn bring_home(&mut self) {
        self.place(PlacementEvent::Request {
            to: Destination::Gateway,
            mode: MoveMode::Forced,
        });
        for _ in 0..20 {
            self.drive();
        }
        assert_eq!(self.state.placement.state(), PlacementState::Local);

        for _ in 0..30 {
            self.work(0);
        }
        assert!(!self.state.is_working());
    }

    /// The agent's entries form one chain, as do each helper's. Each message is there once.
    fn check_transcript(&self) {
        let ids = self.entries.iter().map(|entry| entry.id.get());
        assert!(ids.eq(1..=self.entries.len() as u64));

        let mut of_agent = Vec::new();
        let mut of_helpers = Vec::<Vec<&Entry>>::new();
        for entry in self
            .entries
            .iter()
            .filter(|entry| entry.body.is_on_branch())
        {
            if !entry.is_helper {
                of_agent.push(&**entry);
            } else if entry.parent == EntryId::NONE {
                of_helpers.push(vec![entry]);
            } else {
                of_helpers.last_mut().unwrap().push(entry);
            }
        }
        for conversation in &of_helpers {
            assert_eq!(messages_of_whole_chain(conversation), ["task"]);
        }
        let sent = self.state.messages.sent;
        let numbers: Vec<_> = (1..=sent).map(|number| number.to_string()).collect();
        assert_eq!(messages_of_whole_chain(&of_agent), numbers);
        assert_eq!(sent, self.state.messages.answered);
    }

    /// Each message was answered by exactly one turn, which names its first message as its prompt.
    fn check_turns(&self) {
        let answered = self
            .ended_turns
            .iter()
            .flat_map(|turn| turn.first_message..=turn.last_message);
        assert!(
            answered.eq(1..=self.state.messages.sent),
            "a message has no ending, or two"
        );

        for turn in &self.ended_turns {
            let prompt = self
                .entries
                .iter()
                .find(|entry| entry.id == turn.prompt_entry);
            let first_message = EntryBody::User {
                text: turn.first_message.to_string(),
                images: Vec::new(),
            };
            assert_eq!(prompt.unwrap().body, first_message);
        }
    }

    fn check_attempts(&self) {
        let identities: HashSet<_> = self
            .attempts
            .iter()
            .map(|attempt| (attempt.scope, attempt.number))
            .collect();
        assert_eq!(
            identities.len(),
            self.attempts.len(),
            "a provider call was sent twice under one identity"
        );
    }
}

/// The user's messages among entries that must form one chain, with each call followed by its result.
fn messages_of_whole_chain<'a>(entries: &[&'a Entry]) -> Vec<&'a str> {
    let mut open_calls = Vec::<&str>::new();
    let mut messages = Vec::new();
    let mut leaf = EntryId::NONE;
    for entry in entries {
        assert_eq!(entry.parent, leaf);
        leaf = entry.id;
        match &entry.body {
            EntryBody::ToolResult(result) => assert_eq!(open_calls.remove(0), result.call_id),
            _ if !open_calls.is_empty() => {
                panic!("entry {leaf} comes between a call and its result")
            }
            EntryBody::Assistant(reply) => {
                open_calls.extend(reply.calls.iter().map(|call| call.id.as_str()));
            }
            EntryBody::User { text, .. } => messages.push(text.as_str()),
            _ => {}
        }
    }
    assert!(open_calls.is_empty());
    messages
}
