//! The trace of one attempt, by OpenTelemetry's conventions for generative AI.

use gateway_domain::{
    entry::{Api, ReplyStop, Usage},
    session::CallPurpose,
};
use gateway_model_api::ErrorCause;
use gateway_session::Session;
use tracing::{Span, field::Empty};

use crate::models::ApprovedModel;

/// A span under the turn's. It holds no text of the prompt, the reply or an error.
pub struct AttemptSpan(Span);

impl AttemptSpan {
    pub fn open(session: &Session, approved: &ApprovedModel, purpose: CallPurpose) -> Self {
        let model = &approved.model;
        let provider = match model.api {
            Api::Anthropic => "anthropic",
            Api::OpenAiResponses | Api::OpenAiChat => "openai",
        };
        Self(tracing::info_span!(
            parent: &session.turn_span(),
            "chat",
            otel.name = format!("chat {}", model.id),
            otel.kind = "client",
            otel.status_code = Empty,
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = provider,
            gen_ai.request.model = model.id,
            gen_ai.conversation.id = %session.id(),
            gen_ai.response.finish_reasons = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.cache_creation.input_tokens = Empty,
            server.address = approved.endpoint().host(),
            "error.type" = Empty,
            purpose = purpose.word(),
        ))
    }

    /// A handle with which to run the attempt inside the span.
    pub fn get(&self) -> Span {
        self.0.clone()
    }

    pub fn close_with_reply(self, usage: Usage, stop: ReplyStop) {
        self.record_usage(usage);
        self.0.record("gen_ai.response.finish_reasons", stop.word());
    }

    pub fn close_with_error(self, usage: Usage, cause: ErrorCause) {
        self.record_usage(usage);
        self.0.record("error.type", cause.word());
        self.0.record("otel.status_code", "ERROR");
    }

    pub fn close_cancelled(self, usage: Usage) {
        self.record_usage(usage);
        self.0.record("error.type", "cancelled");
    }

    fn record_usage(&self, usage: Usage) {
        let cache_read = usage.cache_read_tokens;
        let cache_write = usage.cache_write_tokens;
        self.record_count("gen_ai.usage.input_tokens", usage.input_tokens);
        self.record_count("gen_ai.usage.output_tokens", usage.output_tokens);
        self.record_count("gen_ai.usage.cache_read.input_tokens", cache_read);
        self.record_count("gen_ai.usage.cache_creation.input_tokens", cache_write);
    }

    /// OpenTelemetry's integers are signed.
    fn record_count(&self, field: &str, count: u64) {
        let count = i64::try_from(count).unwrap_or(i64::MAX);
        self.0.record(field, count);
    }
}
