//! An admitted connection to the Gateway, and repeating a call across connections until it is answered.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use ed25519_dalek::{Signer, SigningKey};
use outrigger_protocol::{
    admission,
    credit::{Inflow, Ledger, Outflow, STREAM_HEADER},
    reconnect::{Backoff, retry_hint},
    transport::{self, Channel},
    worker::{
        AdmitRequest, AdmitResponse, Handover, RenewCredentialRequest,
        worker_service_client::WorkerServiceClient,
    },
};
use tokio::{
    net::UnixStream,
    sync::{Mutex, watch},
    time::sleep,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Code, Request, Status, metadata::AsciiMetadataValue};

/// The waits between repeats of a call that the Gateway could not store.
const FIRST_REPEAT: Duration = Duration::from_millis(20);
const LONGEST_REPEAT: Duration = Duration::from_secs(2);

/// Stream numbers outlive links, because the Gateway may still hold a broken link's streams.
static NEXT_STREAM: AtomicU64 = AtomicU64::new(1);

pub struct Identity {
    pub key: SigningKey,
    pub build_hash: String,
}

impl Identity {
    pub fn public_key(&self) -> Bytes {
        Bytes::copy_from_slice(self.key.verifying_key().as_bytes())
    }
}

pub struct Link {
    pub channel: Channel,
    pub terms: AdmitResponse,
    pub ledger: Arc<Ledger>,
    /// Cancelled when the worker stops using this link.
    pub ended: CancellationToken,
    handover: Arc<Handover>,
    bearer: AsciiMetadataValue,
    egress: Mutex<Option<Channel>>,
}

impl Link {
    pub async fn admit(identity: &Identity, handover: Arc<Handover>) -> Result<Arc<Self>, Status> {
        let bearer = format!("Bearer {}", handover.credential).parse();
        let mut bearer: AsciiMetadataValue =
            bearer.map_err(|_| Status::unauthenticated("malformed credential"))?;
        bearer.set_sensitive(true);
        let signature = identity
            .key
            .sign(&admission::challenge(&handover.credential));
        let request = AdmitRequest {
            protocol_version: admission::PROTOCOL_VERSION,
            build_hash: identity.build_hash.clone(),
            features: admission::features().map(Into::into).collect(),
            runtime: admission::runtime(),
            tools: outrigger_agent::TOOL_NAMES
                .iter()
                .map(|&name| name.into())
                .collect(),
            public_key: identity.public_key(),
            signature: Bytes::copy_from_slice(&signature.to_bytes()),
        };
        let channel = dial(&handover).await?;
        let terms = WorkerServiceClient::new(channel.clone())
            .admit(authorized(&bearer, request))
            .await?
            .into_inner();
        let ledger = Ledger::new(terms.credit_window);
        let ended = CancellationToken::new();
        Ok(Arc::new(Self {
            channel,
            terms,
            ledger,
            ended,
            handover,
            bearer,
            egress: Mutex::default(),
        }))
    }

    pub fn request<T>(&self, message: T) -> Request<T> {
        authorized(&self.bearer, message)
    }

    /// A request for a stream under credit, with its accounts.
    pub fn stream<T>(&self, message: T) -> (Request<T>, Outflow, Inflow) {
        let id = NEXT_STREAM.fetch_add(1, Ordering::Relaxed);
        let (outflow, inflow) = self
            .ledger
            .open(id)
            .expect("no stream number is used twice");
        let mut request = self.request(message);
        request.metadata_mut().insert(STREAM_HEADER, id.into());
        (request, outflow, inflow)
    }

    /// A second connection, so that no order or step waits behind a download.
    pub async fn egress_channel(&self) -> Result<Channel, Status> {
        let mut slot = self.egress.lock().await;
        match slot.as_ref().filter(|channel| !channel.is_closed()) {
            Some(channel) => Ok(channel.clone()),
            None => Ok(slot.insert(dial(&self.handover).await?).clone()),
        }
    }

    /// Returns only when the credential cannot be renewed.
    pub async fn keep_renewing(&self) -> Status {
        let mut client = WorkerServiceClient::new(self.channel.clone());
        let mut wait = Duration::from_millis(self.terms.credential_ttl_ms / 3);
        loop {
            sleep(wait).await;
            wait = match client
                .renew_credential(self.request(RenewCredentialRequest {}))
                .await
            {
                Ok(renewed) => Duration::from_millis(renewed.into_inner().credential_ttl_ms / 3),
                Err(status) => match retry_hint(&status) {
                    Some(hint) => hint,
                    None => return status,
                },
            };
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.egress.get_mut().iter().for_each(Channel::close);
    }
}

fn authorized<T>(bearer: &AsciiMetadataValue, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request
        .metadata_mut()
        .insert("authorization", bearer.clone());
    request
}

async fn dial(handover: &Handover) -> Result<Channel, Status> {
    let stream = UnixStream::connect(&handover.tunnel_socket).await;
    transport::dial(
        stream.map_err(|error| Status::unavailable(format!("the tunnel is down: {error}")))?,
    )
    .await
}

/// The link now in use, if there is one.
#[derive(Clone, Default)]
pub struct Links(watch::Sender<Option<Arc<Link>>>);

/// Dropping this ends the link, and every call on it.
pub struct InUse {
    links: Links,
    _ended: DropGuard,
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.links
            .0
            .send_replace(None)
            .iter()
            .for_each(|link| link.channel.close());
    }
}

impl Links {
    pub fn offer(&self, link: Arc<Link>) -> InUse {
        let in_use = InUse {
            links: self.clone(),
            _ended: link.ended.clone().drop_guard(),
        };
        self.0.send_replace(Some(link));
        in_use
    }

    /// Makes a call, on whichever link is in use, until the Gateway answers it or refuses it for good.
    pub async fn repeat<T, F>(&self, mut call: impl FnMut(Arc<Link>) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let mut backoff = Backoff::new(FIRST_REPEAT, LONGEST_REPEAT);
        loop {
            let link = self.current().await;
            let ended = link.ended.clone();
            let wait = match ended.run_until_cancelled(call(link)).await {
                None => continue,
                Some(Err(status)) if is_passing(&status) => {
                    retry_hint(&status).unwrap_or_else(|| backoff.next_wait())
                }
                Some(outcome) => return outcome,
            };
            ended.run_until_cancelled(sleep(wait)).await;
        }
    }

    async fn current(&self) -> Arc<Link> {
        let mut links = self.0.subscribe();
        loop {
            if let Some(link) = links.borrow_and_update().clone() {
                return link;
            }
            links.changed().await.ok();
        }
    }
}

fn is_passing(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::Unavailable | Code::Unauthenticated | Code::ResourceExhausted
    )
}
