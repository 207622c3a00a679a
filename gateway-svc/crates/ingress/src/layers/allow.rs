//! Passes only an RPC that is in the allowlist and in the credential's set.

use std::sync::Arc;

use gateway_session::credentials::Credential;
use tonic::Status;

use super::middleware::{Middleware, Next, Request, Response, extension};
use crate::allowlist::{self, RpcAccess};

/// Also attaches the call's `&'static RpcPolicy` to the request.
pub struct EnforceAllowlist;

impl Middleware for EnforceAllowlist {
    async fn call(&self, mut request: Request, next: Next) -> Result<Response, Status> {
        let credential: Arc<Credential> = extension(request.extensions())?;
        let rpc = allowlist::find(request.uri().path());
        let rpc = rpc.ok_or_else(|| Status::permission_denied("a box may not call this"))?;
        check(rpc.access, &credential).map_err(Status::permission_denied)?;
        request.extensions_mut().insert(rpc);
        Ok(next.call(request).await)
    }
}

/// Fails with the reason unless the credential opens an RPC with this access.
fn check(access: RpcAccess, credential: &Credential) -> Result<(), &'static str> {
    // Only a worker's credential has a binding. An operator's read-only one has none.
    let Some(binding) = &credential.binding else {
        return match access {
            RpcAccess::Reader | RpcAccess::Operator => Ok(()),
            RpcAccess::Applicant | RpcAccess::Worker | RpcAccess::Egress => {
                Err("this credential is read-only")
            }
        };
    };

    let is_admitted = credential.credit_accounts().is_some();
    match access {
        RpcAccess::Applicant => Ok(()),
        RpcAccess::Operator => Err("only an operator's read-only credential may call this"),
        _ if !is_admitted => Err("call Admit first"),
        RpcAccess::Egress if !binding.egress => {
            Err("this box's profile lists no hosts under `egress`")
        }
        RpcAccess::Worker | RpcAccess::Reader | RpcAccess::Egress => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use gateway_session::credentials::WorkerBinding;
    use tonic::Code;

    use super::*;
    use crate::layers::testing::*;

    fn admit(test_box: &TestBox, secret: &str) {
        let credential = test_box
            .credentials
            .check(test_box.peer.environment, secret);
        credential.unwrap().admit(WINDOW);
    }

    /// The methods that a credential may call.
    async fn open_to(test_box: &TestBox, secret: &str) -> String {
        let credential = test_box
            .credentials
            .check(test_box.peer.environment, secret)
            .unwrap();
        let service = wrap(EnforceAllowlist, echo());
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
            match status_of(&service, request).await.code() {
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
        let test_box = TestBox::new();
        let binding = WorkerBinding {
            environment: test_box.peer.environment,
            ..WorkerBinding::example()
        };

        let plain = test_box.credentials.mint(binding.clone());
        assert_eq!(open_to(&test_box, &plain).await, "Admit");
        admit(&test_box, &plain);
        assert_eq!(open_to(&test_box, &plain).await, format!("{WORKER} LookUp"));

        let (read_only, _) = test_box
            .credentials
            .mint_read_only(binding.environment, binding.session);
        assert_eq!(
            open_to(&test_box, &read_only).await,
            "Status ServerReflectionInfo"
        );

        let with_hosts = test_box.credentials.mint(WorkerBinding {
            egress: true,
            ..binding
        });
        admit(&test_box, &with_hosts);
        assert_eq!(
            open_to(&test_box, &with_hosts).await,
            format!("{WORKER} Connect LookUp")
        );
    }
}
