//! The promises about files, and about the way out.

use anyhow::{Result, bail, ensure};

use super::{
    Call, Entry, Evidence, History,
    evidence::differences,
    marks::{COMMIT, finished},
};

/// How the Gateway tells the user.
pub(super) const LOST: &str = "Changes made after the last checkpoint are lost";

/// We never destroy a box that holds the only copy of a change.
///
/// A change may go only with a box that the test took away, if no checkpoint had it, and if the user was told.
pub fn work_is_kept(evidence: &Evidence) -> Result<()> {
    evidence.each_session(|session| {
        for (reply, call, result) in session.calls() {
            let done = result.filter(|result| finished(&result.text));
            if !was_lost(session, reply, done) {
                is_in_the_anchor(evidence, session, call, done.is_some())?;
            }
        }
        Ok(())
    })
}

/// Fails unless the anchor has all that this call is known to have changed.
pub(super) fn is_in_the_anchor(
    evidence: &Evidence,
    session: &History,
    call: &Call,
    finished: bool,
) -> Result<()> {
    let Some(tag) = call.tag().map(String::from) else {
        return Ok(());
    };
    let began = finished || evidence.marks.iter().any(|mark| mark.tag == tag);
    ensure!(
        !began || session.kept.contains(&tag),
        "the change {tag} is gone"
    );
    if !finished {
        return Ok(());
    }
    ensure!(
        !call.arguments.contains(COMMIT) || session.commits.contains(&tag),
        "the commit {tag} is gone"
    );
    for (path, left) in evidence.reworks.get(&tag).into_iter().flatten() {
        let found = session.spares.get(path);
        ensure!(
            found == left.as_ref(),
            "{tag} left {} as {left:?}, and it is {found:?}",
            path.display()
        );
    }
    Ok(())
}

/// The first notice of lost work after this reply.
pub(super) fn loss_of<'a>(session: &'a History, reply: &Entry) -> Option<&'a Entry> {
    session
        .of_kind("notice")
        .find(|notice| notice.id > reply.id && notice.text.contains(LOST))
}

fn was_lost(session: &History, reply: &Entry, result: Option<&Entry>) -> bool {
    let Some(told) = loss_of(session, reply) else {
        return false;
    };
    let mut before = session
        .checkpoints
        .iter()
        .filter(|checkpoint| checkpoint.at_ms < told.at);
    session.may_lose_work
        && result.is_none_or(|result| before.all(|checkpoint| checkpoint.leaf < result.id))
}

/// The user's own working tree, index and HEAD change only through `apply`.
pub fn checkout_is_yours(evidence: &Evidence) -> Result<()> {
    for (folder, before, after) in &evidence.checkouts {
        if let Some(path) = differences(before, after).keys().next() {
            bail!("{} has changed", folder.join(path).display());
        }
    }
    Ok(())
}

/// From every state, one documented command leads to `local`. It needs `--force` only where the test says so.
pub fn always_a_way_out(evidence: &Evidence) -> Result<()> {
    evidence.each_session(|session| {
        if let Some(why) = &session.stuck {
            bail!("{why}");
        }
        if let Some(why) = &session.forced {
            ensure!(
                session.may_need_force,
                "only `--force` brought it home, and an orderly move should have: {why}"
            );
        }
        let state = session
            .view
            .placement
            .as_ref()
            .map_or("", |placement| &placement.state);
        ensure!(state == "local", "it is {state} after `move --to local`");
        Ok(())
    })
}
