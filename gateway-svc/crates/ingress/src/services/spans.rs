//! Takes a worker's spans, at a bounded rate and only under a parent that the Gateway gave it.

use outrigger_protocol::worker::Spans;
use tonic::Status;

use crate::bucket::TokenBucket;

/// As the proto says.
const MAX_SPANS: usize = 64;
/// Spans a second, above what one loop's tools can make. More would crowd other sessions out of the exporter.
const RATE: u64 = 1000;

pub struct WorkerSpans {
    /// The contexts of this turn and the one before, whose last spans may still be on their way.
    expected: [String; 2],
    rate: TokenBucket,
}

impl Default for WorkerSpans {
    fn default() -> Self {
        Self {
            expected: Default::default(),
            rate: TokenBucket::new(RATE, RATE),
        }
    }
}

impl WorkerSpans {
    pub fn expect(&mut self, traceparent: &str) {
        self.expected = [traceparent.into(), std::mem::take(&mut self.expected[0])];
    }

    pub fn export(&self, Spans { spans }: Spans) -> Result<(), Status> {
        if spans.len() > MAX_SPANS {
            return Err(Status::invalid_argument(format!(
                "a report holds at most {MAX_SPANS} spans"
            )));
        }
        let expected = spans
            .iter()
            .filter(|span| self.expected.contains(&span.traceparent));
        expected
            .filter(|_| self.rate.try_take().is_ok())
            .for_each(gateway_session::spans::export);
        Ok(())
    }
}
