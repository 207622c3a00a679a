//! The `[gateway]`, `[agent]`, `[limits]` and `[timing]` tables.

use std::{net::SocketAddr, time::Duration};

use serde::Deserialize;

use super::{Config, Invalid};

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gateway {
    pub web: SocketAddr,
    /// The URL that browsers use, when it is not `web` itself. Binding beyond loopback needs it.
    pub web_url: Option<String>,
    pub local_exec: LocalExec,
    /// An OTLP/gRPC collector for traces.
    pub otlp_endpoint: Option<String>,
    /// Where to serve Prometheus metrics.
    pub metrics: Option<SocketAddr>,
    pub log: LogLevel,
}

impl Default for Gateway {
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

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum LocalExec {
    Ask,
    Allow,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// Model calls in one turn, after which it pauses.
    pub max_steps: u32,
    /// How often a turn is retried with no step succeeding in between.
    pub turn_retries: u32,
    /// Children of one session that may work at once.
    pub max_children: usize,
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            max_steps: 1000,
            turn_retries: 5,
            max_children: 8,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Boxes at once. Further requests queue.
    pub max_workers: usize,
    /// Requests in that queue.
    pub max_queued: usize,
    /// Model calls at once. Further ones are shed with a retry hint.
    pub max_model_calls: usize,
    /// Egress connections of all boxes together. When all are in use, they are shared out evenly.
    pub max_egress_connections: usize,
    /// The bytes of large requests from all boxes that are in memory at once. Further requests wait.
    pub max_incoming_bytes: usize,
    /// One message from a worker or an operator, in bytes.
    pub max_message_bytes: usize,
    /// One model reply, in bytes, which also bounds a stream's spool.
    pub max_reply_bytes: usize,
    /// Bytes that a stream may send before it needs a grant.
    pub credit_window: u64,
    /// Calls a second from one box.
    pub calls_per_second: u32,
    /// Bytes a second from one box.
    pub bytes_per_second: u64,
    /// Unanswered messages in one session.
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

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    /// Silence after which a worker or a connection counts as unreachable. Heartbeats come three times as often.
    #[serde(with = "humantime_serde")]
    pub heartbeat_deadline: Duration,
    #[serde(with = "humantime_serde")]
    pub credential_ttl: Duration,
    /// How long a box may take to send a request, or each 256 KiB of a longer one.
    #[serde(with = "humantime_serde")]
    pub read_deadline: Duration,
    /// How long an egress connection stays open with no byte passing either way.
    #[serde(with = "humantime_serde")]
    pub egress_idle: Duration,
    /// How long a cancelled loop has to report before the Gateway ends its turn alone.
    #[serde(with = "humantime_serde")]
    pub cancel_grace: Duration,
    /// How long a move waits for the running step before cutting it short.
    #[serde(with = "humantime_serde")]
    pub drain_deadline: Duration,
    #[serde(with = "humantime_serde")]
    pub sweep_interval: Duration,
    /// How long audit rows and records of model calls are kept. Totals stay.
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

pub(super) fn check(config: &Config) -> Result<(), Invalid> {
    let Config {
        gateway,
        agent,
        limits,
        timing,
        ..
    } = config;
    if !gateway.web.ip().is_loopback() && gateway.web_url.is_none() {
        let fix = "this address is not loopback; put a TLS proxy in front of it and set `web_url` to the proxy's URL";
        return Err(Invalid::new(&["gateway", "web"], fix));
    }
    let bare = |url: http::Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.path_and_query().is_some_and(|rest| rest == "/")
    };
    for (key, url) in [
        ("web_url", &gateway.web_url),
        ("otlp_endpoint", &gateway.otlp_endpoint),
    ] {
        if url
            .as_deref()
            .is_some_and(|url| !url.parse().is_ok_and(bare))
        {
            return Err(Invalid::new(
                &["gateway", key],
                "give a URL with no path, such as http://localhost:4317",
            ));
        }
    }
    let floors = [
        (["agent", "max_steps"], agent.max_steps as usize, 1),
        (["limits", "max_workers"], limits.max_workers, 1),
        (["limits", "max_model_calls"], limits.max_model_calls, 1),
        (
            ["limits", "max_egress_connections"],
            limits.max_egress_connections,
            1,
        ),
        (
            ["limits", "max_incoming_bytes"],
            limits.max_incoming_bytes,
            1 << 20,
        ),
        (
            ["limits", "max_message_bytes"],
            limits.max_message_bytes,
            256 << 10,
        ),
        (["limits", "max_reply_bytes"], limits.max_reply_bytes, 1024),
        (
            ["limits", "credit_window"],
            limits.credit_window as usize,
            64 << 10,
        ),
        (
            ["limits", "calls_per_second"],
            limits.calls_per_second as usize,
            1,
        ),
        (
            ["limits", "bytes_per_second"],
            limits.bytes_per_second as usize,
            1024,
        ),
        (["limits", "max_inbox"], limits.max_inbox, 1),
    ];
    if let Some((key, _, floor)) = floors.iter().find(|(_, value, floor)| value < floor) {
        return Err(Invalid::new(key, format!("set it to {floor} or more")));
    }
    let waits = [
        ("heartbeat_deadline", timing.heartbeat_deadline),
        ("credential_ttl", timing.credential_ttl),
        ("read_deadline", timing.read_deadline),
        ("egress_idle", timing.egress_idle),
        ("sweep_interval", timing.sweep_interval),
    ];
    match waits
        .iter()
        .find(|(_, wait)| *wait < Duration::from_millis(100))
    {
        Some((key, _)) => Err(Invalid::new(
            &["timing", key],
            "set it to \"100ms\" or more",
        )),
        None => Ok(()),
    }
}
