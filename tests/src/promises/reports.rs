//! The promise about what people, scripts and the model are told. Each report is held against what the marks did.

use anyhow::{Context, Result, ensure};
use outrigger_protocol::control::Session;

use super::{
    Entry, Evidence, History, Witness,
    marks::finished,
    watcher,
    world::{LOST, is_in_the_anchor, loss_of},
};
use crate::rig::Output;

/// How the Gateway says that a box went, and took no work with it.
const NOTHING_LOST: &str = "The last checkpoint holds all";

/// A message that was sent from the command line, and how that command ended.
#[derive(Clone, Debug)]
pub struct Exit {
    pub message: String,
    pub succeeded: bool,
}

impl Witness<'_> {
    /// Runs `send` to its end. Nothing else may send to the session meanwhile, and the text must be a new one.
    pub async fn send_from_a_script(&self, session: &str, text: &str) -> Output {
        let output = self.rig.cli(["send", session, text]).await;
        let exit = Exit {
            message: text.into(),
            succeeded: output.status.success(),
        };
        self.know(session, |known| known.exits.push(exit));
        output
    }
}

/// An exit code, a state, a notice and a note to the model each say what really happened.
pub fn reports_are_true(evidence: &Evidence) -> Result<()> {
    evidence.each_session(|session| {
        let views: Vec<_> = session
            .events
            .iter()
            .flatten()
            .filter_map(watcher::view)
            .collect();
        exits_follow_turns(session)?;
        outcomes_follow_turns(session, &views)?;
        calls_said_not_to_have_run_did_not(evidence, session)?;
        calls_ran_where_shown(evidence, session, &views)?;
        work_said_to_be_saved_is(evidence, session, &views)?;
        lost_work_is_not_shown_as_saved(session, &views)?;
        the_model_hears_of_each_loss(session)
    })
}

/// Whether the last that happened in these entries is a reply that asks for nothing more.
fn end_with_an_answer(entries: &[Entry]) -> bool {
    let last = entries
        .iter()
        .rfind(|entry| ["user", "assistant", "tool_result"].contains(&entry.kind.as_str()));
    last.is_some_and(|last| last.kind == "assistant" && last.calls.is_empty())
}

fn exits_follow_turns(session: &History) -> Result<()> {
    for Exit { message, succeeded } in &session.exits {
        let start = session
            .entries
            .iter()
            .position(|entry| entry.kind == "user" && entry.text == *message);
        let later = &session.entries[start.context("a message of `send` is not stored")? + 1..];
        let turn = &later[..later
            .iter()
            .position(|entry| entry.kind == "user")
            .unwrap_or(later.len())];
        if *succeeded {
            ensure!(
                end_with_an_answer(turn),
                "`send` exited with 0, and its turn did not complete"
            );
        } else {
            ensure!(
                !end_with_an_answer(turn),
                "`send` failed, and its turn completed"
            );
        }
    }
    Ok(())
}

fn outcomes_follow_turns(session: &History, views: &[&Session]) -> Result<()> {
    for view in views
        .iter()
        .filter(|view| view.turn.is_none() && view.last_outcome == "completed")
    {
        let stored = &session.entries[..session
            .entries
            .partition_point(|entry| entry.id <= view.last_entry)];
        ensure!(
            end_with_an_answer(stored),
            "a turn was shown as completed at entry {}, unanswered",
            view.last_entry
        );
    }
    Ok(())
}

fn calls_said_not_to_have_run_did_not(evidence: &Evidence, session: &History) -> Result<()> {
    for (_, call, result) in session.calls() {
        let (Some(tag), Some(result)) = (call.tag(), result) else {
            continue;
        };
        if result.says_that_nothing_ran() {
            ensure!(
                !evidence.ran().contains(&tag),
                "entry {} says that {tag} did not run, and it did",
                result.id
            );
        }
    }
    Ok(())
}

/// A box's workspace is in a folder that is named after the box, and an anchor in one that is named after its session.
fn calls_ran_where_shown(evidence: &Evidence, session: &History, views: &[&Session]) -> Result<()> {
    let placements = views.iter().filter_map(|view| view.placement.as_ref());
    let settled: Vec<_> = placements
        .filter(|it| ["local", "active"].contains(&it.state.as_str()))
        .collect();
    for (reply, call, _) in session.calls() {
        let Some(mark) = evidence
            .marks
            .iter()
            .find(|mark| Some(mark.tag.as_str()) == call.tag())
        else {
            continue;
        };
        for shown in settled
            .iter()
            .filter(|shown| shown.owner_epoch == reply.epoch)
        {
            let owner = if shown.state == "local" {
                &session.view.id
            } else {
                &shown.environment_id
            };
            ensure!(
                mark.place.contains(owner),
                "{} ran in {}, and it was shown as {shown:?}",
                mark.tag,
                mark.place
            );
        }
    }
    Ok(())
}

/// Once the user is told that the work is safe, only what they were told of before that may be missing.
fn work_said_to_be_saved_is(
    evidence: &Evidence,
    session: &History,
    views: &[&Session],
) -> Result<()> {
    let saved = views
        .iter()
        .filter(|view| view.turn.is_none() && view.messages_saved >= view.messages_sent);
    let reassured = session
        .of_kind("notice")
        .filter(|notice| notice.text.contains(NOTHING_LOST));
    let claims: Vec<_> = saved
        .map(|view| view.last_entry)
        .chain(reassured.map(|notice| notice.id))
        .collect();
    for (reply, call, result) in session.calls() {
        let Some(result) = result.filter(|result| finished(&result.text)) else {
            continue;
        };
        let Some(&claim) = claims.iter().filter(|&&claim| claim >= result.id).min() else {
            continue;
        };
        if loss_of(session, reply).is_none_or(|told| told.id > claim) {
            let kept = is_in_the_anchor(evidence, session, call, true);
            kept.with_context(|| format!("its work was said to be saved at entry {claim}"))?;
        }
    }
    Ok(())
}

/// A message whose work went with a box does not count as saved for as long as it is the newest.
fn lost_work_is_not_shown_as_saved(session: &History, views: &[&Session]) -> Result<()> {
    for told in session
        .of_kind("notice")
        .filter(|notice| notice.text.contains(LOST))
    {
        let (before, after) =
            views.split_at(views.partition_point(|view| view.last_entry < told.id));
        let Some(unsaved) = before
            .last()
            .filter(|view| view.messages_saved < view.messages_answered)
        else {
            continue;
        };
        let message = unsaved.messages_answered;
        let is_shown_as_saved = after
            .iter()
            .any(|view| view.messages_sent == message && view.messages_saved >= message);
        ensure!(
            !is_shown_as_saved,
            "message {message} was shown as saved after entry {} told of its loss",
            told.id
        );
    }
    Ok(())
}

fn the_model_hears_of_each_loss(session: &History) -> Result<()> {
    for told in session
        .of_kind("notice")
        .filter(|notice| notice.text.contains(LOST))
    {
        let Some(reply) = session
            .of_kind("assistant")
            .find(|reply| reply.id > told.id)
        else {
            continue;
        };
        let mut notes = session
            .of_kind("note")
            .filter(|note| (told.id..reply.id).contains(&note.id));
        ensure!(
            notes.any(|note| note.text.contains(LOST)),
            "the model was not told of the loss in entry {}",
            told.id
        );
    }
    Ok(())
}
