//! What happens once on a box before its first turn: the set-up command, the seal, and the second
//! hygiene check.
//!
//! The reconciler cannot begin on its own, because set-up runs on files that a move must send
//! first. So the move asks for it, and follows it through a [`PendingPreparation`]. Each finished
//! step is stored in the box's record. After a crash the move asks again, and the rest is done.

use std::{path::Path, sync::Arc};

use gateway_domain::environment::SetUpEffect;
use gateway_provider::Error as ProviderError;
use gateway_support::task;
use tokio::sync::{mpsc, oneshot};

use super::set_up::SetUpRun;
use crate::{
    Error, connection::BoxConnection, hygiene::Hygiene, lease::LeaseClient, record::RecordHandle,
};

/// Events that may wait for the requester. When it is this far behind, set-up's output waits.
const EVENT_QUEUE: usize = 32;

/// What the reconciler tells whoever asked it to prepare a box.
pub enum PreparationEvent {
    /// A line of the set-up command's output.
    SetUpOutput(String),
    /// The set-up command has succeeded. The requester must record what it changed in the
    /// workspace, and answer. Only then does set-up count as done.
    SetUpSucceeded(oneshot::Sender<SetUpEffect>),
    /// The preparation is over, and nothing follows.
    Finished(Result<(), Error>),
}

/// A preparation that is under way. Dropping it has the reconciler stop, and keep the steps that
/// are done.
pub struct PendingPreparation {
    events: mpsc::Receiver<PreparationEvent>,
}

impl PendingPreparation {
    /// Waits for the next event.
    pub async fn next_event(&mut self) -> PreparationEvent {
        match self.events.recv().await {
            Some(event) => event,
            None => PreparationEvent::Finished(Err(task::Error::Stopping.into())),
        }
    }
}

/// The requester's end and the reconciler's end of one preparation.
pub(super) fn channel() -> (PendingPreparation, mpsc::Sender<PreparationEvent>) {
    let (sender, events) = mpsc::channel(EVENT_QUEUE);
    (PendingPreparation { events }, sender)
}

/// One attempt at preparing a box.
pub(super) struct Preparer<'a> {
    pub record: &'a Arc<RecordHandle>,
    pub connection: &'a BoxConnection,
    pub lease: &'a LeaseClient,
    pub hygiene: Hygiene<'a>,
    /// `None` if the profile has no set-up command, or if it has succeeded already.
    pub set_up_command: Option<&'a str>,
    pub requester: mpsc::Sender<PreparationEvent>,
}

impl Preparer<'_> {
    /// Prepares the box and reports the result, unless the requester goes away first.
    pub async fn run(&self, working_directory: &Path) {
        let prepare = task::catch_panic("preparing a box", self.prepare(working_directory));
        let result = tokio::select! {
            biased;
            () = self.requester.closed() => return,
            // A panic must not pass for a broken connection, after which set-up would run again.
            result = prepare => result.unwrap_or_else(|panic| Err(Error::Setup(panic.to_string()))),
        };
        self.tell(PreparationEvent::Finished(result)).await;
    }

    #[tracing::instrument(skip_all, fields(environment = %self.record.id()))]
    async fn prepare(&self, working_directory: &Path) -> Result<(), Error> {
        if let Some(command) = self.set_up_command {
            self.set_up(command, working_directory).await?;
        }
        if !self.record.get().preparation.is_sealed() {
            self.connection
                .with_failure_handling(self.seal_and_check())
                .await?;
        }
        Ok(())
    }

    async fn set_up(&self, command: &str, working_directory: &Path) -> Result<(), Error> {
        let run = SetUpRun {
            connection: self.connection,
            profile: self.hygiene.profile,
            command,
            working_directory,
        };
        let run = run.follow(|text| self.tell(PreparationEvent::SetUpOutput(text)));
        self.connection.with_failure_handling(run).await?;

        let (answer, answered) = oneshot::channel();
        self.tell(PreparationEvent::SetUpSucceeded(answer)).await;
        // A requester that drops the question has given up, so nobody reads this error.
        let effect = answered.await.map_err(|_| task::Error::Stopping)?;

        self.record
            .change("environment.set_up", move |record, _| {
                record.preparation = record.preparation.after_set_up(effect);
            })
            .await
    }

    async fn seal_and_check(&self) -> Result<(), Error> {
        let links = self.connection.links()?;
        if links.lease().needs_seal {
            self.lease.seal(links.lease()).await.map_err(seal_failed)?;
        }

        let findings = self.hygiene.check_network(links).await?;
        self.record.add_findings(findings).await?;
        self.record
            .change("environment.prepared", |record, _| {
                record.preparation = record.preparation.after_seal();
            })
            .await
    }

    async fn tell(&self, event: PreparationEvent) {
        // This fails only if the requester has gone, which `run` notices.
        self.requester.send(event).await.ok();
    }
}

/// A seal that never reached the provider may be tried again. Any other failure condemns the box.
fn seal_failed(error: ProviderError) -> Error {
    match error {
        ProviderError::Unreachable(_) => Error::Provider(error),
        _ => Error::Setup(format!("cannot seal the box: {error}")),
    }
}
