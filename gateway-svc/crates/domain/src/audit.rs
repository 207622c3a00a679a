//! The record of what crossed a boundary: a box's, or the Gateway's own.

use outrigger_protocol::ids::{EnvironmentId, SessionId};
use strum::IntoStaticStr;

use crate::entry::Usage;

/// What an audit row is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum AuditKind {
    /// A request to a model provider.
    Model,
    /// A call of a tool that runs on the Gateway.
    Tool,
    /// Workspace files that went to or from a box.
    Transfer,
    /// A connection from a box to the outside.
    Egress,
    /// A worker that asked to be admitted.
    Admission,
    /// A box's request that was turned away.
    Refusal,
}

impl AuditKind {
    /// The kind's name in the database and the control API.
    pub fn word(self) -> &'static str {
        self.into()
    }
}

/// One audit row, before the store gives it an id and a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Audit {
    /// `None` if no box was involved.
    pub environment: Option<EnvironmentId>,
    /// `None` if no session was involved.
    pub session: Option<SessionId>,
    /// Says what `subject` names.
    pub kind: AuditKind,
    /// The model, tool, direction, host or RPC.
    pub subject: String,
    /// [`Audit::OK`], or what went wrong.
    pub outcome: String,
    /// Bytes that left the box or the Gateway.
    pub bytes_out: u64,
    /// Bytes that went the other way.
    pub bytes_in: u64,
    /// All zero, except for a request to a model.
    pub usage: Usage,
}

impl Audit {
    /// The outcome of whatever succeeded.
    pub const OK: &str = "ok";

    /// A row with no box, no session and all figures zero.
    pub fn new(kind: AuditKind, subject: impl Into<String>, outcome: impl Into<String>) -> Self {
        Self {
            environment: None,
            session: None,
            kind,
            subject: subject.into(),
            outcome: outcome.into(),
            bytes_out: 0,
            bytes_in: 0,
            usage: Usage::default(),
        }
    }
}
