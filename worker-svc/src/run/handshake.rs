//! What the launcher and the worker agree on.
//!
//! The launcher starts the worker with a listening socket as stdin and the locked `worker.lock` as
//! stdout. On each connection to that socket:
//!
//! 1. The worker sends a `Hello`, with its public key and its build's hash.
//! 2. The launcher sends the Gateway's `Handover`.
//! 3. The worker answers with [`ACCEPTED`], or with the reason why not, and hangs up.

/// Makes `worker-svc run` the worker, and not a launcher. The build's hash follows it.
pub const DETACHED_FLAG: &str = "--detached";

pub const ACCEPTED: &str = "ok";
