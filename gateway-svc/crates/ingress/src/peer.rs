//! One box's allowances, shared by all of its connections and credentials.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64},
    },
};

use gateway_config::gateway::Limits;
use gateway_domain::session::RefusedHost;
use outrigger_protocol::ids::EnvironmentId;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

use crate::{
    allowlist::{ATTACH, PUBLISH_EVENTS, V1},
    bucket::TokenBucket,
};

/// The connections that one box may have open. A worker uses two. The rest are for grpcurl, and for
/// broken connections that are still being cleared away.
pub const MAX_CONNECTIONS: usize = 8;
/// This is far above what a worker's own batching makes.
const MESSAGES_PER_SECOND: u64 = 20_000;
/// `Attach` has a rate of its own, so that no upload can delay a heartbeat.
const REPORT_BYTES_PER_SECOND: u64 = 1 << 20;
/// Each live event goes on to every watcher, and nobody reads faster than this.
const EVENT_BYTES_PER_SECOND: u64 = 2 << 20;
/// Every refusal of an honest box gets an audit row, and only a trickle of a flood does.
const AUDITED_REFUSALS_PER_SECOND: u64 = 1;
const AUDITED_REFUSALS_BURST: u64 = 100;
/// Each egress connection costs an audit row. These are above what a package manager opens.
const DIALS_PER_SECOND: u64 = 100;
const DIALS_BURST: u64 = 1000;

/// The limits of one box, and how much of each it has used.
#[derive(Debug)]
pub struct Peer {
    pub environment: EnvironmentId,
    /// A permit for each connection that the box may open.
    pub connections: Semaphore,
    /// A permit for each call that the box may have open, by the path of its RPC.
    pub open_calls: HashMap<&'static str, Arc<Semaphore>>,
    /// Held by the box's one request that has, or is waiting for, a part of the shared memory
    /// budget.
    pub large_request: Arc<tokio::sync::Mutex<()>>,
    /// Whether the box has started a model call and has not been sent its result.
    pub awaits_model_result: AtomicBool,
    /// The rate of new calls.
    pub calls: TokenBucket,
    /// The rate of request messages, over all calls.
    pub messages: TokenBucket,
    report_bytes: TokenBucket,
    event_bytes: TokenBucket,
    other_bytes: TokenBucket,
    /// The rate of new egress connections.
    pub dials: TokenBucket,
    /// The rate of refusals that get an audit row of their own.
    pub refusals: TokenBucket,
    /// The rate of the audit rows, written when a connection ends, that count the other refusals.
    pub summaries: TokenBucket,
    /// The refusals that have had no audit row and have not yet been counted in one.
    pub unrecorded_refusals: AtomicU64,
    /// The egress refusals that the box's session was recently told of, and when.
    pub reported_refusals: Mutex<HashMap<RefusedHost, Instant>>,
}

impl Peer {
    pub fn new(environment: EnvironmentId, limits: &Limits) -> Arc<Self> {
        let open_calls = V1
            .iter()
            .map(|rpc| (rpc.path, Arc::new(Semaphore::new(rpc.max_open))))
            .collect();
        let event_rate = EVENT_BYTES_PER_SECOND.min(limits.bytes_per_second);

        Arc::new(Self {
            environment,
            connections: Semaphore::new(MAX_CONNECTIONS),
            open_calls,
            large_request: Arc::default(),
            awaits_model_result: AtomicBool::new(false),
            calls: TokenBucket::per_second(limits.calls_per_second.into()),
            messages: TokenBucket::per_second(MESSAGES_PER_SECOND),
            report_bytes: TokenBucket::per_second(REPORT_BYTES_PER_SECOND),
            event_bytes: TokenBucket::per_second(event_rate),
            other_bytes: TokenBucket::per_second(limits.bytes_per_second),
            dials: TokenBucket::new(DIALS_PER_SECOND, DIALS_BURST),
            refusals: TokenBucket::new(AUDITED_REFUSALS_PER_SECOND, AUDITED_REFUSALS_BURST),
            summaries: TokenBucket::new(AUDITED_REFUSALS_PER_SECOND, 1),
            unrecorded_refusals: AtomicU64::new(0),
            reported_refusals: Mutex::default(),
        })
    }

    /// The rate that an RPC's request bytes count against.
    pub fn byte_rate(&self, path: &str) -> &TokenBucket {
        match path {
            ATTACH => &self.report_bytes,
            PUBLISH_EVENTS => &self.event_bytes,
            _ => &self.other_bytes,
        }
    }
}
