//! What shapes a session's model calls: its model, its effort, its cost limit and its summary.

use gateway_domain::session::{Draft, OptionsChange, SessionOptions};
use outrigger_protocol::control::{Session, SessionRef, UpdateSessionRequest};

use crate::{Error, Ops, request::non_empty};

const MAX_EFFORT_BYTES: usize = 20;
const MICROS_PER_DOLLAR: f64 = 1e6;
/// In US dollars. The least is one millionth, since 0 stands for no limit in a response.
const COST_LIMITS: std::ops::RangeInclusive<f64> = 1e-6..=1e9;

/// What a request changes about a session's model calls.
pub(crate) struct SettingsChange {
    pub model: Option<String>,
    pub options: OptionsChange,
}

impl SettingsChange {
    /// Reads the fields of a request, each of which keeps its setting if it is empty.
    pub fn parse(model: String, effort: &str, max_cost: &str) -> Result<Self, Error> {
        let effort = match effort.trim() {
            "" => None,
            "default" => Some(None),
            word => Some(Some(parse_effort(word)?)),
        };
        let max_cost_micros = match max_cost.trim() {
            "" => None,
            "none" => Some(None),
            sum => Some(Some(parse_dollars(sum)?)),
        };
        Ok(Self {
            model: non_empty(model),
            options: OptionsChange {
                effort,
                max_cost_micros,
            },
        })
    }

    pub fn apply(&self, draft: &mut Draft) {
        if let Some(model) = &self.model {
            draft.set_model(model.clone());
        }
        draft.change_options(&self.options);
    }
}

fn parse_effort(word: &str) -> Result<String, Error> {
    if word.len() > MAX_EFFORT_BYTES || !word.chars().all(|c| c.is_ascii_alphanumeric()) {
        return Err(Error::invalid(
            "an effort is the provider's own word, such as low, medium or high, or else default",
        ));
    }
    Ok(word.to_ascii_lowercase())
}

fn parse_dollars(sum: &str) -> Result<u64, Error> {
    match sum.trim_start_matches('$').parse::<f64>() {
        Ok(dollars) if COST_LIMITS.contains(&dollars) => {
            Ok((dollars * MICROS_PER_DOLLAR).round() as u64)
        }
        _ => Err(Error::invalid(
            "a cost limit is a number of US dollars above 0, such as 2.50, or else none",
        )),
    }
}

impl Ops {
    /// Changes a session's settings without sending it a message.
    pub async fn update_session(&self, request: UpdateSessionRequest) -> Result<Session, Error> {
        let change = SettingsChange::parse(request.model, &request.effort, &request.max_cost)?;
        let session = self.sessions.find(&request.session).await?;
        self.check_change(&session, &change)?;
        session
            .change_unconditionally("session.update", |draft| change.apply(draft))
            .await?;
        Ok(session.view())
    }

    /// Has the conversation summarised, now or at the running turn's next model call.
    pub async fn compact(&self, request: SessionRef) -> Result<Session, Error> {
        let session = self.sessions.find(&request.session).await?;
        session.check_readable()?;
        self.inference.compact(&session).await?;
        Ok(session.view())
    }

    /// Checks the settings that a session would have after a change, and gives its options then.
    pub(crate) fn check_change(
        &self,
        session: &gateway_session::Session,
        change: &SettingsChange,
    ) -> Result<SessionOptions, Error> {
        session.check_readable()?;
        let state = session.state();
        let options = state.options.changed(&change.options);
        if session.identity.parent.is_some() && options.max_cost_micros.is_some() {
            return Err(Error::invalid(
                "a child counts toward its parent's cost limit; set that one",
            ));
        }
        self.check_settings(change.model.as_ref().unwrap_or(&state.model), &options)?;
        Ok(options)
    }

    /// Checks that the model is approved, and has a price if there is a limit to keep.
    pub(crate) fn check_settings(
        &self,
        model: &str,
        options: &SessionOptions,
    ) -> Result<(), Error> {
        self.config.get().model(model).map_err(Error::invalid)?;
        if options.max_cost_micros.is_some() {
            self.inference.check_price(model).map_err(Error::invalid)?;
        }
        Ok(())
    }
}
