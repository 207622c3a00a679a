//! Counters and latencies, in Prometheus's text format. Every label is one of our own words, so none needs escaping.

use std::{
    fmt::Write,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

/// Bucket bounds in seconds, from an fsync to a long model call.
const BOUNDS: [f64; 10] = [
    0.001,
    0.005,
    0.025,
    0.1,
    0.5,
    2.0,
    10.0,
    60.0,
    300.0,
    f64::INFINITY,
];

pub static SHED: Counter =
    Counter::new("shed_total", "Worker calls turned away with a retry hint.");
pub static REFUSED: Counter =
    Counter::new("refusals_total", "Worker calls refused, for any reason.");
pub static CREDIT_SPENT: Counter = Counter::new(
    "credit_spent_bytes_total",
    "Bytes that workers sent under credit.",
);
pub static OVERDRAFTS: Counter = Counter::new(
    "credit_overdrafts_total",
    "Streams ended for overdrawing credit.",
);
pub static COMMIT: Latency = Latency::new(
    "commit_seconds",
    "From asking for a write until it is durable.",
);
pub static MODEL_CALL: Latency = Latency::new(
    "model_call_seconds",
    "One provider request, to its last byte.",
);
pub static CHECKPOINT: Latency =
    Latency::new("checkpoint_seconds", "One checkpoint, until it is stored.");

pub struct Counter {
    about: (&'static str, &'static str),
    value: AtomicU64,
}

pub struct Latency {
    about: (&'static str, &'static str),
    buckets: [AtomicU64; BOUNDS.len()],
    micros: AtomicU64,
}

/// A page of metrics.
pub struct Page(pub String);

impl Counter {
    const fn new(name: &'static str, help: &'static str) -> Self {
        Self {
            about: (name, help),
            value: AtomicU64::new(0),
        }
    }

    pub fn add(&self, amount: u64) {
        self.value.fetch_add(amount, Relaxed);
    }
}

impl Latency {
    const fn new(name: &'static str, help: &'static str) -> Self {
        Self {
            about: (name, help),
            buckets: [const { AtomicU64::new(0) }; BOUNDS.len()],
            micros: AtomicU64::new(0),
        }
    }

    pub fn since(&self, start: Instant) {
        let took = start.elapsed();
        self.buckets[BOUNDS.partition_point(|&bound| bound < took.as_secs_f64())]
            .fetch_add(1, Relaxed);
        self.micros.fetch_add(took.as_micros() as u64, Relaxed);
    }
}

impl Page {
    /// Starts a page with every counter and latency.
    pub fn counted() -> Self {
        let mut page = Self(String::new());
        for Counter { about, value } in [&SHED, &REFUSED, &CREDIT_SPENT, &OVERDRAFTS] {
            page.family(
                *about,
                "counter",
                [(String::new(), value.load(Relaxed) as f64)],
            );
        }
        for Latency {
            about,
            buckets,
            micros,
        } in [&COMMIT, &MODEL_CALL, &CHECKPOINT]
        {
            let mut samples = Vec::new();
            let mut count = 0.0;
            for (bucket, bound) in buckets.iter().zip(BOUNDS) {
                count += bucket.load(Relaxed) as f64;
                samples.push((
                    format!(
                        "_bucket{{le=\"{}\"}}",
                        bound.to_string().replace("inf", "+Inf")
                    ),
                    count,
                ));
            }
            samples.extend([
                ("_sum".into(), micros.load(Relaxed) as f64 / 1e6),
                ("_count".into(), count),
            ]);
            page.family(*about, "histogram", samples);
        }
        page
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: usize) {
        self.family((name, help), "gauge", [(String::new(), value as f64)]);
    }

    /// Each sample is what follows the name, and the value.
    pub fn family(
        &mut self,
        (name, help): (&str, &str),
        kind: &str,
        samples: impl IntoIterator<Item = (String, f64)>,
    ) {
        writeln!(
            self.0,
            "# HELP outrigger_{name} {help}\n# TYPE outrigger_{name} {kind}"
        )
        .ok();
        for (suffix, value) in samples {
            writeln!(self.0, "outrigger_{name}{suffix} {value}").ok();
        }
    }
}
