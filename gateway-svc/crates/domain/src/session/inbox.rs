//! What waits for the model: messages, which start turns, and model notes, which do not.

use std::sync::Arc;

use outrigger_protocol::ids::SessionId;

use super::{Draft, InboxMessage};
use crate::{
    Refused,
    entry::{EntryBody, EntryId},
};

/// The most notes that wait at once. A box that keeps failing adds more and more, so the oldest give way.
const MAX_NOTES: usize = 32;

impl Draft {
    /// Takes in a message, and gives its number. Refused if the inbox is full.
    pub fn receive(&mut self, key: Option<String>, body: EntryBody) -> Result<u64, Refused> {
        let limit = self.limits.max_inbox;
        if self.state.inbox.len() >= limit {
            return Err(Refused::Limit(format!(
                "{limit} messages already wait (limits.max_inbox); let the turn catch up, or \
                cancel it"
            )));
        }
        Ok(self.enqueue(key, body))
    }

    /// Takes in a child's report, unless that child has reported or been cancelled.
    pub fn receive_report(&mut self, child: SessionId, text: String) {
        if self.state.children.contains(&child) {
            self.forget_child(child);
            self.enqueue(None, EntryBody::ModelNote { text });
        }
    }

    /// Tells the model something at its next call, unless the same note is waiting already. If a
    /// helper gets it, so does the agent afterwards.
    pub fn note(&mut self, text: impl Into<String>) {
        let text = text.into();
        if let Some(frame) = self
            .state
            .turn
            .as_mut()
            .and_then(|turn| turn.helper.as_mut())
        {
            add_note(&mut frame.notes, text.clone());
        }
        add_note(&mut self.state.notes, text);
    }

    /// Tells the model something about its last reply, which is no news to any other conversation.
    pub(super) fn note_on_reply(&mut self, text: impl Into<String>) {
        add_note(&mut self.state.notes, text.into());
    }

    /// Moves the notes and all waiting messages into the transcript. No tool call may be open.
    ///
    /// Messages are for the agent, so they wait while a helper works.
    pub(super) fn deliver_all(&mut self) {
        if self.state.has_helper() {
            self.deliver(self.state.messages.delivered);
        } else {
            self.deliver(self.state.messages.sent);
        }
    }

    /// Moves the notes, and the messages up to a number, into the transcript. No tool call may be open.
    pub(super) fn deliver(&mut self, last_message: u64) {
        for text in std::mem::take(&mut self.state.notes) {
            self.append(EntryBody::ModelNote { text });
        }

        let inbox = &mut self.state.inbox;
        let count = inbox.partition_point(|message| message.number <= last_message);
        let due: Vec<_> = inbox.drain(..count).collect();
        for message in due {
            let entry = self.append(message.body.clone());
            self.state.messages.delivered = message.number;
            if let Some(turn) = &mut self.state.turn
                && turn.prompt_entry == EntryId::NONE
            {
                turn.prompt_entry = entry;
            }
        }
    }

    fn enqueue(&mut self, key: Option<String>, body: EntryBody) -> u64 {
        let state = &mut self.state;
        state.messages.sent += 1;
        state.active_at = self.now;
        // The sender waits until its message is saved or this is set, so an old error must not stand.
        state.workspace.checkpoint_error = None;

        let number = state.messages.sent;
        let message = Arc::new(InboxMessage { number, key, body });
        state.inbox.push(message.clone());
        self.received.push(message);
        number
    }
}

fn add_note(notes: &mut Vec<String>, text: String) {
    if notes.contains(&text) {
        return;
    }
    notes.push(text);
    let excess = notes.len().saturating_sub(MAX_NOTES);
    notes.drain(..excess);
}
