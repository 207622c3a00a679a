//! The two ways in which a Gateway runs.

/// How long a Gateway stays, and so what it takes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GatewayMode {
    /// It runs until it is stopped. It resumes every session, and serves the web UI.
    Serve,
    /// It is embedded in one command. It resumes only the sessions that a client acts on, serves no
    /// web UI, and takes its boxes with it when it ends.
    Embedded,
}
