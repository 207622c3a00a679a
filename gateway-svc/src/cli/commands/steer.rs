//! `cancel`, `compact`, `approve`, `deny` and `move`: the commands that act on a session while it works.

use gateway_config::LOCAL;
use gateway_ops::parse;
use outrigger_protocol::control::{MoveRequest, SessionRef};

use super::force;
use crate::cli::{
    args::{AnswerArgs, ForceArgs},
    connection::rpc,
    context::CommandContext,
    error::{Error, Result},
    follow::{
        self,
        approval::{self, ApprovalAnswer},
    },
    terminal::{TextStyle, explain_if_slow, screen},
    wording::session::{approval_request, location},
};

pub async fn cancel(context: &CommandContext, session: SessionRef) -> Result {
    let before = context.get_session(session.clone()).await?;
    let after = rpc!(context.gateway, sessions.cancel(session)).await?;

    let was_busy = parse::is_working(&before) || before.children_running > 0;
    let outcome = if !was_busy {
        "was not doing anything"
    } else if after.messages_lost == after.messages_sent {
        "is stopped. Its changes since the last checkpoint went with its box"
    } else if after.messages_saved < after.messages_answered {
        "is stopped. Its work so far goes into the next checkpoint"
    } else {
        "is stopped, and keeps its work so far"
    };
    context.print_result(&after, &format!("Session {} {outcome}.", after.name));
    Ok(())
}

pub async fn compact(context: &CommandContext, session: SessionRef) -> Result {
    let compacting = rpc!(context.gateway, sessions.compact(session));
    let session = explain_if_slow("Asking the model for a summary.", compacting).await?;
    let when = if session.compaction_pending {
        "will be summarised at its next step"
    } else {
        "is summarised"
    };
    context.print_result(
        &session,
        &format!("The conversation of {} {when}.", session.name),
    );
    Ok(())
}

pub async fn answer(
    context: &CommandContext,
    options: AnswerArgs,
    answer: ApprovalAnswer,
) -> Result {
    let session = context.get_session(options.session.into()).await?;
    // The request always names the approval, so that a resend cannot answer the session's next one.
    let pending_id = session.approval.map(|approval| approval.id);
    let Some(id) = options.id.or(pending_id) else {
        return Err(Error::Failed(format!(
            "session {} is not waiting for an approval",
            session.name
        )));
    };

    let approval = approval::send_answer(context, &session.id, id, answer).await?;
    let verb = match answer {
        ApprovalAnswer::Approve => "Approved",
        ApprovalAnswer::Deny => "Denied",
    };
    context.print_result(
        &approval,
        &format!("{verb} {}", approval_request(&approval)),
    );
    Ok(())
}

pub async fn move_to(
    context: &CommandContext,
    session: SessionRef,
    destination: String,
    options: ForceArgs,
) -> Result {
    let before = context.get_session(session).await?;
    force::confirm_loss(std::slice::from_ref(&before), options).await?;

    let request = MoveRequest {
        session: before.id.clone(),
        to: destination,
        force: options.force,
    };
    let after = tokio::select! {
        moved = rpc!(context.gateway, sessions.r#move(request)) => moved?,
        Err(error) = follow::show_progress(context, before.id.clone()) => return Err(error),
    };

    let location = location(&after);
    context.print_result(
        &after,
        &format!("Session {} is now on {location}.", after.name),
    );
    if context.gateway.is_embedding() && location != LOCAL {
        screen::note(
            TextStyle::Dim,
            "With no `serve` running, its box goes now, and its next message gets a new one.",
        );
    }
    let lost = &parse::placement(&after).lost;
    if !lost.is_empty() {
        screen::warn(lost);
    }
    Ok(())
}
