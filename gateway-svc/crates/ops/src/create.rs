//! Starting sessions and sending to them. Whatever can be checked is checked before anything is stored or leased.

use std::{path::Path, sync::Arc};

use outrigger_protocol::{
    control::{self, CreateSessionRequest, SendRequest, SendResponse},
    ids::SessionId,
};

use super::{Error, Ops, given};
use gateway_anchor::Survey;
use gateway_config::LOCAL;
use gateway_domain::entry::{Body, Image, Prefix, ToolSpec};
use gateway_session::{NewSession, Session, wire};
use gateway_store::sessions::Frozen;
use gateway_text::chain;

/// About a million tokens, which no model takes in one message.
const MAX_MESSAGE_BYTES: usize = 4 << 20;
const MAX_KEY_BYTES: usize = 128;
const MAX_NAME_BYTES: usize = 64;

impl Ops {
    pub async fn create_session(
        &self,
        request: CreateSessionRequest,
    ) -> Result<SendResponse, Error> {
        let wait = request.wait_for_copy;
        let (session, cursor) = match self.created_before(&request.idempotency_key).await? {
            Some(session) => (session, String::new()),
            None => self.create_new(request).await?,
        };
        self.put_to_work(&session);
        if wait {
            session
                .until(|state| (state.anchored || !state.working()).then_some(()))
                .await;
        }
        Ok(SendResponse {
            session: Some(session.view()),
            message: 1,
            cursor,
        })
    }

    pub async fn send(&self, request: SendRequest) -> Result<SendResponse, Error> {
        let images = check_message(&request.text, &request.images, &request.idempotency_key)?;
        let session = self.sessions.find(&request.session).await?;
        session.check_readable()?;
        let key = given(request.idempotency_key);
        let model = given(request.model);
        let (message, cursor) = match self.sent_before(&session, key.as_deref()).await? {
            Some(message) => (message, String::new()),
            None => {
                let state = session.state();
                self.config
                    .model(model.as_ref().unwrap_or(&state.model))
                    .map_err(Error::Invalid)?;
                // The message would lease a box, so find out first whether it could be answered.
                if let Some(profile) = state
                    .placement
                    .profile
                    .as_ref()
                    .filter(|_| !state.needs_driver())
                {
                    gateway_placement::check_sync_rules(&self.config, &session, profile).await?;
                    self.preflight(model.as_ref().unwrap_or(&state.model), profile)
                        .await?;
                }
                let cursor = session.feed.format(session.feed.cursor());
                let stored = session.change("message.receive", |draft| {
                    if let Some(model) = model {
                        draft.set_model(model);
                    }
                    draft.receive(
                        key.clone(),
                        Body::User {
                            text: request.text,
                            images,
                        },
                    )
                });
                match stored.await {
                    Ok(message) => (message, cursor),
                    // The key is unique in the database, so a repeat that raced with its original ends up here.
                    Err(error) => (
                        self.sent_before(&session, key.as_deref())
                            .await?
                            .ok_or(error)?,
                        String::new(),
                    ),
                }
            }
        };
        self.put_to_work(&session);
        Ok(SendResponse {
            session: Some(session.view()),
            message,
            cursor,
        })
    }

    async fn create_new(
        &self,
        request: CreateSessionRequest,
    ) -> Result<(Arc<Session>, String), Error> {
        let images = check_message(&request.prompt, &request.images, &request.idempotency_key)?;
        let name = given(request.name).map(check_name).transpose()?;
        let model = given(request.model).or_else(|| self.default_model()).ok_or_else(|| {
            Error::NotNow("no model is chosen; add a [models.NAME] table and `default_model` to config.toml".into())
        })?;
        self.config.model(&model).map_err(Error::Invalid)?;
        let placement =
            given(request.placement).unwrap_or_else(|| self.config.default_placement().into());
        let profile = self.config.placement(&placement).map_err(Error::Invalid)?;
        let dir = Path::new(&request.dir);
        if !dir.is_absolute() {
            return Err(Error::Invalid(format!(
                "{:?} is not an absolute path; give the folder's full path",
                request.dir
            )));
        }
        // A local session can move to a box later, so it takes the rules of the profile that it is likeliest to use.
        let rules = profile.or_else(|| self.config.profiles.get(self.config.default_placement()));
        let sync = rules
            .map(|profile| profile.sync.clone())
            .unwrap_or_default();
        let (survey, ready) = tokio::join!(
            gateway_anchor::survey(dir, &sync),
            self.preflight(&model, &placement)
        );
        let survey = survey?;
        ready?;

        let id = SessionId::random();
        let frozen = Frozen {
            prefix: self.prefix(&survey).await?,
            sync,
        };
        self.placements.offer_survey(id, Some(survey));
        let created = self.sessions.create(NewSession {
            id,
            name: name.clone(),
            parent: None,
            dir: request.dir,
            model,
            profile: profile.map(|_| placement),
            request_key: given(request.idempotency_key.clone()),
            frozen,
            prompt: request.prompt,
            images,
        });
        let created = created.await;
        if let Ok(Some(session)) = created {
            let cursor = session.feed.format(Default::default());
            return Ok((session, cursor));
        }
        self.placements.offer_survey(id, None);
        created?;
        let repeat = self
            .created_before(&request.idempotency_key)
            .await?
            .map(|session| (session, String::new()));
        let name = name.unwrap_or_default();
        repeat.ok_or_else(|| {
            Error::Exists(format!(
                "a session is already named {name}; choose another name, or `send` to it"
            ))
        })
    }

    async fn preflight(&self, model: &str, placement: &str) -> Result<(), Error> {
        let boxes = async {
            if placement == LOCAL {
                Ok(())
            } else {
                self.environments.preflight(placement).await
            }
        };
        let (model, boxes) = tokio::join!(self.inference.preflight(model), boxes);
        model.map_err(|error| Error::NotNow(chain(&error)))?;
        Ok(boxes?)
    }

    async fn prefix(&self, survey: &Survey) -> Result<Prefix, Error> {
        let root = survey.root().to_owned();
        let below = survey.working_directory().to_owned();
        let system =
            tokio::task::spawn_blocking(move || outrigger_agent::system_prompt(&root, &below))
                .await;
        let system = system
            .unwrap_or_else(|stopped| Err(stopped.into()))
            .map_err(|error| Error::Invalid(chain(&error)))?;
        let on_box = outrigger_agent::tool_specs()
            .into_iter()
            .map(|spec| ToolSpec {
                name: spec.name.into(),
                description: spec.description.into(),
                schema: spec.schema,
                on_gateway: false,
            });
        Ok(Prefix {
            system,
            tools: on_box.chain(gateway_tools::specs(&self.config)).collect(),
        })
    }

    async fn created_before(&self, key: &str) -> Result<Option<Arc<Session>>, Error> {
        let id = if key.is_empty() {
            None
        } else {
            self.store.session_created_by(key).await?
        };
        let Some(id) = id else { return Ok(None) };
        Ok(Some(self.sessions.get(id).await?))
    }

    async fn sent_before(
        &self,
        session: &Session,
        key: Option<&str>,
    ) -> Result<Option<u64>, Error> {
        let Some(key) = key else { return Ok(None) };
        Ok(self.store.message_with_key(session.id(), key).await?)
    }

    fn put_to_work(&self, session: &Arc<Session>) {
        self.placements.owe(session.id());
        self.placements.drive(session);
    }
}

fn check_message(text: &str, images: &[control::Image], key: &str) -> Result<Vec<Image>, Error> {
    let problem = if text.trim().is_empty() && images.is_empty() {
        "the message is empty; say what the agent should do".into()
    } else if text.len() > MAX_MESSAGE_BYTES {
        format!(
            "the message is over {MAX_MESSAGE_BYTES} bytes; put the text in a file in the folder, and name that"
        )
    } else if key.len() > MAX_KEY_BYTES {
        format!("the idempotency key is over {MAX_KEY_BYTES} bytes")
    } else {
        return Ok(wire::images(
            images
                .iter()
                .map(|image| (image.media_type.as_str(), &image.data[..])),
        )?);
    };
    Err(Error::Invalid(problem))
}

/// A name becomes part of a branch, a URL and the commands that we print, so it must need no quoting in any.
fn check_name(name: String) -> Result<String, Error> {
    let plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let branch = !name.starts_with(['-', '.'])
        && !name.ends_with('.')
        && !name.ends_with(".lock")
        && !name.contains("..");
    if plain && branch && name.len() <= MAX_NAME_BYTES {
        return Ok(name);
    }
    Err(Error::Invalid(format!(
        "a session's name is up to {MAX_NAME_BYTES} ASCII letters, digits, \"-\", \"_\" and \".\", and must be valid \
        as a git branch; choose one like fix-login"
    )))
}
