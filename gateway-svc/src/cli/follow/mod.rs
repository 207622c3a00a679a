//! Following a session as it works.
//!
//! - [`events`]: the session's events, unbroken by reconnects.
//! - [`narrator`]: shows those events to a person, with [`progress`] for the phases of a move.
//! - [`goal`]: decides when a message has been answered and its work saved.
//! - [`approval`]: asks the user when the agent needs an approval.

pub mod approval;
pub mod events;
pub mod goal;
pub mod narrator;
mod progress;
mod tool_rows;

use std::{pin::pin, time::Duration};

use futures_util::{FutureExt, TryStreamExt, future::OptionFuture};
use outrigger_protocol::control::{Session, event::Event};
use tokio::time::MissedTickBehavior;

use self::{
    events::ResumePoint,
    narrator::{Narrator, ReplyOutput},
};
use super::{context::CommandContext, error::Result, terminal::screen};

/// How often the clock in the status line moves.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// Follows a session until `is_done` accepts a view of it, and gives that view.
///
/// With a narrator, it shows the events and asks for approvals. Without one, it prints each event
/// as JSON.
pub async fn follow_until(
    context: &CommandContext,
    session_id: String,
    start: ResumePoint,
    mut narrator: Option<&mut Narrator>,
    mut is_done: impl FnMut(&Session) -> bool,
) -> Result<Session> {
    let mut events = pin!(events::watch(&context.gateway, session_id, start));
    let mut last_approval = None;
    let mut open_question = None;
    let mut status_timer = tokio::time::interval(STATUS_INTERVAL);
    status_timer.set_missed_tick_behavior(MissedTickBehavior::Skip);

    loop {
        let event = tokio::select! {
            event = events.try_next() => event?.unwrap_or_default(),
            Some(()) = OptionFuture::from(open_question.as_mut()) => {
                open_question = None;
                continue;
            }
            _ = status_timer.tick(), if screen::has_status_line() => {
                if let Some(narrator) = &narrator {
                    narrator.draw_status();
                }
                continue;
            }
        };
        match (&mut narrator, &event.event) {
            (Some(narrator), Some(event)) => narrator.show(event),
            (Some(_), None) => {}
            (None, _) => screen::json(&event),
        }

        let session = match event.event {
            Some(Event::Session(session)) => *session,
            Some(Event::Snapshot(snapshot)) => snapshot.session.unwrap_or_default(),
            _ => continue,
        };
        if session.approval != last_approval && narrator.is_some() {
            last_approval.clone_from(&session.approval);
            // This also drops the question about a request that was answered elsewhere.
            open_question = last_approval
                .clone()
                .map(|request| approval::ask(context, session.name.clone(), request).boxed_local());
        }
        if is_done(&session) {
            return Ok(session);
        }
    }
}

/// Shows only a session's progress events. It returns only with an error.
pub async fn show_progress(context: &CommandContext, session_id: String) -> Result {
    let mut narrator = Narrator::new(ReplyOutput::Withhold);
    let mut events = pin!(events::watch(
        &context.gateway,
        session_id,
        ResumePoint::default()
    ));
    while let Some(event) = events.try_next().await? {
        if let Some(progress @ Event::Progress(_)) = event.event {
            narrator.show(&progress);
        }
    }
    Ok(())
}
