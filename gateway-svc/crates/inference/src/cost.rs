//! A session's cost limit. A child has none of its own, and counts toward its parent's.

use std::sync::Arc;

use gateway_domain::advice::{Problem, Remedy};
use gateway_model_api::Model;
use gateway_session::{Error, Session, Sessions};

/// The session whose limit this one is under, with this one's cost brought up to date in it.
pub async fn payer(sessions: &Sessions, session: &Arc<Session>) -> Result<Arc<Session>, Error> {
    let Some(id) = session.identity.parent else {
        return Ok(session.clone());
    };
    let parent = match sessions.get(id).await {
        Ok(parent) if parent.state().damaged.is_none() => parent,
        Ok(_) | Err(Error::NotFound(_)) => return Ok(session.clone()),
        Err(error) => return Err(error),
    };
    let cost_micros = session.state().usage.cost_micros;
    parent
        .change_unconditionally("child.cost", |draft| {
            draft.record_child_cost(session.id(), cost_micros)
        })
        .await?;
    Ok(parent)
}

/// Fails if `payer`'s limit forbids another request to this model.
pub fn check_limit(payer: &Session, model: &Model) -> Result<(), Problem> {
    let state = payer.state();
    let Some(limit) = state.options.max_cost_micros else {
        return Ok(());
    };
    let name = &payer.identity.name;
    check_price(model).map_err(|cause| Problem::new(cause, Remedy::RaiseMaxCost.on(name)))?;
    state.check_cost(name, limit)
}

/// Fails if no limit could stop this model, because its calls would count as free.
pub fn check_price(model: &Model) -> Result<(), String> {
    if model.has_price() {
        return Ok(());
    }
    let (provider, _) = model.reference.split_once('/').unwrap_or_default();
    Err(format!(
        "a cost limit cannot be kept, because the price of {} is unknown; set `prices` in [models.{provider}]",
        model.reference
    ))
}
