//! Logs, and traces over OTLP when an endpoint is configured.

use std::{
    fs::File,
    io::{self, IsTerminal},
    time::Duration,
};

use gateway_config::{
    gateway::{GatewayConfig, LogLevel},
    home::Home,
};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tokio::task::spawn_blocking;
use tracing::Level;
use tracing_subscriber::{
    Layer,
    filter::{LevelFilter, Targets, filter_fn},
    fmt::{self, writer::BoxMakeWriter},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use super::{error::Error, mode::GatewayMode};

const SERVICE_NAME: &str = "gateway-svc";
/// The prefix of the Gateway's own crates. Only their spans and events are kept, because those of
/// libraries can hold headers, and so keys.
const OWN_TARGETS: &str = "gateway_";
/// An embedded Gateway's log starts over at this size.
const MAX_LOG_BYTES: u64 = 8 << 20;
/// A collector that is down may delay an exit by this much.
const FLUSH_DEADLINE: Duration = Duration::from_secs(5);

/// The process's logging and tracing.
pub(super) struct Telemetry {
    /// `None` if no OTLP endpoint is configured.
    traces: Option<SdkTracerProvider>,
}

impl Telemetry {
    /// Installs the process's subscriber.
    ///
    /// `serve` logs to stderr. An embedded Gateway, whose stderr is the user's, logs to a file in
    /// the home.
    pub fn start(home: &Home, config: &GatewayConfig, mode: GatewayMode) -> Result<Self, Error> {
        let writer = match mode {
            GatewayMode::Serve => BoxMakeWriter::new(io::stderr),
            GatewayMode::Embedded => BoxMakeWriter::new(open_log_file(home)?),
        };
        let level = tracing_level(config.log);
        let log_layer = fmt::layer()
            .with_writer(writer)
            .with_target(false)
            .log_internal_errors(false)
            .with_ansi(mode == GatewayMode::Serve && io::stderr().is_terminal())
            .with_filter(filter_fn(move |metadata| {
                metadata.is_event() && *metadata.level() <= level
            }));

        let endpoint = config.otlp_endpoint.as_deref();
        let traces = endpoint.map(export_traces_to).transpose()?;
        let trace_layer = traces.as_ref().map(|provider| {
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer(SERVICE_NAME))
                .with_location(false)
                .with_threads(false)
                .with_filter(LevelFilter::INFO)
        });

        // Without a filter over all layers, libraries' spans are still made, several for each token.
        let own_targets = Targets::new().with_target(OWN_TARGETS, level.max(Level::INFO));
        tracing_subscriber::registry()
            .with(own_targets)
            .with(log_layer)
            .with(trace_layer)
            .try_init()
            .ok();
        Ok(Self { traces })
    }

    /// Sends the spans that are still waiting.
    pub async fn flush(self) {
        if let Some(provider) = self.traces {
            let flush = spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_DEADLINE));
            flush.await.ok();
        }
    }
}

fn open_log_file(home: &Home) -> Result<File, Error> {
    let path = home.data.join("gateway.log");
    let opened = File::options().create(true).append(true).open(&path);
    let file = opened.map_err(|source| Error::in_home(&path, source))?;

    let size = file.metadata().map_or(0, |metadata| metadata.len());
    if size > MAX_LOG_BYTES {
        file.set_len(0).ok();
    }
    Ok(file)
}

fn tracing_level(level: LogLevel) -> Level {
    match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    }
}

/// Makes the provider that exports spans. It also becomes the global one, through which the spans
/// that a loop reports are exported.
fn export_traces_to(endpoint: &str) -> Result<SdkTracerProvider, Error> {
    let exporter = SpanExporter::builder()
        .with_tonic()
        .with_endpoint(endpoint)
        .build()
        .map_err(Error::Traces)?;
    let resource = Resource::builder_empty()
        .with_service_name(SERVICE_NAME)
        .build();
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .with_resource(resource)
        .build();
    opentelemetry::global::set_tracer_provider(provider.clone());
    Ok(provider)
}
