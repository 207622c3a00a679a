//! Approvals: asked while following a turn, or answered by `approve` and `deny`.

use outrigger_protocol::control::{Approval, DecideRequest, SessionRef};

use crate::cli::{
    Context,
    args::Answer,
    error::{Error, Result},
    format, input,
    link::rpc,
    screen::{self, Style},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Approve,
    Deny,
}

pub async fn answer(context: &Context, Answer { session, id }: Answer, verdict: Verdict) -> Result {
    let view = rpc!(
        context.link,
        sessions.get_session(SessionRef::from(session))
    )
    .await?;
    // Always by id, so that a repeat cannot answer the session's next request.
    let Some(id) = id.or(view.approval.map(|approval| approval.id)) else {
        return Err(Error::Failed(format!(
            "session {} is not waiting for an approval",
            view.name
        )));
    };
    let done = if verdict == Verdict::Approve {
        "Approved"
    } else {
        "Denied"
    };
    context.report(&decide(context, &view.id, id, verdict).await?, |approval| {
        format!("{done} {}", describe(approval))
    });
    Ok(())
}

/// Asks at the terminal, or says how to answer from elsewhere. Drop it when the request is no longer pending.
pub async fn ask(context: &Context, session: String, approval: Approval) {
    screen::note(
        Style::Yellow,
        &format!("Approval needed for {}", describe(&approval)),
    );
    let Some(allowed) = input::confirm("Allow it?").await else {
        let [approve, deny] =
            ["approve", "deny"].map(|verb| context.suggest(&format!("{verb} {session}")));
        let advice = format!(
            "There is no terminal to ask on. The turn waits for one of:\n  {approve}\n  {deny}"
        );
        return screen::note(Style::Plain, &advice);
    };
    let verdict = if allowed {
        Verdict::Approve
    } else {
        Verdict::Deny
    };
    if let Err(error) = decide(context, &session, approval.id, verdict).await {
        screen::warn(&gateway_text::chain(&error));
    }
}

/// The whole request, with every line marked as its own so that none can pass for ours.
pub fn describe(approval: &Approval) -> String {
    format!(
        "{}:\n{}",
        approval.tool,
        format::indent("  | ", &approval.summary)
    )
}

async fn decide(
    context: &Context,
    session: &str,
    approval_id: String,
    verdict: Verdict,
) -> Result<Approval> {
    let request = DecideRequest {
        session: session.into(),
        approval_id,
        approve: verdict == Verdict::Approve,
    };
    rpc!(context.link, sessions.decide(request)).await
}
