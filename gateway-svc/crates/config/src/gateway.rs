//! The `[gateway]`, `[agent]`, `[limits]` and `[timing]` tables.

use std::{net::SocketAddr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::error::{InvalidSetting, require, require_at_least, require_usable_wait};

/// The `[gateway]` table.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct GatewayConfig {
    /// Where `serve` listens for the web UI. Port 0 picks a free one. Default: `127.0.0.1:7700`.
    pub web: SocketAddr,
    /// The URL that browsers use, if a proxy is in front of `web`. It is required when `web` is not
    /// a loopback address. Default: none.
    pub web_url: Option<String>,
    /// Whether the commands of local sessions need approval. Default: `"ask"`.
    pub local_exec: LocalExec,
    /// The URL of an OTLP/gRPC collector for traces. Default: none, and no traces are sent.
    pub otlp_endpoint: Option<String>,
    /// Where `serve` listens for Prometheus. Default: none, and no metrics are served.
    pub metrics: Option<SocketAddr>,
    /// The least severe level that is logged. Default: `"info"`.
    pub log: LogLevel,
}

impl Default for GatewayConfig {
    fn default() -> Self {
        Self {
            web: ([127, 0, 0, 1], 7700).into(),
            web_url: None,
            local_exec: LocalExec::Ask,
            otlp_endpoint: None,
            metrics: None,
            log: LogLevel::Info,
        }
    }
}

impl GatewayConfig {
    pub(crate) fn validate(&self) -> Result<(), InvalidSetting> {
        require(
            self.web.ip().is_loopback() || self.web_url.is_some(),
            "web",
            "this address is not loopback; put a TLS proxy in front of it and set `web_url` to the \
             proxy's URL",
        )?;

        let fix = "give a URL with no path, such as http://localhost:4317";
        require(
            self.web_url.as_deref().is_none_or(is_http_origin),
            "web_url",
            fix,
        )?;
        require(
            self.otlp_endpoint.as_deref().is_none_or(is_http_origin),
            "otlp_endpoint",
            fix,
        )
    }
}

/// Whether the text is an HTTP or HTTPS URL with no path or query.
fn is_http_origin(text: &str) -> bool {
    let Ok(url) = text.parse::<http::Uri>() else {
        return false;
    };
    let is_http = matches!(url.scheme_str(), Some("http" | "https"));
    is_http && url.path_and_query().is_some_and(|rest| rest == "/")
}

/// What happens when the agent of a local session wants to run a command on the Gateway's machine.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum LocalExec {
    /// The command waits for the user's approval.
    Ask,
    /// The command runs at once, with all of the user's rights.
    Allow,
}

/// How much the Gateway logs. Each level includes those before it.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    /// Failures only.
    Error,
    /// Also problems that the Gateway works around.
    Warn,
    /// Also everyday events.
    Info,
    /// Also detail for finding a bug.
    Debug,
}

/// The `[agent]` table.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    /// The model calls in one turn, after which the turn pauses. Default: 1,000.
    pub max_steps: u32,
    /// How many times a turn is retried with no step succeeding in between. It also bounds the
    /// boxes that one turn may lose in a row. Default: 5.
    pub turn_retries: u32,
    /// The children of one session that may work at once. 0 removes the `dispatch_worker` tool.
    /// Default: 8.
    pub max_children: usize,
}

impl Default for AgentConfig {
    fn default() -> Self {
        Self {
            max_steps: 1000,
            turn_retries: 5,
            max_children: 8,
        }
    }
}

impl AgentConfig {
    pub(crate) fn validate(&self) -> Result<(), InvalidSetting> {
        require_at_least("max_steps", self.max_steps, 1)
    }
}

/// The `[limits]` table.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The boxes that may exist at once. Further requests for a box queue. Default: 256.
    pub max_workers: usize,
    /// The requests that may queue for a box. Further ones are refused. Default: 1,024.
    pub max_queued: usize,
    /// The model calls that may run at once. Further ones are shed with a retry hint. Default:
    /// 1,024.
    pub max_model_calls: usize,
    /// The egress connections of all boxes together. When all are in use, they are shared out
    /// evenly. Default: 2,048.
    pub max_egress_connections: usize,
    /// The bytes of large requests, from all boxes, that may be in memory at once. Further requests
    /// wait. Default: 256 MiB.
    pub max_incoming_bytes: usize,
    /// The largest message from a worker or an operator, in bytes. Default: 32 MiB.
    pub max_message_bytes: usize,
    /// The largest model reply, in bytes, which also bounds a stream's spool. Default: 32 MiB.
    pub max_reply_bytes: usize,
    /// The bytes that a stream may send before it needs a grant of credit. Default: 256 KiB.
    pub credit_window: u64,
    /// The calls that one box may make in a second. Further ones are put off. Default: 2,000.
    pub calls_per_second: u32,
    /// The bytes that one box may send in a second. A faster box is slowed down. Default: 128 MiB.
    pub bytes_per_second: u64,
    /// The unanswered messages that one session may hold. Further ones are refused. Default: 100.
    pub max_inbox: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_workers: 256,
            max_queued: 1024,
            max_model_calls: 1024,
            max_egress_connections: 2048,
            max_incoming_bytes: 256 << 20,
            max_message_bytes: 32 << 20,
            max_reply_bytes: 32 << 20,
            credit_window: 256 << 10,
            calls_per_second: 2000,
            bytes_per_second: 128 << 20,
            max_inbox: 100,
        }
    }
}

impl Limits {
    pub(crate) fn validate(&self) -> Result<(), InvalidSetting> {
        require_at_least("max_workers", self.max_workers, 1)?;
        require_at_least("max_model_calls", self.max_model_calls, 1)?;
        require_at_least("max_egress_connections", self.max_egress_connections, 1)?;
        require_at_least("max_incoming_bytes", self.max_incoming_bytes, 1 << 20)?;
        require_at_least("max_message_bytes", self.max_message_bytes, 256 << 10)?;
        require_at_least("max_reply_bytes", self.max_reply_bytes, 1024)?;
        require_at_least("credit_window", self.credit_window, 64 << 10)?;
        require_at_least("calls_per_second", self.calls_per_second, 1)?;
        require_at_least("bytes_per_second", self.bytes_per_second, 1024)?;
        require_at_least("max_inbox", self.max_inbox, 1)
    }
}

/// The `[timing]` table. In the file, each value is a string such as `"45s"`.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    /// The silence after which a worker or a connection counts as unreachable. Three heartbeats are
    /// sent in this time. Default: 45 s.
    #[serde(with = "humantime_serde")]
    pub heartbeat_deadline: Duration,
    /// How long a box's credential is valid unless it is renewed. Default: 15 min.
    #[serde(with = "humantime_serde")]
    pub credential_ttl: Duration,
    /// How long a box may take to send a request, or each 256 KiB of a longer one. Default: 45 s.
    #[serde(with = "humantime_serde")]
    pub read_deadline: Duration,
    /// How long an egress connection stays open with no byte passing either way. Default: 30 min.
    #[serde(with = "humantime_serde")]
    pub egress_idle: Duration,
    /// How long a cancelled loop has to report before the Gateway ends its turn without it.
    /// Default: 3 s.
    #[serde(with = "humantime_serde")]
    pub cancel_grace: Duration,
    /// How long a move waits for the running step before cutting it short. Default: 10 min.
    #[serde(with = "humantime_serde")]
    pub drain_deadline: Duration,
    /// How often the providers' leases are compared with the database. Default: 10 min.
    #[serde(with = "humantime_serde")]
    pub sweep_interval: Duration,
    /// How long audit rows and records of model calls are kept. Totals stay. Default: 90 days.
    #[serde(with = "humantime_serde")]
    pub audit_retention: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            heartbeat_deadline: Duration::from_secs(45),
            credential_ttl: Duration::from_mins(15),
            read_deadline: Duration::from_secs(45),
            egress_idle: Duration::from_mins(30),
            cancel_grace: Duration::from_secs(3),
            drain_deadline: Duration::from_mins(10),
            sweep_interval: Duration::from_mins(10),
            audit_retention: Duration::from_hours(90 * 24),
        }
    }
}

impl Timing {
    pub(crate) fn validate(&self) -> Result<(), InvalidSetting> {
        require_usable_wait("heartbeat_deadline", self.heartbeat_deadline)?;
        require_usable_wait("credential_ttl", self.credential_ttl)?;
        require_usable_wait("read_deadline", self.read_deadline)?;
        require_usable_wait("egress_idle", self.egress_idle)?;
        require_usable_wait("sweep_interval", self.sweep_interval)
    }
}
