//! The promises about files, boxes and secrets.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};

use super::{
    Entry, Evidence, History,
    marks::{COMMIT, finished},
};

/// How the Gateway tells the user.
const LOST: &str = "Changes made after the last checkpoint are lost";

/// We never destroy a box that holds the only copy of a change.
///
/// A change may go only with a box that the test took away, if no checkpoint had it, and if the user was told.
pub fn work_is_kept(evidence: &Evidence) -> Result<()> {
    let ran: HashSet<_> = evidence.ran().into_iter().collect();
    evidence.each_session(|session| {
        for (reply, call, result) in session.calls() {
            let Some(tag) = call.tag().map(String::from) else { continue };
            let done = result.filter(|result| finished(&result.text));
            if was_lost(session, reply, done) {
                continue;
            }
            ensure!(session.kept.contains(&tag) || done.is_none() && !ran.contains(&*tag), "the change {tag} is gone");
            let committed = done.is_some() && call.arguments.contains(COMMIT);
            ensure!(!committed || session.commits.contains(&tag), "the commit {tag} is gone");
        }
        Ok(())
    })
}

fn was_lost(session: &History, reply: &Entry, result: Option<&Entry>) -> bool {
    let told = session.of_kind("notice").find(|notice| notice.id > reply.id && notice.text.contains(LOST));
    told.filter(|_| session.may_lose_work).is_some_and(|told| {
        let mut before = session.checkpoints.iter().filter(|checkpoint| checkpoint.at_ms < told.at);
        result.is_none_or(|result| before.all(|checkpoint| checkpoint.leaf < result.id))
    })
}

/// The user's own working tree, index and HEAD change only through `apply`.
pub fn checkout_is_yours(evidence: &Evidence) -> Result<()> {
    for (folder, before, after) in &evidence.checkouts {
        if let Some(path) = before.keys().chain(after.keys()).find(|path| before.get(*path) != after.get(*path)) {
            bail!("{} has changed", folder.join(path).display());
        }
    }
    Ok(())
}

/// One operation id makes at most one lease. Every lease ends proven destroyed, or shown as orphaned and retried.
pub fn no_lease_leaks(evidence: &Evidence) -> Result<()> {
    ensure!(evidence.unreleased.is_empty(), "the boxes {:?} stayed claimed by no session", evidence.unreleased);
    let (mut leases, mut orphans) = (HashSet::new(), Vec::new());
    for one in &evidence.boxes {
        ensure!(one.lease.is_empty() || leases.insert(&one.lease), "two boxes had the lease {}", one.lease);
        match one.state.as_str() {
            "destroyed" | "failed" => {}
            "orphaned" if !one.error.is_empty() => orphans.push(&one.id),
            state => bail!("the box {} is {state} after `env destroy`", one.id),
        }
    }
    for lease in &evidence.leases {
        ensure!(orphans.iter().any(|id| lease.contains(*id)), "the lease {lease} exists, and no box shows it");
    }
    ensure!(evidence.leftovers.is_empty(), "processes outlived their boxes: {:?}", evidence.leftovers);
    Ok(())
}

/// No key or token reaches a box, a tool's environment, a log or a transcript.
pub fn secrets_stay_home(evidence: &Evidence) -> Result<()> {
    for (place, content) in &evidence.exposed {
        for secret in &evidence.secrets {
            ensure!(!content.contains(secret), "{place} holds the secret {secret:.12}");
        }
    }
    Ok(())
}

/// From every state, one documented command leads to `local`.
pub fn always_a_way_out(evidence: &Evidence) -> Result<()> {
    evidence.each_session(|session| {
        if let Some(why) = &session.stuck {
            bail!("{why}");
        }
        let state = session.view.placement.as_ref().map_or("", |placement| &placement.state);
        ensure!(state == "local", "it is {state} after `move --to local`");
        Ok(())
    })
}
