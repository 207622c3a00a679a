//! Gives each call a span, and audits each refusal, whichever layer or service made it.

use std::sync::Arc;

use gateway_domain::audit::{Audit, AuditKind};
use http::{HeaderMap, Uri};
use http_body_util::BodyExt;
use outrigger_protocol::ids::SessionId;
use tonic::{Code, Status, body::Body};
use tracing::{Instrument, Span};

use super::{
    authenticate::CutOff,
    middleware::{Middleware, Next, Request, Response, extension},
};
use crate::{audit::Auditor, peer::Peer};

/// Text in an audit row is cut to this length, because a box chooses its call's path, and so how
/// long the path is.
const MAX_SHOWN_CHARS: usize = 300;

pub struct TraceAndAudit(pub Auditor);

impl Middleware for TraceAndAudit {
    async fn call(&self, request: Request, next: Next) -> Result<Response, Status> {
        let peer: Arc<Peer> = extension(request.extensions())?;
        let uri = request.uri().clone();
        let span = tracing::debug_span!("rpc", environment = %peer.environment, path = uri.path());
        let response = next.call(request).instrument(span.clone()).await;

        let observer = StatusObserver {
            auditor: self.0.clone(),
            peer,
            uri,
            span,
            session: response.extensions().get().copied(),
            cut_off: response.extensions().get().cloned(),
        };
        // A call that fails at once has its status in the headers, and any other in the trailers.
        observer.observe(response.headers());
        Ok(response.map(|body| {
            Body::new(body.inspect_frame(move |frame| {
                if let Some(trailers) = frame.trailers_ref() {
                    observer.observe(trailers);
                }
            }))
        }))
    }
}

/// Logs the status that ends one call, and audits it if it is a refusal.
struct StatusObserver {
    auditor: Auditor,
    peer: Arc<Peer>,
    uri: Uri,
    span: Span,
    /// `None` if the call was refused before its credential was known, as is `cut_off`.
    session: Option<SessionId>,
    cut_off: Option<CutOff>,
}

impl StatusObserver {
    fn observe(&self, headers: &HeaderMap) {
        let Some(status) = Status::from_header_map(headers) else {
            return;
        };
        tracing::debug!(parent: &self.span, "ended with {}", describe(&status));

        let was_cut_off = self.cut_off.as_ref().is_some_and(CutOff::happened);
        if !is_refusal(status.code()) || was_cut_off {
            return;
        }

        let path = self.uri.path();
        let rpc = path.strip_prefix("/outrigger.worker.v1.").unwrap_or(path);
        let subject = gateway_text::one_line(rpc, MAX_SHOWN_CHARS);
        let row = Audit {
            session: self.session,
            ..Audit::new(AuditKind::Refusal, subject, describe(&status))
        };
        self.auditor.record_refusal(&self.peer, row);
    }
}

fn describe(status: &Status) -> String {
    let text = format!("{:?}: {}", status.code(), status.message());
    gateway_text::one_line(&text, MAX_SHOWN_CHARS)
}

/// Whether the Gateway chose to say no, as opposed to something failing.
fn is_refusal(code: Code) -> bool {
    use Code::*;
    match code {
        Unauthenticated | PermissionDenied | ResourceExhausted | OutOfRange | InvalidArgument
        | Aborted | FailedPrecondition | Unimplemented => true,
        Ok | Cancelled | Unknown | DeadlineExceeded | NotFound | AlreadyExists | Internal
        | Unavailable | DataLoss => false,
    }
}

#[cfg(test)]
mod tests {
    use std::{iter, time::Duration};

    use super::*;
    use crate::layers::testing::*;

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_audited_whether_it_comes_first_or_ends_a_stream() {
        let test_box = TestBox::new();
        let (auditor, mut rows) = Auditor::new(0);
        for (inner, code) in [
            (refusing(Code::Aborted), Code::Aborted),
            (echo(), Code::OutOfRange),
        ] {
            let (request, input) = test_box.request("Infer");
            input
                .send(Err(Status::out_of_range("too\nlarge")))
                .await
                .unwrap();
            let service = wrap(TraceAndAudit(auditor.clone()), inner);
            assert_eq!(status_of(&service, request).await.code(), code);
        }

        let row = |outcome| Audit {
            environment: Some(test_box.peer.environment),
            ..Audit::new(AuditKind::Refusal, "InferenceService/Infer", outcome)
        };
        let rows: Vec<_> = iter::from_fn(|| rows.try_recv().ok()).collect();
        assert_eq!(
            rows,
            [row("Aborted: refused"), row("OutOfRange: too large")]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn success_and_failure_are_not_refusals() {
        let test_box = TestBox::new();
        let (auditor, rows) = Auditor::new(0);
        for inner in [echo(), refusing(Code::Unavailable)] {
            let (request, _) = test_box.request("Infer");
            status_of(&wrap(TraceAndAudit(auditor.clone()), inner), request).await;
        }
        assert!(rows.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_gets_a_bounded_number_of_rows_and_a_count() {
        let test_box = TestBox::new();
        let (auditor, mut rows) = Auditor::new(0);
        let service = wrap(TraceAndAudit(auditor), refusing(Code::PermissionDenied));
        for _ in 0..1000 {
            call(&service, test_box.request("Infer").0).await;
        }
        assert_eq!(rows.len(), 100);
        tokio::time::advance(Duration::from_secs(1)).await;
        call(&service, test_box.request("Infer").0).await;
        let last = iter::from_fn(|| rows.try_recv().ok()).last().unwrap();
        assert_eq!(last.outcome, "900 more refusals have no rows of their own");
    }
}
