//! The record of what crossed a boundary.

use outrigger_protocol::ids::{EnvironmentId, SessionId};

use super::entry::Usage;
use crate::words;

words! {
    pub enum Kind {
        Model = "model",
        Tool = "tool",
        Transfer = "transfer",
        Egress = "egress",
        Admission = "admission",
        Refusal = "refusal",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Audit {
    pub environment: Option<EnvironmentId>,
    pub session: Option<SessionId>,
    pub kind: Kind,
    /// The model, tool, direction, host or RPC.
    pub subject: String,
    /// [`Audit::OK`], or what went wrong.
    pub outcome: String,
    /// Bytes that left the box or the Gateway.
    pub bytes_out: u64,
    pub bytes_in: u64,
    pub usage: Usage,
}

impl Audit {
    pub const OK: &str = "ok";

    pub fn new(kind: Kind, subject: impl Into<String>, outcome: impl Into<String>) -> Self {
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
