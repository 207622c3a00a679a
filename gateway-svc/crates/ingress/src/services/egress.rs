//! `EgressService`: TCP connections to the hosts that a box's profile lists.
//!
//! A name that is not listed is never resolved, since a lookup would carry data out. The address that is dialled is
//! the one that was checked.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::BytesMut;
use futures_util::{FutureExt, future::select_ok};
use outrigger_protocol::{
    credit::{MAX_PIECE, Outflow, cost},
    egress::{Host, Rule, may_dial},
    reconnect::retry_later,
    worker::{
        ConnectRequest, ConnectResponse, connect_request::Frame,
        egress_service_server::EgressService,
    },
};
use rustix::net::sockopt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, lookup_host},
    sync::mpsc::{self, OwnedPermit},
    time::{Instant, sleep, timeout},
};
use tonic::{Request, Response, Status, Streaming};

use super::{ReplyStream, WorkerServices, replies_from_task};
use crate::{
    egress_pool::EgressPermit,
    layers::{extension, take_outflow},
    peer::Peer,
};
use gateway_domain::{
    audit::{Audit, Kind},
    entry::Level,
};
use gateway_session::Session;
use gateway_support::failpoint;

/// For naming the host, and again for resolving and dialling it.
const DEADLINE: Duration = Duration::from_secs(20);
/// Each address gets this head start on the next, so that a dead IPv6 route costs little.
const STAGGER: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;
/// Quiet after which the host is probed, and within what NAT routers remember.
const KEEPALIVE: Duration = Duration::from_mins(1);
/// A session hears of a refused host once in this time, and of only so many hosts.
const TELL_AGAIN: Duration = Duration::from_mins(10);
const MAX_TOLD: usize = 16;
const EVICTED: &str =
    "closed to make room for a box that has fewer connections (limits.max_egress_connections)";

enum DialError {
    /// The entry that would allow it, and what is wrong without it.
    Unlisted(Rule, String),
    Unreachable(io::Error),
}

#[tonic::async_trait]
impl EgressService for WorkerServices {
    type ConnectStream = ReplyStream<ConnectResponse>;

    async fn connect(
        &self,
        request: Request<Streaming<ConnectRequest>>,
    ) -> Result<Response<Self::ConnectStream>, Status> {
        let (_, extensions, mut frames) = request.into_parts();
        let (peer, outflow): (Arc<Peer>, _) = (extension(&extensions)?, take_outflow(&extensions)?);
        peer.dials
            .try_take()
            .map_err(|wait| retry_later("this box is opening connections too fast", wait))?;
        let (_, session) = self.caller(&extensions).await?;
        let environment = self.parts.environments.get(peer.environment);
        let environment =
            environment.ok_or_else(|| Status::permission_denied("this box has been released"))?;
        let place = self.load.admit_connection(peer.environment)?;
        let (host, port) = unless_evicted(&place, destination(&mut frames)).await??;

        let mut lists = environment.egress_hosts();
        let rules: Vec<Rule> = lists
            .borrow_and_update()
            .iter()
            .filter_map(|entry| entry.parse().ok())
            .collect();
        let row = Audit::new(
            Kind::Egress,
            Rule::needed_for(host.clone(), port).to_string(),
            Audit::OK,
        );
        let row = Audit {
            environment: Some(peer.environment),
            session: Some(session.id()),
            ..row
        };
        let mut record = EgressAudit {
            place: self.auditor.reserve().await,
            row,
        };
        let dialled = unless_evicted(&place, timeout(DEADLINE, dial(&rules, host, port))).await;
        let dialled = dialled.inspect_err(|status| record.row.outcome = status.message().into())?;
        let stream = match dialled
            .unwrap_or_else(|elapsed| Err(DialError::Unreachable(elapsed.into())))
        {
            Ok(stream) => stream,
            Err(DialError::Unreachable(error)) => {
                record.row.outcome =
                    format!("the Gateway cannot reach {}: {error}", record.row.subject);
                return Err(Status::not_found(&record.row.outcome));
            }
            Err(DialError::Unlisted(entry, problem)) => {
                // The trace layer audits this, as it does every refusal.
                record.place = None;
                let profile = environment.record().profile_name.clone();
                let message = format!(
                    "{problem}. To allow it, add \"{entry}\" to egress.agent (or to egress.setup, for the set-up \
                     command) under [profiles.{profile}]; that takes effect on a new box"
                );
                tell(&session, &peer, &message).await;
                return Err(Status::permission_denied(message));
            }
        };
        let idle_limit = self.parts.config.timing.egress_idle;
        Ok(Response::new(replies_from_task(|replies| async move {
            let outcome = tokio::select! {
                biased;
                _ = lists.changed() => Err(Status::cancelled("the host list that allowed this connection has ended")),
                () = place.evicted() => Err(Status::cancelled(EVICTED)),
                outcome = relay(stream, frames, replies, outflow, &place, &mut record.row) => outcome,
                () = place.idle_for(idle_limit) => {
                    let limit = humantime::format_duration(idle_limit);
                    Err(Status::cancelled(format!("closed after {limit} without traffic (timing.egress_idle)")))
                }
            };
            record.finish(&outcome);
            outcome
        })))
    }
}

/// Writes a connection's audit row, however it ends.
struct EgressAudit {
    place: Option<OwnedPermit<Audit>>,
    row: Audit,
}

impl EgressAudit {
    fn finish(mut self, outcome: &Result<(), Status>) {
        // A client that hangs up breaks the stream, and that is how most connections end.
        if let Some(status) = outcome
            .as_ref()
            .err()
            .filter(|status| status.code() != tonic::Code::Unavailable)
        {
            self.row.outcome = status.message().into();
        }
    }
}

impl Drop for EgressAudit {
    fn drop(&mut self) {
        self.place.take().map(|place| place.send(self.row.clone()));
    }
}

/// Runs a step of opening a connection. Nothing has been sent yet, so after an eviction the worker may ask again.
async fn unless_evicted<T>(place: &EgressPermit, step: impl Future<Output = T>) -> Result<T, Status> {
    tokio::select! {
        output = step => Ok(output),
        () = place.evicted() => Err(Status::unavailable(EVICTED)),
    }
}

async fn destination(frames: &mut Streaming<ConnectRequest>) -> Result<(Host, u16), Status> {
    let first = timeout(DEADLINE, frames.message())
        .await
        .unwrap_or(Ok(None))?;
    let Some(ConnectRequest {
        frame: Some(Frame::Open(open)),
    }) = first
    else {
        return Err(Status::invalid_argument("the first request must be `open`"));
    };
    let port = u16::try_from(open.port).ok().filter(|&port| port > 0);
    open.host
        .parse()
        .ok()
        .zip(port)
        .ok_or_else(|| Status::invalid_argument("that is not a host and a port"))
}

async fn dial(rules: &[Rule], host: Host, port: u16) -> Result<TcpStream, DialError> {
    let entry = Rule::needed_for(host.clone(), port);
    if !rules.iter().any(|rule| rule.allows(&host, port)) {
        return Err(DialError::Unlisted(
            entry.clone(),
            format!("{entry} is not among the hosts that this box may reach"),
        ));
    }
    failpoint!("egress.dial.before");
    let found: Vec<SocketAddr> = match host {
        Host::Address(address) => vec![(address, port).into()],
        Host::Name(name) => lookup_host((name, port))
            .await
            .map_err(DialError::Unreachable)?
            .collect(),
    };
    let allowed: Vec<_> = found
        .iter()
        .filter(|&&address| may_dial(rules, address))
        .take(MAX_ADDRESSES)
        .collect();
    if allowed.is_empty() {
        let address = found
            .first()
            .ok_or_else(|| DialError::Unreachable(io::ErrorKind::NotFound.into()))?
            .ip();
        let problem = format!("{entry} leads to {address}, which is not a public address");
        return Err(DialError::Unlisted(
            Rule::needed_for(Host::Address(address.to_canonical()), port),
            problem,
        ));
    }
    let attempt = |(turn, address): (u32, &SocketAddr)| {
        let address = *address;
        async move {
            if turn > 0 {
                sleep(STAGGER * turn).await;
            }
            TcpStream::connect(address).await
        }
        .boxed()
    };
    let attempts: Vec<_> = (0..).zip(allowed).map(attempt).collect();
    let (stream, _) = select_ok(attempts).await.map_err(DialError::Unreachable)?;
    failpoint!("egress.dial.after");
    stream.set_nodelay(true).ok();
    // A host that vanishes would otherwise hold one of the box's places for as long as the session lasts.
    sockopt::set_tcp_keepidle(&stream, KEEPALIVE)
        .and_then(|()| sockopt::set_socket_keepalive(&stream, true))
        .ok();
    Ok(stream)
}

/// Copies both ways until the host has finished, or either side fails.
async fn relay(
    mut stream: TcpStream,
    mut frames: Streaming<ConnectRequest>,
    replies: mpsc::Sender<ConnectResponse>,
    mut outflow: Outflow,
    place: &EgressPermit,
    row: &mut Audit,
) -> Result<(), Status> {
    let (mut from_host, mut to_host) = stream.split();
    let sending = async {
        while let Some(request) = frames.message().await? {
            let Some(Frame::Data(data)) = request.frame else {
                return Err(Status::invalid_argument("only data may follow `open`"));
            };
            row.bytes_out += data.len() as u64;
            place.mark_used();
            // A host that stops reading may still have an answer to give.
            if to_host.write_all(&data).await.is_err() {
                break;
            }
        }
        to_host.shutdown().await.ok();
        std::future::pending().await
    };
    let receiving = async {
        // The first response is empty, and says that the connection is open.
        let mut buffer = BytesMut::new();
        loop {
            let response = ConnectResponse {
                data: buffer.split().freeze(),
            };
            outflow.spend(cost(&response)).await;
            replies.send(response).await.ok();
            buffer.reserve(MAX_PIECE);
            match (&mut from_host)
                .take(MAX_PIECE as u64)
                .read_buf(&mut buffer)
                .await
            {
                Ok(0) => return Ok(()),
                Ok(count) => row.bytes_in += count as u64,
                Err(error) => {
                    return Err(Status::cancelled(format!(
                        "the host broke the connection: {error}"
                    )));
                }
            }
            place.mark_used();
        }
    };
    tokio::select! {
        outcome = sending => outcome,
        outcome = receiving => outcome,
    }
}

/// Tells the user and the model of a refusal, since most clients hide what a proxy says.
async fn tell(session: &Session, peer: &Peer, message: &str) {
    let is_news = {
        let mut told = peer.told.lock();
        told.retain(|_, at| at.elapsed() < TELL_AGAIN);
        told.len() < MAX_TOLD
            && !told.contains_key(message)
            && told.insert(message.into(), Instant::now()).is_none()
    };
    if is_news {
        let change = session.change("egress.refused", |draft| {
            draft.notice(
                Level::Warning,
                format!("A connection was refused: {message}."),
            );
            draft.note(format!(
                "A connection was refused: {message}. Only the user can change that list."
            ));
            Ok(())
        });
        change.await.ok();
    }
}
