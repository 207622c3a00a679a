//! One admitted call, from its first attempt to its stored result.
//!
//! [`CallTask`] holds the order of the steps. The modules do them:
//!
//! - `admitted`: the call's hold on its session, through which it waits and commits.
//! - `sender`: sends a request, and sends it again while that may help.
//! - `retry`: decides whether to try again, and how long to wait first.
//! - `compact`: replaces a conversation that has grown too long with a summary.
//! - `span`: the trace of an attempt.

mod admitted;
mod compact;
mod retry;
mod sender;
mod span;

use std::sync::Arc;

use gateway_domain::{
    Refused,
    advice::Problem,
    entry::NoticeLevel,
    session::{CallPurpose, CallResult, Draft, RefusedImages, RetryMode},
};
use gateway_model_api::ErrorCause;
use gateway_support::task;
use outrigger_protocol::worker::InferResult;
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;

pub use self::{admitted::AdmittedCall, compact::compact_between_turns};
use self::{
    admitted::CallAbort,
    compact::{CompactionReason, compact},
    retry::FailedAttempt,
    sender::{ModelAnswer, RequestSender},
};
use crate::{
    call::{CallWriter, LatestCall, gateway_stopping},
    cost,
    models::ApprovedModel,
    request_cache::{EncodedBranch, RequestCache},
    setup::small_window_warning,
};

const PROMPT_SEEMS_CUT: &str = "The model server counted far fewer tokens than it was sent, so it \
    may be cutting the prompt. Give it a larger window (for Ollama, OLLAMA_CONTEXT_LENGTH), and \
    set `context_window` to match.";

/// The work of one model call.
pub struct CallTask {
    pub call: AdmittedCall,
    pub model: ApprovedModel,
    pub cache: Arc<RequestCache>,
    pub writer: CallWriter,
    /// The call's place under `limits.max_model_calls`.
    pub permit: OwnedSemaphorePermit,
    /// Held so that a repeat of the request can find this call for as long as it runs.
    pub _latest_call: Arc<tokio::sync::Mutex<LatestCall>>,
}

impl CallTask {
    /// Gives the call its result, whatever happens. Without one, its turn would wait for ever.
    pub async fn run(self) {
        let result = self.result().await;
        // The loop's next call follows the result at once, and must find this place free.
        drop(self.permit);
        self.writer.finish(result);
    }

    async fn result(&self) -> Result<InferResult, Status> {
        let call = &self.call;
        let replied = task::catch_panic("a model call", self.get_reply())
            .await
            .unwrap_or_else(|panic| Err(CallAbort::failed(panic.to_string(), RetryMode::AsNewRun)));
        let stored = match replied {
            Ok(result) => Some(result),
            Err(CallAbort::Failed { error, retry }) => call.fail(&error, retry).await.ok(),
            Err(CallAbort::Unwanted) => None,
        };

        // A child may never call again or report. If this fails, its next call makes up for it.
        cost::payer(&call.sessions, &call.session).await.ok();

        // If the loop cancelled the call, the cancel stored its result.
        match stored.or_else(|| call.stored_result()) {
            Some(result) => Ok(call.session.infer_result(result).await?),
            None if call.stopping.is_cancelled() => Err(gateway_stopping()),
            None => Err(gateway_session::Error::from(Refused::Fenced).into()),
        }
    }

    /// Asks the model, compacting first if need be, and stores its reply.
    async fn get_reply(&self) -> Result<CallResult, CallAbort> {
        if let Some(wait) = retry::wait_before_run(self.call.turn_retries()) {
            self.call.wait(wait, "the turn failed").await?;
        }

        let mut encoded = self.take_request().await?;
        if encoded.encoder.needs_compaction() || self.call.session.state().is_compaction_due() {
            encoded = self.compact(encoded, CompactionReason::Full).await?;
        }

        // The first attempt was recorded when the call was admitted.
        let sender = self.sender(CallPurpose::Reply);
        let mut sent = sender.send_recorded(&encoded.encoder.body()).await?;
        let mut may_learn = true;
        while let Some(failed) = sent.as_ref().err()
            && ((self.model.model.learn_from(&failed.error) && std::mem::take(&mut may_learn))
                || self.leave_out_refused_images(failed, &encoded).await?)
        {
            encoded = self.take_request().await?;
            sent = sender.send(&encoded.encoder.body()).await?;
        }
        if let Err(failed) = &sent
            && is_cured_by_compaction(failed.error.cause)
        {
            let reason = CompactionReason::Refused(&failed.error);
            encoded = self.compact(encoded, reason).await?;
            // Watchers have seen part of a reply, so another one needs a new run.
            if failed.had_output {
                return Err(CallAbort::failed(
                    Problem::of(&failed.error),
                    RetryMode::AsNewRun,
                ));
            }
            sent = sender.send(&encoded.encoder.body()).await?;
        }

        let mut warning = None;
        if let Ok(answer) = &sent
            && encoded.encoder.seems_cut(answer.reply.usage)
            && !encoded.has_warned_of_cut
        {
            encoded.has_warned_of_cut = true;
            warning = Some(PROMPT_SEEMS_CUT);
        }
        self.cache.put_back(encoded);

        let answer = sent.map_err(|failed| failed.error)?;
        self.query_window_if_due();
        self.store_reply(answer, warning).await
    }

    /// If the provider refused an image, has later requests go without the likeliest ones. Gives
    /// whether it did. Each time fewer images are sent, so this ends.
    async fn leave_out_refused_images(
        &self,
        failed: &FailedAttempt,
        encoded: &EncodedBranch,
    ) -> Result<bool, CallAbort> {
        let Some(entries) = encoded.encoder.suspect_images() else {
            return Ok(false);
        };
        if failed.error.cause != ErrorCause::ImageRefused || failed.had_output {
            return Ok(false);
        }
        let refused = RefusedImages {
            model: self.model.model.reference.clone(),
            entries,
        };
        let why = format!("the provider {}", failed.error.summary());
        let leave_out =
            |draft: &mut Draft| draft.refuse_images(&self.call.scope, refused.clone(), &why);
        self.call.commit("call.images", None, leave_out).await?;
        Ok(true)
    }

    /// Asks the server for the model's window, without holding up this call.
    fn query_window_if_due(&self) {
        if !self.model.is_window_query_due() {
            return;
        }
        let model = self.model.clone();
        let session = self.call.session.clone();
        let query = async move {
            if let Some(warning) = model.query_window().await.and_then(small_window_warning) {
                let warn = |draft: &mut Draft| draft.notice(NoticeLevel::Warning, warning);
                session
                    .change_unconditionally("call.window", warn)
                    .await
                    .ok();
            }
        };
        self.call
            .tasks
            .spawn(self.call.stopping.clone().run_until_cancelled_owned(query));
    }

    async fn take_request(&self) -> Result<EncodedBranch, CallAbort> {
        let session = &self.call.session;
        Ok(self.cache.take(session, &self.model.model).await?)
    }

    /// Stores a summary, and returns the request that starts from it.
    async fn compact(
        &self,
        too_long: EncodedBranch,
        reason: CompactionReason<'_>,
    ) -> Result<EncodedBranch, CallAbort> {
        let text_bytes = too_long.encoder.text_bytes();
        // The request may be very large, and is of no more use.
        drop(too_long);

        compact(&self.sender(CallPurpose::Compaction), reason, text_bytes).await?;
        self.take_request().await
    }

    async fn store_reply(
        &self,
        answer: ModelAnswer,
        warning: Option<&str>,
    ) -> Result<CallResult, CallAbort> {
        let prefix = self.call.session.prefix().await?;
        let reply = Arc::new(answer.reply);
        let flaw = answer.progress.flaw(&reply, &prefix.tools);
        self.call.release_connection(answer.progress);

        let scope = &self.call.scope;
        let finish = |draft: &mut Draft| {
            if let Some(warning) = warning {
                draft.notice(NoticeLevel::Warning, warning);
            }
            match &flaw {
                Some(flaw) => draft.finish_flawed_call(scope, reply.clone(), flaw),
                None => draft.finish_call(scope, reply.clone(), &prefix),
            }
        };
        let audit = Some(answer.audit);
        self.call.commit("call.finish", audit, finish).await
    }

    fn sender(&self, purpose: CallPurpose) -> RequestSender<'_> {
        RequestSender {
            call: &self.call,
            model: &self.model,
            writer: &self.writer,
            purpose,
        }
    }
}

fn is_cured_by_compaction(cause: ErrorCause) -> bool {
    matches!(
        cause,
        ErrorCause::Overflow | ErrorCause::HistoryRefused | ErrorCause::ImageRefused
    )
}
