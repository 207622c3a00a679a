//! Shows a session's events to a person.
//!
//! Replies go to standard output. Phases, tool rows and user notices go to standard error.

use std::time::Instant;

use gateway_domain::session::is_note_of_facts;
use gateway_events::view;
use gateway_ops::parse::{self, EntryKind, NoticeLevel};
use gateway_support::clock;
use outrigger_protocol::control::{Entry, Session, Snapshot, ToolOutput, event::Event};

use super::{
    progress::ProgressDisplay,
    tool_rows::{MAX_ROW_CHARS, ToolRows},
};
use crate::cli::{
    terminal::{TextStyle, screen},
    wording::format,
};

/// What becomes of the model's replies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReplyOutput {
    Print,
    /// Standard output is kept for the command's own result.
    Withhold,
}

/// An assistant entry's id and text.
#[derive(Default)]
pub struct FinishedReply {
    pub entry_id: u64,
    pub text: String,
}

/// Remembers what has been shown, so that a snapshot after a reconnect repeats nothing.
pub struct Narrator {
    reply_output: ReplyOutput,
    /// The prompt that the user has just typed, whose entry is not shown back to them.
    typed_prompt: Option<String>,
    /// What has been shown of the reply that is streaming.
    streamed: String,
    last_reply: FinishedReply,
    tool_rows: ToolRows,
    /// Whether the latest reply or result was a helper's, and so whose call any live output is from.
    is_in_helper: bool,
    progress: ProgressDisplay,
    activity: Option<AgentActivity>,
    troubles: KnownTroubles,
    /// Whether the command ends by saying why its turn failed.
    is_failure_reported: bool,
    /// An error that waits for the next entry, in case it is the one that the command ends with.
    held_error: Option<String>,
}

/// What the agent is doing, for the status line.
struct AgentActivity {
    description: String,
    since: Instant,
}

/// Which troubles the last view of the session had. Each gets a warning only when it begins.
#[derive(Default)]
struct KnownTroubles {
    is_not_isolated: bool,
    is_unreachable: bool,
    is_unsaved: bool,
    has_failed_move: bool,
}

impl Narrator {
    pub fn new(reply_output: ReplyOutput) -> Self {
        Self {
            reply_output,
            typed_prompt: None,
            streamed: String::new(),
            last_reply: FinishedReply::default(),
            tool_rows: ToolRows::default(),
            is_in_helper: false,
            progress: ProgressDisplay::default(),
            activity: None,
            troubles: KnownTroubles::default(),
            is_failure_reported: false,
            held_error: None,
        }
    }

    /// Leaves out the first user entry that has this text.
    pub fn skip_prompt(&mut self, prompt: String) {
        self.typed_prompt = Some(prompt);
    }

    /// Leaves it to the command to say why its turn failed. The command must call [`Self::finish`].
    pub fn leave_failure_to_command(&mut self) {
        self.is_failure_reported = true;
    }

    /// Gives the newest reply that was shown whole, whose id is 0 if there was none. `failure` is
    /// the cause that the command will report, or empty.
    pub fn finish(mut self, failure: &str) -> FinishedReply {
        self.held_error
            .take_if(|held| !failure.is_empty() && held.ends_with(failure));
        self.show_held_error();
        self.last_reply
    }

    pub fn show(&mut self, event: &Event) {
        match event {
            Event::Snapshot(snapshot) => self.show_snapshot(snapshot),
            Event::Session(session) => self.show_session(session),
            Event::Entry(entry) => self.show_entry(entry),
            Event::Delta(reply) if reply.text.is_empty() => self.update_activity("thinking"),
            Event::Delta(reply) => {
                // The status line is not drawn between the tokens of a reply.
                self.print_reply_text(&reply.text);
                return;
            }
            Event::ReplyDropped(_) => self.drop_reply(),
            Event::ToolOutput(output) => self.show_tool_output(output),
            Event::ToolEnd(_) => {}
            Event::Progress(progress) => self.progress.update(progress),
        }
        self.draw_status();
    }

    /// Redraws the status line. A timer calls this too, so that its clock moves in a long wait.
    pub fn draw_status(&self) {
        if let Some(phase) = self.progress.status() {
            screen::status(&phase);
        } else if let Some(activity) = &self.activity {
            let elapsed = format::duration(clock::millis(activity.since.elapsed()));
            screen::status(&format!("[{elapsed}] {}", activity.description));
        } else {
            screen::status("");
        }
    }

    /// Sets the activity, and restarts its clock.
    fn begin_activity(&mut self, description: &str) {
        self.activity = None;
        self.update_activity(description);
    }

    /// Sets the activity, and lets its clock run on.
    fn update_activity(&mut self, description: &str) {
        let since = match &self.activity {
            Some(activity) => activity.since,
            None => Instant::now(),
        };
        self.activity = Some(AgentActivity {
            description: gateway_text::one_line(description, MAX_ROW_CHARS),
            since,
        });
    }

    fn show_snapshot(&mut self, snapshot: &Snapshot) {
        for entry in &snapshot.entries {
            self.show_entry(entry);
        }
        let partial_reply = snapshot.partial.as_ref().map_or("", |reply| &reply.text);
        self.catch_up_with(partial_reply);
        for output in &snapshot.running {
            self.announce_call(&output.call_id);
        }
        self.progress
            .update(&snapshot.progress.clone().unwrap_or_default());
        if let Some(session) = &snapshot.session {
            self.show_session(session);
        }
    }

    fn show_session(&mut self, session: &Session) {
        match &session.turn {
            Some(_) if self.activity.is_none() => self.begin_activity("waiting for the model"),
            Some(_) => {}
            None if session.children_running > 0 => {
                self.update_activity("waiting for child sessions");
            }
            None => self.activity = None,
        }
        self.troubles.warn_of_new(session);
    }

    fn show_entry(&mut self, entry: &Entry) {
        self.show_held_error();
        match parse::entry_kind(entry) {
            Some(EntryKind::Assistant) if entry.helper => {
                self.is_in_helper = true;
                self.tool_rows.take_in(entry);
            }
            Some(EntryKind::User) if entry.helper => {
                self.tool_rows.announce_task();
                self.begin_activity("waiting for a helper");
            }
            Some(EntryKind::ModelNote) if entry.helper => {}
            Some(EntryKind::Tools) => {
                let tools = gateway_text::plural(entry.text.lines().count(), "MCP tool");
                screen::note(TextStyle::Dim, &format!("The model has {tools}."));
            }
            Some(EntryKind::User) => self.show_user_message(&entry.text),
            Some(EntryKind::Assistant) => {
                self.catch_up_with(&entry.text);
                self.end_reply();
                self.last_reply = FinishedReply {
                    entry_id: entry.id,
                    text: entry.text.clone(),
                };
                self.is_in_helper = false;
                self.tool_rows.take_in(entry);
            }
            Some(EntryKind::ToolResult) => {
                self.is_in_helper = entry.helper;
                self.tool_rows.finish(entry);
                self.begin_activity("waiting for the model");
            }
            Some(EntryKind::Summary) => screen::note(
                TextStyle::Dim,
                "The earlier conversation was summarised, to fit the model.",
            ),
            Some(EntryKind::UserNotice)
                if self.is_failure_reported
                    && parse::notice_level(entry) == Some(NoticeLevel::Error) =>
            {
                self.held_error = Some(entry.text.clone());
            }
            Some(EntryKind::UserNotice)
                if parse::notice_level(entry) != Some(NoticeLevel::Info) =>
            {
                screen::warn(&entry.text);
            }
            // The facts of a box are many lines, and only the model needs them.
            Some(EntryKind::ModelNote) if is_note_of_facts(&entry.text) => {}
            Some(EntryKind::UserNotice | EntryKind::ModelNote) | None => {
                screen::note(TextStyle::Dim, &entry.text);
            }
        }
    }

    fn show_held_error(&mut self) {
        if let Some(text) = self.held_error.take() {
            screen::warn(&text);
        }
    }

    fn show_user_message(&mut self, text: &str) {
        if self.typed_prompt.as_deref().map(str::trim) == Some(text.trim()) {
            self.typed_prompt = None;
        } else {
            screen::note(TextStyle::Bold, &format::indent("> ", text));
        }
    }

    fn show_tool_output(&mut self, output: &ToolOutput) {
        self.announce_call(&output.call_id);
        let last_line = output.text.lines().rfind(|line| !line.trim().is_empty());
        self.update_activity(last_line.unwrap_or("running"));
    }

    /// Prints a tool call's row, unless it has been printed.
    fn announce_call(&mut self, call_id: &str) {
        if self.tool_rows.announce(call_id, self.is_in_helper) {
            self.begin_activity("running");
        }
    }

    fn print_reply_text(&mut self, text: &str) {
        self.streamed.push_str(text);
        if self.reply_output == ReplyOutput::Print {
            screen::print(text);
        }
    }

    /// Shows the part of `reply` that has not streamed. If another reply was streaming, drops it.
    fn catch_up_with(&mut self, reply: &str) {
        if let Some(rest) = rest_of_reply(&self.streamed, reply) {
            self.print_reply_text(rest);
        } else {
            self.drop_reply();
            self.print_reply_text(reply);
        }
    }

    fn drop_reply(&mut self) {
        if !self.streamed.is_empty() {
            self.end_reply();
            screen::note(
                TextStyle::Dim,
                "(That reply was cut off, and is not part of the transcript.)",
            );
        }
    }

    fn end_reply(&mut self) {
        self.streamed.clear();
        screen::end_line();
    }
}

impl KnownTroubles {
    fn warn_of_new(&mut self, session: &Session) {
        let Some(placement) = &session.placement else {
            return;
        };
        warn_once(
            session,
            &mut self.is_not_isolated,
            "the box is not isolated",
            &placement.not_isolated,
        );
        warn_once(
            session,
            &mut self.is_unreachable,
            "the box cannot be reached, and the session waits for it",
            &placement.unreachable,
        );
        warn_once(
            session,
            &mut self.is_unsaved,
            "the work is not saved yet",
            view::not_saved_yet(session),
        );
        warn_once(
            session,
            &mut self.has_failed_move,
            "the move failed",
            &placement.error,
        );
    }
}

/// Warns of a trouble that has just begun. An empty `cause` means that there is no such trouble.
fn warn_once(session: &Session, is_known: &mut bool, trouble: &str, cause: &str) {
    let is_present = !cause.is_empty();
    // A cause that failed the turn is reported with the turn's ending.
    if is_present && !*is_known && cause != session.last_error {
        screen::warn(&format!("{trouble}: {cause}"));
    }
    *is_known = is_present;
}

/// What follows `streamed` in `reply`. `None` if `streamed` is the start of another reply.
fn rest_of_reply<'a>(streamed: &str, reply: &'a str) -> Option<&'a str> {
    if let Some(rest) = reply.strip_prefix(streamed) {
        return Some(rest);
    }

    // A very long reply comes as "HEAD\n[N bytes left out]\nTAIL", although all of it streamed.
    let (before_tail, tail) = reply.split_once(" bytes left out]\n")?;
    let (head, left_out) = before_tail.rsplit_once("\n[")?;
    let left_out: usize = left_out.parse().ok()?;
    if !streamed.starts_with(head) {
        return None;
    }
    let tail_offset = head.len().saturating_add(left_out);
    match streamed.len().checked_sub(tail_offset) {
        Some(streamed_of_tail) => tail.get(streamed_of_tail..),
        None => Some(&reply[head.len()..]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_resumes_where_its_stream_stopped() {
        assert_eq!(rest_of_reply("one t", "one two"), Some("wo"));
        assert_eq!(rest_of_reply("one x", "one two"), None);
        assert_eq!(rest_of_reply("one", ""), None);
    }

    #[test]
    fn a_reply_whose_middle_was_cut_is_not_shown_twice() {
        let whole = "abcdefghijklmnop";
        let cut = gateway_text::shorten(whole, 8);
        assert_eq!(rest_of_reply(whole, &cut), Some(""));
        assert_eq!(rest_of_reply(&whole[..14], &cut), Some("op"));
        assert_eq!(
            rest_of_reply(&whole[..6], &cut),
            Some("\n[8 bytes left out]\nmnop")
        );
    }
}
