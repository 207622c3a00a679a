//! Scopes, to and from the worker protocol.

use gateway_domain::{Epoch, Generation, Refused, session::RunScope};
use outrigger_protocol::worker::{self, StreamKind};

use super::invalid;
use crate::Session;

impl Session {
    /// Parses a request's scope, which must be whole and must name this session and this stream.
    pub fn scope(
        &self,
        scope: Option<&worker::Scope>,
        kind: StreamKind,
    ) -> Result<RunScope, Refused> {
        let scope = scope.ok_or_else(|| invalid("the request has no scope"))?;
        if scope.session_id.parse().ok() != Some(self.id()) {
            return Err(Refused::OtherSession);
        }
        if scope.stream_kind != kind as i32 {
            return Err(invalid("the scope names another stream"));
        }
        let Ok(run) = scope.run_id.parse() else {
            return Err(invalid("the scope's run id is malformed"));
        };

        Ok(RunScope {
            generation: Generation::new(scope.lifecycle_revision),
            run,
            epoch: Epoch::new(scope.owner_epoch),
            seq: scope.seq,
        })
    }

    pub(crate) fn wire_scope(&self, scope: &RunScope, kind: StreamKind) -> worker::Scope {
        worker::Scope {
            session_id: self.id().into(),
            lifecycle_revision: scope.generation.get(),
            run_id: scope.run.into(),
            owner_epoch: scope.epoch.get(),
            stream_kind: kind.into(),
            seq: scope.seq,
        }
    }
}
