//! One box's allowances, shared by all of its connections and credentials.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicU64},
};

use outrigger_protocol::ids::EnvironmentId;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    allowlist::{ATTACH, PUBLISH_EVENTS, V1},
    bucket::TokenBucket,
};
use gateway_config::gateway::Limits;

/// A worker uses two. The rest are for grpcurl, and for broken ones that are being cleared away.
pub const MAX_CONNECTIONS: usize = 8;
/// Messages a second, which is far above what a worker's own batching makes.
const MESSAGES: u64 = 20_000;
/// Bytes a second on `Attach`. It has a rate of its own, so that no upload can delay a heartbeat.
const REPORT_BYTES: u64 = 1 << 20;
/// Bytes a second of live events. Each goes on to every watcher, and nobody reads this fast.
const EVENT_BYTES: u64 = 2 << 20;
/// Audited refusals, a second and at once: every one of an honest box, and a trickle of a flood.
const REFUSALS: (u64, u64) = (1, 100);
/// Egress connections, a second and at once: above what a package manager opens. Each is an audit row.
const DIALS: (u64, u64) = (100, 1000);

#[derive(Debug)]
pub struct Peer {
    pub environment: EnvironmentId,
    pub connections: Semaphore,
    /// Its open calls of each RPC, by path.
    pub open: HashMap<&'static str, Arc<Semaphore>>,
    /// Held by its one request that has, or is waiting for, a part of the shared memory budget.
    pub large_request: Arc<tokio::sync::Mutex<()>>,
    pub calls: TokenBucket,
    pub messages: TokenBucket,
    report_bytes: TokenBucket,
    event_bytes: TokenBucket,
    other_bytes: TokenBucket,
    pub dials: TokenBucket,
    pub refusals: TokenBucket,
    /// Rows that say how many refusals went without one.
    pub summaries: TokenBucket,
    /// Refusals since the last one that got a row.
    pub unrecorded_refusals: AtomicU64,
    /// The egress refusals that its session was lately told of.
    pub told: Mutex<HashMap<String, Instant>>,
}

impl Peer {
    pub fn new(environment: EnvironmentId, limits: &Limits) -> Arc<Self> {
        let each_second = |rate| TokenBucket::new(rate, rate);
        Arc::new(Self {
            environment,
            connections: Semaphore::new(MAX_CONNECTIONS),
            open: V1
                .iter()
                .map(|rpc| (rpc.path, Arc::new(Semaphore::new(rpc.max_open))))
                .collect(),
            large_request: Arc::default(),
            calls: each_second(limits.calls_per_second.into()),
            messages: each_second(MESSAGES),
            report_bytes: each_second(REPORT_BYTES),
            event_bytes: each_second(EVENT_BYTES.min(limits.bytes_per_second)),
            other_bytes: each_second(limits.bytes_per_second),
            dials: TokenBucket::new(DIALS.0, DIALS.1),
            refusals: TokenBucket::new(REFUSALS.0, REFUSALS.1),
            summaries: TokenBucket::new(REFUSALS.0, 1),
            unrecorded_refusals: AtomicU64::new(0),
            told: Mutex::default(),
        })
    }

    /// The rate that an RPC's request bytes count against.
    pub fn bytes(&self, path: &str) -> &TokenBucket {
        match path {
            ATTACH => &self.report_bytes,
            PUBLISH_EVENTS => &self.event_bytes,
            _ => &self.other_bytes,
        }
    }
}
