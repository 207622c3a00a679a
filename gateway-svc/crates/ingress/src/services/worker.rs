//! `WorkerService`.

use std::{sync::Arc, time::Duration};

use outrigger_protocol::{
    admission,
    worker::{
        AdmitRequest, AdmitResponse, Order, RenewCredentialRequest, RenewCredentialResponse,
        Report, StatusRequest, StatusResponse, worker_service_server::WorkerService,
    },
};
use tonic::{Request, Response, Status, Streaming};

use super::{ReplyStream, WorkerServices, admit, attach::AttachHandler, binding, replies_from_task};
use crate::layers::{bearer, extension};
use gateway_domain::audit::{Audit, Kind};
use gateway_session::credentials::Credential;
use gateway_support::clock;

/// Heartbeats in one deadline, so that a late one or two do not end the stream.
const HEARTBEATS: u32 = 3;

#[tonic::async_trait]
impl WorkerService for WorkerServices {
    async fn admit(
        &self,
        request: Request<AdmitRequest>,
    ) -> Result<Response<AdmitResponse>, Status> {
        let credential: Arc<Credential> = extension(request.extensions())?;
        let (_, session) = self.caller(request.extensions()).await?;
        let secret = bearer(request.metadata().as_ref())?;
        let applicant = request.get_ref();
        let binding = binding(&credential)?;
        let frozen = session.frozen().await?;
        if let Err(unfit) = admit::check(applicant, binding, secret, &frozen.prefix.tools) {
            credential.refuse(unfit.to_string());
            return Err(Status::failed_precondition(unfit.to_string()));
        }
        let ttl = self.parts.credentials.renew(&credential)?;
        let config = &self.parts.config;
        let place = self.auditor.reserve().await;
        if credential.admit(config.limits.credit_window) {
            let row = Audit::new(
                Kind::Admission,
                format!("worker {:.12}", binding.bundle_hash),
                Audit::OK,
            );
            let row = Audit {
                environment: Some(binding.environment),
                session: Some(binding.session),
                ..row
            };
            place.map(|place| place.send(row));
        }
        let has = |feature: &&str| applicant.features.iter().any(|theirs| theirs == feature);
        Ok(Response::new(AdmitResponse {
            features: admission::features().filter(has).map(Into::into).collect(),
            credential_ttl_ms: millis(ttl),
            heartbeat_interval_ms: millis(config.timing.heartbeat_deadline / HEARTBEATS),
            credit_window: config.limits.credit_window,
            max_message_bytes: config.limits.max_message_bytes as u64,
            trace: config.gateway.otlp_endpoint.is_some() && has(&admission::SPANS),
        }))
    }

    async fn renew_credential(
        &self,
        request: Request<RenewCredentialRequest>,
    ) -> Result<Response<RenewCredentialResponse>, Status> {
        let credential: Arc<Credential> = extension(request.extensions())?;
        let ttl = self.parts.credentials.renew(&credential)?;
        Ok(Response::new(RenewCredentialResponse {
            credential_ttl_ms: millis(ttl),
        }))
    }

    async fn status(
        &self,
        request: Request<StatusRequest>,
    ) -> Result<Response<StatusResponse>, Status> {
        let credential: Arc<Credential> = extension(request.extensions())?;
        let status = self.parts.sessions.get(credential.session).await?.status();
        Ok(Response::new(StatusResponse {
            environment_id: credential.environment.into(),
            ..status
        }))
    }

    type AttachStream = ReplyStream<Order>;

    async fn attach(
        &self,
        request: Request<Streaming<Report>>,
    ) -> Result<Response<ReplyStream<Order>>, Status> {
        let (_, extensions, reports) = request.into_parts();
        let credential: Arc<Credential> = extension(&extensions)?;
        let ledger = credential
            .ledger()
            .cloned()
            .ok_or_else(|| Status::permission_denied("call Admit first"))?;
        let (caller, session) = self.caller(&extensions).await?;
        let deadline = self.parts.config.timing.heartbeat_deadline;
        Ok(Response::new(replies_from_task(|orders| {
            AttachHandler {
                session,
                caller,
                ledger,
                deadline,
                orders,
            }
            .run(reports)
        })))
    }
}

fn millis(duration: Duration) -> u64 {
    clock::millis(duration).unsigned_abs()
}
