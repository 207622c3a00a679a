//! The promises about one session's owner, transcript and events.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use outrigger_protocol::control::{self, event::Event};

use super::{Evidence, History, watcher};

/// The control API cuts longer texts for display.
const WHOLE_TEXT: usize = 32 << 10;

/// At any instant exactly one loop may write a session. Anything from an older epoch is refused.
pub fn one_owner(evidence: &Evidence) -> Result<()> {
    let mut folders = HashSet::new();
    for folder in &evidence.workers {
        ensure!(folders.insert(folder), "two workers ran in {folder}");
    }
    evidence.each_session(|session| {
        no_stale_loop_was_heard(session)?;
        let mut places = HashMap::new();
        let mut processes = HashMap::new();
        for (reply, call, result) in session.calls() {
            if let Some(result) = result.filter(|result| !result.stands_in_for_a_lost_loop()) {
                let same = (result.epoch, &result.run) == (reply.epoch, &reply.run);
                ensure!(
                    same,
                    "entry {} answers a call of another epoch or run",
                    result.id
                );
            }
            for mark in evidence
                .marks
                .iter()
                .filter(|mark| Some(&*mark.tag) == call.tag())
            {
                let place = *places.entry(reply.epoch).or_insert(&mark.place);
                ensure!(
                    *place == mark.place,
                    "epoch {} ran tools in {place} and in {}",
                    reply.epoch,
                    mark.place
                );
                // A command whose loop died as it started has another parent, and no result.
                if result.is_some_and(|result| !result.stands_in_for_a_lost_loop()) {
                    let process = *processes
                        .entry((reply.epoch, &reply.run))
                        .or_insert(&mark.process);
                    ensure!(
                        *process == mark.process,
                        "two processes ran tools in epoch {}",
                        reply.epoch
                    );
                }
            }
        }
        let placements = session
            .events
            .iter()
            .flatten()
            .filter_map(|event| watcher::view(event)?.placement.as_ref());
        for pair in placements.collect::<Vec<_>>().windows(2) {
            let was = pair[0];
            let now = pair[1];
            let least = if was.environment_id == now.environment_id {
                was.owner_epoch
            } else {
                was.owner_epoch + 1
            };
            ensure!(
                now.owner_epoch >= least,
                "the placement went from {was:?} to {now:?}"
            );
        }
        Ok(())
    })
}

/// The Gateway stamps each entry with its present epoch, whoever sent it. So a stale write shows only against the
/// epoch that the loop itself claimed, which is recorded with each of its model calls.
fn no_stale_loop_was_heard(session: &History) -> Result<()> {
    for pair in session.entries.windows(2) {
        ensure!(
            pair[0].epoch <= pair[1].epoch,
            "the epoch goes back at entry {}",
            pair[1].id
        );
    }
    for attempt in &session.attempts {
        let claimed = attempt.owner_epoch;
        if let Some(newer) = session
            .entries
            .iter()
            .find(|entry| entry.epoch > claimed && entry.at < attempt.at)
        {
            bail!(
                "a loop of epoch {claimed} made a model call after entry {}, of epoch {}",
                newer.id,
                newer.epoch
            );
        }
    }
    for reply in session.of_kind("assistant") {
        let run = reply.run.as_deref().unwrap_or_default();
        let seq = session
            .replies_of(run, reply.epoch)
            .take_while(|other| other.id <= reply.id)
            .count();
        let mut calls = session
            .attempts
            .iter()
            .map(|one| (one.run_id.as_str(), one.owner_epoch, one.seq));
        let was_asked_for = calls.any(|call| call == (run, reply.epoch, seq));
        ensure!(
            was_asked_for,
            "entry {} answers no model call of its own epoch and run",
            reply.id
        );
    }
    Ok(())
}

/// What was acknowledged is never lost, repeated or reordered. Every stored tool call gets exactly one result.
pub fn transcript_is_whole(evidence: &Evidence) -> Result<()> {
    ensure!(
        evidence.integrity == "ok",
        "the database is damaged: {}",
        evidence.integrity
    );
    evidence.each_session(|session| {
        is_one_chain(session)?;
        holds_each_message(session)?;
        holds_what_was_shown(session)?;
        let mut tags = HashSet::new();
        for tag in session.calls().filter_map(|(_, call, _)| call.tag()) {
            ensure!(
                tags.insert(tag),
                "the reply that calls {tag} is stored twice"
            );
        }
        Ok(())
    })?;
    ensure!(
        evidence.violations.is_empty(),
        "the model refused a history: {:?}",
        evidence.violations
    );
    Ok(())
}

fn is_one_chain(session: &History) -> Result<()> {
    let mut leaf = 0;
    let mut open = Vec::<&String>::new();
    for (entry, id) in session.entries.iter().zip(1..) {
        ensure!(
            (entry.id, entry.parent) == (id, leaf),
            "entry {id} is missing, or does not follow the leaf {leaf}"
        );
        match entry.kind.as_str() {
            "notice" => continue,
            "tool_result" => {
                let index = open.iter().position(|call| **call == entry.call_id);
                open.remove(index.with_context(|| format!("entry {id} answers no open call"))?);
            }
            _ => ensure!(
                open.is_empty(),
                "the calls {open:?} have no result before entry {id}"
            ),
        }
        open.extend(entry.calls.iter().map(|call| &call.id));
        leaf = id;
    }
    ensure!(open.is_empty(), "the calls {open:?} have no result");
    ensure!(
        session.entries.len() as u64 >= session.view.last_entry,
        "the last entries are missing"
    );
    Ok(())
}

fn holds_each_message(session: &History) -> Result<()> {
    let mut stored = session.of_kind("user");
    for (number, text) in &session.acknowledged {
        ensure!(
            stored.any(|entry| entry.text == *text),
            "message {number} is lost or out of order"
        );
        let sent = session
            .acknowledged
            .values()
            .filter(|other| *other == text)
            .count();
        let times = session
            .of_kind("user")
            .filter(|entry| entry.text == *text)
            .count();
        ensure!(
            times == sent,
            "message {number} was sent {sent} times, and is stored {times} times"
        );
    }
    Ok(())
}

fn holds_what_was_shown(session: &History) -> Result<()> {
    let shown = session
        .events
        .iter()
        .flatten()
        .flat_map(|event| match &event.event {
            Some(Event::Snapshot(snapshot)) => &snapshot.entries[..],
            Some(Event::Entry(entry)) => std::slice::from_ref(&**entry),
            _ => &[],
        });
    for control::Entry {
        id,
        kind,
        text,
        created_at_ms,
        ..
    } in shown
    {
        let stored = session.entries.get(*id as usize - 1);
        let same = stored.is_some_and(|stored| {
            (&stored.kind, stored.at) == (kind, *created_at_ms)
                && (stored.is_shown_as(text) || stored.text.len() > WHOLE_TEXT)
        });
        ensure!(
            same,
            "entry {id} was shown to a watcher, and is lost or changed"
        );
    }
    Ok(())
}

/// A watcher that resumes from a cursor gets every later event once, in order, or a snapshot and the events after it.
pub fn events_have_no_gaps(evidence: &Evidence) -> Result<()> {
    evidence.each_session(|session| {
        let Some(events) = &session.events else {
            return Ok(());
        };
        let mut cursor = None;
        let mut last_entry = 0;
        let mut partial = String::new();
        for event in events {
            let number = event
                .cursor
                .split_once('-')
                .and_then(|(feed, at)| Some((feed, at.parse::<u64>().ok()?)));
            let (feed, number) = number.context("a cursor is malformed")?;
            let follows = cursor
                .replace((feed, number + 1))
                .is_none_or(|next| next == (feed, number));
            match event.event.as_ref().context("an event is empty")? {
                Event::Snapshot(snapshot) => {
                    let end = snapshot
                        .session
                        .as_ref()
                        .map_or(0, |session| session.last_entry);
                    let ids = snapshot.entries.iter().rev().map(|entry| entry.id);
                    ensure!(
                        end >= last_entry,
                        "the snapshot {} goes back in time",
                        event.cursor
                    );
                    ensure!(
                        ids.eq((1..=end).rev().take(100)),
                        "the snapshot {} lacks entries",
                        event.cursor
                    );
                    last_entry = end;
                    partial = snapshot.partial.clone().unwrap_or_default().text;
                }
                _ if !follows => bail!("the event {} does not follow the one before", event.cursor),
                Event::Session(view) => {
                    ensure!(
                        view.last_entry == last_entry,
                        "entry {} was not sent",
                        view.last_entry
                    )
                }
                Event::Delta(delta) => partial += &delta.text,
                Event::ReplyDropped(_) => partial.clear(),
                Event::Entry(entry) => {
                    last_entry += 1;
                    ensure!(
                        entry.id == last_entry,
                        "entry {} came in place of {last_entry}",
                        entry.id
                    );
                    if entry.kind == "assistant" {
                        let streamed = std::mem::take(&mut partial);
                        let whole = streamed == entry.text || streamed.len() > WHOLE_TEXT;
                        ensure!(
                            whole,
                            "entry {last_entry} streamed as {streamed:?}, and is {:?}",
                            entry.text
                        );
                    }
                }
                Event::ToolOutput(_) | Event::ToolEnd(_) | Event::Progress(_) => {}
            }
        }
        ensure!(
            last_entry >= session.view.last_entry,
            "the events stop at entry {last_entry}"
        );
        Ok(())
    })
}
