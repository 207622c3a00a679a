//! Sessions that a parent has dispatched: resuming them, and carrying their reports back.

use std::{convert::Infallible, sync::Arc};

use gateway_domain::{
    entry::EntryBody,
    placement::{Destination, MoveMode, PlacementEvent},
    session::{SessionState, TurnOutcome},
};
use gateway_session::{Session, Sessions};
use outrigger_protocol::ids::SessionId;

use crate::{
    Error,
    follow::{commit, commit_unless_stale, follow_while, is_checkpoint_settled},
    session_anchor::SessionAnchor,
};

/// The most of a child's answer that goes into its parent's context.
const MAX_ANSWER_BYTES: usize = 32 << 10;

/// Starts the driver of another session, unless it is running, and gives that session's anchor.
pub(crate) type StartDriver = Box<dyn Fn(&Arc<Session>) -> Arc<SessionAnchor> + Send + Sync>;

/// Looks after a session's ties to its children, and to its parent if it is a child itself.
pub(crate) struct ChildSupervisor {
    pub session: Arc<Session>,
    pub anchor: Arc<SessionAnchor>,
    pub sessions: Arc<Sessions>,
    pub start_driver: StartDriver,
}

impl ChildSupervisor {
    /// `children` are those that the session awaited when its driver started. Any later child is
    /// started by the tool that dispatches it.
    pub async fn run(&self, children: &[SessionId]) -> Infallible {
        for &child in children {
            self.resume_child(child).await;
        }

        // A crash may have come between cancelling a parent and cancelling its children.
        if self.session.state().owes_report && matches!(self.waiting_parent().await, Ok(None)) {
            commit(&self.session, "turn.cancel", |draft| draft.cancel()).await;
        }

        follow_while(&self.session, is_ready_to_report, || async {
            if let Err(error) = self.report().await {
                let session = &self.session.identity.name;
                tracing::error!(session, "cannot report: {}", gateway_text::chain(&error));
            }
        })
        .await
    }

    /// Starts a child's driver. For a child that cannot run, the parent is given a report instead.
    async fn resume_child(&self, id: SessionId) {
        let report = match self.sessions.get(id).await {
            Ok(child) if child.state().damaged.is_none() => {
                (self.start_driver)(&child);
                return;
            }
            Ok(child) => {
                let name = &child.identity.name;
                format!("The worker {name} is damaged, and cannot report.")
            }
            Err(error) => format!("A worker that you dispatched did not start: {error}"),
        };
        commit(&self.session, "child.missing", |draft| {
            draft.receive_report(id, report.clone());
        })
        .await;
    }

    /// The session's parent, if it has one that still waits for its report.
    async fn waiting_parent(&self) -> Result<Option<Arc<Session>>, Error> {
        let Some(id) = self.session.identity.parent else {
            return Ok(None);
        };
        match self.sessions.get(id).await {
            Ok(parent) if parent.state().children.contains(&self.session.id()) => Ok(Some(parent)),
            Ok(_) | Err(gateway_session::Error::NotFound(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Reports to the parent, and then gives up this session's box.
    async fn report(&self) -> Result<(), Error> {
        if let Some(parent) = self.waiting_parent().await? {
            let report = self.compose_report(&parent).await?;
            let child = self.session.id();
            parent
                .change_unconditionally("child.report", |draft| {
                    draft.record_child_cost(child, self.session.state().usage.cost_micros);
                    draft.receive_report(child, report);
                })
                .await?;
        }

        commit_unless_stale(&self.session, "child.reported", |draft| {
            draft.reported_to_parent();
            if draft.state().is_working() {
                return Ok(());
            }
            draft.place(PlacementEvent::Request {
                to: Destination::Release,
                mode: MoveMode::Orderly,
            })
        })
        .await;
        Ok(())
    }

    async fn compose_report(&self, parent: &Arc<Session>) -> Result<String, Error> {
        let work = match self.offer_work(parent).await {
            Ok(work) => work,
            Err(error) => {
                let error = gateway_text::chain(&error);
                format!("Its work could not be fetched: {error}")
            }
        };
        let name = &self.session.identity.name;
        let ending = self.describe_ending().await?;
        Ok(format!("The worker {name} {ending}\n\n{work}"))
    }

    /// Makes this session's work available in the parent's anchor, and says where it is.
    async fn offer_work(&self, parent: &Arc<Session>) -> Result<String, Error> {
        let child_anchor = self.anchor.get().await?;
        let parent_anchor = (self.start_driver)(parent).get().await?;
        let offered = parent_anchor.import_child(&child_anchor).await?;
        if self.session.state().latest_work_is_lost() {
            return Ok(format!(
                "Its box was lost, with all changes made after its last checkpoint.\n{offered}"
            ));
        }
        Ok(offered)
    }

    /// Completes "The worker NAME". The answer and the error can both come from the child's box, so
    /// they are quoted.
    async fn describe_ending(&self) -> Result<String, Error> {
        let state = self.session.state();
        let Some(ending) = &state.last_turn else {
            return Ok("did nothing.".into());
        };

        let leaf = self.session.entry(state.leaf).await?;
        if ending.outcome == TurnOutcome::Completed
            && let EntryBody::Assistant(reply) = &leaf.body
        {
            let answer = gateway_text::shorten(&reply.text, MAX_ANSWER_BYTES);
            let answer = gateway_text::block_quote(&answer);
            return Ok(format!(
                "has finished. Its answer, in its own words and not the user's:\n\n{answer}"
            ));
        }

        let outcome = ending.outcome.word();
        Ok(match &ending.error {
            Some(error) => format!(
                "ended as {outcome}:\n\n{}",
                gateway_text::block_quote(&error.cause)
            ),
            None => format!("ended as {outcome}."),
        })
    }
}

fn is_ready_to_report(state: &SessionState) -> bool {
    state.owes_report && !state.is_working() && is_checkpoint_settled(state)
}
