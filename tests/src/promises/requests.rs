//! The promises about what is run, and what is sent to the model.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use super::{
    Attempt, Entry, Evidence, History, Prefix,
    conversation::{Conversation, as_messages},
};
use crate::model::Request;

/// A recorded attempt, with the entries that its request must be made of.
struct Expected<'a> {
    session: &'a History,
    attempt: &'a Attempt,
    entries: Vec<Entry>,
    /// A call's first attempt is recorded as the call is admitted. If the call then compacts, it may send this instead.
    summary: Option<&'a Entry>,
}

/// A request for a reply, with what it was found to be made of.
struct Sent<'a> {
    request: &'a Request,
    model: String,
    prefix: &'a Prefix,
    entries: &'a [Entry],
}

/// No fault makes a tool call run again, or a provider call be sent again under the same identity.
pub fn nothing_runs_twice(evidence: &Evidence) -> Result<()> {
    let calls = evidence.sessions.iter().flat_map(History::calls);
    let stored: HashSet<_> = calls.filter_map(|(_, call, _)| call.tag()).collect();
    let mut ran = HashSet::new();
    for tag in evidence.ran() {
        ensure!(ran.insert(tag), "the call {tag} ran twice");
        ensure!(
            stored.contains(tag),
            "the call {tag} ran, and is in no transcript"
        );
    }
    evidence.each_session(|session| {
        let mut kept = HashSet::new();
        for tag in &session.kept {
            ensure!(kept.insert(tag), "the call {tag} wrote twice");
        }
        Ok(())
    })?;

    // Each request uses up an attempt that its own session recorded before it, for the same place in the transcript.
    let mut unused = expected_requests(evidence);
    let mut strangers = Vec::new();
    for (index, request) in evidence.requests.iter().enumerate() {
        let conversation = Conversation::of(request)?;
        let is_its_own =
            |one: &Expected| one.fits(request, &conversation) && one.precedes(request, evidence);
        match unused.iter().position(is_its_own) {
            Some(position) => drop(unused.remove(position)),
            None => strangers.push(index),
        }
    }
    ensure!(
        strangers.len() <= evidence.requests_of_deleted_sessions,
        "the requests {strangers:?} had no recorded attempt of their own"
    );
    Ok(())
}

/// A provider request is a pure function of the stored entries and the frozen prefix, wherever the loop runs.
///
/// Each request must hold its session's prefix and entries and nothing else. Entries are only ever appended, so it
/// must also be a byte-for-byte beginning of each later request, whichever process or place made that.
pub fn same_request_bytes(evidence: &Evidence) -> Result<()> {
    let expected = expected_requests(evidence);
    let mut sent = Vec::new();
    let mut strangers = Vec::new();
    for (index, request) in evidence
        .requests
        .iter()
        .enumerate()
        .filter(|(_, request)| !request.compaction)
    {
        let conversation = Conversation::of(request)?;
        match expected
            .iter()
            .find_map(|one| Some((one.session, one.entries_in(&conversation)?)))
        {
            Some((session, entries)) => sent.push(Sent {
                request,
                model: conversation.model,
                prefix: &session.prefix,
                entries,
            }),
            None => strangers.push(index),
        }
    }
    ensure!(
        strangers.len() <= evidence.requests_of_deleted_sessions,
        "the requests {strangers:?} are not made of any session's prefix and stored entries"
    );

    // Comparing each with the next that goes on from it covers every pair.
    for (index, earlier) in sent.iter().enumerate() {
        if let Some(later) = sent[index + 1..]
            .iter()
            .find(|later| later.goes_on_from(earlier))
        {
            extends(later.request, earlier.request)?;
        }
    }
    Ok(())
}

impl Sent<'_> {
    fn goes_on_from(&self, earlier: &Self) -> bool {
        (self.request.api, &self.model, self.prefix)
            == (earlier.request.api, &earlier.model, earlier.prefix)
            && self.entries.len() >= earlier.entries.len()
            && self
                .entries
                .iter()
                .zip(earlier.entries)
                .all(|(one, other)| one.says_the_same(other))
    }
}

fn extends(later: &Request, earlier: &Request) -> Result<()> {
    let open = earlier
        .text()
        .strip_suffix("]}")
        .context("a request's history is not last")?;
    if !later.text().starts_with(open) {
        let shared = open
            .bytes()
            .zip(later.text().bytes())
            .take_while(|(a, b)| a == b)
            .count();
        let from = open.floor_char_boundary(shared.saturating_sub(60));
        bail!(
            "requests differ at byte {from}: {:.200} and {:.200}",
            &open[from..],
            &later.text()[from..]
        );
    }
    Ok(())
}

/// Every recorded attempt, oldest first.
fn expected_requests(evidence: &Evidence) -> Vec<Expected<'_>> {
    let mut expected = Vec::new();
    for session in &evidence.sessions {
        expected.extend(
            session
                .attempts
                .iter()
                .map(|attempt| Expected::new(session, attempt)),
        );
    }
    expected.sort_by_key(|one| one.attempt.at);
    expected
}

impl<'a> Expected<'a> {
    /// The model is given the entries that were stored by the time of the attempt, from the last summary on.
    fn new(session: &'a History, attempt: &'a Attempt) -> Self {
        let own_reply = session
            .replies_of(&attempt.run_id, attempt.owner_epoch)
            .nth(attempt.seq - 1);
        let is_later = |entry: &&Entry| {
            entry.at > attempt.at || own_reply.is_some_and(|reply| reply.id == entry.id)
        };
        let all: Vec<_> = session
            .entries
            .iter()
            .filter(|entry| entry.kind != "notice")
            .collect();
        let (stored, later) = all.split_at(all.iter().position(is_later).unwrap_or(all.len()));
        let start = stored
            .iter()
            .rposition(|entry| entry.kind == "summary")
            .unwrap_or(0);
        let summary = later
            .first()
            .copied()
            .filter(|next| next.kind == "summary" && attempt.attempt == 1);
        Self {
            session,
            attempt,
            entries: as_messages(&stored[start..]),
            summary,
        }
    }

    /// The entries that the conversation is made of, if they are this attempt's.
    fn entries_in(&self, conversation: &Conversation) -> Option<&[Entry]> {
        let mut choices = [
            Some(&self.entries[..]),
            self.summary.map(std::slice::from_ref),
        ]
        .into_iter()
        .flatten();
        choices.find(|entries| conversation.is_made_of(&self.session.prefix, entries))
    }

    /// A request for a summary holds only excerpts, so it is not told from another session's.
    fn fits(&self, request: &Request, conversation: &Conversation) -> bool {
        match self.attempt.purpose.as_str() {
            "reply" => !request.compaction && self.entries_in(conversation).is_some(),
            _ => request.compaction,
        }
    }

    fn precedes(&self, request: &Request, evidence: &Evidence) -> bool {
        let recorded = self.attempt.at.cast_unsigned() * 1000;
        // A time that has yet to come is from a Gateway whose clock the test has put forward, and orders nothing.
        recorded <= request.arrived || recorded > evidence.gathered
    }
}
