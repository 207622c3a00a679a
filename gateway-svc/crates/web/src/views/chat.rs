//! A session's events, turned into patches for its chat.
//!
//! A tab always starts from a snapshot, whether it is new, reloaded or reconnected, so it can have no gap or repeat.

use maud::html;
use outrigger_protocol::control::{
    self, Entry, Gateway, Progress, Session, Snapshot, ToolOutput, event::Event,
};

use super::{fragment::with_their_calls, reply::LiveReply};
use crate::{
    patch::{Patch, Regions},
    render::{chat, header, tool, transcript},
    route::Tab,
};
use gateway_ops::{Error, Ops};

/// How much of a running command's output a tab holds.
const OUTPUT_TAIL: usize = 16 << 10;

pub struct Chat {
    gateway: Gateway,
    session: Session,
    regions: Regions,
    /// The newest assistant entry, which holds every call that can still be open.
    calling: Entry,
    running: Vec<String>,
    reply: LiveReply,
    progress: Progress,
    patches: Vec<Patch>,
}

impl Chat {
    pub fn new(gateway: Gateway) -> Self {
        Self {
            gateway,
            session: Session::default(),
            regions: Regions::default(),
            calling: Entry::default(),
            running: Vec::new(),
            reply: LiveReply::default(),
            progress: Progress::default(),
            patches: Vec::new(),
        }
    }

    pub async fn take(
        &mut self,
        ops: &Ops,
        events: Vec<control::Event>,
    ) -> Result<Vec<Patch>, Error> {
        let mut changed = false;
        for event in events.into_iter().filter_map(|event| event.event) {
            changed |= matches!(event, Event::Session(_));
            match event {
                Event::Snapshot(snapshot) => self.start(ops, *snapshot).await?,
                Event::Session(session) => self.session = *session,
                Event::Entry(entry) => self.entry(*entry),
                Event::Delta(delta) => self.reply.push(&delta),
                Event::ReplyDropped(_) => self.end_reply(),
                Event::ToolOutput(output) => self.output(output),
                // Its result follows, and that ends the row.
                Event::ToolEnd(_) => {}
                Event::Progress(progress) => self.progress(progress),
            }
        }
        let Self {
            session,
            gateway,
            regions,
            patches,
            ..
        } = self;
        patches.extend(self.reply.patches());
        if changed {
            patches.extend(header::update(regions, session, gateway, Tab::Chat));
            patches.extend(regions.update("queued", chat::queued(session)));
            patches.extend(regions.update("approval", chat::approval(session)));
            patches.extend(regions.update("controls", chat::controls(session, gateway)));
        }
        patches.extend(regions.update("activity", chat::activity(session, &self.progress)));
        Ok(std::mem::take(patches))
    }

    async fn start(&mut self, ops: &Ops, snapshot: Snapshot) -> Result<(), Error> {
        let session = snapshot.session.unwrap_or_default();
        let entries = with_their_calls(ops, &session.id, snapshot.entries).await?;
        let body = chat::body(
            &session,
            &self.gateway,
            &transcript::page(&session.id, &entries),
        );
        *self = Self {
            patches: vec![Patch::fill(
                "page",
                header::page(&session, &self.gateway, Tab::Chat, &body),
            )],
            calling: entries
                .into_iter()
                .rfind(|entry| entry.kind == "assistant")
                .unwrap_or_default(),
            progress: snapshot.progress.unwrap_or_default(),
            session,
            ..Self::new(self.gateway.clone())
        };
        self.reply.push(&snapshot.partial.unwrap_or_default());
        snapshot
            .running
            .into_iter()
            .for_each(|output| self.output(output));
        Ok(())
    }

    fn entry(&mut self, entry: Entry) {
        if let Some(row) = self
            .row(&entry.call_id)
            .filter(|_| entry.kind == "tool_result")
        {
            let patch = Patch::fill(row.id(), row.content(tool::State::Done(&entry)));
            return self.patches.push(patch);
        }
        self.patches.push(Patch::append(
            "entries",
            transcript::entry(&self.session.id, &entry, &[]),
        ));
        if entry.kind == "assistant" {
            self.end_reply();
            self.running.clear();
            self.calling = entry;
        }
    }

    fn end_reply(&mut self) {
        self.reply = LiveReply::default();
        self.patches.push(Patch::fill("live", html! {}));
    }

    fn output(&mut self, output: ToolOutput) {
        let Some(row) = self.row(&output.call_id) else {
            return;
        };
        let id = row.output_id();
        if !self.running.contains(&output.call_id) {
            let started = Patch::fill(row.id(), row.content(tool::State::Running));
            self.patches.push(started);
            self.running.push(output.call_id);
        }
        if !output.text.is_empty() {
            self.patches.push(Patch::Text {
                id,
                text: tool::plain(tail(&output.text)),
                keep: Some(OUTPUT_TAIL),
            });
        }
    }

    /// In the set-up phase, each event brings new output instead of a new line.
    fn progress(&mut self, mut progress: Progress) {
        if progress.phase == "setup" && self.progress.phase == "setup" {
            progress.detail = tail(&format!("{}{}", self.progress.detail, progress.detail)).into();
        }
        self.progress = progress;
    }

    fn row(&self, call_id: &str) -> Option<tool::Row<'_>> {
        tool::rows(&self.session.id, &self.calling).find(|row| row.call.id == call_id)
    }
}

fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(OUTPUT_TAIL))..]
}
