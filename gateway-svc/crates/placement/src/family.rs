//! A dispatched child's report to its parent.

use std::{convert::Infallible, sync::Arc};

use outrigger_protocol::ids::SessionId;

use super::{Driver, Error};
use gateway_domain::{
    entry::Body,
    placement::{Destination, Event, MoveMode},
    session::{Outcome, SessionState},
};
use gateway_session::Session;

/// The most of a child's answer that goes into its parent's context.
const MAX_ANSWER: usize = 32 << 10;

impl Driver {
    /// `children` are those awaited before this process could have dispatched any.
    pub(super) async fn mind_family(&self, children: &[SessionId]) -> Infallible {
        for &child in children {
            match self.parts().sessions.get(child).await {
                Ok(damaged) if damaged.state().damaged.is_some() => {
                    let report = format!(
                        "The worker {} is damaged, and cannot report.",
                        damaged.identity.name
                    );
                    self.record("child.missing", |draft| {
                        draft.receive_report(child, report.clone())
                    })
                    .await;
                }
                Ok(child) => drop(self.placements.drive(&child)),
                Err(error) => {
                    let report = format!("A worker that you dispatched did not start: {error}");
                    self.record("child.missing", |draft| {
                        draft.receive_report(child, report.clone())
                    })
                    .await;
                }
            }
        }
        // A crash may have come between cancelling a parent and cancelling its children.
        if self.session.state().owes_report && matches!(self.waiting_parent().await, Ok(None)) {
            self.record("turn.cancel", |draft| draft.cancel()).await;
        }
        let done = |state: &SessionState| {
            let stored = !state.checkpoint_due() || state.workspace.checkpoint_error.is_some();
            (state.owes_report && !state.working() && stored).then_some(())
        };
        let report = |()| async {
            if let Err(error) = self.report().await {
                tracing::error!(
                    session = self.session.identity.name,
                    "cannot report: {}",
                    gateway_text::chain(&error)
                );
            }
        };
        self.follow(done, report).await
    }

    async fn waiting_parent(&self) -> Result<Option<Arc<Session>>, Error> {
        let Some(parent) = self.session.identity.parent else {
            return Ok(None);
        };
        match self.parts().sessions.get(parent).await {
            Err(gateway_session::Error::NotFound(_)) => Ok(None),
            parent => {
                Ok(Some(parent?)
                    .filter(|parent| parent.state().children.contains(&self.session.id())))
            }
        }
    }

    async fn report(&self) -> Result<(), Error> {
        if let Some(parent) = self.waiting_parent().await? {
            let work = self.offer_work(&parent).await;
            let work = work.unwrap_or_else(|error| {
                format!(
                    "Its work could not be fetched: {}",
                    gateway_text::chain(&error)
                )
            });
            let report = format!(
                "The worker {} {}\n\n{work}",
                self.session.identity.name,
                self.answer().await?
            );
            parent
                .apply("child.report", |draft| {
                    draft.receive_report(self.session.id(), report)
                })
                .await?;
        }
        self.insist("child.reported", |draft| {
            draft.reported_to_parent();
            if draft.state().working() {
                return Ok(());
            }
            draft.place(Event::Request {
                to: Destination::Release,
                mode: MoveMode::Orderly,
            })
        })
        .await;
        Ok(())
    }

    async fn offer_work(&self, parent: &Arc<Session>) -> Result<String, Error> {
        let ours = self.anchor().await?;
        let theirs = self.placements.drive(parent).anchor().await?;
        let offered = theirs.import_child(&ours).await?;
        if self.session.state().latest_work_is_lost() {
            return Ok(format!(
                "Its box was lost, with all changes made after its last checkpoint.\n{offered}"
            ));
        }
        Ok(offered)
    }

    async fn answer(&self) -> Result<String, Error> {
        let state = self.session.state();
        let Some(ending) = &state.last_turn else {
            return Ok("did nothing.".into());
        };
        Ok(
            match (&self.session.entry(state.leaf).await?.body, ending.outcome) {
                (Body::Assistant(reply), Outcome::Completed) => {
                    let answer =
                        gateway_text::block_quote(&gateway_text::shorten(&reply.text, MAX_ANSWER));
                    format!(
                        "has finished. Its answer, in its own words and not the user's:\n\n{answer}"
                    )
                }
                // The error can come from the child's box, too.
                (_, outcome) => match &ending.error {
                    Some(error) => format!(
                        "ended as {}:\n\n{}",
                        outcome.word(),
                        gateway_text::block_quote(error)
                    ),
                    None => format!("ended as {}.", outcome.word()),
                },
            },
        )
    }
}
