//! A session's events, turned into patches for its chat.
//!
//! A tab starts from a snapshot whether it is new, reloaded or reconnected, so it can have no gap
//! or repeat.

use gateway_ops::{
    Error, Ops,
    parse::{self, Phase},
};
use maud::html;
use outrigger_protocol::control::{
    self, Entry, Gateway, Progress, Session, Snapshot, ToolOutput, event::Event,
};

use super::{live_reply::LiveReply, reads::extend_to_their_calls};
use crate::{
    page_route::SessionTab,
    patch::{DomPatch, SentRegions},
    render::{
        chat, header,
        tool::{self, ToolRow, ToolRowState},
        transcript::{self, is_reply, is_tool_result},
    },
};

/// How much of the end of a running command's output a tab holds.
const MAX_OUTPUT_BYTES: usize = 16 << 10;

/// What a tab's chat shows now.
pub struct ChatView {
    gateway: Gateway,
    session: Session,
    regions: SentRegions,
    /// The newest replies of the agent and of a helper, which hold every call that can still be open.
    last_reply: Entry,
    last_helper_reply: Entry,
    /// The ids of its calls whose rows have been shown as running.
    started_calls: Vec<String>,
    live_reply: LiveReply,
    progress: Progress,
    /// The patches for the batch of events that is being applied.
    patches: Vec<DomPatch>,
}

impl ChatView {
    pub fn new(gateway: Gateway) -> Self {
        Self {
            gateway,
            session: Session::default(),
            regions: SentRegions::default(),
            last_reply: Entry::default(),
            last_helper_reply: Entry::default(),
            started_calls: Vec::new(),
            live_reply: LiveReply::default(),
            progress: Progress::default(),
            patches: Vec::new(),
        }
    }

    /// Takes a batch of events, and gives the patches that bring the tab up to date with it.
    pub async fn apply_events(
        &mut self,
        ops: &Ops,
        events: Vec<control::Event>,
    ) -> Result<Vec<DomPatch>, Error> {
        let mut has_session_changed = false;
        for event in events.into_iter().filter_map(|event| event.event) {
            match event {
                Event::Snapshot(snapshot) => self.restart_from(ops, *snapshot).await?,
                Event::Session(session) => {
                    self.session = *session;
                    has_session_changed = true;
                }
                Event::Entry(entry) => self.add_entry(*entry),
                Event::Delta(delta) => self.live_reply.push(&delta),
                Event::ReplyDropped(_) => self.clear_live_reply(),
                Event::ToolOutput(output) => self.add_tool_output(output),
                // The call's result follows, and that ends its row.
                Event::ToolEnd(_) => {}
                Event::Progress(progress) => self.set_progress(progress),
            }
        }

        self.patches.extend(self.live_reply.take_patches());
        if has_session_changed {
            self.update_session_regions();
        }
        let activity = chat::activity(&self.session, &self.progress);
        self.patches
            .extend(self.regions.update("activity", activity));
        Ok(std::mem::take(&mut self.patches))
    }

    fn update_session_regions(&mut self) {
        let Self {
            session,
            gateway,
            regions,
            patches,
            ..
        } = self;
        patches.extend(header::update(regions, session, gateway, SessionTab::Chat));
        patches.extend(regions.update("queued", chat::queued_messages(session)));
        patches.extend(regions.update("approval", chat::approval(session)));
        patches.extend(regions.update("controls", chat::controls(session, gateway)));
    }

    /// Replaces the whole page, and forgets all that came before the snapshot.
    async fn restart_from(&mut self, ops: &Ops, snapshot: Snapshot) -> Result<(), Error> {
        let session = snapshot.session.unwrap_or_default();
        let entries = extend_to_their_calls(ops, &session.id, snapshot.entries).await?;
        let transcript = transcript::page(&session.id, &entries);
        let body = chat::body(&session, &self.gateway, &transcript);
        let page = header::page(&session, &self.gateway, SessionTab::Chat, &body);

        *self = Self {
            session,
            last_reply: last_reply(&entries, false),
            last_helper_reply: last_reply(&entries, true),
            progress: snapshot.progress.unwrap_or_default(),
            patches: vec![DomPatch::fill("page", page)],
            ..Self::new(self.gateway.clone())
        };
        self.live_reply.push(&snapshot.partial.unwrap_or_default());
        for output in snapshot.running {
            self.add_tool_output(output);
        }
        Ok(())
    }

    fn add_entry(&mut self, entry: Entry) {
        if is_tool_result(&entry)
            && let Some(row) = self.find_row(&entry.call_id, entry.helper)
        {
            let finished = DomPatch::fill(row.id(), row.content(ToolRowState::Done(&entry)));
            self.patches.push(finished);
            return;
        }

        let html = transcript::entry(&self.session.id, &entry, &[]);
        self.patches.push(DomPatch::append("entries", html));
        if is_reply(&entry) {
            self.clear_live_reply();
            self.started_calls.clear();
            if entry.helper {
                self.last_helper_reply = entry;
            } else {
                self.last_reply = entry;
            }
        }
    }

    fn clear_live_reply(&mut self) {
        self.live_reply = LiveReply::default();
        self.patches.push(DomPatch::fill("live", html! {}));
    }

    fn add_tool_output(&mut self, output: ToolOutput) {
        let has_helper = self.session.turn.as_ref().is_some_and(|turn| turn.helper);
        let Some(row) = self.find_row(&output.call_id, has_helper) else {
            return;
        };
        let output_id = row.output_id();
        if !self.started_calls.contains(&output.call_id) {
            let started = DomPatch::fill(row.id(), row.content(ToolRowState::Running));
            self.patches.push(started);
            self.started_calls.push(output.call_id);
        }
        if !output.text.is_empty() {
            self.patches.push(DomPatch::Text {
                id: output_id,
                text: tool::plain_output(end_of_output(&output.text)),
                keep: Some(MAX_OUTPUT_BYTES),
            });
        }
    }

    /// In the set-up phase, each event's detail is new output, which adds to the earlier output.
    fn set_progress(&mut self, mut progress: Progress) {
        let is_setup = parse::phase(&progress) == Some(Phase::Setup);
        let was_setup = parse::phase(&self.progress) == Some(Phase::Setup);
        if is_setup && was_setup {
            let output = format!("{}{}", self.progress.detail, progress.detail);
            progress.detail = end_of_output(&output).into();
        }
        self.progress = progress;
    }

    fn find_row(&self, call_id: &str, is_helpers: bool) -> Option<ToolRow<'_>> {
        let reply = if is_helpers {
            &self.last_helper_reply
        } else {
            &self.last_reply
        };
        tool::rows(&self.session.id, reply).find(|row| row.call.id == call_id)
    }
}

fn last_reply(entries: &[Entry], of_helper: bool) -> Entry {
    let reply = entries
        .iter()
        .rfind(|entry| is_reply(entry) && entry.helper == of_helper);
    reply.cloned().unwrap_or_default()
}

fn end_of_output(output: &str) -> &str {
    let start = output.len().saturating_sub(MAX_OUTPUT_BYTES);
    &output[output.ceil_char_boundary(start)..]
}
