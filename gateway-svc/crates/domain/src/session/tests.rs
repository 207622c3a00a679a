//! Seeded runs of arbitrary operators, loops, moves and crashes against the session's transitions.

use crate::Epoch;
use std::collections::HashMap;

use fastrand::Rng;
use outrigger_protocol::ids::EnvironmentId;

use super::*;
use crate::{
    Refused,
    entry::{Api, Assistant, Prefix, Stop, ToolCall, ToolOutcome},
    placement::{self, BoxAssignment, Caller, Destination, Event, MoveMode, Step, Worker},
};

const RULES: Rules = Rules {
    max_steps: 12,
    turn_retries: 3,
    max_inbox: 4,
};

struct World {
    rng: Rng,
    id: SessionId,
    rules: Rules,
    state: SessionState,
    entries: Vec<Arc<Entry>>,
    attempts: Vec<Attempt>,
    answered: Vec<Answered>,
    /// Every loop and scope that was ever current, to replay late.
    past: Vec<(Caller, Scope)>,
    writers: HashMap<Epoch, Caller>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let state = SessionState {
            anchored: true,
            ..SessionState::new("m".into(), rng.bool().then(|| "a".into()), 0)
        };
        Self {
            rng,
            id: SessionId::random(),
            rules: RULES,
            state,
            entries: Vec::new(),
            attempts: Vec::new(),
            answered: Vec::new(),
            past: Vec::new(),
            writers: HashMap::new(),
        }
    }

    /// A world whose one message has a turn, on the Gateway or on its way to a box.
    fn working(profile: Option<&str>) -> Self {
        let mut world = Self::new(0);
        world.state.placement = Placement::new(profile.map(String::from));
        world.send();
        world
    }

    fn send(&mut self) {
        let text = (self.state.messages.sent + 1).to_string();
        self.change(|draft| {
            draft.receive(
                None,
                Body::User {
                    text,
                    images: Vec::new(),
                },
            )
        })
        .ok();
    }

    /// Finishes any move, and takes one step that makes this many calls.
    fn step(&mut self, calls: usize) {
        while self.state.placement.moving.is_some() {
            self.drive();
        }
        while self.state.calling().is_none() {
            self.work(0);
        }
        self.reply(calls);
    }

    fn lose_box(&mut self) {
        let environment = self.state.placement.assignment().unwrap().environment;
        self.place(Event::Lost { environment });
    }

    fn reply(&mut self, calls: usize) {
        let call = |index| ToolCall {
            id: format!("c{index}"),
            name: "exec".into(),
            arguments: "{}".into(),
        };
        let reply = Assistant {
            model: "m".into(),
            api: Api::OpenAiChat,
            text: String::new(),
            thinking: String::new(),
            calls: (0..calls).map(call).collect(),
            stop: Stop::End,
            usage: Usage::default(),
            opaque: String::new(),
        };
        let scope = self.state.calling().unwrap();
        self.change(|draft| draft.finish_call(&scope, reply, &Prefix::default()))
            .unwrap();
    }

    fn change<T>(
        &mut self,
        edit: impl FnOnce(&mut Draft) -> Result<T, Refused>,
    ) -> Result<T, Refused> {
        let mut draft = Draft::new(self.id, self.state.clone(), self.rules, 0, RunId::random());
        let output = edit(&mut draft)?;
        draft.finish(&self.state);
        assert!(draft.state.placement.epoch >= self.state.placement.epoch);
        self.state = draft.state;
        self.entries.extend(draft.entries);
        self.attempts.extend(draft.attempts);
        self.answered.extend(draft.answered);
        let messages = self.state.messages;
        assert!(
            messages.lost == 0 || messages.saved != messages.lost,
            "lost work is called saved"
        );
        if let Some(writer) = self.state.placement.writer() {
            let known = *self
                .writers
                .entry(self.state.placement.epoch)
                .or_insert(writer);
            assert_eq!(known, writer, "two loops may write in one epoch");
        }
        self.past.extend(self.current());
        Ok(output)
    }

    fn apply<T>(&mut self, edit: impl FnOnce(&mut Draft) -> T) {
        self.change(|draft| Ok(edit(draft))).unwrap();
    }

    fn place(&mut self, event: Event) {
        self.change(|draft| draft.place(event)).ok();
    }

    fn current(&self) -> Option<(Caller, Scope)> {
        self.state.placement.writer().zip(
            self.state
                .turn
                .as_ref()
                .filter(|turn| !turn.parked)
                .map(Turn::scope),
        )
    }

    fn greet(&mut self, environment: EnvironmentId) {
        let worker = Worker {
            key: std::array::from_fn(|_| self.rng.u8(..)),
            bundle_hash: String::new(),
        };
        self.place(Event::Greeted {
            environment,
            worker,
        });
    }

    /// What a driver does next, if all goes well.
    fn drive(&mut self) {
        let generation = self.state.placement.generation;
        match self.state.placement.moving.clone() {
            Some(moving) if moving.step == Step::Request => {
                let environment = EnvironmentId::random();
                let profile = moving.to.name().into();
                let assignment = BoxAssignment {
                    environment,
                    profile,
                    is_embedded: false,
                    worker: None,
                    not_isolated: None,
                };
                self.place(Event::Leased {
                    generation,
                    assignment,
                });
                self.greet(environment);
            }
            Some(moving) => self.place(Event::Done {
                generation,
                step: moving.step,
            }),
            None => {}
        }
    }

    /// What an honest loop, or the model, does next. Each write is sent twice.
    fn work(&mut self, most_calls: usize) {
        if self.state.calling().is_some() {
            let calls = self.rng.usize(..=most_calls);
            self.reply(calls);
        } else if let Some((caller, scope)) = self.current() {
            let turn = self.state.turn.clone().unwrap();
            let leaf = self.state.leaf;
            let mut results: Vec<_> = turn.open.iter().map(|call| result(&call.id)).collect();
            let commit = results.len() > 1 && self.rng.bool();
            results.truncate(if commit { 1 } else { usize::MAX });
            let mut stored = None;
            for _ in 0..2 {
                let write = self.change(|draft| {
                    if commit {
                        let scope = Scope {
                            seq: turn.transcript_ack.0 + 1,
                            ..scope
                        };
                        return draft
                            .commit(caller, &scope, leaf, results.clone())
                            .map(drop);
                    }
                    let scope = Scope {
                        seq: turn.inference_ack + 1,
                        ..scope
                    };
                    if draft.admit_call(caller, &scope, "m", leaf, results.clone())?
                        == Admission::Start
                    {
                        draft.record_attempt(&scope, "reply")?;
                    }
                    Ok(())
                });
                write.unwrap();
                assert_eq!(
                    *stored.get_or_insert(self.state.version),
                    self.state.version,
                    "a repeat was stored"
                );
            }
        }
    }

    fn replay_stale_write(&mut self) {
        let Some((caller, scope)) = self
            .rng
            .choice(&self.past)
            .copied()
            .filter(|old| Some(*old) != self.current())
        else {
            return;
        };
        let scope = Scope {
            seq: self.rng.u64(1..3),
            ..scope
        };
        let leaf = self.state.leaf;
        let write = self.change(|draft| draft.commit(caller, &scope, leaf, vec![result("late")]));
        assert_eq!(write, Err(Refused::Fenced));
    }

    fn act(&mut self) {
        let generation = self.state.placement.generation;
        let assignments: Vec<_> = self
            .state
            .placement
            .assignments()
            .map(|assignment| assignment.environment)
            .collect();
        let assignment = self.rng.choice(assignments);
        let turn = self.state.turn.clone();
        match self.rng.u32(..40) {
            0..3 => self.send(),
            3 => self.apply(Draft::cancel),
            4 => turn
                .iter()
                .for_each(|turn| self.apply(|draft| draft.end_cancelled(turn.run))),
            5 => {
                let places = [
                    Destination::Gateway,
                    Destination::Release,
                    Destination::Profile("b".into()),
                ];
                let to = self.rng.choice(places).unwrap();
                let mode = *self.rng.choice(MoveMode::ALL).unwrap();
                self.place(Event::Request { to, mode });
            }
            6 => {
                let error = self.rng.bool().then(|| "failed".into());
                self.place(Event::Abort { generation, error });
            }
            7 => assignment
                .into_iter()
                .for_each(|environment| self.place(Event::Lost { environment })),
            8 => assignment
                .into_iter()
                .for_each(|environment| self.greet(environment)),
            9 => self.apply(Draft::recover),
            10 => self.state.calling().into_iter().for_each(|scope| {
                self.change(|draft| draft.fail_call(&scope, "cut".into(), Retry::AsNewTurn))
                    .unwrap();
            }),
            11 => self.current().into_iter().for_each(|(caller, scope)| {
                self.change(|draft| draft.stopped(caller, &scope, Stopped::AsOrdered))
                    .unwrap();
            }),
            12..14 => self.replay_stale_write(),
            14 => self.apply(|draft| draft.checkpointed(draft.state.saved(), None, None)),
            15 if self.state.placement.owner == Owner::Gateway => {
                self.apply(|draft| draft.loop_failed("bug".into()))
            }
            15..27 => self.drive(),
            _ => self.work(3),
        }
    }

    /// The one command that leads out of any state, and then honest work until all is answered.
    fn bring_home(&mut self) {
        self.place(Event::Request {
            to: Destination::Gateway,
            mode: MoveMode::Forced,
        });
        for _ in 0..20 {
            self.drive();
        }
        assert_eq!(
            self.state.placement.state(),
            placement::PlacementState::Local
        );
        for _ in 0..10 {
            self.work(0);
        }
        assert!(!self.state.working());
    }

    fn check_transcript(&self) {
        let mut open = Vec::<&str>::new();
        let mut messages = 0;
        let mut leaf = 0;
        for (entry, id) in self.entries.iter().zip(1..) {
            assert_eq!((entry.id.get(), entry.parent.get()), (id, leaf));
            match &entry.body {
                Body::UserNotice { .. } => continue,
                Body::ToolResult(result) => assert_eq!(open.remove(0), result.call_id),
                _ if !open.is_empty() => panic!("entry {id} comes between a call and its result"),
                Body::Assistant(reply) => {
                    open.extend(reply.calls.iter().map(|call| call.id.as_str()))
                }
                Body::User { text, .. } => {
                    messages += 1;
                    assert_eq!(*text, messages.to_string());
                }
                Body::ModelNote { .. } | Body::Summary { .. } => {}
            }
            leaf = id;
        }
        assert_eq!(
            (open.len(), messages, messages),
            (0, self.state.messages.sent, self.state.messages.answered)
        );
        let with_endings = self
            .answered
            .iter()
            .flat_map(|it| it.first_message..=it.last_message);
        assert!(
            with_endings.eq(1..=messages),
            "a message has no ending, or two"
        );
        let identities: std::collections::HashSet<_> = self
            .attempts
            .iter()
            .map(|at| (at.scope, at.number))
            .collect();
        assert_eq!(
            identities.len(),
            self.attempts.len(),
            "a provider call was sent twice under one identity"
        );
    }
}

fn result(call_id: &str) -> Append {
    Append {
        call_id: call_id.into(),
        outcome: ToolOutcome::Ok,
        text: String::new(),
        images: Vec::new(),
    }
}

#[test]
fn any_history_has_one_owner_a_whole_transcript_and_a_way_out() {
    let mut states = std::collections::BTreeSet::new();
    for seed in 0..1500 {
        // Shown only when the test fails, where the last line is the failing seed.
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..world.rng.u32(..200) {
            world.act();
        }
        states.insert(world.state.placement.state());
        world.bring_home();
        world.check_transcript();
    }
    assert_eq!(
        Vec::from_iter(states),
        placement::PlacementState::ALL,
        "the way out was not tried from every state"
    );
}

#[test]
fn a_write_is_checked_for_its_epoch_then_for_a_repeat_then_for_its_leaf() {
    let mut world = World::working(None);
    world.step(2);
    let (caller, scope) = world.current().unwrap();
    let commit = |world: &mut World, scope: Scope, leaf| {
        let leaf = EntryId::new(leaf);
        world
            .change(|draft| draft.commit(caller, &scope, leaf, vec![result("c0")]))
            .map(EntryId::get)
    };
    let first = Scope { seq: 1, ..scope };
    assert_eq!(commit(&mut world, first, 2), Ok(3));
    assert_eq!(commit(&mut world, first, 2), Ok(3));
    assert_eq!(
        commit(&mut world, Scope { seq: 2, ..scope }, 2),
        Err(Refused::NotNow("the leaf is 3, not 2".into()))
    );
    assert!(matches!(
        commit(&mut world, Scope { seq: 3, ..scope }, 3),
        Err(Refused::NotNow(_))
    ));
    assert_eq!(world.entries.len(), 3);
    world.place(Event::Restart);
    assert_eq!(commit(&mut world, first, 2), Err(Refused::Fenced));
}

#[test]
fn a_session_on_the_gateway_remembers_its_last_profile() {
    let mut world = World::new(0);
    world.state.placement = Placement::new(Some("a".into()));
    let route = [
        (Destination::Gateway, "a"),
        (Destination::Profile("b".into()), "b"),
        (Destination::Gateway, "b"),
    ];
    for (to, last) in route {
        world.place(Event::Request {
            to,
            mode: MoveMode::Orderly,
        });
        while world.state.placement.moving.is_some() {
            world.drive();
        }
        assert_eq!(world.state.placement.last_profile.as_deref(), Some(last));
    }
    assert_eq!(world.state.placement.profile, None);
}

#[test]
fn a_crash_leaves_unknown_only_the_calls_that_may_have_run() {
    use ToolOutcome::{Cancelled, Unknown};
    let cases = [
        (None, [Unknown, Cancelled, Cancelled]),
        (Some(Decision::Denied), [Unknown, Cancelled, Unknown]),
        (Some(Decision::Approved), [Unknown, Unknown, Unknown]),
    ];
    for (decision, expected) in cases {
        let mut world = World::working(None);
        world.step(3);
        let (caller, scope) = world.current().unwrap();
        world
            .change(|draft| draft.ask(caller, &scope, "c1", String::new()))
            .unwrap();
        if let Some(decision) = decision {
            world.change(|draft| draft.decide(None, decision)).unwrap();
        }
        world.apply(Draft::recover);
        let outcomes = world.entries.iter().filter_map(|entry| match &entry.body {
            Body::ToolResult(result) => Some(result.outcome),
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
        Outcome::Failed
    );
    assert!(world.state.latest_work_is_lost() && world.state.placement.moving.is_none());
}

#[test]
fn a_box_lost_after_long_progress_starts_a_new_row() {
    let mut world = World::working(Some("a"));
    world.rules.max_steps = 1000;
    for _ in 0..10 {
        (0..20).for_each(|_| world.step(1));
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
    assert_eq!(
        world.state.messages,
        Progress {
            sent: 1,
            delivered: 1,
            answered: 1,
            saved: 0,
            lost: 1
        }
    );
}
