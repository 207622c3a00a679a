//! A project's settings, and the user's trust in them.

use std::path::Path;

use gateway_config::{LiveConfig, home::Home, project::ProjectSettings};
use gateway_domain::{CallerEnvironment, advice::Problem, entry::NoticeLevel, environment::Loan};
use gateway_store::Store;

/// Works out what each project's boxes get.
pub struct Projects {
    /// The profiles, and the user's settings for each project.
    pub config: LiveConfig,
    /// The Gateway's own files, which are never lent.
    pub home: Home,
    /// Holds what the user has trusted.
    pub store: Store,
}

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
    /// Reads the project's settings, and finds what to lend.
    pub async fn plan(&self, _request: PlanRequest<'_>) -> Result<ProjectPlan, Problem> {
        Ok(ProjectPlan::default())
    }
}
