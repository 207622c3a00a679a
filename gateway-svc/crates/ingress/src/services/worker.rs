//! `WorkerService`: admitting a worker, renewing its credential, and its stream of orders.

use std::{sync::Arc, time::Duration};

use gateway_domain::audit::{Audit, AuditKind};
use gateway_session::credentials::{Credential, WorkerBinding};
use gateway_support::clock;
use outrigger_protocol::{
    admission,
    worker::{
        AdmitRequest, AdmitResponse, Order, RenewCredentialRequest, RenewCredentialResponse,
        Report, StatusRequest, StatusResponse, worker_service_server::WorkerService,
    },
};
use tonic::{Request, Response, Status, Streaming};

use super::{
    admit,
    attach::AttachHandler,
    context::{WorkerServices, worker_binding},
    replies::{ReplyStream, replies_from_task},
};
use crate::layers::{bearer, extension};

/// Several heartbeats fit in the deadline, so that one or two late ones do not end the stream.
const HEARTBEATS_PER_DEADLINE: u32 = 3;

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
        let binding = worker_binding(&credential)?;

        let frozen = session.frozen().await?;
        if let Err(refusal) = admit::check(applicant, binding, secret, &frozen.prefix.tools) {
            credential.refuse(refusal.to_string());
            return Err(Status::failed_precondition(refusal.to_string()));
        }

        let ttl = self.parts.credentials.renew(&credential)?;
        let config = &self.parts.config;
        // The wait for room in the audit queue comes first. If it came after admitting, a worker
        // that hung up during the wait would be admitted with no row.
        let audit_permit = self.auditor.reserve().await;
        credential.record_machine(applicant.machine.clone().unwrap_or_default());
        let is_first_admission = credential.admit(config.limits.credit_window);
        if is_first_admission && let Some(permit) = audit_permit {
            permit.send(admission_row(binding));
        }

        let shared_features =
            admission::features().filter(|feature| admit::has_feature(applicant, feature));
        let exports_traces = config.gateway.otlp_endpoint.is_some();
        Ok(Response::new(AdmitResponse {
            features: shared_features.map(Into::into).collect(),
            credential_ttl_ms: millis(ttl),
            heartbeat_interval_ms: millis(
                config.timing.heartbeat_deadline / HEARTBEATS_PER_DEADLINE,
            ),
            credit_window: config.limits.credit_window,
            max_message_bytes: config.limits.max_message_bytes as u64,
            trace: exports_traces && admit::has_feature(applicant, admission::SPANS),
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
            .credit_accounts()
            .cloned()
            .ok_or_else(|| Status::permission_denied("call Admit first"))?;
        let (caller, session) = self.caller(&extensions).await?;
        let deadline = self.parts.config.timing.heartbeat_deadline;

        let orders = replies_from_task(|orders| {
            let handler = AttachHandler {
                session,
                caller,
                ledger,
                deadline,
                orders,
            };
            handler.run(reports)
        });
        Ok(Response::new(orders))
    }
}

fn admission_row(binding: &WorkerBinding) -> Audit {
    let subject = format!("worker {:.12}", binding.bundle_hash);
    Audit {
        environment: Some(binding.environment),
        session: Some(binding.session),
        ..Audit::new(AuditKind::Admission, subject, Audit::OK)
    }
}

fn millis(duration: Duration) -> u64 {
    clock::millis(duration).unsigned_abs()
}
