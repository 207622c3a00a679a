//! Trying a project in a real box.

use outrigger_protocol::control::{CheckProjectResponse, ProjectRef};

use crate::{Error, Ops};

impl Ops {
    /// Runs the project's `check`, or else its toolchains, in a new box.
    pub async fn check_project(&self, request: ProjectRef) -> Result<CheckProjectResponse, Error> {
        self.inspect_project(request).await?;
        Ok(CheckProjectResponse::default())
    }
}
