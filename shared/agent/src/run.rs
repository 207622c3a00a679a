//! The steps of one run. A step is a model call, and then the reply's tool calls in order. Steps
//! repeat until the Gateway or an order ends the run.

use std::{pin::pin, time::Duration};

use outrigger_protocol::worker::{
    Scope, Span, StartTurn, ToolCall, ToolResult, infer_result::Next, live_event::Event,
};
use tokio::time::{Instant, sleep_until};

use crate::{
    backend::Backend,
    run_context::RunContext,
    run_end::RunEnd,
    stop::{StopLevel, StopSignal},
    tools::{self, ToolError, Toolbox, into_result},
    transcript::TranscriptWriter,
};

/// How long a finished result waits to be sent with the next model call, before it is stored on its
/// own. So a quick step costs one round trip, and a crash during a slow tool call loses no result
/// that came before that call.
const BATCH_WAIT: Duration = Duration::from_millis(100);

/// Takes steps until the run ends.
pub async fn run(
    backend: &dyn Backend,
    toolbox: &Toolbox,
    scope: Scope,
    start: StartTurn,
    signal: StopSignal,
) -> RunEnd {
    let context = RunContext {
        backend,
        scope: &scope,
        signal: &signal,
    };
    let runner = StepRunner {
        context,
        toolbox,
        start: &start,
    };
    let mut transcript = TranscriptWriter::new(context, start.leaf);
    loop {
        if let Err(end) = runner.step(&mut transcript).await {
            return end;
        }
    }
}

struct StepRunner<'a> {
    context: RunContext<'a>,
    toolbox: &'a Toolbox,
    start: &'a StartTurn,
}

impl StepRunner<'_> {
    /// Gives an error when the run is over, even if all went well.
    async fn step(&self, transcript: &mut TranscriptWriter<'_>) -> Result<(), RunEnd> {
        let signal = self.context.signal;
        if signal.level() != StopLevel::KeepGoing {
            transcript.flush().await?;
            if signal.is_cancelled() {
                return Err(RunEnd::Cancelled);
            }
            return Err(RunEnd::Drained);
        }

        let reply = match transcript.infer(&self.start.model).await {
            // The Gateway refuses the model call of a cancelled turn, which is no failure.
            Err(RunEnd::Failed { .. }) if signal.is_cancelled() => return Err(RunEnd::Cancelled),
            reply => reply?,
        };
        match reply.next() {
            Next::Step => {}
            Next::Drain => {
                transcript.flush().await?;
                return Err(RunEnd::Drained);
            }
            Next::Stop | Next::Unspecified => return Err(RunEnd::ByGateway),
        }

        for call in reply.calls {
            self.answer(&call, transcript).await?;
        }
        Ok(())
    }

    /// Gives one tool call its result.
    async fn answer(
        &self,
        call: &ToolCall,
        transcript: &mut TranscriptWriter<'_>,
    ) -> Result<(), RunEnd> {
        if call.on_gateway {
            // The Gateway runs only the first call that has no stored result.
            transcript.commit().await?;
        }

        if self.context.signal.is_cancelled() {
            let result = into_result(call, Err(ToolError::not_run()));
            transcript.add(result).await
        } else if call.on_gateway {
            transcript.call_gateway_tool(&call.id).await
        } else {
            let result = self.run_tool_while_storing(call, transcript).await?;
            transcript.add(result).await
        }
    }

    /// Runs a tool. If it is slow, the results of the earlier calls are stored meanwhile.
    async fn run_tool_while_storing(
        &self,
        call: &ToolCall,
        transcript: &mut TranscriptWriter<'_>,
    ) -> Result<ToolResult, RunEnd> {
        let mut tool = pin!(self.run_tool(call));
        if let Some(since) = transcript.unstored_since() {
            tokio::select! {
                biased;
                result = &mut tool => return Ok(result),
                () = sleep_until(since + BATCH_WAIT) => {}
            }
        }

        let commit = async {
            let committed = transcript.commit().await;
            if committed.is_err() {
                // The run is over, so the tool must stop too.
                self.context.signal.raise(StopLevel::Abandon);
            }
            committed
        };
        let (result, committed) = tokio::join!(tool, commit);
        committed?;
        Ok(result)
    }

    async fn run_tool(&self, call: &ToolCall) -> ToolResult {
        let began = Instant::now();
        self.context.publish(Event::ToolStart(call.id.clone()));
        let answer = tools::run(self.toolbox, call, self.context).await;
        let mut result = into_result(call, answer);
        self.toolbox.secrets.mask(&mut result.text);
        self.context.publish(Event::ToolEnd(call.id.clone()));

        let is_traced = !self.start.traceparent.is_empty();
        if is_traced {
            self.context.backend.span(Span {
                traceparent: self.start.traceparent.clone(),
                tool: call.name.clone(),
                call_id: call.id.clone(),
                duration_us: began.elapsed().as_micros().try_into().unwrap_or(u64::MAX),
                outcome: result.outcome,
            });
        }
        result
    }
}
