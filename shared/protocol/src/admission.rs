//! What both ends of `Admit` must agree on.

/// The version of `outrigger.worker` that this build speaks.
pub const PROTOCOL_VERSION: u32 = 1;

/// The Gateway refuses a worker that lacks one of these.
pub const REQUIRED_FEATURES: &[&str] =
    &["credit-windows", "resumable-inference", "resumable-events"];
/// The feature of proxying a box's connections. It is required only if the profile lists hosts.
pub const EGRESS: &str = "egress";
/// The feature of reporting spans. Without it, a worker's tool calls are missing from traces.
pub const SPANS: &str = "spans";

/// Every feature of this build.
pub fn features() -> impl Iterator<Item = &'static str> {
    REQUIRED_FEATURES.iter().copied().chain([EGRESS, SPANS])
}

/// What a worker signs to prove that it holds the key that its credential names.
pub fn challenge(credential: &str) -> Vec<u8> {
    format!("outrigger-admit-v1:{credential}").into_bytes()
}

/// The system that this program was built for, as in `linux-x86_64`.
pub fn runtime() -> String {
    format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH)
}
