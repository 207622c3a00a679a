//! The Gateway's Prometheus metrics.
//!
//! Counters and histograms are the fields of [`METRICS`], and are updated where their events
//! happen. Gauges describe the present, so each scrape measures them and adds them to its
//! [`MetricsPage`].

use std::{sync::LazyLock, time::Instant};

use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

/// The `Content-Type` to serve a [`MetricsPage`] with. It tells a scraper which parser to use.
pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const NAME_PREFIX: &str = "outrigger";

/// Bucket bounds in seconds, from an fsync to a long model call.
const LATENCY_BUCKETS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.0, 10.0, 60.0, 300.0];

/// The counters and histograms of this process.
pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

/// Every counter and histogram. Each is on the page from the start, even while it is zero.
pub struct Metrics {
    /// Worker calls turned away with a retry hint.
    pub shed: Counter,
    /// Worker calls refused, for any reason.
    pub refusals: Counter,
    /// Bytes that workers sent under credit.
    pub credit_spent_bytes: Counter,
    /// Streams ended for overdrawing credit.
    pub credit_overdrafts: Counter,
    /// The time from asking the store for a write until the write is durable.
    pub commit: Latency,
    /// The time of one request to a model provider, to its last byte.
    pub model_call: Latency,
    /// The time of one checkpoint, until it is stored.
    pub checkpoint: Latency,
    registry: Registry,
}

impl Metrics {
    fn new() -> Self {
        // The encoder adds `_total` to a counter's name, and a full stop to each help text.
        let mut registry = Registry::with_prefix(NAME_PREFIX);
        Self {
            shed: register_counter(
                &mut registry,
                "shed",
                "Worker calls turned away with a retry hint",
            ),
            refusals: register_counter(
                &mut registry,
                "refusals",
                "Worker calls refused, for any reason",
            ),
            credit_spent_bytes: register_counter(
                &mut registry,
                "credit_spent_bytes",
                "Bytes that workers sent under credit",
            ),
            credit_overdrafts: register_counter(
                &mut registry,
                "credit_overdrafts",
                "Streams ended for overdrawing credit",
            ),
            commit: register_latency(
                &mut registry,
                "commit_seconds",
                "From asking for a write until it is durable",
            ),
            model_call: register_latency(
                &mut registry,
                "model_call_seconds",
                "One provider request, to its last byte",
            ),
            checkpoint: register_latency(
                &mut registry,
                "checkpoint_seconds",
                "One checkpoint, until it is stored",
            ),
            registry,
        }
    }
}

fn register_counter(registry: &mut Registry, name: &str, help: &str) -> Counter {
    let counter = Counter::default();
    registry.register(name, help, counter.clone());
    counter
}

fn register_latency(registry: &mut Registry, name: &str, help: &str) -> Latency {
    let histogram = Histogram::new(LATENCY_BUCKETS);
    registry.register(name, help, histogram.clone());
    Latency(histogram)
}

/// A histogram of durations, in seconds.
pub struct Latency(Histogram);

impl Latency {
    /// Records the time from `start` until now.
    pub fn observe_since(&self, start: Instant) {
        self.0.observe(start.elapsed().as_secs_f64());
    }
}

/// The answer to one scrape: [`METRICS`], and the gauges that the caller adds.
pub struct MetricsPage {
    gauges: Registry,
}

impl Default for MetricsPage {
    fn default() -> Self {
        Self {
            gauges: Registry::with_prefix(NAME_PREFIX),
        }
    }
}

impl MetricsPage {
    /// Adds the gauge `outrigger_NAME`. The encoder puts a full stop after `help`.
    pub fn gauge(&mut self, name: &str, help: &str, value: usize) {
        let gauge: Gauge = Gauge::default();
        gauge.set(value as i64);
        self.gauges.register(name, help, gauge);
    }

    /// Adds a gauge with one label. Each sample is a value of that label, and the gauge's value.
    pub fn labelled_gauge(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        samples: impl IntoIterator<Item = (&'static str, usize)>,
    ) {
        let family = Family::<Vec<(&str, &str)>, Gauge>::default();
        for (label_value, value) in samples {
            let labels = vec![(label, label_value)];
            family.get_or_create(&labels).set(value as i64);
        }
        self.gauges.register(name, help, family);
    }

    /// The page as OpenMetrics text. Serve it as [`CONTENT_TYPE`].
    pub fn render(&self) -> String {
        let mut page = String::new();
        text::encode_registry(&mut page, &METRICS.registry)
            .and_then(|()| text::encode(&mut page, &self.gauges))
            .expect("writing to a string cannot fail");

        // The encoder writes a whole bucket bound as `le="2.0"`, and release 0.1.0 as `le="2"`.
        // Prometheus 2 compares labels as text, so it would start a new series for that bucket.
        page.replace(".0\"}", "\"}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_has_the_released_names_labels_and_bucket_bounds() {
        let mut page = MetricsPage::default();
        page.gauge("workers", "Boxes", 3);
        page.labelled_gauge("leases", "Boxes, by state", "state", [("ready", 2)]);
        let page = page.render();

        let mut expected = Vec::from(
            [
                "outrigger_workers 3",
                "outrigger_leases{state=\"ready\"} 2",
                "outrigger_shed_total 0",
                "outrigger_refusals_total 0",
                "outrigger_credit_spent_bytes_total 0",
                "outrigger_credit_overdrafts_total 0",
            ]
            .map(String::from),
        );
        for histogram in ["commit", "model_call", "checkpoint"] {
            let name = format!("outrigger_{histogram}_seconds");
            expected.push(format!("# TYPE {name} histogram"));
            for bound in "0.001 0.005 0.025 0.1 0.5 2 10 60 300 +Inf".split(' ') {
                expected.push(format!("{name}_bucket{{le=\"{bound}\"}} 0"));
            }
        }

        for line in expected {
            assert!(
                page.lines().any(|found| found == line),
                "no {line} in\n{page}"
            );
        }
        assert!(page.ends_with("\n# EOF\n"));
    }
}
