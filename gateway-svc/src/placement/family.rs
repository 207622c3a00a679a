//! A dispatched child's report to its parent.

use std::{convert::Infallible, sync::Arc};

use outrigger_protocol::ids::SessionId;

use super::{Driver, Error};
use crate::{
    domain::{
        entry::Body,
        placement::{Destination, Event, Manner},
        session::{Outcome, State},
    },
    session::{self, Session},
    text,
};

/// The most of a child's answer that goes into its parent's context.
const MAX_ANSWER: usize = 32 << 10;

impl Driver {
    /// `children` are those awaited before this process could have dispatched any.
    pub(super) async fn mind_family(&self, children: Vec<SessionId>) -> Infallible {
        for child in children {
            match self.parts().sessions.get(child).await {
                Ok(child) => drop(self.placements.drive(&child)),
                Err(error) => {
                    let report = format!("A worker that you dispatched did not start: {error}");
                    self.record("child.missing", |draft| draft.receive_report(child, report.clone())).await;
                }
            }
        }
        // A crash may have come between cancelling a parent and cancelling its children.
        if self.session.state().owes_report && matches!(self.waiting_parent().await, Ok(None)) {
            self.record("turn.cancel", |draft| draft.cancel()).await;
        }
        let done = |state: &State| {
            let stored = !state.checkpoint_due() || state.work.checkpoint_error.is_some();
            (state.owes_report && !state.working() && stored).then_some(())
        };
        let report = |()| async {
            if let Err(error) = self.report().await {
                tracing::error!(session = self.session.identity.name, "cannot report: {}", text::chain(&error));
            }
        };
        self.follow(done, report).await
    }

    async fn waiting_parent(&self) -> Result<Option<Arc<Session>>, Error> {
        let Some(parent) = self.session.identity.parent else { return Ok(None) };
        match self.parts().sessions.get(parent).await {
            Err(session::Error::NotFound(_)) => Ok(None),
            parent => Ok(Some(parent?).filter(|parent| parent.state().children.contains(&self.session.id()))),
        }
    }

    async fn report(&self) -> Result<(), Error> {
        if let Some(parent) = self.waiting_parent().await? {
            let work = self.offer_work(&parent).await;
            let work = work.unwrap_or_else(|error| format!("Its work could not be fetched: {}", text::chain(&error)));
            let report = format!("The worker {} {}\n\n{work}", self.session.identity.name, self.answer().await?);
            parent.apply("child.report", |draft| draft.receive_report(self.session.id(), report)).await?;
        }
        self.insist("child.reported", |draft| {
            draft.state.owes_report = false;
            if draft.state.working() {
                return Ok(());
            }
            draft.place(Event::Request { to: Destination::Release, manner: Manner::Orderly })
        })
        .await;
        Ok(())
    }

    async fn offer_work(&self, parent: &Arc<Session>) -> Result<String, Error> {
        let (ours, theirs) = (self.anchor().await?, self.placements.drive(parent).anchor().await?);
        Ok(theirs.import_child(&ours).await?)
    }

    async fn answer(&self) -> Result<String, Error> {
        let state = self.session.state();
        let Some(ending) = &state.last_turn else { return Ok("did nothing.".into()) };
        Ok(match (&self.session.entry(state.leaf).await?.body, ending.outcome) {
            (Body::Assistant(reply), Outcome::Completed) => {
                format!("has finished. Its answer:\n\n{}", text::shorten(&reply.text, MAX_ANSWER))
            }
            (_, outcome) => format!("ended as {}. {}", outcome.word(), ending.error.as_deref().unwrap_or_default()),
        })
    }
}
