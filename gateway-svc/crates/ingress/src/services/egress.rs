//! `EgressService`: TCP connections to the hosts that a box's profile lists.
//!
//! This file answers lookups, and admits a connection, decides when it ends, and audits it.

use std::{sync::Arc, time::Duration};

use gateway_domain::{
    audit::{Audit, AuditKind},
    session::EgressPhase,
};
use gateway_environment::Environment;
use gateway_session::Session;
use outrigger_protocol::{
    egress::{EgressHost, HostRule},
    reconnect::retry_later,
    worker::{
        ConnectRequest, ConnectResponse, LookUpRequest, LookUpResponse, connect_request::Frame,
        egress_service_server::EgressService,
    },
};
use tokio::{sync::mpsc::OwnedPermit, time::timeout};
use tonic::{Code, Request, Response, Status, Streaming};

use super::{
    context::WorkerServices,
    dial::{DialError, dial},
    refusal::{Unlisted, is_worth_reporting},
    relay::EgressRelay,
    replies::{ReplyStream, replies_from_task},
};
use crate::{
    audit::Auditor,
    egress_pool::EgressPermit,
    layers::{extension, take_outflow},
    peer::Peer,
};

/// The time that a box has to name the host, once it has made the call.
const OPEN_TIMEOUT: Duration = Duration::from_secs(20);
/// A lookup names no port, so its refusal asks for the entry that allows the web's.
const HTTPS_PORT: u16 = 443;

const EVICTED: &str =
    "closed to make room for a box that has fewer connections (limits.max_egress_connections)";
const LIST_ENDED: &str = "the host list that allowed this connection has ended";

#[tonic::async_trait]
impl EgressService for WorkerServices {
    type ConnectStream = ReplyStream<ConnectResponse>;

    async fn connect(
        &self,
        request: Request<Streaming<ConnectRequest>>,
    ) -> Result<Response<Self::ConnectStream>, Status> {
        let (_, extensions, mut from_box) = request.into_parts();
        let peer: Arc<Peer> = extension(&extensions)?;
        let outflow = take_outflow(&extensions)?;
        peer.dials
            .try_take()
            .map_err(|wait| retry_later("this box is opening connections too fast", wait))?;
        let (_, session) = self.caller(&extensions).await?;
        let environment = self.box_of(&peer)?;

        let permit = self.load.admit_connection(peer.environment)?;
        let (host, port) = unless_evicted(&permit, read_destination(&mut from_box)).await??;

        // The list changes when set-up ends, and that closes the connections which it allowed.
        let mut host_list = environment.egress_hosts();
        let rules = parse_rules(&host_list.borrow_and_update());

        let destination = HostRule::needed_for(host.clone(), port);
        let mut audit = EgressAudit::begin(&self.auditor, &peer, &session, &destination).await;
        let host = match unless_evicted(&permit, dial(&rules, host, port)).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(DialError::Unreachable(error))) => {
                let why = format!("the Gateway cannot reach {destination}: {error}");
                return Err(audit.fail(Status::not_found(why)));
            }
            Ok(Err(DialError::Unlisted(unlisted))) => {
                // The trace layer audits this, as it does every refusal.
                audit.discard();
                unlisted
                    .report(&session, &peer, phase_of(&environment))
                    .await;
                let Unlisted { needed, problem } = unlisted;
                let message = format!("{problem}. Only the user can allow {needed}");
                return Err(Status::permission_denied(message));
            }
            Err(evicted) => return Err(audit.fail(evicted)),
        };

        let idle_limit = self.parts.config.timing.egress_idle;
        let replies = replies_from_task(|to_box| async move {
            let relay = EgressRelay {
                host,
                from_box,
                to_box,
                outflow,
            };
            let outcome = tokio::select! {
                biased;
                _ = host_list.changed() => Err(Status::cancelled(LIST_ENDED)),
                () = permit.evicted() => Err(Status::cancelled(EVICTED)),
                outcome = relay.run(&permit, &mut audit.row) => outcome,
                () = permit.idle_for(idle_limit) => Err(idle_error(idle_limit)),
            };
            audit.finish(&outcome);
            outcome
        });
        Ok(Response::new(replies))
    }

    async fn look_up(
        &self,
        request: Request<LookUpRequest>,
    ) -> Result<Response<LookUpResponse>, Status> {
        let peer: Arc<Peer> = extension(request.extensions())?;
        let (_, session) = self.caller(request.extensions()).await?;
        let environment = self.box_of(&peer)?;
        let Ok(EgressHost::Name(name)) = request.get_ref().name.parse() else {
            return Err(Status::invalid_argument("that is not a host's name"));
        };

        let host = EgressHost::Name(name.clone());
        let rules = parse_rules(&environment.egress_hosts().borrow());
        let listed = rules.iter().flat_map(|rule| rule.ports_of(&host));
        let ports: Vec<u32> = listed.map(|&port| port.into()).collect();
        if ports.is_empty() && is_worth_reporting(&name) {
            let unlisted = Unlisted::host(HostRule::needed_for(host, HTTPS_PORT));
            unlisted
                .report(&session, &peer, phase_of(&environment))
                .await;
        }
        Ok(Response::new(LookUpResponse { ports }))
    }
}

impl WorkerServices {
    fn box_of(&self, peer: &Peer) -> Result<Arc<Environment>, Status> {
        let environment = self.parts.environments.get(peer.environment);
        environment.ok_or_else(|| Status::permission_denied("this box has been released"))
    }
}

fn parse_rules(entries: &[String]) -> Vec<HostRule> {
    let rules = entries.iter().filter_map(|entry| entry.parse().ok());
    rules.collect()
}

fn phase_of(environment: &Environment) -> EgressPhase {
    if environment.needs_set_up() {
        EgressPhase::SetUp
    } else {
        EgressPhase::Agent
    }
}

fn idle_error(limit: Duration) -> Status {
    let limit = humantime::format_duration(limit);
    Status::cancelled(format!(
        "closed after {limit} without traffic (timing.egress_idle)"
    ))
}

/// A connection's audit row. It is written on drop, and so however the connection ends.
struct EgressAudit {
    /// The row's room in the audit queue, or `None` if no row is to be written.
    queue_permit: Option<OwnedPermit<Audit>>,
    row: Audit,
}

impl EgressAudit {
    /// Waits for room in the audit queue, so that no connection is opened that cannot be recorded.
    async fn begin(
        auditor: &Auditor,
        peer: &Peer,
        session: &Session,
        destination: &HostRule,
    ) -> Self {
        Self {
            queue_permit: auditor.reserve().await,
            row: Audit {
                environment: Some(peer.environment),
                session: Some(session.id()),
                ..Audit::new(AuditKind::Egress, destination.to_string(), Audit::OK)
            },
        }
    }

    /// Writes the row of a connection that could not be opened, and gives `status` back.
    fn fail(mut self, status: Status) -> Status {
        self.row.outcome = status.message().into();
        status
    }

    /// Writes the row of a connection that was open.
    fn finish(mut self, outcome: &Result<(), Status>) {
        // A broken stream is no failure: most connections end with the client hanging up.
        if let Err(status) = outcome
            && status.code() != Code::Unavailable
        {
            self.row.outcome = status.message().into();
        }
    }

    /// Writes no row.
    fn discard(mut self) {
        self.queue_permit = None;
    }
}

impl Drop for EgressAudit {
    fn drop(&mut self) {
        if let Some(permit) = self.queue_permit.take() {
            permit.send(self.row.clone());
        }
    }
}

/// Runs one step of opening a connection, unless the connection is evicted first. Nothing has been
/// sent to the host yet, so the error is one on which the worker asks again.
async fn unless_evicted<T>(
    permit: &EgressPermit,
    step: impl Future<Output = T>,
) -> Result<T, Status> {
    tokio::select! {
        output = step => Ok(output),
        () = permit.evicted() => Err(Status::unavailable(EVICTED)),
    }
}

/// Reads the host and port from the call's first request.
async fn read_destination(
    from_box: &mut Streaming<ConnectRequest>,
) -> Result<(EgressHost, u16), Status> {
    let first = match timeout(OPEN_TIMEOUT, from_box.message()).await {
        Ok(received) => received?,
        Err(_elapsed) => None,
    };
    let Some(Frame::Open(open)) = first.and_then(|request| request.frame) else {
        return Err(Status::invalid_argument("the first request must be `open`"));
    };

    match (open.host.parse(), u16::try_from(open.port)) {
        (Ok(host), Ok(port)) if port > 0 => Ok((host, port)),
        _ => Err(Status::invalid_argument("that is not a host and a port")),
    }
}
