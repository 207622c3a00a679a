//! One connection to the Gateway, from its admission on.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::Path,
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
    credit::{CreditAccounts, Inflow, Outflow, STREAM_HEADER},
    ids::random_bytes,
    reconnect::retry_hint,
    transport::{self, Channel},
    worker::{
        AdmitRequest, AdmitResponse, Handover, Hello, Machine, RenewCredentialRequest,
        worker_service_client::WorkerServiceClient,
    },
};
use tokio::{net::UnixStream, sync::Mutex, time::sleep};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status, metadata::AsciiMetadataValue};

/// A credential is renewed this many times in its lifetime, so that one late renewal does no harm.
const RENEWALS_PER_LIFETIME: u64 = 3;

/// Streams are numbered across all links, because the Gateway may still hold a broken link's.
static NEXT_STREAM_ID: AtomicU64 = AtomicU64::new(1);

/// What a worker proves itself with. The key never leaves the process's memory.
pub struct WorkerSigner {
    signing_key: SigningKey,
    build_hash: String,
}

impl WorkerSigner {
    pub fn generate(build_hash: &str) -> Self {
        Self {
            signing_key: SigningKey::from_bytes(&random_bytes()),
            build_hash: build_hash.into(),
        }
    }

    /// Tells the Gateway which key to bind the next credential to.
    pub fn hello(&self) -> Hello {
        Hello {
            public_key: self.public_key(),
            build_hash: self.build_hash.clone(),
            ended_processes: Vec::new(),
        }
    }

    fn admit_request(&self, handover: &Handover) -> AdmitRequest {
        let challenge = admission::challenge(&handover.credential);
        let signature = self.signing_key.sign(&challenge);
        AdmitRequest {
            protocol_version: admission::PROTOCOL_VERSION,
            build_hash: self.build_hash.clone(),
            features: admission::features().map(Into::into).collect(),
            runtime: admission::runtime(),
            tools: outrigger_agent::tool_names().map(Into::into).collect(),
            public_key: self.public_key(),
            signature: Bytes::copy_from_slice(&signature.to_bytes()),
            machine: Some(describe_machine(handover)),
        }
    }

    fn public_key(&self) -> Bytes {
        Bytes::copy_from_slice(self.signing_key.verifying_key().as_bytes())
    }
}

/// A connection on which the Gateway has admitted this worker.
pub struct AdmittedLink {
    pub channel: Channel,
    /// The intervals and the limits that the Gateway set at admission.
    pub terms: AdmitResponse,
    pub credit: Arc<CreditAccounts>,
    /// Cancelled when the worker stops using this link.
    pub ended: CancellationToken,
    handover: Arc<Handover>,
    authorization: AsciiMetadataValue,
    /// Dialled when it is first needed.
    egress_channel: Mutex<Option<Channel>>,
}

/// The request that opens a stream under credit, with the accounts of the stream's two directions.
pub struct CreditedStream<T> {
    pub request: Request<T>,
    pub outflow: Outflow,
    pub inflow: Inflow,
}

impl AdmittedLink {
    /// Dials the handover's tunnel, and asks to be admitted with its credential.
    pub async fn admit(key: &WorkerSigner, handover: Arc<Handover>) -> Result<Arc<Self>, Status> {
        let mut authorization: AsciiMetadataValue = format!("Bearer {}", handover.credential)
            .parse()
            .map_err(|_| Status::unauthenticated("malformed credential"))?;
        authorization.set_sensitive(true);
        let request = authorized(&authorization, key.admit_request(&handover));

        let channel = dial(&handover).await?;
        let mut client = WorkerServiceClient::new(channel.clone());
        let terms = client.admit(request).await?.into_inner();
        Ok(Arc::new(Self {
            channel,
            credit: CreditAccounts::new(terms.credit_window),
            terms,
            ended: CancellationToken::new(),
            handover,
            authorization,
            egress_channel: Mutex::default(),
        }))
    }

    /// Wraps a message in a request that carries the credential.
    pub fn request<T>(&self, message: T) -> Request<T> {
        authorized(&self.authorization, message)
    }

    /// Like [`Self::request`], for a call whose messages are paid for with credit.
    pub fn open_stream<T>(&self, message: T) -> CreditedStream<T> {
        let id = NEXT_STREAM_ID.fetch_add(1, Ordering::Relaxed);
        let (outflow, inflow) = self
            .credit
            .open(id)
            .expect("no stream number is used twice");
        let mut request = self.request(message);
        request.metadata_mut().insert(STREAM_HEADER, id.into());
        CreditedStream {
            request,
            outflow,
            inflow,
        }
    }

    /// A second connection for the proxy, so that no order or step waits behind a download.
    pub async fn egress_channel(&self) -> Result<Channel, Status> {
        let mut slot = self.egress_channel.lock().await;
        if let Some(channel) = &*slot
            && !channel.is_closed()
        {
            return Ok(channel.clone());
        }
        let channel = dial(&self.handover).await?;
        *slot = Some(channel.clone());
        Ok(channel)
    }

    /// Returns only when the credential cannot be renewed, with the reason.
    pub async fn keep_renewing_credential(&self) -> Status {
        let mut client = WorkerServiceClient::new(self.channel.clone());
        let mut wait = renewal_interval(self.terms.credential_ttl_ms);
        loop {
            sleep(wait).await;
            let request = self.request(RenewCredentialRequest {});
            wait = match client.renew_credential(request).await {
                Ok(renewed) => renewal_interval(renewed.into_inner().credential_ttl_ms),
                Err(status) => match retry_hint(&status) {
                    Some(hint) => hint,
                    None => return status,
                },
            };
        }
    }
}

impl Drop for AdmittedLink {
    fn drop(&mut self) {
        if let Some(channel) = self.egress_channel.get_mut() {
            channel.close();
        }
    }
}

fn describe_machine(handover: &Handover) -> Machine {
    let root = Path::new(OsStr::from_bytes(&handover.workspace_root));
    let directory = root.join(OsStr::from_bytes(&handover.working_directory));
    outrigger_agent::describe_machine(&directory, &handover.path_entries)
}

fn renewal_interval(lifetime_ms: u64) -> Duration {
    Duration::from_millis(lifetime_ms / RENEWALS_PER_LIFETIME)
}

fn authorized<T>(authorization: &AsciiMetadataValue, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request
        .metadata_mut()
        .insert("authorization", authorization.clone());
    request
}

async fn dial(handover: &Handover) -> Result<Channel, Status> {
    let stream = UnixStream::connect(&handover.tunnel_socket)
        .await
        .map_err(|error| Status::unavailable(format!("the tunnel is down: {error}")))?;
    transport::dial(stream).await
}
