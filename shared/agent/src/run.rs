//! The steps of one run. A step is a model call, and then the reply's tool calls in order. Calls
//! that only read, and that follow each other, run side by side. Steps repeat until the Gateway or
//! an order ends the run.

use std::{pin::pin, time::Duration};

use futures_util::{StreamExt, stream};
use outrigger_protocol::worker::{
    Scope, Span, StartTurn, ToolCall, ToolResult, infer_result::Next, live_event::Event,
};
use tokio::time::{Instant, sleep_until};

use crate::{
    backend::Backend,
    run_context::RunContext,
    run_end::RunEnd,
    stop::{StopLevel, StopSignal},
    tools::{self, ToolAnswer, ToolError, Toolbox, into_result},
    transcript::{AfterCall, TranscriptWriter},
};

/// How long a finished result waits to be sent with the next model call, before it is stored on its
/// own. So a quick step costs one round trip, and a crash during a slow tool call loses no result
/// that came before that call.
const BATCH_WAIT: Duration = Duration::from_millis(100);

/// How many read-only calls run at once.
const MAX_PARALLEL_CALLS: usize = 8;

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

        if self.toolbox.mcp_servers.have_new_tools() {
            self.list_mcp_tools(transcript).await?;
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
            Next::ListTools => {
                self.toolbox.mcp_servers.replace(reply.mcp_servers);
                return self.list_mcp_tools(transcript).await;
            }
            Next::Stop | Next::Unspecified => return Err(RunEnd::ByGateway),
        }

        let run_together =
            |a: &ToolCall, b: &ToolCall| tools::is_read_only(a) && tools::is_read_only(b);
        let groups: Vec<_> = reply.calls.chunk_by(run_together).collect();
        for group in groups {
            if self.answer_group(group, transcript).await? == AfterCall::HelperStarts {
                break;
            }
        }
        Ok(())
    }

    /// Lists the MCP servers' tools for the next model call. A server may be slow to start, so the
    /// waiting results are stored first.
    async fn list_mcp_tools(&self, transcript: &mut TranscriptWriter<'_>) -> Result<(), RunEnd> {
        transcript.commit().await?;
        tokio::select! {
            listings = self.toolbox.mcp_servers.list() => transcript.add_listings(listings),
            () = self.context.signal.cancelled() => {}
        }
        Ok(())
    }

    /// Runs calls side by side. Their results are shown and stored in order all the same.
    async fn answer_group(
        &self,
        calls: &[ToolCall],
        transcript: &mut TranscriptWriter<'_>,
    ) -> Result<AfterCall, RunEnd> {
        let mut runs = Vec::new();
        for call in calls {
            runs.push(tools::run(self.toolbox, call, self.context));
        }
        let mut answers = stream::iter(runs).buffered(MAX_PARALLEL_CALLS);
        for call in calls {
            let answer = async { answers.next().await.expect("each call has an answer") };
            if self.answer(call, answer, transcript).await? == AfterCall::HelperStarts {
                return Ok(AfterCall::HelperStarts);
            }
        }
        Ok(AfterCall::NextCall)
    }

    /// Gives one tool call its result. `answer` is not awaited if the call is not to run here.
    async fn answer(
        &self,
        call: &ToolCall,
        answer: impl Future<Output = ToolAnswer>,
        transcript: &mut TranscriptWriter<'_>,
    ) -> Result<AfterCall, RunEnd> {
        if call.on_gateway {
            // The Gateway runs only the first call that has no stored result.
            transcript.commit().await?;
        }

        let result = if self.context.signal.is_cancelled() {
            into_result(call, Err(ToolError::not_run()))
        } else if call.on_gateway {
            return transcript.call_gateway_tool(&call.id).await;
        } else {
            let tool = self.run_tool(call, answer);
            self.run_tool_while_storing(tool, transcript).await?
        };
        transcript.add(result).await?;
        Ok(AfterCall::NextCall)
    }

    /// Runs a tool. If it is slow, the results of the earlier calls are stored meanwhile.
    async fn run_tool_while_storing(
        &self,
        tool: impl Future<Output = ToolResult>,
        transcript: &mut TranscriptWriter<'_>,
    ) -> Result<ToolResult, RunEnd> {
        let mut tool = pin!(tool);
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

    async fn run_tool(
        &self,
        call: &ToolCall,
        answer: impl Future<Output = ToolAnswer>,
    ) -> ToolResult {
        let began = Instant::now();
        self.context.publish(Event::ToolStart(call.id.clone()));
        let mut result = into_result(call, answer.await);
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
