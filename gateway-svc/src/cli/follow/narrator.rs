//! Tells a session's events to a person: replies on standard output; phases, tool rows and notices on standard error.

use std::time::Instant;

use outrigger_protocol::control::{Entry, Progress, Session, ToolCall, event::Event};

use crate::cli::{
    format,
    screen::{self, Style},
};
use gateway_events::view;
use gateway_support::clock;

/// How much of a command's output a tool row keeps.
const OUTPUT_LINES: usize = 4;
const ROW_CHARS: usize = 160;
/// Phases whose every detail is worth keeping on the screen.
const NOTEWORTHY: [&str; 4] = ["queued", "compacting", "retrying", "worker"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replies {
    Print,
    /// Standard output is for JSON.
    Withhold,
}

pub struct Narrator {
    replies: Replies,
    /// The user's own prompt, which they need not be shown.
    pub own_prompt: Option<String>,
    /// What has been shown of the streaming reply.
    shown: String,
    /// The last finished reply.
    pub answer: String,
    /// The id of its entry.
    pub answer_entry: u64,
    /// Calls of the last reply that have no row yet.
    unannounced: Vec<ToolCall>,
    progress: Progress,
    told_of_copy: bool,
    /// What the agent is doing, and since when.
    activity: Option<(String, Instant)>,
    warned: [String; 4],
}

impl Narrator {
    pub fn new(replies: Replies) -> Self {
        Self {
            replies,
            own_prompt: None,
            shown: String::new(),
            answer: String::new(),
            answer_entry: 0,
            unannounced: Vec::new(),
            progress: Progress::default(),
            told_of_copy: false,
            activity: None,
            warned: Default::default(),
        }
    }

    pub fn tell(&mut self, event: &Event) {
        match event {
            Event::Snapshot(snapshot) => {
                snapshot.entries.iter().for_each(|entry| self.entry(entry));
                self.catch_up(snapshot.partial.as_ref().map_or("", |reply| &reply.text));
                snapshot
                    .running
                    .iter()
                    .for_each(|output| self.announce(&output.call_id));
                self.progress(&snapshot.progress.clone().unwrap_or_default());
                snapshot
                    .session
                    .iter()
                    .for_each(|session| self.session(session));
            }
            Event::Session(session) => self.session(session),
            Event::Entry(entry) => self.entry(entry),
            Event::Delta(reply) if reply.text.is_empty() => self.doing("thinking"),
            Event::Delta(reply) => return self.say(&reply.text),
            Event::ReplyDropped(_) => self.drop_reply(),
            Event::ToolOutput(output) => {
                self.announce(&output.call_id);
                self.doing(
                    output
                        .text
                        .lines()
                        .rfind(|line| !line.trim().is_empty())
                        .unwrap_or("running"),
                );
            }
            Event::ToolEnd(_) => {}
            Event::Progress(progress) => self.progress(progress),
        }
        self.draw_status();
    }

    /// Also called on a timer, so that a long wait is seen to be one.
    pub fn draw_status(&self) {
        let Progress {
            phase,
            detail,
            done,
            total,
        } = &self.progress;
        if !phase.is_empty() {
            let amount = match (*done, *total) {
                (0, 0) => String::new(),
                (done, 0) => gateway_text::bytes(done),
                (done, total) => format!(
                    "{} of {}",
                    gateway_text::bytes(done),
                    gateway_text::bytes(total)
                ),
            };
            screen::status(&format!(
                "{} {amount} {}",
                describe(phase),
                if phase == "setup" { "" } else { detail }
            ));
        } else if let Some((activity, since)) = &self.activity {
            screen::status(&format!(
                "[{}] {activity}",
                format::span(clock::millis(since.elapsed()))
            ));
        } else {
            screen::status("");
        }
    }

    fn doing(&mut self, activity: &str) {
        let since = self
            .activity
            .take()
            .map_or_else(Instant::now, |(_, since)| since);
        self.activity = Some((gateway_text::one_line(activity, ROW_CHARS), since));
    }

    fn begin(&mut self, activity: &str) {
        self.activity = None;
        self.doing(activity);
    }

    fn session(&mut self, session: &Session) {
        match &session.turn {
            Some(_) if self.activity.is_none() => self.begin("waiting for the model"),
            Some(_) => {}
            None if session.children_running > 0 => self.doing("waiting for child sessions"),
            None => self.activity = None,
        }
        let Some(placement) = &session.placement else {
            return;
        };
        let troubles = [
            ("the box is not isolated", placement.not_isolated.as_str()),
            (
                "the box cannot be reached, and the session waits for it",
                &placement.unreachable,
            ),
            ("the work is not saved yet", view::not_saved_yet(session)),
            ("the move failed", &placement.error),
        ];
        for ((what, why), warned) in troubles.into_iter().zip(&mut self.warned) {
            if warned.is_empty() && !why.is_empty() && why != session.last_error {
                screen::warn(&format!("{what}: {why}"));
            }
            why.clone_into(warned);
        }
    }

    fn progress(&mut self, progress: &Progress) {
        let Progress { phase, detail, .. } = progress;
        let noteworthy = NOTEWORTHY.contains(&phase.as_str());
        let changed =
            *phase != self.progress.phase || noteworthy && *detail != self.progress.detail;
        // The copy runs beside the other phases, and each of its reports would otherwise be a change.
        let is_repeat = phase == "copying" && std::mem::replace(&mut self.told_of_copy, true);
        if changed
            && !is_repeat
            && !phase.is_empty()
            && (noteworthy || phase == "setup" || !screen::has_status())
        {
            let detail = if phase == "setup" || detail.is_empty() {
                String::new()
            } else {
                format!(": {detail}")
            };
            screen::note(
                Style::Dim,
                &gateway_text::one_line(&format!("{}{detail}", describe(phase)), 4 * ROW_CHARS),
            );
        }
        if phase == "setup" && !detail.trim().is_empty() {
            screen::note(Style::Dim, &format::indent("    ", detail));
        }
        self.progress.clone_from(progress);
    }

    fn entry(&mut self, entry: &Entry) {
        match entry.kind.as_str() {
            "user"
                if self
                    .own_prompt
                    .take_if(|own| own.trim() == entry.text.trim())
                    .is_some() => {}
            "user" => screen::note(Style::Bold, &format::indent("> ", &entry.text)),
            "assistant" => {
                self.catch_up(&entry.text);
                self.end_reply();
                self.answer.clone_from(&entry.text);
                self.answer_entry = entry.id;
                self.unannounced.clone_from(&entry.calls);
            }
            "tool_result" => {
                self.announce(&entry.call_id);
                tool_result(entry);
                self.begin("waiting for the model");
            }
            "summary" => screen::note(
                Style::Dim,
                "The earlier conversation was summarised, to fit the model.",
            ),
            "notice" if entry.outcome != "info" => screen::warn(&entry.text),
            _ => screen::note(Style::Dim, &entry.text),
        }
    }

    fn announce(&mut self, call_id: &str) {
        if let Some(index) = self.unannounced.iter().position(|call| call.id == call_id) {
            let ToolCall { name, summary, .. } = self.unannounced.remove(index);
            screen::note(
                Style::Cyan,
                &gateway_text::one_line(&format!("* {name} {summary}"), ROW_CHARS),
            );
            self.begin("running");
        }
    }

    fn say(&mut self, text: &str) {
        self.shown.push_str(text);
        if self.replies == Replies::Print {
            screen::print(text);
        }
    }

    /// Shows the part of this reply that has not streamed.
    fn catch_up(&mut self, reply: &str) {
        let rest = unseen(&self.shown, reply).unwrap_or_else(|| {
            self.drop_reply();
            reply
        });
        self.say(rest);
    }

    fn drop_reply(&mut self) {
        if !self.shown.is_empty() {
            self.end_reply();
            screen::note(
                Style::Dim,
                "(That reply was cut off, and is not part of the transcript.)",
            );
        }
    }

    fn end_reply(&mut self) {
        self.shown.clear();
        screen::end_line();
    }
}

fn describe(phase: &str) -> &str {
    match phase {
        "copying" => "Copying the folder",
        "queued" => "Waiting in line for a box",
        "provisioning" => "Making a box",
        "bootstrapping" => "Installing the worker",
        "syncing" => "Sending the workspace",
        "setup" => "Running the profile's set-up",
        "starting" => "Starting the worker",
        "draining" => "Waiting for the running step",
        "reconciling" => "Collecting the workspace",
        "checkpoint" => "Saving the work",
        "compacting" => "Summarising the conversation",
        "retrying" => "Trying again",
        "worker" => "Worker",
        other => other,
    }
}

/// The end of what a command printed, or of why a tool failed.
fn tool_result(entry: &Entry) {
    let failed = entry.outcome != "ok";
    let lines: Vec<_> = entry
        .text
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    if lines.is_empty() || !failed && entry.tool != "exec" {
        return;
    }
    let hidden = lines.len().saturating_sub(OUTPUT_LINES);
    let heading = (hidden > 0).then(|| format!("({} above)", gateway_text::plural(hidden, "line")));
    let tail = lines[hidden..]
        .iter()
        .map(|line| format!("{line:.ROW_CHARS$}"));
    let rows: String = heading
        .into_iter()
        .chain(tail)
        .map(|line| format!("    {line}\n"))
        .collect();
    screen::note(if failed { Style::Yellow } else { Style::Dim }, &rows);
}

/// What follows `shown` in the reply, or `None` if it is another reply. A very long one comes with its middle cut.
fn unseen<'a>(shown: &str, reply: &'a str) -> Option<&'a str> {
    reply.strip_prefix(shown).or_else(|| {
        let (before, tail) = reply.split_once(" bytes left out]\n")?;
        let (head, left_out) = before.rsplit_once("\n[")?;
        let left_out: usize = left_out.parse().ok().filter(|_| shown.starts_with(head))?;
        match shown.len().checked_sub(head.len().saturating_add(left_out)) {
            Some(into_tail) => tail.get(into_tail..),
            None => Some(&reply[head.len()..]),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_resumes_where_its_stream_stopped() {
        assert_eq!(unseen("one t", "one two"), Some("wo"));
        assert_eq!(unseen("one x", "one two"), None);
        assert_eq!(unseen("one", ""), None);
    }

    #[test]
    fn a_reply_whose_middle_was_cut_is_not_shown_twice() {
        let whole = "abcdefghijklmnop";
        let cut = gateway_text::shorten(whole, 8);
        assert_eq!(unseen(whole, &cut), Some(""));
        assert_eq!(unseen(&whole[..14], &cut), Some("op"));
        assert_eq!(
            unseen(&whole[..6], &cut),
            Some("\n[8 bytes left out]\nmnop")
        );
    }
}
