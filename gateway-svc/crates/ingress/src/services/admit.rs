//! The checks of `Admit`, as a pure function.

use ed25519_dalek::{Signature, SignatureError, VerifyingKey};
use gateway_domain::entry::ToolSpec;
use gateway_session::credentials::WorkerBinding;
use outrigger_protocol::{
    admission::{self, PROTOCOL_VERSION},
    worker::AdmitRequest,
};

/// Why a worker is not admitted. No message repeats text that came from the box.
#[derive(Debug, thiserror::Error, PartialEq)]
pub enum AdmitRefusal {
    #[error("the worker did not prove the key that its credential was made for")]
    Key,
    #[error(
        "the worker speaks protocol version {0}, and the Gateway {PROTOCOL_VERSION}; {REINSTALL}"
    )]
    Version(u32),
    #[error("the worker is not the build that the Gateway sent; release the box to get a new one")]
    Build,
    #[error("the worker's runtime is not {0}; install the bundle for the box's architecture")]
    Runtime(String),
    #[error("the worker lacks the feature {0}; {REINSTALL}")]
    Feature(&'static str),
    #[error("the worker lacks the tool {0}, which this session was made with; start a new session")]
    Tool(String),
}

const REINSTALL: &str = "install gateway-svc and worker-svc from the same release";

/// Checks that a worker is the one that the credential was made for, and that it can run the
/// session. `secret` is the credential as the worker sent it, and `tools` are the session's.
pub fn check(
    request: &AdmitRequest,
    binding: &WorkerBinding,
    secret: &str,
    tools: &[ToolSpec],
) -> Result<(), AdmitRefusal> {
    let has_bound_key = request.public_key == binding.worker_key[..];
    if !has_bound_key || verify_signature(request, binding, secret).is_err() {
        return Err(AdmitRefusal::Key);
    }
    if request.protocol_version != PROTOCOL_VERSION {
        return Err(AdmitRefusal::Version(request.protocol_version));
    }
    if request.build_hash != binding.bundle_hash {
        return Err(AdmitRefusal::Build);
    }
    if request.runtime != binding.runtime {
        return Err(AdmitRefusal::Runtime(binding.runtime.clone()));
    }

    for &feature in admission::REQUIRED_FEATURES.iter() {
        if !has_feature(request, feature) {
            return Err(AdmitRefusal::Feature(feature));
        }
    }
    if binding.egress && !has_feature(request, admission::EGRESS) {
        return Err(AdmitRefusal::Feature(admission::EGRESS));
    }

    for tool in tools {
        if !tool.on_gateway && !request.tools.contains(&tool.name) {
            return Err(AdmitRefusal::Tool(tool.name.clone()));
        }
    }
    Ok(())
}

pub fn has_feature(request: &AdmitRequest, feature: &str) -> bool {
    request.features.iter().any(|offered| offered == feature)
}

/// Checks that the worker signed this credential's challenge with the key that it is bound to.
fn verify_signature(
    request: &AdmitRequest,
    binding: &WorkerBinding,
    secret: &str,
) -> Result<(), SignatureError> {
    let key = VerifyingKey::from_bytes(&binding.worker_key)?;
    let signature = Signature::from_slice(&request.signature)?;
    key.verify_strict(&admission::challenge(secret), &signature)
}
