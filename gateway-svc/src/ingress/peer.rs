//! One box's allowances, shared by all of its connections and credentials.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicU64},
};

use outrigger_protocol::ids::EnvironmentId;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

use super::{allowlist::V1, bucket::Bucket};
use crate::config::gateway::Limits;

/// A worker uses two. The rest are for grpcurl, and for broken ones that are being cleared away.
pub const MAX_CONNECTIONS: usize = 8;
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
    pub calls: Bucket,
    pub bytes: Arc<Bucket>,
    pub dials: Bucket,
    pub refusals: Bucket,
    /// Rows that say how many refusals went without one.
    pub summaries: Bucket,
    /// Refusals since the last one that got a row.
    pub unrecorded: AtomicU64,
    /// The egress refusals that its session was lately told of.
    pub told: Mutex<HashMap<String, Instant>>,
}

impl Peer {
    pub fn new(environment: EnvironmentId, limits: &Limits) -> Arc<Self> {
        let calls = limits.calls_per_second.into();
        Arc::new(Self {
            environment,
            connections: Semaphore::new(MAX_CONNECTIONS),
            open: V1.iter().map(|rpc| (rpc.path, Arc::new(Semaphore::new(rpc.max_open)))).collect(),
            calls: Bucket::new(calls, calls),
            bytes: Arc::new(Bucket::new(limits.bytes_per_second, limits.bytes_per_second)),
            dials: Bucket::new(DIALS.0, DIALS.1),
            refusals: Bucket::new(REFUSALS.0, REFUSALS.1),
            summaries: Bucket::new(REFUSALS.0, 1),
            unrecorded: AtomicU64::new(0),
            told: Mutex::default(),
        })
    }
}
