//! One session, with stand-ins for all that changes it.

use std::{collections::HashMap, sync::Arc};

use fastrand::Rng;
use outrigger_protocol::ids::{EnvironmentId, RunId, SessionId};

use crate::{
    Epoch, Refused,
    entry::{
        Api, Assistant, Entry, EntryBody, Prefix, ReplyStop, ToolCall, ToolOutcome, ToolSpec, Usage,
    },
    placement::{BoxAssignment, Caller, MoveStep, PlacementEvent, WorkerIdentity},
    session::{
        Admission, CallAttempt, CallPurpose, CheckpointReport, Draft, EndedTurn, ReportedResult,
        RunScope, SavedMessages, SessionLimits, SessionState,
    },
};

const MODEL: &str = "m";

/// A loop, with the run that it was given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunHolder {
    pub caller: Caller,
    pub scope: RunScope,
}

/// A session's state, and everything that its changes would have stored.
pub struct World {
    pub rng: Rng,
    pub limits: SessionLimits,
    pub state: SessionState,
    pub entries: Vec<Arc<Entry>>,
    pub attempts: Vec<CallAttempt>,
    pub ended_turns: Vec<EndedTurn>,
    pub saved_messages: Vec<SavedMessages>,
    /// Every loop that has ever had a run, so that its writes can be replayed late.
    pub past_holders: Vec<RunHolder>,
    /// Whether the model makes `task` calls.
    pub uses_helpers: bool,
    id: SessionId,
    writers: HashMap<Epoch, Caller>,
}

impl World {
    /// A session with no message yet. With no `profile` it is on the Gateway.
    pub fn new(profile: Option<&str>) -> Self {
        let mut state = SessionState::new(MODEL.into(), profile.map(String::from), 0);
        state.anchored = true;
        Self {
            rng: Rng::with_seed(0),
            limits: SessionLimits {
                max_steps: 12,
                turn_retries: 3,
                max_inbox: 4,
            },
            state,
            entries: Vec::new(),
            attempts: Vec::new(),
            ended_turns: Vec::new(),
            saved_messages: Vec::new(),
            past_holders: Vec::new(),
            uses_helpers: false,
            id: SessionId::random(),
            writers: HashMap::new(),
        }
    }

    /// A session whose one message has a turn on the Gateway, or waits for a box.
    pub fn working(profile: Option<&str>) -> Self {
        let mut world = Self::new(profile);
        world.send();
        world
    }

    /// Runs a transition as the Gateway would, and checks what must hold after every change.
    pub fn change<T>(
        &mut self,
        edit: impl FnOnce(&mut Draft) -> Result<T, Refused>,
    ) -> Result<T, Refused> {
        let mut draft = Draft::new(self.id, self.state.clone(), self.limits, 0, RunId::random());
        let output = edit(&mut draft)?;
        draft.finish(&self.state);
        assert!(draft.state.placement.epoch >= self.state.placement.epoch);

        self.state = draft.state;
        self.entries.extend(draft.entries);
        self.attempts.extend(draft.attempts);
        self.ended_turns.extend(draft.ended_turns);
        self.saved_messages.extend(draft.saved_messages);
        self.past_holders.extend(self.holder());

        let messages = self.state.messages;
        assert!(
            messages.lost == 0 || messages.saved != messages.lost,
            "lost work is called saved"
        );
        if let Some(writer) = self.state.placement.writer() {
            let epoch = self.state.placement.epoch;
            let first_writer = *self.writers.entry(epoch).or_insert(writer);
            assert_eq!(first_writer, writer, "two loops may write in one epoch");
        }
        Ok(output)
    }

    /// Runs a transition that cannot refuse.
    pub fn apply<T>(&mut self, edit: impl FnOnce(&mut Draft) -> T) {
        self.change(|draft| Ok(edit(draft))).unwrap();
    }

    /// Applies a placement event, unless it is refused.
    pub fn place(&mut self, event: PlacementEvent) {
        self.change(|draft| draft.place(event)).ok();
    }

    /// The loop that has the run now.
    pub fn holder(&self) -> Option<RunHolder> {
        let caller = self.state.placement.writer()?;
        let turn = self.state.turn.as_ref().filter(|turn| !turn.is_parked())?;
        Some(RunHolder {
            caller,
            scope: turn.scope(),
        })
    }

    /// Sends a message whose text is its number, unless the inbox is full.
    pub fn send(&mut self) {
        let body = EntryBody::User {
            text: (self.state.messages.sent + 1).to_string(),
            images: Vec::new(),
        };
        self.change(|draft| draft.receive(None, body)).ok();
    }

    /// Takes a whole checkpoint with this id.
    pub fn checkpoint(&mut self, id: u64) {
        let report = CheckpointReport {
            id,
            saved: self.state.checkpoint_coverage(),
            diverged: None,
            uncollected_files: None,
        };
        self.apply(|draft| draft.record_checkpoint(report));
    }

    /// Finishes any move, and takes one step whose reply makes this many tool calls.
    pub fn step(&mut self, calls: usize) {
        self.finish_move();
        while self.state.calling().is_none() {
            self.work(0);
        }
        self.reply(calls);
    }

    pub fn finish_move(&mut self) {
        while self.state.placement.moving.is_some() {
            self.drive();
        }
    }

    pub fn lose_box(&mut self) {
        let environment = self.state.placement.assignment().unwrap().environment;
        self.place(PlacementEvent::Lost { environment });
    }

    pub fn restart_worker(&mut self) {
        self.greet(self.state.placement.assignment().unwrap().environment);
    }

    /// Has a new worker say hello on a box.
    pub fn greet(&mut self, environment: EnvironmentId) {
        let worker = WorkerIdentity {
            key: std::array::from_fn(|_| self.rng.u8(..)),
            bundle_hash: String::new(),
        };
        self.place(PlacementEvent::Greeted {
            environment,
            worker,
        });
    }

    /// Does what a driver does next, if all goes well.
    pub fn drive(&mut self) {
        let Some(moving) = self.state.placement.moving.clone() else {
            return;
        };
        let generation = self.state.placement.generation;
        if moving.step != MoveStep::Request {
            let step = moving.step;
            self.place(PlacementEvent::Done { generation, step });
            return;
        }

        let environment = EnvironmentId::random();
        let assignment = BoxAssignment {
            environment,
            profile: moving.to.name().into(),
            is_embedded: false,
            worker: None,
            not_isolated: None,
        };
        self.place(PlacementEvent::Leased {
            generation,
            assignment,
        });
        self.greet(environment);
    }

    /// Does what the model or an honest loop does next. A reply makes up to `max_calls` tool calls.
    pub fn work(&mut self, max_calls: usize) {
        if self.state.calling().is_some() {
            let calls = self.rng.usize(..=max_calls);
            self.reply(calls);
        } else if let Some(holder) = self.holder() {
            self.run_tools(holder);
        }
    }

    /// Reports either the first open call alone, or all of them with a request for the next reply.
    fn run_tools(&mut self, RunHolder { caller, scope }: RunHolder) {
        let turn = self.state.turn.clone().unwrap();
        let leaf = self.state.leaf;
        if let Some(call) = turn.open.first().filter(|call| call.on_gateway) {
            let start =
                |draft: &mut Draft| draft.start_helper(caller, &scope, &call.id, "task".into());
            if self.change(start).is_err() {
                self.change(|draft| draft.finish_gateway_call(caller, &scope, ok_result(&call.id)))
                    .unwrap();
            }
            return;
        }
        let own_calls = turn.open.iter().take_while(|call| !call.on_gateway);
        let results: Vec<_> = own_calls.map(|call| ok_result(&call.id)).collect();

        if results.len() < turn.open.len() || results.len() > 1 && self.rng.bool() {
            let scope = scope.with_seq(turn.transcript_ack.seq + 1);
            self.write_twice(|draft| {
                draft.append_results(caller, &scope, leaf, results[..1].to_vec())
            });
            return;
        }

        let scope = scope.with_seq(turn.inference_ack + 1);
        self.write_twice(|draft| {
            let admission = draft.admit_call(caller, &scope, MODEL, leaf, results.clone())?;
            if admission == Admission::Start {
                draft.record_attempt(&scope, CallPurpose::Reply)?;
            }
            Ok(())
        });
    }

    /// Sends a write, and sends it again as a loop would whose answer was lost.
    fn write_twice<T>(&mut self, write: impl Fn(&mut Draft) -> Result<T, Refused>) {
        self.change(&write).unwrap();
        let version = self.state.version;
        self.change(&write).unwrap();
        assert_eq!(self.state.version, version, "a repeat was stored");
    }

    fn reply(&mut self, calls: usize) {
        let tools: &[_] = if self.uses_helpers {
            &["exec", "exec", "task"]
        } else {
            &["exec"]
        };
        let calls = (0..calls).map(|index| ToolCall {
            id: format!("c{index}"),
            name: tools[self.rng.usize(..tools.len())].into(),
            arguments: "{}".into(),
        });
        let reply = Assistant {
            model: MODEL.into(),
            api: Api::OpenAiChat,
            text: String::new(),
            thinking: String::new(),
            calls: calls.collect(),
            stop: ReplyStop::End,
            usage: Usage::default(),
            opaque: String::new(),
        };

        let scope = self.state.calling().unwrap();
        let task = ToolSpec {
            name: "task".into(),
            description: String::new(),
            schema: serde_json::Value::Null,
            on_gateway: true,
        };
        let prefix = Prefix {
            system: String::new(),
            tools: vec![task],
        };
        self.change(|draft| draft.finish_call(&scope, reply, &prefix))
            .unwrap();
    }
}

pub fn ok_result(call_id: &str) -> ReportedResult {
    ReportedResult {
        call_id: call_id.into(),
        outcome: ToolOutcome::Ok,
        text: String::new(),
        images: Vec::new(),
        instructions: Vec::new(),
    }
}
