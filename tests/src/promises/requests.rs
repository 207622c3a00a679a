//! The promises about what is run, and what is sent to the model.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};

use super::{Attempt, Entry, Evidence, History};

/// No fault makes a tool call run again, or a provider call be sent again under the same identity.
pub fn nothing_runs_twice(evidence: &Evidence) -> Result<()> {
    let calls = evidence.sessions.iter().flat_map(History::calls);
    let stored: HashSet<_> = calls.filter_map(|(_, call, _)| call.tag()).collect();
    let mut ran = HashSet::new();
    for tag in evidence.ran() {
        ensure!(ran.insert(tag), "the call {tag} ran twice");
        ensure!(stored.contains(tag), "the call {tag} ran, and is in no transcript");
    }
    evidence.each_session(|session| {
        let mut kept = HashSet::new();
        for tag in &session.kept {
            ensure!(kept.insert(tag), "the call {tag} wrote twice");
        }
        Ok(())
    })?;

    // Each request must use up an attempt that was recorded before it, for the same step of a script.
    let mut recorded = HashMap::<_, Vec<_>>::new();
    for session in &evidence.sessions {
        for attempt in &session.attempts {
            let step = (attempt.purpose == "reply").then(|| step_of(session, attempt));
            recorded.entry(step).or_default().push(attempt.at);
        }
    }
    recorded.values_mut().for_each(|times| times.sort_by(|a, b| b.cmp(a)));
    for (index, request) in evidence.requests.iter().enumerate() {
        let attempt = recorded.get_mut(&(!request.compaction).then_some(request.step)).and_then(Vec::pop);
        let in_time = attempt.is_some_and(|at| at.cast_unsigned() * 1000 <= request.arrived);
        ensure!(in_time, "request {index}, for step {}, had no recorded attempt of its own", request.step);
    }
    Ok(())
}

/// How many replies had followed the latest script when this attempt was made.
fn step_of(session: &History, attempt: &Attempt) -> usize {
    let (mut step, mut own) = (0, 0);
    for entry in session.entries.iter().take_while(|entry| entry.at <= attempt.at) {
        if entry.kind == "user" && entry.text.contains("\n<script>") {
            step = 0;
        } else if entry.kind == "assistant" {
            own += usize::from((entry.run.as_ref(), entry.epoch) == (Some(&attempt.run_id), attempt.owner_epoch));
            if own == attempt.seq {
                break;
            }
            step += 1;
        }
    }
    step
}

/// A provider request is a pure function of the stored entries, wherever the loop runs.
///
/// Entries are only ever appended, so each request of a conversation must be a byte-for-byte beginning of its last,
/// and that must hold the stored entries.
pub fn same_request_bytes(evidence: &Evidence) -> Result<()> {
    let replies = evidence.requests.iter().filter(|request| !request.compaction);
    let open = replies.map(|request| request.text().strip_suffix("]}").context("a request's history is not last"));
    let mut open = open.collect::<Result<Vec<_>>>()?;
    open.sort_unstable();
    let extended = |index: usize| open.get(index + 1).is_some_and(|next| next.starts_with(open[index]));
    let last: Vec<_> = (0..open.len()).filter(|&index| !extended(index)).map(|index| open[index]).collect();
    let conversations: usize = evidence.sessions.iter().map(conversations).sum();
    if last.len() > conversations {
        let shared = |pair: &[&str]| pair[0].bytes().zip(pair[1].bytes()).take_while(|(a, b)| a == b).count();
        let closest = last.windows(2).max_by_key(|pair| shared(pair)).context("a request belongs to no session")?;
        let from = closest[0].floor_char_boundary(shared(closest).saturating_sub(60));
        anyhow::bail!("requests differ at byte {from}: {:.200} and {:.200}", &closest[0][from..], &closest[1][from..]);
    }
    evidence.each_session(|session| {
        let end = session.of_kind("assistant").next_back().map_or(0, |reply| reply.id);
        let start = session.of_kind("summary").rfind(|summary| summary.id < end).map_or(0, |summary| summary.id);
        let sent = || session.entries.iter().filter(|entry| (start..end).contains(&entry.id) && entry.kind != "notice");
        let found = end == 0 || last.iter().any(|request| sent().try_fold(*request, after).is_some());
        ensure!(found, "no request holds its stored entries, in order");
        Ok(())
    })
}

/// A summary starts a session's requests afresh, and so does another model.
fn conversations(session: &History) -> usize {
    let models: Vec<_> = session.of_kind("assistant").map(|reply| &reply.model).collect();
    1 + session.of_kind("summary").count() + models.windows(2).filter(|pair| pair[0] != pair[1]).count()
}

/// What follows the entry's text in a request.
fn after<'a>(request: &'a str, entry: &Entry) -> Option<&'a str> {
    let quoted = serde_json::Value::from(entry.text.trim()).to_string();
    Some(request.split_once(&quoted[1..quoted.len() - 1])?.1)
}
