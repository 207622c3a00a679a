//! Sends a request to a provider, and sends it again while that may help. Every attempt is recorded
//! before it is sent, and audited afterwards.

use std::time::Instant;

use gateway_domain::{
    advice::Problem,
    audit::{Audit, AuditKind},
    entry::{Assistant, Usage},
    session::{CallPurpose, RetryMode},
};
use gateway_events::Phase;
use gateway_model_api::{AttemptProgress, Error, RequestBody};
use gateway_support::metrics::METRICS;
use outrigger_protocol::control::Reply;
use tracing::Instrument;

use super::{
    admitted::{AdmittedCall, CallAbort},
    retry::{FailedAttempt, RetryDecision, RetryPolicy, format_wait},
    span::AttemptSpan,
};
use crate::{call::CallWriter, models::ApprovedModel};

/// Sends one call's requests for one purpose.
pub struct RequestSender<'a> {
    pub call: &'a AdmittedCall,
    pub model: &'a ApprovedModel,
    pub writer: &'a CallWriter,
    pub purpose: CallPurpose,
}

/// A whole reply that is not stored yet.
pub struct ModelAnswer {
    pub reply: Assistant,
    /// To be committed together with whatever the reply becomes.
    pub audit: Audit,
    pub progress: AttemptProgress,
}

/// What the provider made of a request. A failure is audited already.
pub type RequestOutcome = Result<ModelAnswer, FailedAttempt>;

impl RequestSender<'_> {
    /// Sends a request until it gets a reply, or a failure that is not worth another attempt.
    pub async fn send(&self, body: &RequestBody) -> Result<RequestOutcome, CallAbort> {
        self.call.record_attempt(self.purpose).await?;
        self.send_recorded(body).await
    }

    /// Like [`Self::send`], when the first attempt has been recorded already.
    pub async fn send_recorded(&self, body: &RequestBody) -> Result<RequestOutcome, CallAbort> {
        let mut policy = RetryPolicy::new(
            self.model.endpoint().retries,
            self.call.turn_retries(),
            self.call.config.agent.turn_retries,
        );
        loop {
            let failed = match self.attempt(body).await? {
                Ok(answer) => return Ok(Ok(answer)),
                Err(failed) => failed,
            };

            let why = format!("the provider {}", failed.error.summary());
            match policy.decide(&failed) {
                RetryDecision::Resend { wait } => {
                    self.call.wait(wait, &why).await?;
                    self.call.record_attempt(self.purpose).await?;
                }
                RetryDecision::GiveUp { wait } => {
                    if let Some(wait) = wait {
                        self.call.wait(wait, &why).await?;
                    }
                    return Ok(Err(failed));
                }
                RetryDecision::WaitTooLong { asked } => {
                    let asked = format_wait(asked);
                    let error = Problem::of(&failed.error);
                    let error =
                        error.with_cause(format!("{error} (it asks for a wait of {asked})"));
                    return Err(CallAbort::failed(error, RetryMode::Never));
                }
            }
        }
    }

    /// Sends a request once.
    async fn attempt(&self, body: &RequestBody) -> Result<RequestOutcome, CallAbort> {
        self.call.check_cost(&self.model.model).await?;
        let session = &self.call.session;
        let _phase = match self.purpose {
            CallPurpose::Reply => None,
            CallPurpose::Compaction => Some(session.feed.begin_phase(Phase::Compacting, "")),
        };

        let span = AttemptSpan::open(session, self.model, self.purpose);
        let mut progress = AttemptProgress::default();
        let streaming = self.stream(body, &mut progress).instrument(span.get());
        let sent_at = Instant::now();
        let streamed = self.call.while_wanted(streaming).await;
        METRICS.model_call.observe_since(sent_at);

        match streamed {
            Ok(Ok(reply)) => {
                let mut audit = self.audit_row(body, &progress, Audit::OK.into());
                if audit.usage == Usage::default() {
                    audit.usage.cost_micros =
                        self.model.model.guess_cost_micros(body.size(), &reply);
                }
                span.close_with_reply(audit.usage, reply.stop);
                Ok(Ok(ModelAnswer {
                    reply,
                    audit,
                    progress,
                }))
            }
            Ok(Err(error)) => {
                let audit = self.audit_row(body, &progress, error.summary());
                span.close_with_error(audit.usage, error.cause);
                tracing::warn!(session = session.identity.name, "{error}");

                let had_output = progress.had_output();
                self.hang_up_and_audit(progress, audit).await?;
                Ok(Err(FailedAttempt { error, had_output }))
            }
            Err(abort) => {
                let audit = self.audit_row(body, &progress, "cancelled".into());
                span.close_cancelled(audit.usage);

                // The next start of the Gateway audits a call that it finds open.
                if !self.call.stopping.is_cancelled() {
                    self.hang_up_and_audit(progress, audit).await?;
                }
                Err(abort)
            }
        }
    }

    async fn stream(
        &self,
        body: &RequestBody,
        progress: &mut AttemptProgress,
    ) -> Result<Assistant, Error> {
        // Only the agent's own reply is shown as it is written, and no summary or helper's reply.
        let is_shown =
            self.purpose == CallPurpose::Reply && !self.call.session.state().has_helper();
        let mut on_delta = |text: &str, thinking: &str| {
            if is_shown {
                self.show_delta(text, thinking);
            }
        };
        self.model
            .endpoint()
            .call(&self.model.model, body, progress, &mut on_delta)
            .await
    }

    /// Passes new text on to watchers and to the loop.
    fn show_delta(&self, text: &str, thinking: &str) {
        let delta = Reply {
            text: text.into(),
            thinking: thinking.into(),
        };
        self.call.session.feed.delta(&self.call.scope, delta);
        self.writer.write(text);
    }

    fn audit_row(&self, body: &RequestBody, progress: &AttemptProgress, outcome: String) -> Audit {
        let model = &self.model.model;
        let target = match self.purpose {
            CallPurpose::Reply => model.reference.clone(),
            CallPurpose::Compaction => format!("{} ({})", model.reference, self.purpose.word()),
        };
        Audit {
            bytes_out: body.size() as u64,
            bytes_in: progress.bytes_in(),
            usage: progress.usage(model),
            ..Audit::new(AuditKind::Model, target, outcome)
        }
    }

    /// Hangs up first, so that the provider does not go on writing while the row is committed.
    async fn hang_up_and_audit(
        &self,
        progress: AttemptProgress,
        audit: Audit,
    ) -> Result<(), CallAbort> {
        drop(progress);
        self.call
            .commit("call.audit", Some(audit), |_| Ok(()))
            .await
    }
}
