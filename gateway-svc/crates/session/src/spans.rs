//! A turn's place in a trace, and the spans of its tool calls, which loops time and the Gateway exports.

use std::time::{Duration, SystemTime};

use opentelemetry::{
    Context, KeyValue, SpanId, TraceFlags, TraceId, global,
    trace::{self, Span as _, SpanBuilder, SpanContext, TraceContextExt, TraceState},
};
use outrigger_protocol::worker::{Span, ToolOutcome};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::Session;

const MAX_NAME_CHARS: usize = 100;
const LONGEST: Duration = Duration::from_hours(30 * 24);

impl Session {
    /// The W3C trace context of the running turn. Empty when tracing is off.
    pub(super) fn traceparent(&self) -> String {
        let span = self.turn_span().context().span().span_context().clone();
        if span.is_valid() {
            format!("00-{}-{}-01", span.trace_id(), span.span_id())
        } else {
            String::new()
        }
    }
}

/// Exports a tool call under the context that it names. A box's clock is not trusted, so the span ends now.
pub fn export(span: &Span) {
    let Some(parent) = parent(&span.traceparent) else {
        return;
    };
    let end = SystemTime::now();
    let tool = gateway_text::one_line(&span.tool, MAX_NAME_CHARS);
    let mut exported = SpanBuilder::from_name(format!("execute_tool {tool}"))
        .with_start_time(end - Duration::from_micros(span.duration_us).min(LONGEST))
        .with_attributes([
            KeyValue::new("gen_ai.operation.name", "execute_tool"),
            KeyValue::new("gen_ai.tool.name", tool),
            KeyValue::new(
                "gen_ai.tool.call.id",
                gateway_text::one_line(&span.call_id, MAX_NAME_CHARS),
            ),
        ])
        .start_with_context(&global::tracer("outrigger-agent"), &parent);
    if span.outcome() != ToolOutcome::Ok {
        exported.set_attribute(KeyValue::new("error.type", span.outcome().as_str_name()));
        exported.set_status(trace::Status::error(""));
    }
    exported.end_with_timestamp(end);
}

fn parent(traceparent: &str) -> Option<Context> {
    let mut parts = traceparent.split('-').skip(1);
    let trace = TraceId::from_hex(parts.next()?).ok()?;
    let span = SpanId::from_hex(parts.next()?).ok()?;
    let context = SpanContext::new(trace, span, TraceFlags::SAMPLED, true, TraceState::NONE);
    Some(Context::new().with_remote_span_context(context))
}
