//! What a session's next box is to be made with: its project's settings, its loan, and the key of
//! its set-up.

use std::sync::Arc;

use gateway_anchor::SetUpInputs;
use gateway_config::{LiveConfig, profile::Profile};
use gateway_domain::entry::NoticeLevel;
use gateway_environment::{BoxRequest, Customization, Environment};
use gateway_lending::install_scripts;
use gateway_project::{PlanRequest, ProjectPlan, Projects};
use gateway_session::Session;

use crate::{Error, follow::commit, loan_fit::fit_loan, session_anchor::SessionAnchor};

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
        let mut plan = self.plan(name, configured).await?;
        let misfit = self.fit_loan(&mut plan).await;
        if !plan.notices.is_empty() || misfit.is_some() {
            commit(&self.session, "move.plan", |draft| {
                for (level, notice) in &plan.notices {
                    draft.notice(*level, notice.clone());
                }
                if let Some(warning) = &misfit {
                    draft.notice(NoticeLevel::Warning, warning.as_str());
                    draft.note(warning);
                }
            })
            .await;
        }

        let mut request = BoxRequest {
            profile: name.into(),
            project: self.session.identity.dir.clone(),
            left_box: self.session.state().placement.reusable,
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
        let mut plan = self.plan(name, Some(configured)).await?;
        self.fit_loan(&mut plan).await;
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

    /// Suits the plan's loan to the session's files. Gives a warning if it may still not suit them.
    async fn fit_loan(&self, plan: &mut ProjectPlan) -> Option<String> {
        let loan = plan.loan.as_mut()?;
        // A session whose folder is still being copied has the checkout's files.
        if !self.session.state().anchored || loan.workspace_entries().next().is_none() {
            return None;
        }
        let compare = async {
            let anchor = self.anchor.get().await?;
            Ok::<_, Error>(anchor.compare_with_loan(loan.clone()).await?)
        };
        match compare.await {
            Ok(fit) => fit_loan(loan, &fit),
            Err(error) => {
                loan.copies.retain(|files| files.root != loan.workspace);
                let cause = gateway_text::chain(&error);
                Some(format!(
                    "The checkout cannot be compared with this session's files, so none of its dependencies and build output is lent: {cause}"
                ))
            }
        }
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
        let inputs = match (
            &profile.setup_inputs,
            gateway_lending::setup_inputs(command),
        ) {
            (Some(patterns), _) => SetUpInputs::Listed(patterns.clone()),
            (None, Some(patterns)) => SetUpInputs::Usual {
                patterns,
                manifests: install_scripts::MANIFESTS
                    .iter()
                    .map(|it| (*it).into())
                    .collect(),
                reads_any_file: install_scripts::reads_any_file,
            },
            (None, None) => SetUpInputs::All,
        };

        self.anchor.when_copied().await?;
        let users_files = self.anchor.with_users_files().await?;
        let digest = users_files.digest_set_up_inputs(inputs).await?;
        Ok(Some(request.set_up_key(profile, &digest)?))
    }
}
