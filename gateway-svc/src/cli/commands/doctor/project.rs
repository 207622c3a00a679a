//! The checks of the current project: its settings, and whether it works in a real box.

use std::path::Path;

use gateway_config::Config;
use gateway_control::advice::worded;
use gateway_domain::advice::{Problem, Remedy};
use gateway_environment::DoctorOutcome;
use gateway_text::chain;
use outrigger_protocol::control::{Project, ProjectRef};

use super::Checkup;
use crate::cli::{
    args::DoctorArgs, commands::project, connection::rpc, error::Result, terminal::explain_if_slow,
    wording::format,
};

/// The name of the checks that are about the project as a whole.
const PROJECT: &str = "project";
/// Sets a command's output apart from our own lines.
const OUTPUT_MARGIN: &str = "    | ";

impl Checkup<'_> {
    pub(super) async fn check_project(&mut self, config: &Config, options: &DoctorArgs) -> Result {
        let is_named = options.dir.is_some();
        let dir = options.dir.as_deref().unwrap_or(Path::new("."));
        let (reference, project) = match self.look_up(dir, options.profile.clone()).await {
            Ok((reference, project)) if is_named || project.is_evident => (reference, project),
            Err(error) if is_named => return Err(error),
            // Trying any folder that the user happens to be in could copy their whole home.
            Ok(_) | Err(_) => {
                let why =
                    "this folder is in no checkout; run it in one, or name a project with --dir";
                self.record(PROJECT, DoctorOutcome::Skipped, why);
                return Ok(());
            }
        };
        self.check_settings(&reference, &project);

        match self.reason_to_skip(config, &project.placement, options) {
            Some(why) => self.record("project: box", DoctorOutcome::Skipped, worded(&why)),
            None => self.try_in_box(reference).await,
        }
        Ok(())
    }

    async fn look_up(&self, dir: &Path, profile: Option<String>) -> Result<(ProjectRef, Project)> {
        let reference = project::reference(dir, profile)?;
        let project = project::get(self.context, &reference).await?;
        Ok((reference, project))
    }

    fn check_settings(&mut self, reference: &ProjectRef, project: &Project) {
        if project.file_error.is_empty() {
            let detail = format!("{}, on {}", project.root, project.placement);
            self.record(PROJECT, DoctorOutcome::Passed, detail);
        } else {
            self.record(PROJECT, DoctorOutcome::Failed, &project.file_error);
        }
        for warning in &project.warnings {
            self.record(PROJECT, DoctorOutcome::Warning, warning);
        }

        let arguments = project::trust_arguments(reference);
        let trust = self.context.suggest.command(&arguments);
        for offer in project.offers.iter().filter(|offer| !offer.declined) {
            let detail = format!("{} Review it with `{trust}`", offer.summary);
            self.record(PROJECT, DoctorOutcome::Warning, detail);
        }
    }

    fn reason_to_skip(
        &self,
        config: &Config,
        placement: &str,
        options: &DoctorArgs,
    ) -> Option<Problem> {
        let Some(profile) = config.profiles.get(placement) else {
            return Some("its sessions run on this machine, in no box".into());
        };
        if gateway_environment::is_paid(profile) && !options.lease {
            return Some(Problem::new("a box may cost money", Remedy::LeasePaidBox));
        }
        if self.failed_profiles.iter().any(|name| name == placement) {
            return Some(format!("the profile {placement} must be fixed first").into());
        }
        None
    }

    async fn try_in_box(&mut self, reference: ProjectRef) {
        let trial = rpc!(self.context.gateway, projects.check_project(reference));
        let checks = match explain_if_slow("Trying the project in a box.", trial).await {
            Ok(response) => response.checks,
            Err(error) => return self.record("project: box", DoctorOutcome::Failed, chain(&error)),
        };
        if checks.is_empty() {
            let why = "it calls for no known toolchain; set `check` to its test command";
            self.record("project: box", DoctorOutcome::Skipped, why);
        }
        for check in checks {
            let outcome = if check.passed {
                DoctorOutcome::Passed
            } else {
                DoctorOutcome::Failed
            };
            let output = format::indent(OUTPUT_MARGIN, &check.output);
            let detail = format!("{}\n{output}", check.detail);
            let name = format!("{PROJECT}: {}", check.name);
            self.record(&name, outcome, detail.trim_end());
        }
    }
}
