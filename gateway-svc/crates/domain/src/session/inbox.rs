//! What waits for the model: messages, which start turns, and notes, which do not.

use std::sync::Arc;

use outrigger_protocol::ids::SessionId;

use super::Draft;
use crate::{Refused, entry::Body};

/// Notes that wait at once. A box that keeps failing repeats itself, so the oldest give way.
const MAX_NOTES: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// Counts from 1 in each session.
    pub number: u64,
    pub key: Option<String>,
    /// A user message, or a child's report as a note.
    pub body: Body,
}

impl Draft {
    /// Takes in a message, and gives its number.
    pub fn receive(&mut self, key: Option<String>, body: Body) -> Result<u64, Refused> {
        let limit = self.rules.max_inbox;
        if self.state.inbox.len() >= limit {
            return Err(Refused::Limit(format!(
                "{limit} messages already wait (limits.max_inbox); let the turn catch up, or cancel it"
            )));
        }
        Ok(self.enqueue(key, body))
    }

    /// Takes in a child's report, unless that child has reported or been cancelled.
    pub fn receive_report(&mut self, child: SessionId, text: String) {
        if self.state.children.contains(&child) {
            self.state.children.retain(|&awaited| awaited != child);
            self.enqueue(None, Body::ModelNote { text });
        }
    }

    /// Tells the model something at its next call.
    pub fn note(&mut self, text: impl Into<String>) {
        let notes = &mut self.state.notes;
        let text = text.into();
        if !notes.contains(&text) {
            notes.push(text);
            notes.drain(..notes.len().saturating_sub(MAX_NOTES));
        }
    }

    fn enqueue(&mut self, key: Option<String>, body: Body) -> u64 {
        let state = &mut self.state;
        state.messages.sent += 1;
        state.active_at = self.now;
        state.workspace.checkpoint_error = None;
        let message = Arc::new(Message {
            number: state.messages.sent,
            key,
            body,
        });
        state.inbox.push(message.clone());
        self.received.push(message);
        state.messages.sent
    }

    /// Moves the notes, and the messages up to a number, into the transcript. No tool call may be open.
    pub(super) fn deliver(&mut self, through: u64) {
        for text in std::mem::take(&mut self.state.notes) {
            self.append(Body::ModelNote { text });
        }
        let due = self
            .state
            .inbox
            .partition_point(|message| message.number <= through);
        for message in self.state.inbox.drain(..due).collect::<Vec<_>>() {
            self.append(message.body.clone());
            self.state.messages.delivered = message.number;
        }
    }
}
