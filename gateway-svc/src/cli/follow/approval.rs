//! Asking the user for an approval, and passing on the answer.

use outrigger_protocol::control::{Approval, DecideRequest};

use crate::cli::{
    connection::rpc,
    context::CommandContext,
    error::Result,
    terminal::{TextStyle, input, screen},
    wording::session::approval_request,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ApprovalAnswer {
    Approve,
    Deny,
}

/// Asks at the terminal, or says how to answer from elsewhere.
///
/// The caller drops the future when the request is no longer pending.
pub async fn ask(context: &CommandContext, session_name: String, approval: Approval) {
    let request = approval_request(&approval);
    screen::note(TextStyle::Yellow, &format!("Approval needed for {request}"));

    let answer = match input::confirm("Allow it?").await {
        Some(true) => ApprovalAnswer::Approve,
        Some(false) => ApprovalAnswer::Deny,
        None => return explain_how_to_answer(context, &session_name),
    };
    if let Err(error) = send_answer(context, &session_name, approval.id, answer).await {
        screen::warn(&gateway_text::chain(&error));
    }
}

fn explain_how_to_answer(context: &CommandContext, session_name: &str) {
    let approve = context.suggest.command(&format!("approve {session_name}"));
    let deny = context.suggest.command(&format!("deny {session_name}"));
    let advice = format!(
        "There is no terminal to ask on. The turn waits for one of:\n  {approve}\n  {deny}"
    );
    screen::note(TextStyle::Plain, &advice);
}

pub async fn send_answer(
    context: &CommandContext,
    session: &str,
    approval_id: String,
    answer: ApprovalAnswer,
) -> Result<Approval> {
    let request = DecideRequest {
        session: session.into(),
        approval_id,
        approve: answer == ApprovalAnswer::Approve,
    };
    rpc!(context.gateway, sessions.decide(request)).await
}
