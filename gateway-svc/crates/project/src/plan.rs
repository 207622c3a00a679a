//! What a project adds to a box that is being claimed.

use std::path::Path;

use gateway_config::project::ProjectSettings;
use gateway_domain::{CallerEnvironment, advice::Problem, entry::NoticeLevel, environment::Loan};

use crate::{Error, Lending, Projects, notices};

/// A session that is about to get a box.
#[derive(Clone, Copy)]
pub struct PlanRequest<'a> {
    /// The folder that the session was made in, which may lie below its checkout's root.
    pub dir: &'a Path,
    /// The name of the box's profile.
    pub profile: &'a str,
    /// Whether that profile's provider can carry out a loan.
    pub can_lend: bool,
    /// Where the user's toolchains are.
    pub caller: &'a CallerEnvironment,
}

/// What a project adds to one box.
#[derive(Default)]
pub struct ProjectPlan {
    /// The settings that are in force, apart from the profile's.
    pub settings: ProjectSettings,
    /// `None` if nothing is lent.
    pub loan: Option<Loan>,
    /// What the user should be told.
    pub notices: Vec<(NoticeLevel, Problem)>,
}

impl Projects {
    /// Reads the project's settings, and finds what to lend. A session whose folder has gone still
    /// gets a box, with nothing that the folder would have given it.
    pub async fn plan(&self, request: PlanRequest<'_>) -> Result<ProjectPlan, Problem> {
        let plan = self.try_plan(request).await;
        plan.map_err(|error| Problem::of(&error))
    }

    async fn try_plan(&self, request: PlanRequest<'_>) -> Result<ProjectPlan, Error> {
        let project = match self.open(request.dir).await {
            Err(Error::Folder(_)) => self.open_gone(request.dir),
            opened => opened?,
        };
        // A session of an earlier release has no caller of its own.
        let caller = project.caller(request.caller.variables.clone().into_iter().collect())?;
        let inspection = self
            .inspect_with(&project, request.profile, request.can_lend, caller)
            .await?;

        let mut notices = notices::for_new_box(&project, &inspection);
        if let Some(notice) = notices::what_could_be_lent(&project, request.profile, &inspection) {
            notices.push(notice);
            self.change(&project, |record| {
                record.was_told_of_lending = true;
                Ok(())
            })
            .await?;
        }

        let is_lent = inspection.lending == Lending::On && project.folder.id.is_some();
        let loan = if is_lent {
            Some(inspection.discovery.loan)
        } else {
            None
        };
        Ok(ProjectPlan {
            settings: inspection.added,
            loan,
            notices,
        })
    }
}
