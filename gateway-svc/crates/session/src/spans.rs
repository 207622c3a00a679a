//! A turn's place in a trace, and the spans of its tool calls, which loops time and the Gateway exports.

use std::time::{Duration, SystemTime};

use gateway_domain::session::SessionState;
use opentelemetry::{
    Context, KeyValue, SpanId, TraceFlags, TraceId, global,
    trace::{self, Span as _, SpanBuilder, SpanContext, TraceContextExt, TraceState},
};
use outrigger_protocol::worker::{self, ToolOutcome};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::{Session, session::TurnSpan};

// Names and durations come from a box, so they are cut to a size of our choosing.
const MAX_NAME_CHARS: usize = 100;
const MAX_DURATION: Duration = Duration::from_hours(30 * 24);

impl Session {
    /// The span of the running turn, which the spans of its calls hang from.
    pub fn turn_span(&self) -> Span {
        match &*self.turn_span.lock() {
            Some(turn) => turn.span.clone(),
            None => Span::none(),
        }
    }

    /// Ends the span of a run that is over, and starts one for a run that is new.
    pub(crate) fn update_turn_span(&self, state: &SessionState) {
        let run = state.turn.as_ref().map(|turn| turn.run);
        let mut current = self.turn_span.lock();
        if current.as_ref().map(|turn| turn.run) == run {
            return;
        }

        let session = &self.identity.name;
        *current = run.map(|run| TurnSpan {
            run,
            span: tracing::info_span!(parent: None, "turn", session, %run),
        });
    }

    /// The W3C trace context of the running turn. Empty when tracing is off.
    pub(crate) fn traceparent(&self) -> String {
        let span = self.turn_span().context().span().span_context().clone();
        if span.is_valid() {
            format!("00-{}-{}-01", span.trace_id(), span.span_id())
        } else {
            String::new()
        }
    }
}

/// Exports a tool call under the trace context that it names. A box's clock is not trusted, so the
/// span is taken to end now.
pub fn export(call: &worker::Span) {
    let Some(parent) = parse_traceparent(&call.traceparent) else {
        return;
    };
    let tool = gateway_text::one_line(&call.tool, MAX_NAME_CHARS);
    let call_id = gateway_text::one_line(&call.call_id, MAX_NAME_CHARS);
    let duration = Duration::from_micros(call.duration_us).min(MAX_DURATION);
    let end = SystemTime::now();

    let mut span = SpanBuilder::from_name(format!("execute_tool {tool}"))
        .with_start_time(end - duration)
        .with_attributes([
            KeyValue::new("gen_ai.operation.name", "execute_tool"),
            KeyValue::new("gen_ai.tool.name", tool),
            KeyValue::new("gen_ai.tool.call.id", call_id),
        ])
        .start_with_context(&global::tracer("outrigger-agent"), &parent);
    if call.outcome() != ToolOutcome::Ok {
        span.set_attribute(KeyValue::new("error.type", call.outcome().as_str_name()));
        span.set_status(trace::Status::error(""));
    }
    span.end_with_timestamp(end);
}

/// Reads `VERSION-TRACE-SPAN-FLAGS`.
fn parse_traceparent(traceparent: &str) -> Option<Context> {
    let mut fields = traceparent.split('-').skip(1);
    let trace = TraceId::from_hex(fields.next()?).ok()?;
    let span = SpanId::from_hex(fields.next()?).ok()?;

    let is_remote = true;
    let context = SpanContext::new(
        trace,
        span,
        TraceFlags::SAMPLED,
        is_remote,
        TraceState::NONE,
    );
    Some(Context::new().with_remote_span_context(context))
}
