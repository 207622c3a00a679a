//! The steps of one run: a model call, then its tool calls in order, until the Gateway or an order ends it.

use std::{pin::pin, time::Duration};

use outrigger_protocol::worker::{
    Scope, Span, StartTurn, ToolCall, ToolResult, infer_result::Next, live_event::Event,
};
use tokio::time::{Instant, sleep_until};

use crate::{
    Backend,
    ledger::{End, Ledger},
    stop::{Stop, StopSignal},
    tools::{Call, Failure, Tools, into_result},
};

/// How long a finished result waits for a ride on the next Infer. Quick steps cost one round trip, and a crash during
/// a slow call loses nothing that came before it.
const RIDE_WAIT: Duration = Duration::from_millis(100);

struct Run<'a> {
    backend: &'a dyn Backend,
    tools: &'a Tools,
    scope: &'a Scope,
    start: &'a StartTurn,
    signal: &'a StopSignal,
}

pub async fn run(
    backend: &dyn Backend,
    tools: &Tools,
    scope: Scope,
    start: StartTurn,
    signal: StopSignal,
) -> End {
    let run = Run {
        backend,
        tools,
        scope: &scope,
        start: &start,
        signal: &signal,
    };
    let mut ledger = Ledger::new(backend, &scope, &signal, start.leaf);
    loop {
        if let Err(end) = run.step(&mut ledger).await {
            return end;
        }
    }
}

impl Run<'_> {
    async fn step(&self, ledger: &mut Ledger<'_>) -> Result<(), End> {
        if self.signal.level() != Stop::No {
            ledger.settle().await?;
            return Err(if self.signal.is_cancelled() {
                End::Cancelled
            } else {
                End::Drained
            });
        }
        let reply = match ledger.infer(&self.start.model).await {
            // Cancelling is what makes the Gateway refuse it.
            Err(End::Failed { .. }) if self.signal.is_cancelled() => return Err(End::Cancelled),
            reply => reply?,
        };
        match reply.next() {
            Next::Step => {}
            Next::Drain => return ledger.settle().await.and(Err(End::Drained)),
            Next::Stop | Next::Unspecified => return Err(End::ByGateway),
        }
        for call in reply.calls {
            self.answer(&call, ledger).await?;
        }
        Ok(())
    }

    async fn answer(&self, call: &ToolCall, ledger: &mut Ledger<'_>) -> Result<(), End> {
        if call.on_gateway {
            ledger.commit().await?;
        }
        if self.signal.is_cancelled() {
            return ledger.add(into_result(call, Err(Failure::not_run()))).await;
        }
        if call.on_gateway {
            return ledger.call_gateway_tool(&call.id).await;
        }
        let mut tool = pin!(self.run_tool(call));
        if let Some(since) = ledger.unstored_since() {
            tokio::select! {
                biased;
                result = &mut tool => return ledger.add(result).await,
                () = sleep_until(since + RIDE_WAIT) => {}
            }
        }
        let commit = async {
            ledger
                .commit()
                .await
                .inspect_err(|_| self.signal.raise(Stop::Abandon))
        };
        let (result, committed) = tokio::join!(tool, commit);
        committed?;
        ledger.add(result).await
    }

    async fn run_tool(&self, request: &ToolCall) -> ToolResult {
        let call = Call {
            request,
            backend: self.backend,
            run: self.scope,
            signal: self.signal,
        };
        let began = Instant::now();
        call.publish(Event::ToolStart(request.id.clone()));
        let result = into_result(request, self.tools.run(&call).await);
        call.publish(Event::ToolEnd(request.id.clone()));
        if !self.start.traceparent.is_empty() {
            self.backend.span(Span {
                traceparent: self.start.traceparent.clone(),
                tool: request.name.clone(),
                call_id: request.id.clone(),
                duration_us: began.elapsed().as_micros().try_into().unwrap_or(u64::MAX),
                outcome: result.outcome,
            });
        }
        result
    }
}
