//! What a session's next box is to be made with: its project's settings, its loan, and the key of
//! its set-up.

use std::sync::Arc;

use gateway_config::{LiveConfig, profile::Profile};
use gateway_environment::{BoxRequest, Customization, Environment};
use gateway_project::{PlanRequest, ProjectPlan, Projects};
use gateway_session::Session;

use crate::{Error, follow::commit, session_anchor::SessionAnchor};

/// Works out one session's requests for a box.
pub(crate) struct BoxPlanner {
    pub session: Arc<Session>,
    pub anchor: Arc<SessionAnchor>,
    pub projects: Arc<Projects>,
    pub config: LiveConfig,
}

impl BoxPlanner {
    /// Finds what the session's project adds to the profile, and tells the user.
    pub async fn request(&self, name: &str) -> Result<BoxRequest, Error> {
        let config = self.config.get();
        let configured = config.profiles.get(name);
        let plan = self.plan(name, configured).await?;
        if !plan.notices.is_empty() {
            commit(&self.session, "move.plan", |draft| {
                for (level, notice) in &plan.notices {
                    draft.notice(*level, notice.clone());
                }
            })
            .await;
        }

        let mut request = BoxRequest {
            profile: name.into(),
            project: self.session.identity.dir.clone(),
            customization: Customization {
                settings: plan.settings,
                loan: plan.loan,
                snapshot_key: None,
            },
        };
        // A profile that is not configured is refused when its box is asked for.
        if let Some(configured) = configured {
            let profile = configured.with_project(&request.customization.settings);
            request.customization.snapshot_key = self.set_up_key(&request, &profile).await?;
        }
        Ok(request)
    }

    /// Whether a new box of the same profile would get other settings, or another loan.
    pub async fn is_outdated(&self, environment: &Environment) -> Result<bool, Error> {
        let name = &environment.record().profile_name;
        let config = self.config.get();
        let Some(configured) = config.profiles.get(name) else {
            return Ok(false);
        };
        let plan = self.plan(name, Some(configured)).await?;
        let has_same_settings = configured.with_project(&plan.settings) == *environment.made_from();
        Ok(!has_same_settings || plan.loan != environment.customization().loan)
    }

    async fn plan(&self, name: &str, configured: Option<&Profile>) -> Result<ProjectPlan, Error> {
        let frozen = self.session.frozen().await?;
        let request = PlanRequest {
            dir: self.session.identity.dir.as_ref(),
            profile: name,
            can_lend: configured.is_some_and(gateway_environment::lends),
            caller: &frozen.caller,
        };
        self.projects.plan(request).await.map_err(Error::Worker)
    }

    /// `None` if there is no set-up. Otherwise this waits for the copy of the user's folder, since
    /// the key covers the files as set-up will get them, and not as they are at home by now.
    async fn set_up_key(
        &self,
        request: &BoxRequest,
        profile: &Profile,
    ) -> Result<Option<String>, Error> {
        let Some(command) = &profile.setup else {
            return Ok(None);
        };
        let patterns = match &profile.setup_inputs {
            Some(patterns) => Some(patterns.clone()),
            None => gateway_lending::setup_inputs(command),
        };

        self.anchor.when_copied().await?;
        let users_files = self.anchor.with_users_files().await?;
        let inputs = users_files.digest_set_up_inputs(patterns).await?;
        Ok(Some(request.set_up_key(profile, &inputs)?))
    }
}
