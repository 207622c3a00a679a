//! Asks the model for a summary of the conversation, and stores it as the entry that later requests
//! start from.

use gateway_domain::{
    advice::Problem,
    entry::{NoticeLevel, ReplyStop},
    session::{CallPurpose, Draft},
};
use gateway_model_api::{BYTES_PER_TOKEN, Error, ErrorCause, MAX_REQUEST_BYTES, Model};

use super::{
    admitted::{AdmittedCall, CallAbort},
    sender::{ModelAnswer, RequestSender},
};
use crate::{
    call::ModelCall,
    compaction::{Conversation, SummaryLimits},
    cost,
    models::ApprovedModel,
};

/// After an overflow, the first request for a summary is allowed at least this many bytes.
const MIN_FIRST_BUDGET: usize = 32 << 10;
/// Each further overflow halves the budget. One at this size or less fails the call.
const MIN_LAST_BUDGET: usize = 2 << 10;

#[derive(Clone, Copy)]
pub enum CompactionReason<'a> {
    /// The request has grown near to the model's limits, or the user has asked.
    Full,
    /// The provider refused the request, as too long or for something in its history.
    Refused(&'a Error),
}

/// Summarises the branch that ends at the session's leaf. `text_bytes` is the size of its text.
pub async fn compact(
    sender: &RequestSender<'_>,
    reason: CompactionReason<'_>,
    text_bytes: usize,
) -> Result<(), CallAbort> {
    let call = sender.call;
    let branch = call.session.branch(call.session.state().leaf, None).await?;
    let conversation = Conversation::new(branch.entries);

    let mut limits = first_limits(&sender.model.model, reason, text_bytes);
    let answer = ask_for_summary(sender, &conversation, &mut limits).await?;
    call.release_connection(answer.progress);

    let written = if answer.reply.stop == ReplyStop::Refusal {
        ""
    } else {
        &answer.reply.text
    };
    let summary = conversation.summary(written, limits.budget);

    let store_summary = |draft: &mut Draft| {
        draft.compact(&call.scope, summary.clone())?;
        if let CompactionReason::Refused(error) = reason {
            let notice = format!("The conversation was summarised, because {error}.");
            draft.notice(NoticeLevel::Warning, notice);
        }
        Ok(())
    };
    call.commit("call.compact", Some(answer.audit), store_summary)
        .await
}

fn first_limits(model: &Model, reason: CompactionReason, text_bytes: usize) -> SummaryLimits {
    // Three quarters of what the model can take, since the size of a token is only a guess.
    let threshold_bytes = model.compaction_threshold().saturating_mul(BYTES_PER_TOKEN);
    let budget = usize::try_from(threshold_bytes / 4 * 3).unwrap_or(usize::MAX);
    let mut limits = SummaryLimits {
        budget: budget.min(MAX_REQUEST_BYTES / 4),
        attach_images: true,
    };

    if let CompactionReason::Refused(error) = reason {
        if error.cause == ErrorCause::Overflow {
            // The configured window is wrong, so the size that was refused is the only guide.
            let half_of_refused = (text_bytes / 2).max(MIN_FIRST_BUDGET);
            limits.budget = limits.budget.min(half_of_refused);
        } else {
            limits.attach_images = false;
        }
    }
    limits
}

/// Asks with less and less until the provider takes the request. `limits` ends as what it took.
async fn ask_for_summary(
    sender: &RequestSender<'_>,
    conversation: &Conversation,
    limits: &mut SummaryLimits,
) -> Result<ModelAnswer, CallAbort> {
    let mut may_learn = true;
    loop {
        let request = conversation.summary_request(&sender.model.model, *limits);
        let error = match sender.send(&request).await? {
            Ok(answer) => return Ok(answer),
            Err(failed) => failed.error,
        };

        if sender.model.model.learn_from(&error) && std::mem::take(&mut may_learn) {
            continue;
        }
        match error.cause {
            ErrorCause::Overflow if limits.budget > MIN_LAST_BUDGET => limits.budget /= 2,
            ErrorCause::HistoryRefused | ErrorCause::ImageRefused if limits.attach_images => {}
            _ => return Err(error.into()),
        }
        limits.attach_images = false;
    }
}

/// Makes the summary that the user has asked for while no turn runs. If a turn starts meanwhile, it
/// gives up, and that turn's first model call makes the summary.
pub async fn compact_between_turns(
    call: &AdmittedCall,
    model: &ApprovedModel,
) -> Result<(), Problem> {
    let (_unwatched, writer) = ModelCall::new();
    let sender = RequestSender {
        call,
        model,
        writer: &writer,
        purpose: CallPurpose::Compaction,
    };
    let compacted = compact(&sender, CompactionReason::Full, 0).await;
    // A child that has reported makes no later call that would tell its parent the cost.
    cost::payer(&call.sessions, &call.session).await.ok();
    match compacted {
        Ok(()) | Err(CallAbort::Unwanted) => Ok(()),
        Err(CallAbort::Failed { error, .. }) => {
            let abandon = |draft: &mut Draft| draft.abandon_compaction(&call.scope);
            call.commit("call.fail", None, abandon).await.ok();
            Err(error)
        }
    }
}
