//! What happens once on a box before its first turn: the set-up command, its snapshot, the seal,
//! and the second hygiene check.
//!
//! The reconciler cannot begin on its own, because set-up runs on files that a move must send
//! first. So the move asks for it, and follows it through a [`PendingPreparation`]. Each finished
//! step is stored in the box's record. After a crash the move asks again, and the rest is done.

use std::{path::Path, sync::Arc};

use gateway_domain::environment::{Preparation, SetUpEffect};
use gateway_provider::Error as ProviderError;
use gateway_support::{failpoint, task};
use tokio::sync::{mpsc, oneshot};

use super::snapshot::SnapshotSteps;
use crate::{
    Error,
    connection::{BoxConnection, CommandPurpose, ShellCommand},
    hygiene::Hygiene,
    lease::LeaseClient,
    record::RecordHandle,
};

/// The lines of output that the error of a failed set-up quotes.
const QUOTED_LINES: usize = 10;
/// What the quoted lines are shortened to.
const MAX_QUOTED_BYTES: usize = 1000;
/// Room for them, and for the mark that says what was left out.
const MAX_QUOTE_CHARS: usize = 1100;
/// Events that may wait for the requester. When it is this far behind, set-up's output waits.
const EVENT_QUEUE: usize = 32;

/// What the reconciler tells whoever asked it to prepare a box.
pub enum PreparationEvent {
    /// This set-up command is being started, or followed again after a break.
    SetUpBegan(String),
    /// A line of the set-up command's output.
    SetUpOutput(String),
    /// The set-up command has succeeded. The requester must record what it changed in the
    /// workspace, and answer. Only then does set-up count as done.
    SetUpSucceeded(oneshot::Sender<SetUpEffect>),
    /// A snapshot is about to be taken. The requester must answer with what set-up changed in the
    /// files that travel, in a form that a later session can take over.
    SnapshotBegan(oneshot::Sender<Vec<u8>>),
    /// There is no snapshot, for this reason. The box is none the worse.
    SnapshotSkipped(String),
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
    pub snapshots: SnapshotSteps<'a>,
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
        if self.snapshots.is_due() {
            self.take_snapshot().await?;
        }
        if !self.record.get().preparation.is_sealed() {
            self.connection
                .with_failure_handling(self.seal_and_check())
                .await?;
        }
        Ok(())
    }

    async fn set_up(&self, command: &str, working_directory: &Path) -> Result<(), Error> {
        self.snapshots.announce_set_up();
        self.tell(PreparationEvent::SetUpBegan(command.into()))
            .await;
        self.record
            .change("environment.setting_up", |record, _| {
                if record.preparation == Preparation::Pending {
                    record.preparation = Preparation::SettingUp;
                }
            })
            .await?;

        let command = ShellCommand {
            text: command,
            working_directory,
            purpose: CommandPurpose::SetUp,
            timeout: self.hygiene.profile.setup_timeout,
        };
        self.connection
            .with_failure_handling(self.follow_set_up(command))
            .await?;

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

    async fn follow_set_up(&self, command: ShellCommand<'_>) -> Result<(), Error> {
        let show = |text| self.tell(PreparationEvent::SetUpOutput(text));
        failpoint!("environment.setup_command.before");
        let result = command.follow(self.connection, show).await?;
        failpoint!("environment.setup_command.after");

        match &result.failure {
            Some(failure) => Err(set_up_failed(failure, &result.last_output)),
            None => Ok(()),
        }
    }

    async fn take_snapshot(&self) -> Result<(), Error> {
        let (answer, answered) = oneshot::channel();
        self.tell(PreparationEvent::SnapshotBegan(answer)).await;
        let changes = answered.await.map_err(|_| task::Error::Stopping)?;

        if let Some(why) = self.snapshots.take(&changes).await? {
            self.tell(PreparationEvent::SnapshotSkipped(why)).await;
        }
        Ok(())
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

fn set_up_failed(failure: &str, output: &str) -> Error {
    let mut why = format!("the set-up command {failure}");
    if failure.starts_with("timed out") {
        why += "; raise `setup_timeout` if it needs longer";
    }

    let lines: Vec<_> = output.split_inclusive('\n').collect();
    let last = lines[lines.len().saturating_sub(QUOTED_LINES)..].concat();
    let shortened = gateway_text::shorten(&last, MAX_QUOTED_BYTES);
    let quote = gateway_text::one_line(&shortened, MAX_QUOTE_CHARS);
    if !quote.is_empty() {
        why += &format!("; its last output was: {quote}");
    }
    Error::Setup(why)
}

/// A seal that never reached the provider may be tried again. Any other failure condemns the box.
fn seal_failed(error: ProviderError) -> Error {
    match error {
        ProviderError::Unreachable(_) => Error::Provider(error),
        _ => Error::Setup(format!("cannot seal the box: {error}")),
    }
}
