//! The checks of `Admit`, as a pure function.

use ed25519_dalek::{Signature, VerifyingKey};
use outrigger_protocol::{
    admission::{self, PROTOCOL_VERSION},
    worker::AdmitRequest,
};

use gateway_domain::entry::ToolSpec;
use gateway_session::credentials::Binding;

/// Why a worker is not admitted. None repeats text from the box.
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

pub fn check(
    request: &AdmitRequest,
    binding: &Binding,
    secret: &str,
    tools: &[ToolSpec],
) -> Result<(), AdmitRefusal> {
    let proves_key = || {
        let key = VerifyingKey::from_bytes(&binding.worker_key)?;
        let signature = Signature::from_slice(&request.signature)?;
        key.verify_strict(&admission::challenge(secret), &signature)
    };
    if request.public_key != binding.worker_key[..] || proves_key().is_err() {
        return Err(AdmitRefusal::Key);
    } else if request.protocol_version != PROTOCOL_VERSION {
        return Err(AdmitRefusal::Version(request.protocol_version));
    } else if request.build_hash != binding.bundle_hash {
        return Err(AdmitRefusal::Build);
    } else if request.runtime != binding.runtime {
        return Err(AdmitRefusal::Runtime(binding.runtime.clone()));
    }
    let mut needed = admission::REQUIRED_FEATURES
        .iter()
        .copied()
        .chain(binding.egress.then_some(admission::EGRESS));
    if let Some(feature) =
        needed.find(|&needed| !request.features.iter().any(|feature| feature == needed))
    {
        return Err(AdmitRefusal::Feature(feature));
    }
    match tools
        .iter()
        .find(|tool| !tool.on_gateway && !request.tools.contains(&tool.name))
    {
        Some(tool) => Err(AdmitRefusal::Tool(tool.name.clone())),
        None => Ok(()),
    }
}
