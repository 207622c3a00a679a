//! Sending a message to a session. It is checked before it is stored, or a box is leased for it.

use std::sync::Arc;

use gateway_config::LOCAL;
use gateway_domain::entry::EntryBody;
use gateway_session::Session;
use outrigger_protocol::control::{SendRequest, SendResponse};

use crate::{
    Error, Ops,
    options::SettingsChange,
    request::{check_message, non_empty},
};

struct MessageReceipt {
    /// The message's number in its session, from 1.
    number: u64,
    /// Where a watcher sees all that the message causes from. Empty for a repeated request.
    cursor: String,
}

impl Ops {
    /// Stores a message, which steers the running turn or starts one.
    ///
    /// A repeat with the same idempotency key stores nothing, but still starts the session's
    /// driver.
    pub async fn send(&self, request: SendRequest) -> Result<SendResponse, Error> {
        let images =
            check_message(&request.text, &request.images, &request.idempotency_key).await?;
        let change = SettingsChange::parse(request.model, &request.effort, &request.max_cost)?;
        let session = self.sessions.find(&request.session).await?;
        session.check_readable()?;

        let key = non_empty(request.idempotency_key);
        let receipt = match self.sent_earlier(&session, key.as_deref()).await? {
            Some(receipt) => receipt,
            None => {
                self.check_can_answer(&session, &change).await?;
                let body = EntryBody::User {
                    text: request.text,
                    images,
                };
                self.store_message(&session, key, &change, body).await?
            }
        };

        self.start_driver(&session);
        Ok(SendResponse {
            session: Some(session.view()),
            message: receipt.number,
            cursor: receipt.cursor,
        })
    }

    async fn check_can_answer(
        &self,
        session: &Arc<Session>,
        change: &SettingsChange,
    ) -> Result<(), Error> {
        let state = session.state();
        let model = change.model.as_ref().unwrap_or(&state.model);
        if let Some(limit) = self.check_change(session, change)?.max_cost_micros {
            state
                .check_cost(&session.identity.name, limit)
                .map_err(Error::NotNow)?;
        }

        // A session that has a profile and no driver has no box, so the message would lease one.
        if let Some(profile) = &state.placement.profile
            && !state.needs_driver()
        {
            gateway_placement::check_sync_rules(&self.config.get(), session, profile).await?;
            self.preflight(model, profile).await?;
        }
        Ok(())
    }

    async fn store_message(
        &self,
        session: &Arc<Session>,
        key: Option<String>,
        change: &SettingsChange,
        body: EntryBody,
    ) -> Result<MessageReceipt, Error> {
        let cursor = session.feed.format(session.feed.cursor());
        let storing = session.change("message.receive", |draft| {
            change.apply(draft);
            draft.receive(key.clone(), body)
        });
        match storing.await {
            Ok(number) => Ok(MessageReceipt { number, cursor }),
            // Two requests with one key can both find that it is unused. The database then refuses
            // the second, which gives the first one's message.
            Err(error) => match self.sent_earlier(session, key.as_deref()).await? {
                Some(receipt) => Ok(receipt),
                None => Err(error.into()),
            },
        }
    }

    /// The message that a request with this idempotency key has already stored.
    async fn sent_earlier(
        &self,
        session: &Session,
        key: Option<&str>,
    ) -> Result<Option<MessageReceipt>, Error> {
        let Some(key) = key else {
            return Ok(None);
        };
        let number = self.store.message_with_key(session.id(), key).await?;
        Ok(number.map(|number| MessageReceipt {
            number,
            cursor: String::new(),
        }))
    }

    /// Checks that the model can be called, and that a box can be had unless `placement` is
    /// `local`.
    pub(crate) async fn preflight(&self, model: &str, placement: &str) -> Result<(), Error> {
        let check_provider = async {
            if placement == LOCAL {
                return Ok(());
            }
            self.environments.preflight(placement).await
        };
        let (model_check, provider_check) =
            tokio::join!(self.inference.preflight(model), check_provider);
        model_check.map_err(|error| Error::NotNow(gateway_text::chain(&error).into()))?;
        Ok(provider_check?)
    }

    /// Has the session run. An embedded Gateway also undertakes to release its box before it exits.
    pub(crate) fn start_driver(&self, session: &Arc<Session>) {
        self.placements.release_on_exit(session.id());
        self.placements.drive(session);
    }
}
