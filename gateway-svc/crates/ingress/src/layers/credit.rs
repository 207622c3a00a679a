//! Opens a stream's credit accounts, and refuses a sender that overdraws.
//!
//! Each time that the service reads, all that has arrived is checked against the grants sent so far. While the service
//! does not read, HTTP/2's window holds the sender back instead. Services spend the other direction's credit
//! themselves, because only they know which responses need it.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::Frame;
use outrigger_protocol::credit::{Inflow, Outflow, STREAM_HEADER};
use parking_lot::Mutex;
use tonic::{Status, body::Body};

use super::{Middleware, Next, Request, Response, extension};
use crate::allowlist::{CreditUse, RpcPolicy};
use gateway_session::credentials::Credential;
use gateway_support::metrics;

pub struct EnforceCredit;

/// An extension must be `Clone`, and an account must not be.
#[derive(Clone)]
struct OutflowSlot(Arc<Mutex<Option<Outflow>>>);

/// The credit for a call's responses.
pub fn take_outflow(extensions: &http::Extensions) -> Result<Outflow, Status> {
    extension::<OutflowSlot>(extensions)?
        .0
        .lock()
        .take()
        .ok_or_else(|| Status::internal("the credit was taken twice"))
}

impl Middleware for EnforceCredit {
    async fn call(&self, mut request: Request, inner: Next) -> Result<Response, Status> {
        let rpc: &RpcPolicy = extension(request.extensions())?;
        if rpc.credit != CreditUse::Free {
            let credential: Arc<Credential> = extension(request.extensions())?;
            let id = request
                .headers()
                .get(STREAM_HEADER)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            let (outflow, inflow) =
                id.and_then(|id| credential.ledger()?.open(id))
                    .ok_or_else(|| {
                        Status::invalid_argument(format!(
                            "send `{STREAM_HEADER}` with a number that no open call has"
                        ))
                    })?;
            request
                .extensions_mut()
                .insert(OutflowSlot(Arc::new(Mutex::new(Some(outflow)))));
            if rpc.credit == CreditUse::Both {
                request = request.map(|body| {
                    Body::new(MeteredBody {
                        body: Some(body),
                        held: VecDeque::new(),
                        inflow,
                    })
                });
            }
        }
        Ok(inner.call(request).await)
    }
}

struct MeteredBody {
    /// `None` once it has ended.
    body: Option<Body>,
    held: VecDeque<Bytes>,
    inflow: Inflow,
}

impl MeteredBody {
    /// Takes in all that has arrived. Reading only on demand would never see an overdraft.
    fn take_in(&mut self, cx: &mut Context<'_>) -> Result<(), Status> {
        while let Some(Poll::Ready(frame)) = self
            .body
            .as_mut()
            .map(|body| http_body::Body::poll_frame(Pin::new(body), cx))
        {
            match frame.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => {
                    let arrived = self
                        .inflow
                        .arrive(data.len() as u64)
                        .inspect_err(|_| metrics::OVERDRAFTS.add(1));
                    arrived.map_err(|error| Status::out_of_range(error.to_string()))?;
                    metrics::CREDIT_SPENT.add(data.len() as u64);
                    self.held.push_back(data);
                }
                Some(Err(_)) | None => self.body = None,
            }
        }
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
        match self.held.pop_front() {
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
        assert_eq!(
            test_box
                .exchange(&service, "PublishEvents", vec![quarter(); 4])
                .await
                .1
                .code(),
            Code::Ok
        );
        let (passed, status) = test_box
            .exchange(&service, "PublishEvents", vec![quarter(); 5])
            .await;
        assert_eq!((passed.len(), status.code()), (0, Code::OutOfRange));
        assert_eq!(
            test_box
                .exchange(&service, "Infer", vec![quarter(); 5])
                .await
                .1
                .code(),
            Code::Ok
        );
    }

    #[tokio::test(start_paused = true)]
    async fn credit_comes_back_only_as_the_service_takes_messages() {
        let test_box = TestBox::new();
        let ledger = test_box.credential.ledger().unwrap();
        let (request, input) = test_box.request("Connect");
        let mut output = call(&wrap(EnforceCredit, echo()), request).await.into_body();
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
            finish(call(&service, unnumbered).await).await.code(),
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
