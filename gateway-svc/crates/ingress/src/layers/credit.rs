//! Opens a stream's credit accounts, and refuses a sender that overdraws.
//!
//! Each time that the service reads, all that has arrived is checked against the grants sent so
//! far. While the service does not read, HTTP/2's window holds the sender back instead. Services
//! spend the credit for responses themselves, because only they know which responses need it.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use gateway_session::credentials::Credential;
use gateway_support::metrics::METRICS;
use http_body::Frame;
use outrigger_protocol::credit::{Inflow, Outflow, STREAM_HEADER};
use parking_lot::Mutex;
use tonic::{Status, body::Body};

use super::middleware::{Middleware, Next, Request, Response, extension};
use crate::allowlist::{CreditUse, RpcPolicy};

/// Also attaches the credit for responses to the request, for [`take_outflow`].
pub struct EnforceCredit;

/// Carries an [`Outflow`] to its service. An extension must be `Clone`, and an account must not be.
#[derive(Clone)]
struct OutflowSlot(Arc<Mutex<Option<Outflow>>>);

/// Takes the credit for a call's responses. A call has only one such account.
pub fn take_outflow(extensions: &http::Extensions) -> Result<Outflow, Status> {
    let slot: OutflowSlot = extension(extensions)?;
    let outflow = slot.0.lock().take();
    outflow.ok_or_else(|| Status::internal("the credit was taken twice"))
}

impl Middleware for EnforceCredit {
    async fn call(&self, mut request: Request, next: Next) -> Result<Response, Status> {
        let rpc: &RpcPolicy = extension(request.extensions())?;
        if rpc.credit == CreditUse::Free {
            return Ok(next.call(request).await);
        }

        let credential: Arc<Credential> = extension(request.extensions())?;
        let Some((outflow, inflow)) = open_accounts(&request, &credential) else {
            return Err(Status::invalid_argument(format!(
                "send `{STREAM_HEADER}` with a number that no open call has"
            )));
        };
        let slot = OutflowSlot(Arc::new(Mutex::new(Some(outflow))));
        request.extensions_mut().insert(slot);

        if rpc.credit == CreditUse::Both {
            request = request.map(|body| Body::new(MeteredBody::new(body, inflow)));
        } else {
            // This call's requests are not under credit, so their account is not needed.
            drop(inflow);
        }
        Ok(next.call(request).await)
    }
}

/// Opens the accounts of the stream that the request's header numbers. Gives `None` if the header
/// is missing or the number is in use.
fn open_accounts(request: &Request, credential: &Credential) -> Option<(Outflow, Inflow)> {
    let header = request.headers().get(STREAM_HEADER)?;
    let stream_number = header.to_str().ok()?.parse().ok()?;
    credential.credit_accounts()?.open(stream_number)
}

/// A request body that charges each message when it arrives, and frees its credit when the service
/// takes it.
struct MeteredBody {
    /// `None` once the body has ended.
    body: Option<Body>,
    /// The messages that have arrived and that the service has not taken.
    arrived: VecDeque<Bytes>,
    inflow: Inflow,
}

impl MeteredBody {
    fn new(body: Body, inflow: Inflow) -> Self {
        Self {
            body: Some(body),
            arrived: VecDeque::new(),
            inflow,
        }
    }

    /// Takes in all that has arrived. Reading only on demand would never see an overdraft.
    fn take_in(&mut self, cx: &mut Context<'_>) -> Result<(), Status> {
        while let Some(body) = &mut self.body
            && let Poll::Ready(frame) = http_body::Body::poll_frame(Pin::new(body), cx)
        {
            match frame.transpose()?.map(Frame::into_data) {
                Some(Ok(message)) => self.charge(message)?,
                // Trailers end the body too.
                Some(Err(_)) | None => self.body = None,
            }
        }
        Ok(())
    }

    fn charge(&mut self, message: Bytes) -> Result<(), Status> {
        let bytes = message.len() as u64;
        if let Err(overdraft) = self.inflow.arrive(bytes) {
            METRICS.credit_overdrafts.inc();
            return Err(Status::out_of_range(overdraft.to_string()));
        }
        METRICS.credit_spent_bytes.inc_by(bytes);
        self.arrived.push_back(message);
        Ok(())
    }
}

impl http_body::Body for MeteredBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        self.take_in(cx)?;
        match self.arrived.pop_front() {
            Some(data) => {
                self.inflow.consume(data.len() as u64);
                Poll::Ready(Some(Ok(Frame::data(data))))
            }
            None if self.body.is_some() => Poll::Pending,
            None => Poll::Ready(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use tonic::Code;

    use super::*;
    use crate::layers::testing::*;

    fn quarter() -> Bytes {
        vec![0; WINDOW as usize / 4].into()
    }

    #[tokio::test(start_paused = true)]
    async fn a_sender_that_overdraws_is_refused() {
        let test_box = TestBox::new();
        let service = wrap(EnforceCredit, echo());
        let within_window = test_box
            .code_after(&service, "PublishEvents", vec![quarter(); 4])
            .await;
        assert_eq!(within_window, Code::Ok);

        let (passed, status) = test_box
            .exchange(&service, "PublishEvents", vec![quarter(); 5])
            .await;
        assert_eq!((passed.len(), status.code()), (0, Code::OutOfRange));

        let unmetered = test_box
            .code_after(&service, "Infer", vec![quarter(); 5])
            .await;
        assert_eq!(unmetered, Code::Ok);
    }

    #[tokio::test(start_paused = true)]
    async fn credit_comes_back_only_as_the_service_takes_messages() {
        let test_box = TestBox::new();
        let ledger = test_box.credential.credit_accounts().unwrap();
        let (request, input) = test_box.request("Connect");
        let mut output = call(&wrap(EnforceCredit, echo()), request)
            .await
            .into_body();
        for _ in 0..4 {
            input.send(Ok(quarter())).await.unwrap();
        }
        output.frame().await.unwrap().unwrap();
        assert!(
            tokio::time::timeout(std::time::Duration::from_mins(1), ledger.next_grant())
                .await
                .is_err()
        );
        output.frame().await.unwrap().unwrap();
        assert_eq!(ledger.next_grant().await.total_bytes, WINDOW * 3 / 2);
        for _ in 0..2 {
            input.send(Ok(quarter())).await.unwrap();
        }
        drop(input);
        assert_eq!(finish(Response::new(output)).await.code(), Code::Ok);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_needs_a_number_of_its_own() {
        let test_box = TestBox::new();
        let service = wrap(EnforceCredit, echo());
        let (mut unnumbered, _) = test_box.request("Connect");
        unnumbered.headers_mut().remove(STREAM_HEADER);
        assert_eq!(
            status_of(&service, unnumbered).await.code(),
            Code::InvalidArgument
        );
        let open = call(&service, test_box.request("Connect").0).await;
        assert_eq!(
            test_box.outcome(&service, "Connect").await.code(),
            Code::InvalidArgument
        );
        drop(open);
        assert_eq!(test_box.outcome(&service, "Connect").await.code(), Code::Ok);
    }
}
