//! Copying files between a session's anchor and a box. Each method is one attempt, and is audited.

use std::sync::Arc;

use gateway_anchor::{
    BoxChanges, CheckpointOutcome, CheckpointStamp, SendOutcome, WorkspaceClient,
};
use gateway_domain::{
    audit::{Audit, AuditKind},
    entry::NoticeLevel,
    environment::SetUpEffect,
};
use gateway_environment::Environment;
use gateway_events::Phase;
use gateway_session::Session;
use gateway_store::Store;
use tracing::Instrument;

use crate::{
    Error,
    claims::owner_id,
    follow::commit,
    session_anchor::{FilesGuard, SessionAnchor},
};

/// Which way files go.
#[derive(Clone, Copy)]
pub(crate) enum TransferDirection {
    ToBox,
    FromBox,
}

impl TransferDirection {
    /// The words in the audit.
    pub fn words(self) -> &'static str {
        match self {
            Self::ToBox => "to box",
            Self::FromBox => "from box",
        }
    }
}

/// One session's transfers.
pub(crate) struct Transfers {
    pub session: Arc<Session>,
    pub anchor: Arc<SessionAnchor>,
    pub store: Store,
}

impl Transfers {
    /// Makes a box's workspace equal to the anchor.
    pub async fn send(
        &self,
        _files: &FilesGuard<'_>,
        to: &Environment,
    ) -> Result<SendOutcome, Error> {
        let placement = &self.session.state().placement;
        let owner = owner_id(placement);
        let is_destination = owner != Some(to.id());
        let another_box_works_on = is_destination && owner.is_some() && !placement.is_fenced();
        let box_changes = if is_destination && to.record().preparation.set_up_changed_files() {
            BoxChanges::KeepSetUp
        } else {
            BoxChanges::Undo
        };

        let anchor = self.anchor.get().await?;
        let meter = self.session.feed.meter(Phase::Syncing);
        let progress = meter.reporter();
        let send = |remote| async move {
            if another_box_works_on {
                anchor.send_ahead(&remote, box_changes, progress).await
            } else {
                anchor.send(&remote, box_changes, progress).await
            }
        };
        let sent = self.run(to, TransferDirection::ToBox, send).await?;
        self.record_sent(to, &sent).await;
        Ok(sent)
    }

    /// Sends a box only the user's own starting files, for its set-up command.
    ///
    /// Set-up runs before the seal, with more rights than the agent. It must not see anything that
    /// an agent wrote.
    pub async fn send_for_set_up(
        &self,
        _files: &FilesGuard<'_>,
        to: &Environment,
    ) -> Result<(), Error> {
        let anchor = self.anchor.get().await?;
        let origin = self.anchor.with_users_files().await?;
        let meter = self.session.feed.meter(Phase::Syncing);
        let progress = meter.reporter();
        let send = |remote| async move { anchor.send_for_set_up(&origin, &remote, progress).await };
        let sent = self.run(to, TransferDirection::ToBox, send).await?;
        self.record_sent(to, &sent).await;
        Ok(())
    }

    /// Records in the anchor what the set-up command has changed on a box.
    pub async fn collect_set_up(&self, from: &Environment) -> Result<SetUpEffect, Error> {
        let anchor = self.anchor.get().await?;
        let note = |remote| async move { anchor.note_set_up(&remote).await };
        let changed_files = self.run(from, TransferDirection::FromBox, note).await?;
        if changed_files {
            Ok(SetUpEffect::FilesChanged)
        } else {
            Ok(SetUpEffect::FilesUnchanged)
        }
    }

    /// Takes a box's changes into the anchor, as a checkpoint. The caller stores the result in the
    /// session.
    pub async fn collect(
        &self,
        _files: &FilesGuard<'_>,
        from: &Environment,
        stamp: CheckpointStamp,
    ) -> Result<CheckpointOutcome, Error> {
        let anchor = self.anchor.get().await?;
        let meter = self.session.feed.meter(Phase::Checkpoint);
        let progress = meter.reporter();
        let collect = |remote| async move { anchor.collect(&remote, stamp, progress).await };
        self.run(from, TransferDirection::FromBox, collect).await
    }

    /// Runs `work` against the box's workspace server, and audits it if it fails.
    async fn run<T, F>(
        &self,
        environment: &Environment,
        direction: TransferDirection,
        work: impl FnOnce(WorkspaceClient) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, gateway_anchor::Error>>,
    {
        let span = tracing::info_span!(
            "transfer",
            session = self.session.identity.name,
            environment = %environment.id(),
            direction = direction.words(),
        );
        let connection = environment.connection();
        let channel = connection.workspace().instrument(span.clone()).await?;
        let secrets = connection.agent_secrets().await?;
        let mut client = WorkspaceClient::new(channel).with_secrets((*secrets).clone());
        if let Some(loan) = &environment.customization().loan
            && let Some(lent_at) = environment
                .record()
                .lease
                .as_ref()
                .and_then(|lease| lease.lent_at)
        {
            client = client.with_loan(loan, lent_at);
        }

        let error = match work(client).instrument(span).await {
            Ok(output) => return Ok(output),
            Err(error) => error,
        };

        // The server may be the cause, so the next attempt starts another.
        connection.forget_workspace();
        let audit = Audit {
            environment: Some(environment.id()),
            session: Some(self.session.id()),
            ..Audit::new(
                AuditKind::Transfer,
                direction.words(),
                gateway_text::chain(&error),
            )
        };
        self.store.audit(audit).await.ok();
        Err(error.into())
    }

    async fn record_sent(&self, to: &Environment, sent: &SendOutcome) {
        commit(&self.session, "transfer.sent", |draft| {
            for notice in &sent.notices {
                draft.notice(NoticeLevel::Warning, notice.clone());
            }
            draft.audit(Audit {
                environment: Some(to.id()),
                bytes_in: sent.bytes,
                ..Audit::new(
                    AuditKind::Transfer,
                    TransferDirection::ToBox.words(),
                    Audit::OK,
                )
            });
        })
        .await;
    }
}
