//! Passes only an RPC that is in the allowlist and in the credential's set.

use std::sync::Arc;

use tonic::Status;

use super::{Concern, Inner, Request, Response, extension};
use crate::allowlist::{self, Access};
use gateway_session::credentials::Credential;

/// Attaches the `&'static Rpc` to the request.
pub struct Allow;

impl Concern for Allow {
    async fn call(&self, mut request: Request, inner: Inner) -> Result<Response, Status> {
        let credential: Arc<Credential> = extension(request.extensions())?;
        let rpc = allowlist::find(request.uri().path());
        let rpc = rpc.ok_or_else(|| Status::permission_denied("a box may not call this"))?;
        check(rpc.access, &credential).map_err(Status::permission_denied)?;
        request.extensions_mut().insert(rpc);
        Ok(inner.call(request).await)
    }
}

fn check(access: Access, credential: &Credential) -> Result<(), &'static str> {
    match (&credential.binding, access) {
        (None, Access::Reader | Access::Operator) | (Some(_), Access::Applicant) => Ok(()),
        (None, Access::Applicant | Access::Worker | Access::Egress) => {
            Err("this credential is read-only")
        }
        (Some(_), Access::Operator) => Err("only an operator's read-only credential may call this"),
        (Some(_), _) if credential.ledger().is_none() => Err("call Admit first"),
        (Some(binding), Access::Egress) if !binding.egress => {
            Err("this box's profile lists no hosts under `egress`")
        }
        (Some(_), Access::Worker | Access::Reader | Access::Egress) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;
    use crate::layers::testing::*;
    use gateway_session::credentials::Binding;

    async fn open_to(bench: &Bench, secret: &str, admitted: bool) -> String {
        let credential = bench
            .credentials
            .check(bench.peer.environment, secret)
            .unwrap();
        if admitted {
            credential.admit(WINDOW);
        }
        let strays = [
            "/outrigger.control.v1.SessionService/List",
            "/outrigger.worker.v1.WorkerService/Status/",
            "/",
        ];
        let mut open = Vec::new();
        for path in allowlist::V1.iter().map(|rpc| rpc.path).chain(strays) {
            let request = http::Request::post(path)
                .extension(credential.clone())
                .body(Default::default())
                .unwrap();
            match finish(call(&over(Allow, echo()), request).await)
                .await
                .code()
            {
                Code::Ok => open.extend(path.rsplit('/').next()),
                code => assert_eq!(code, Code::PermissionDenied),
            }
        }
        open.join(" ")
    }

    #[tokio::test(start_paused = true)]
    async fn each_credential_opens_exactly_its_own_set() {
        const WORKER: &str =
            "Admit RenewCredential Status Attach CommitTranscript PublishEvents Infer Cancel Call";
        let bench = Bench::new();
        let binding = Binding {
            environment: bench.peer.environment,
            ..Binding::example()
        };
        let plain = bench.credentials.mint(binding.clone());
        assert_eq!(open_to(&bench, &plain, false).await, "Admit");
        assert_eq!(open_to(&bench, &plain, true).await, WORKER);
        let (read_only, _) = bench
            .credentials
            .mint_read_only(binding.environment, binding.session);
        assert_eq!(
            open_to(&bench, &read_only, false).await,
            "Status ServerReflectionInfo"
        );
        let with_hosts = bench.credentials.mint(Binding {
            egress: true,
            ..binding
        });
        assert_eq!(
            open_to(&bench, &with_hosts, true).await,
            format!("{WORKER} Connect")
        );
    }
}
