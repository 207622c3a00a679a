//! Takes a worker's spans, at a bounded rate and only under a parent that the Gateway gave it.

use outrigger_protocol::worker::Spans;
use tonic::Status;

use crate::bucket::TokenBucket;

/// The most spans in one report, as the proto says.
const MAX_SPANS: usize = 64;
/// This is above what one loop's tools can make. More would crowd other sessions out of the
/// exporter.
const SPANS_PER_SECOND: u64 = 1000;

/// Exports the spans that one attached worker reports.
pub struct WorkerSpans {
    /// The `traceparent` that the worker was given for its current turn.
    current_parent: String,
    /// The `traceparent` of the turn before, whose last spans may still be on their way.
    previous_parent: String,
    rate: TokenBucket,
}

impl Default for WorkerSpans {
    fn default() -> Self {
        Self {
            current_parent: String::new(),
            previous_parent: String::new(),
            rate: TokenBucket::per_second(SPANS_PER_SECOND),
        }
    }
}

impl WorkerSpans {
    /// Notes the parent that the worker is being given for a new turn.
    pub fn start_turn(&mut self, traceparent: &str) {
        self.previous_parent = std::mem::replace(&mut self.current_parent, traceparent.into());
    }

    /// Exports a report's spans. It silently drops those with an unknown parent or over the rate.
    pub fn export(&self, report: Spans) -> Result<(), Status> {
        if report.spans.len() > MAX_SPANS {
            return Err(Status::invalid_argument(format!(
                "a report holds at most {MAX_SPANS} spans"
            )));
        }

        for span in &report.spans {
            let parent = &span.traceparent;
            let is_expected = *parent == self.current_parent || *parent == self.previous_parent;
            if is_expected && self.rate.try_take().is_ok() {
                gateway_session::spans::export(span);
            }
        }
        Ok(())
    }
}
