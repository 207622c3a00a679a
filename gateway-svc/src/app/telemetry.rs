//! Logs, and traces over OTLP when an endpoint is configured.

use std::{
    fs::File,
    io::{self, IsTerminal},
    time::Duration,
};

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::Level;
use tracing_subscriber::{
    Layer,
    filter::{LevelFilter, Targets, filter_fn},
    fmt::{self, writer::BoxMakeWriter},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use super::{Error, Mode};
use gateway_config::{
    gateway::{Gateway, LogLevel},
    home::Home,
};

const SERVICE: &str = "gateway-svc";
/// Only our own spans and events are kept: libraries' can hold headers, and so keys.
const OURS: &str = "gateway_";
/// A hosting command's log starts over at this size.
const MAX_LOG_BYTES: u64 = 8 << 20;
/// A collector that is down may delay an exit by this much.
const FLUSH_DEADLINE: Duration = Duration::from_secs(5);

pub struct Telemetry(Option<SdkTracerProvider>);

/// `serve` logs to stderr. A hosting command, whose stderr is the user's, logs to a file in the home.
pub fn start(home: &Home, config: &Gateway, mode: Mode) -> Result<Telemetry, Error> {
    let writer = match mode {
        Mode::Serve => BoxMakeWriter::new(io::stderr),
        Mode::Hosted => {
            let path = home.data.join("gateway.log");
            let file = File::options().create(true).append(true).open(&path);
            let file = file.map_err(|source| Error::Home { path, source })?;
            if file.metadata().is_ok_and(|file| file.len() > MAX_LOG_BYTES) {
                file.set_len(0).ok();
            }
            BoxMakeWriter::new(file)
        }
    };
    let level = match config.log {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let logs = fmt::layer()
        .with_writer(writer)
        .with_target(false)
        .log_internal_errors(false)
        .with_ansi(mode == Mode::Serve && io::stderr().is_terminal())
        .with_filter(filter_fn(move |of| of.is_event() && *of.level() <= level));
    let provider = config.otlp_endpoint.as_deref().map(provider).transpose()?;
    let traces = provider.as_ref().map(|provider| {
        opentelemetry::global::set_tracer_provider(provider.clone());
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer(SERVICE));
        layer
            .with_location(false)
            .with_threads(false)
            .with_filter(LevelFilter::INFO)
    });
    // Without a filter over all layers, libraries' spans are still made, several for each token.
    let wanted = Targets::new().with_target(OURS, level.max(Level::INFO));
    tracing_subscriber::registry()
        .with(wanted)
        .with(logs)
        .with(traces)
        .try_init()
        .ok();
    Ok(Telemetry(provider))
}

impl Telemetry {
    pub async fn flush(self) {
        if let Some(provider) = self.0 {
            tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_DEADLINE))
                .await
                .ok();
        }
    }
}

fn provider(endpoint: &str) -> Result<SdkTracerProvider, Error> {
    let exporter = SpanExporter::builder()
        .with_tonic()
        .with_endpoint(endpoint)
        .build()
        .map_err(Error::Traces)?;
    let resource = Resource::builder_empty().with_service_name(SERVICE).build();
    Ok(SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .with_resource(resource)
        .build())
}
