//! The rest of the Gateway, as this crate is given it.

use std::{path::PathBuf, sync::Arc};

use gateway_anchor::Anchors;
use gateway_config::LiveConfig;
use gateway_environment::{Environments, ServeTunnel};
use gateway_project::Projects;
use gateway_session::{Sessions, credentials::Credentials};
use gateway_store::Store;
use outrigger_protocol::ids::SessionId;

use crate::{Error, runner::LoopServices};

/// The services that drivers are built from. Each duty takes only those that it needs.
pub struct PlacementDeps {
    /// Gives the profiles and the deadlines.
    pub config: LiveConfig,
    /// Lists the sessions to resume, and takes the audit of failed transfers.
    pub store: Store,
    /// Finds a session's parent and children.
    pub sessions: Arc<Sessions>,
    /// Mints a worker's credential at each handover.
    pub credentials: Arc<Credentials>,
    /// Says what a session's project adds to its box.
    pub projects: Arc<Projects>,
    /// Leases the boxes.
    pub environments: Arc<Environments>,
    /// Holds each session's files.
    pub anchors: Arc<Anchors>,
    /// Answers the calls of a worker, which come through its tunnel.
    pub serve_tunnel: ServeTunnel,
    /// Answers the calls of a loop that runs on the Gateway.
    pub loop_services: Arc<dyn LoopServices>,
    /// The folder that holds a state folder for each such loop.
    pub local_state: PathBuf,
    /// Whether this Gateway runs inside a command, and so takes its boxes with it when that ends.
    pub is_embedded: bool,
}

impl PlacementDeps {
    /// Where the session's local loop keeps its state.
    pub(crate) fn local_state_of(&self, session: SessionId) -> PathBuf {
        self.local_state.join(session.to_string())
    }

    /// Removes what a deleted session left on disk. It is safe to repeat.
    pub(crate) async fn remove_files_of(&self, session: SessionId) -> Result<(), Error> {
        // A session that never ran locally has no such folder.
        let local_state = self.local_state_of(session);
        tokio::fs::remove_dir_all(local_state).await.ok();
        self.anchors.delete(session).await?;
        self.store.finish_deletion(session).await?;
        Ok(())
    }
}
