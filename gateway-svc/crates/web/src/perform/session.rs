//! The actions on one session.

use gateway_ops::{Error, Ops};
use outrigger_protocol::control::{
    DecideRequest, DeleteSessionRequest, KeepAliveRequest, MoveRequest, ResolveRequest,
    RestoreCheckpointRequest, SendRequest, Session, SessionRef, UpdateSessionRequest,
};

use super::{input, review};
use crate::{
    action::{MessageForm, SessionAction, SettingsForm},
    advice::advised,
    patch::DomPatch,
    render::{dialogs, publish_dialog, settings},
};

const MILLIS_PER_HOUR: u64 = 3_600_000;

/// `session` is a name or an id.
pub async fn perform(
    ops: &Ops,
    session: String,
    action: SessionAction,
) -> Result<Option<DomPatch>, Error> {
    let reference = SessionRef {
        session: session.clone(),
    };
    let view = ops.get_session(reference.clone()).await?;
    let patch = match action {
        SessionAction::Send(message) => {
            send(ops, session, message).await?;
            None
        }
        SessionAction::Cancel => {
            ops.cancel(reference).await?;
            None
        }
        SessionAction::Decide {
            approval_id,
            approve,
        } => {
            let request = DecideRequest {
                session,
                approval_id,
                approve,
            };
            ops.decide(request).await?;
            None
        }
        SessionAction::AskForcedMove { to } => Some(dialogs::forced_move(&view, to)),
        SessionAction::Move { to, force } => {
            ops.move_session(MoveRequest { session, to, force }).await?;
            None
        }
        SessionAction::KeepAlive { hours } => {
            keep_alive(ops, session, hours).await?;
            None
        }
        SessionAction::AskSettings => Some(settings::dialog(&view)),
        SessionAction::Settings(form) => Some(update(ops, session, form).await?),
        SessionAction::Compact => Some(compact(ops, reference).await?),
        SessionAction::AskDelete => Some(dialogs::delete(&view)),
        SessionAction::Delete { discard, force } => {
            let request = DeleteSessionRequest {
                session,
                discard,
                force,
            };
            Some(delete(ops, &view, request).await?)
        }
        SessionAction::Checkpoint => {
            let id = ops.create_checkpoint(reference).await?.id;
            let text = format!("Checkpoint {id} holds the workspace as it is now.");
            Some(DomPatch::toast(text))
        }
        SessionAction::AskRestore { checkpoint } => Some(dialogs::restore(&view, checkpoint)),
        SessionAction::Restore { checkpoint } => Some(restore(ops, session, checkpoint).await?),
        SessionAction::Resolve { take } => {
            let resolved = ops.resolve(ResolveRequest { session, take }).await?;
            Some(dialogs::resolved(&advised(
                &resolved.kept,
                resolved.advice.as_ref(),
            )))
        }
        SessionAction::Apply(form) => Some(review::apply(ops, &view, &form).await?),
        SessionAction::AskPublish => Some(publish_dialog::waiting(&view)),
        SessionAction::Publish(form) => review::publish(ops, &view, &form).await?,
        SessionAction::StopPublish => {
            ops.stop_publish(reference).await?;
            None
        }
    };
    Ok(patch)
}

async fn send(ops: &Ops, session: String, message: MessageForm) -> Result<(), Error> {
    let request = SendRequest {
        session,
        text: message.text,
        idempotency_key: message.key,
        model: message.model,
        images: input::images(message.images)?,
        ..SendRequest::default()
    };
    ops.send(request).await?;
    Ok(())
}

async fn update(ops: &Ops, session: String, form: SettingsForm) -> Result<DomPatch, Error> {
    let or_else = |typed: String, unset: &str| {
        if typed.trim().is_empty() {
            unset.into()
        } else {
            typed
        }
    };
    let request = UpdateSessionRequest {
        session,
        model: String::new(),
        effort: or_else(form.effort, "default"),
        max_cost: or_else(form.max_cost, "none"),
    };
    ops.update_session(request).await?;
    Ok(DomPatch::toast(
        "The settings hold from the next model call on.",
    ))
}

async fn compact(ops: &Ops, session: SessionRef) -> Result<DomPatch, Error> {
    let text = if ops.compact(session).await?.compaction_pending {
        "The conversation is summarised at the agent's next step."
    } else {
        "The conversation is summarised."
    };
    Ok(DomPatch::toast(text))
}

async fn keep_alive(ops: &Ops, session: String, hours: u32) -> Result<(), Error> {
    let request = KeepAliveRequest {
        session,
        duration_ms: u64::from(hours) * MILLIS_PER_HOUR,
    };
    ops.keep_alive(request).await?;
    Ok(())
}

/// A delete that is refused or fails leads to a dialog that offers a stronger one.
async fn delete(
    ops: &Ops,
    session: &Session,
    request: DeleteSessionRequest,
) -> Result<DomPatch, Error> {
    let is_forced = request.force;
    match ops.delete_session(request).await {
        Ok(response) if response.deleted => {
            Ok(DomPatch::toast(format!("Deleted {}.", session.name)))
        }
        Ok(response) => Ok(dialogs::discard(session, &response.unkept_work)),
        Err(error) if is_forced => Err(error),
        Err(error) => Ok(dialogs::forced_delete(session, &error)),
    }
}

async fn restore(ops: &Ops, session: String, checkpoint: u64) -> Result<DomPatch, Error> {
    let request = RestoreCheckpointRequest {
        session,
        checkpoint,
    };
    ops.restore_checkpoint(request).await?;
    let text = format!("The workspace is back at checkpoint {checkpoint}.");
    Ok(DomPatch::toast(text))
}
