//! Bounds what one box can cost: its open calls, its rates, and the size, shape and travel time of
//! each message.
//!
//! This file refuses a box that makes too many calls, with a retry hint. It leaves the limits on
//! messages to a [`MessageReader`], which it puts in place of the request's body.

use std::{sync::Arc, time::Duration};

use gateway_config::gateway::Limits;
use outrigger_protocol::reconnect::retry_later;
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;

use super::{
    message_reader::{BodyLimits, CLEANUP_WAIT, MessageReader},
    middleware::{Middleware, Next, Request, Response, extension, hold_until_body_ends},
};
use crate::{
    allowlist::RpcPolicy,
    budget::{MemoryBudget, Reservation},
    peer::Peer,
};

/// Also attaches the request's [`Reservation`] of memory to it.
pub struct EnforceLimits(BodyLimits);

impl EnforceLimits {
    pub fn new(limits: &Limits, read_deadline: Duration) -> Self {
        Self(BodyLimits {
            max_message_bytes: limits.max_message_bytes,
            read_deadline,
            budget: MemoryBudget::new(limits),
        })
    }
}

impl Middleware for EnforceLimits {
    async fn call(&self, mut request: Request, next: Next) -> Result<Response, Status> {
        let peer: Arc<Peer> = extension(request.extensions())?;
        let rpc: &'static RpcPolicy = extension(request.extensions())?;
        let permit = admit_call(&peer, rpc)?;

        let reservation = Reservation::default();
        request.extensions_mut().insert(reservation.clone());
        let limits = self.0.clone();
        let request = request
            .map(|body| MessageReader::new(body, peer, rpc, limits, reservation).into_body());

        let response = next.call(request).await;
        Ok(hold_until_body_ends(response, permit))
    }
}

/// Counts a new call against the box's rate of calls, and against its open calls of this RPC.
fn admit_call(peer: &Peer, rpc: &RpcPolicy) -> Result<OwnedSemaphorePermit, Status> {
    if let Err(wait) = peer.calls.try_take() {
        let why = "this box is calling too fast (limits.calls_per_second)";
        return Err(retry_later(why, wait));
    }

    let open_calls = peer.open_calls[rpc.path].clone();
    open_calls.try_acquire_owned().map_err(|_| {
        let why = format!("a box may have {} of these calls open", rpc.max_open);
        retry_later(why, CLEANUP_WAIT)
    })
}

#[cfg(test)]
mod tests;
