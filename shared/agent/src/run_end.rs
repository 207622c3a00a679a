//! Why a run stopped, and the Terminal report that tells the Gateway so.

use outrigger_protocol::worker::{Scope, Terminal, report::Report, terminal::Reason};
use tonic::{Code, Status};

/// Why a run stopped.
#[derive(Debug)]
pub enum RunEnd {
    /// The Gateway ended the turn, or fenced the run.
    ByGateway,
    Cancelled,
    /// The run stopped between two steps, so that the session can move.
    Drained,
    /// The Gateway refused a request.
    Failed {
        /// Completes "cannot ...".
        action: &'static str,
        status: Box<Status>,
    },
}

impl RunEnd {
    /// The end of a run whose request to do `action` was refused with `status`.
    pub fn refused(action: &'static str, status: Status) -> Self {
        if status.code() == Code::Aborted {
            Self::ByGateway
        } else {
            Self::Failed {
                action,
                status: status.into(),
            }
        }
    }

    /// Whether a request was refused for being over the Gateway's message limit.
    pub fn is_too_large(&self) -> bool {
        matches!(self, Self::Failed { status, .. } if status.code() == Code::OutOfRange)
    }

    pub fn into_terminal(self, scope: Scope) -> Report {
        let (reason, error) = match self {
            Self::ByGateway => (Reason::Ended, String::new()),
            Self::Cancelled => (Reason::Cancelled, String::new()),
            Self::Drained => (Reason::Drained, String::new()),
            Self::Failed { action, status } => (
                Reason::Failed,
                format!("cannot {action}: {}", status.message()),
            ),
        };
        Report::Terminal(Terminal {
            scope: Some(scope),
            reason: reason.into(),
            error,
        })
    }
}
