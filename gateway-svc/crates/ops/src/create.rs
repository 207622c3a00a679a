//! Starting a session. Whatever can be checked is checked before anything is stored or leased.

use std::sync::Arc;

use gateway_anchor::Survey;
use gateway_domain::{
    entry::{Prefix, ToolSpec},
    session::SessionOptions,
};
use gateway_session::{NewSession, Session};
use gateway_store::sessions::FrozenSettings;
use gateway_text::chain;
use outrigger_agent::SystemPrompt;
use outrigger_protocol::{
    control::{CreateSessionRequest, SendResponse},
    ids::SessionId,
};

use crate::{
    Error, Ops,
    options::SettingsChange,
    request::{absolute_dir, check_message, non_empty},
};

const MAX_NAME_BYTES: usize = 64;

struct CreatedSession {
    session: Arc<Session>,
    /// Where a watcher sees all of the session's events from. Empty for a repeated request.
    cursor: String,
}

impl Ops {
    /// Stores a session with its first message, and returns while it is being placed.
    ///
    /// A repeat with the same idempotency key gives the session that the first request made.
    pub async fn create_session(
        &self,
        request: CreateSessionRequest,
    ) -> Result<SendResponse, Error> {
        let should_wait_for_copy = request.wait_for_copy;
        let created = match self.created_earlier(&request.idempotency_key).await? {
            Some(created) => created,
            None => self.create_new_session(request).await?,
        };

        let session = created.session;
        self.start_driver(&session);
        if should_wait_for_copy {
            session
                .until(|state| (state.anchored || !state.is_working()).then_some(()))
                .await;
        }
        Ok(SendResponse {
            session: Some(session.view()),
            message: 1,
            cursor: created.cursor,
        })
    }

    async fn create_new_session(
        &self,
        request: CreateSessionRequest,
    ) -> Result<CreatedSession, Error> {
        let images =
            check_message(&request.prompt, &request.images, &request.idempotency_key).await?;
        let name = non_empty(request.name);
        if let Some(name) = &name {
            check_name(name)?;
        }
        let settings = SettingsChange::parse(request.model, &request.effort, &request.max_cost)?;
        let model = self.choose_model(settings.model)?;
        let options = SessionOptions::default().changed(&settings.options);
        self.check_settings(&model, &options)?;
        let dir = absolute_dir(&request.dir)?;
        let project = self.projects.open(dir).await?;
        let placement = project.placement(non_empty(request.placement))?;
        let caller = project.caller(request.caller_environment.clone())?;

        let sync = project.sync_rules(&placement);
        let (survey, preflight) = tokio::join!(
            gateway_anchor::survey(dir, &sync),
            self.preflight(&model, &placement)
        );
        let survey = survey?;
        preflight?;
        self.projects
            .remember_caller(&project, request.caller_environment)
            .await?;

        let profile = project.profile(&placement).map(|_| placement.clone());
        let system_prompt = self.system_prompt(&survey).await?;
        let prefix = Prefix {
            system: system_prompt.text,
            tools: self.offered_tools(&model, profile.is_none()),
        };
        let new_session = NewSession {
            id: SessionId::random(),
            name,
            parent: None,
            dir: request.dir,
            model,
            options,
            profile,
            request_key: non_empty(request.idempotency_key),
            frozen: FrozenSettings {
                prefix,
                sync,
                caller,
            },
            prompt: request.prompt,
            images,
            warnings: system_prompt.warnings,
        };
        self.store_session(new_session, survey).await
    }

    async fn store_session(
        &self,
        new_session: NewSession,
        survey: Survey,
    ) -> Result<CreatedSession, Error> {
        let id = new_session.id;
        let name = new_session.name.clone().unwrap_or_default();
        let idempotency_key = new_session.request_key.clone().unwrap_or_default();

        // The session's driver can start as soon as it is stored, so the survey must be there
        // first.
        self.placements.offer_survey(id, Some(survey));
        let stored = self.sessions.create(new_session).await;
        if let Ok(Some(session)) = stored {
            let cursor = session.feed.format(Default::default());
            return Ok(CreatedSession { session, cursor });
        }
        self.placements.offer_survey(id, None);
        stored?;

        // The name or the idempotency key is taken. If it is the key, a repeat of this request won.
        self.created_earlier(&idempotency_key)
            .await?
            .ok_or_else(|| {
                Error::Exists(
                    format!(
                        "a session is already named {name}; choose another name, or `send` to it"
                    )
                    .into(),
                )
            })
    }

    /// The session that a request with this idempotency key has already made.
    async fn created_earlier(
        &self,
        idempotency_key: &str,
    ) -> Result<Option<CreatedSession>, Error> {
        if idempotency_key.is_empty() {
            return Ok(None);
        }
        let Some(id) = self.store.session_created_by(idempotency_key).await? else {
            return Ok(None);
        };
        Ok(Some(CreatedSession {
            session: self.sessions.get(id).await?,
            cursor: String::new(),
        }))
    }

    /// The requested model, or else the default.
    fn choose_model(&self, requested: Option<String>) -> Result<String, Error> {
        let Some(model) = requested.or_else(|| self.default_model()) else {
            let advice =
                "no model is chosen; add a [models.NAME] table and `default_model` to config.toml";
            return Err(Error::NotNow(advice.into()));
        };

        Ok(model)
    }

    async fn system_prompt(&self, survey: &Survey) -> Result<SystemPrompt, Error> {
        let root = survey.root().to_owned();
        let working_directory = survey.working_directory().to_owned();
        let config_folder = self.config.get().folder();
        let reading = tokio::task::spawn_blocking(move || {
            outrigger_agent::system_prompt(&root, &working_directory, &config_folder)
        });
        reading
            .await
            .unwrap_or_else(|stopped| Err(stopped.into()))
            .map_err(|error| Error::invalid(chain(&error)))
    }

    /// The tools that a new session keeps for life. `model` is `provider/id`.
    fn offered_tools(&self, model: &str, starts_locally: bool) -> Vec<ToolSpec> {
        let (_, model_id) = model.split_once('/').unwrap_or_default();
        let agent_tools = outrigger_agent::tool_specs(model_id)
            .into_iter()
            .map(|spec| ToolSpec {
                name: spec.name.into(),
                description: spec.description.into(),
                schema: spec.schema,
                on_gateway: false,
            });
        let gateway_tools = gateway_tools::specs(&self.config.get(), starts_locally);
        agent_tools.chain(gateway_tools).collect()
    }
}

/// A name becomes part of a branch, a URL and the commands that we print, and must need no quoting
/// in any of them.
fn check_name(name: &str) -> Result<(), Error> {
    let needs_no_quoting = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let is_valid_branch = !name.starts_with(['-', '.'])
        && !name.ends_with('.')
        && !name.ends_with(".lock")
        && !name.contains("..");
    if needs_no_quoting && is_valid_branch && name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "a session's name is up to {MAX_NAME_BYTES} ASCII letters, digits, \"-\", \"_\" and \".\", \
         and must be valid as a git branch; choose one like fix-login"
    )))
}
