//! What changes the model's requests, apart from new entries on the branch: a summary, the tools of
//! MCP servers, and images that a model has refused.

use std::ops::RangeInclusive;

use outrigger_protocol::ids::RunId;

use super::{Draft, RunScope, SessionState, TurnPhase};
use crate::{
    Epoch, Generation, Refused,
    entry::{EntryBody, EntryId, NoticeLevel, ToolSpec},
    placement::Caller,
};

/// With more records of refused images than this, those of the latest model become one.
const MAX_REFUSALS: usize = 32;

/// A summary that the user has asked for.
///
/// Between turns it is made by a model call that belongs to no turn. If a turn starts first, or the
/// Gateway stops, the next model call makes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PendingCompaction {
    /// Stands for a run in the scope of that call.
    pub run: RunId,
    /// How many provider requests that call has made.
    pub attempts: u32,
}

/// Entries whose images one model is not sent.
#[derive(Clone, Debug, PartialEq)]
pub struct RefusedImages {
    /// `provider/model`.
    pub model: String,
    /// The ids of the entries.
    pub entries: RangeInclusive<EntryId>,
}

impl SessionState {
    /// The scope of the call that makes a summary between turns, while one is wanted.
    pub fn compacting_between_turns(&self) -> Option<RunScope> {
        let compaction = self.compaction.filter(|_| self.turn.is_none())?;
        Some(RunScope {
            generation: Generation::NONE,
            run: compaction.run,
            epoch: Epoch::NONE,
            seq: self.leaf.get(),
        })
    }

    /// Whether the model call with this scope still awaits its result.
    pub fn wants_call(&self, scope: &RunScope) -> bool {
        self.calling().or(self.compacting_between_turns()) == Some(*scope)
    }

    /// Whether the next model call must start with a summary. A helper's conversation is not the
    /// one that the user meant.
    pub fn is_compaction_due(&self) -> bool {
        self.compaction.is_some() && !self.has_helper()
    }
}

impl Draft {
    /// Asks for a summary. Refused if the model has seen nothing since the last one.
    pub fn request_compaction(&mut self) -> Result<(), Refused> {
        let state = &mut self.state;
        if state.leaf == EntryId::NONE || state.leaf == state.summary {
            return Err(Refused::NotNow("there is nothing new to summarise".into()));
        }
        state.compaction.get_or_insert(PendingCompaction {
            run: self.fresh_run,
            attempts: 0,
        });
        Ok(())
    }

    /// Withdraws the request for a summary, whose call between turns has failed.
    pub fn abandon_compaction(&mut self, scope: &RunScope) -> Result<(), Refused> {
        self.check_wanted(scope)?;
        self.state.compaction = None;
        Ok(())
    }

    /// Appends a summary, from which later requests start.
    pub fn compact(&mut self, scope: &RunScope, text: String) -> Result<(), Refused> {
        self.check_wanted(scope)?;
        self.state.summary = self.append(EntryBody::Summary { text });
        self.state.facts.forget();
        self.state.instructions_told.clear();
        if !self.state.has_helper() {
            self.state.compaction = None;
            self.state.refused_images.clear();
        }
        Ok(())
    }

    /// Replaces the MCP tools that the model is offered. Refused during a model call, whose reply is
    /// read by the tools that its request had.
    pub fn offer_tools(
        &mut self,
        caller: Caller,
        scope: &RunScope,
        tools: Vec<ToolSpec>,
    ) -> Result<(), Refused> {
        if self.state.turn_of(caller, scope)?.phase == TurnPhase::CallingModel {
            return Err(Refused::NotNow("a model call is running".into()));
        }
        self.state.tools_entry = self.append(EntryBody::Tools(tools));
        Ok(())
    }

    /// Leaves images out of a model's later requests, and tells the user `why`.
    pub fn refuse_images(
        &mut self,
        scope: &RunScope,
        mut refused: RefusedImages,
        why: &str,
    ) -> Result<(), Refused> {
        self.check_wanted(scope)?;
        let earlier = &mut self.state.refused_images;
        if earlier.len() >= MAX_REFUSALS {
            earlier.retain(|other| other.model != refused.model);
            earlier.truncate(MAX_REFUSALS - 1);
            refused.entries = EntryId::NONE..=*refused.entries.end();
        }
        earlier.push(refused);
        let notice = format!("An image is left out of the conversation, because {why}.");
        self.notice(NoticeLevel::Warning, notice);
        Ok(())
    }

    pub(super) fn check_wanted(&self, scope: &RunScope) -> Result<(), Refused> {
        if self.state.wants_call(scope) {
            Ok(())
        } else {
            Err(Refused::Fenced)
        }
    }
}
