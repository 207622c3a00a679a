//! Finding the facts that the model is told of where it works. The session decides when to tell
//! them.
//!
//! - `wording` turns what is found into sentences.

mod wording;

use std::{sync::Arc, time::Duration};

use gateway_config::gateway::LocalExec;
use gateway_domain::{
    placement::BoxAssignment,
    session::{FactSheet, FactTopic},
};
use gateway_environment::Environment;
use gateway_session::{Session, credentials::Credentials};
use outrigger_protocol::worker::Machine;
use tokio::{task::spawn_blocking, time::timeout};

use crate::{Error, session_anchor::SessionAnchor};

/// After a restart, a move waits this long for its new box's worker to describe the box again.
const REATTACH_TIME: Duration = Duration::from_secs(5);

/// Finds the facts of one session.
pub(crate) struct FactFinder {
    pub session: Arc<Session>,
    pub anchor: Arc<SessionAnchor>,
    pub credentials: Arc<Credentials>,
}

impl FactFinder {
    /// The facts of the box that the session is moving to.
    pub async fn on_box(&self, destination: &Environment) -> FactSheet {
        let machine = self.machine_of(destination).await;
        let record = destination.record();
        let profile = destination.made_from();
        let loan = destination.customization().loan.as_ref();
        let lease = record.lease.as_ref();
        let is_from_snapshot = lease.is_some_and(|lease| lease.from_snapshot);

        let mut sheet = self.about_workspace().await;
        sheet.insert(FactTopic::System, wording::box_system(&machine));
        sheet.insert(FactTopic::Directory, wording::directory(&machine));
        sheet.insert(FactTopic::Toolchains, wording::toolchains(&machine, loan));
        sheet.insert(FactTopic::Network, wording::box_network(profile));
        sheet.insert(FactTopic::Secrets, wording::secrets(&profile.secrets.agent));
        if let Some(loan) = loan {
            sheet.insert(FactTopic::Lent, wording::lent(loan));
        }
        if let Some(command) = &profile.setup {
            sheet.insert(FactTopic::SetUp, wording::set_up(command, is_from_snapshot));
        }
        if let Some(lease) = lease {
            sheet.insert(FactTopic::Limits, wording::limits(&lease.limits));
        }
        if profile.provider == "sandbox" {
            let has_copies = loan.is_some_and(|loan| !loan.copies.is_empty());
            let has_layers = has_copies || is_from_snapshot;
            sheet.insert(
                FactTopic::Differences,
                wording::sandbox_differences(has_layers),
            );
        }
        sheet
    }

    /// The facts of the Gateway's own machine.
    pub async fn on_gateway(&self, exec: LocalExec) -> Result<FactSheet, Error> {
        let anchor = self.anchor.get().await?;
        let directory = anchor.root().join(anchor.working_directory());
        let machine = spawn_blocking(move || outrigger_agent::describe_machine(&directory, &[]));
        let machine = machine.await.unwrap_or_default();

        let mut sheet = self.about_workspace().await;
        sheet.insert(FactTopic::System, wording::local_system(&machine, exec));
        sheet.insert(FactTopic::Directory, wording::directory(&machine));
        sheet.insert(FactTopic::Toolchains, wording::toolchains(&machine, None));
        sheet.insert(FactTopic::Network, wording::LOCAL_NETWORK.into());
        Ok(sheet)
    }

    /// The facts that are the same on every machine, unless the session has them already. One that
    /// cannot be found is left out, since no turn should fail for want of it.
    async fn about_workspace(&self) -> FactSheet {
        let mut sheet = FactSheet::new();
        if self.session.state().facts.has(FactTopic::UsersFiles) {
            return sheet;
        }
        let Ok(anchor) = self.anchor.get().await else {
            return sheet;
        };

        sheet.insert(FactTopic::Branch, wording::branch(anchor.branch()));
        if anchor.branch().is_some()
            && let Ok(paths) = anchor.users_uncommitted_paths().await
        {
            sheet.insert(FactTopic::UsersFiles, wording::users_files(&paths));
        }
        sheet
    }

    /// What the box's worker says of it. All is empty if the worker is not there to say.
    async fn machine_of(&self, destination: &Environment) -> Machine {
        let state = self.session.state();
        let assignment = state.placement.next_assignment();
        if let Some(worker) = assignment.and_then(BoxAssignment::caller) {
            timeout(REATTACH_TIME, self.session.attached(worker))
                .await
                .ok();
        }
        self.credentials
            .machine(destination.id())
            .unwrap_or_default()
    }
}
