//! `process`: works with the commands that outlived their call.

use std::time::Duration;

use futures_util::FutureExt;
use outrigger_protocol::tool_display::{ToolDetail, ToolDisplay, ToolIcon};
use serde::Deserialize;
use tokio::{io::AsyncWriteExt, net::unix::pipe, time::sleep};

use super::{
    answer::{ToolAnswer, ToolError},
    entry::AgentTool,
    invocation::{ApprovalPolicy, ToolInvocation, duration_argument},
    job_list::{find_job, job_status, list_jobs},
    spec::ToolParameter,
};
use crate::{
    jobs::{JobTable, ShellJob},
    stop::StopSignal,
    text::add_remark,
};

pub const TOOL: AgentTool = AgentTool {
    name: "process",
    description: "Work with background commands: list them, get the output that is new since you \
        last asked, send input, or kill one with all that it started. To wait, use wait_secs or \
        until instead of asking repeatedly.",
    required: &[ToolParameter::one_of(
        "action",
        &["list", "output", "input", "kill"],
        "What to do.",
    )],
    optional: &[
        ToolParameter::string("id", "From exec. May be left out when there is only one."),
        ToolParameter::string(
            "text",
            "For input: sent exactly, so end a line with a newline.",
        ),
        ToolParameter::boolean("close", "For input: then close the command's input."),
        ToolParameter::integer(
            "wait_secs",
            "First wait up to this long for the command to end. Default 0, or 30 with until.",
        ),
        ToolParameter::string(
            "until",
            "Stop waiting as soon as the new output contains this text.",
        ),
    ],
    run: |toolbox, call| run(&toolbox.jobs, call).boxed(),
    // Only the action `input` asks, because input can make a running shell do anything.
    is_read_only: false,
    suits_model: |_| true,
    approval: ApprovalPolicy::Ask,
    display: ToolDisplay {
        label: "Process",
        icon: ToolIcon::Terminal,
        summary_argument: "action",
        detail: ToolDetail::Arguments,
    },
};

/// How long a call with `until` waits, when it gives no `wait_secs`.
const DEFAULT_WAIT: Duration = Duration::from_secs(30);
/// A command that takes no input for this long is not reading.
const INPUT_WAIT: Duration = Duration::from_secs(10);
/// How often a wait looks for the processes that a shell left behind. Nothing signals their end.
const REFRESH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProcessArguments {
    action: ProcessAction,
    id: Option<String>,
    text: Option<String>,
    close: Option<bool>,
    wait_secs: Option<u64>,
    until: Option<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum ProcessAction {
    List,
    Output,
    Input,
    Kill,
}

impl ProcessArguments {
    /// The text that ends the wait. Empty text counts as not given.
    fn until(&self) -> Option<&str> {
        self.until.as_deref().filter(|text| !text.is_empty())
    }

    fn wait_limit(&self) -> Result<Duration, ToolError> {
        match self.wait_secs {
            Some(seconds) => duration_argument("wait_secs", seconds),
            None if self.until().is_some() => Ok(DEFAULT_WAIT),
            None => Ok(Duration::ZERO),
        }
    }
}

async fn run(jobs: &JobTable, call: &ToolInvocation<'_>) -> ToolAnswer {
    let arguments = call.arguments()?;
    jobs.track_activity(act(jobs, call, arguments)).await
}

async fn act(
    jobs: &JobTable,
    call: &ToolInvocation<'_>,
    arguments: ProcessArguments,
) -> ToolAnswer {
    if arguments.action == ProcessAction::List {
        jobs.refresh().await;
        return Ok(list_jobs(jobs).into());
    }

    let job = find_job(jobs, arguments.id.as_deref().unwrap_or_default())?;
    let wait_limit = arguments.wait_limit()?;
    match arguments.action {
        ProcessAction::Input => send_input(&job, call, &arguments).await?,
        ProcessAction::Kill => job.kill().await,
        ProcessAction::List | ProcessAction::Output => {}
    }

    let mut was_cancelled = false;
    if !wait_limit.is_zero() {
        tokio::select! {
            biased;
            () = wait_for_text_or_end(&job, arguments.until()) => {}
            never = poll_leftovers(jobs, &job) => never,
            () = sleep(wait_limit) => {}
            () = call.run.signal.cancelled() => was_cancelled = true,
        }
    }

    jobs.refresh().await;
    // The status is read before the output. In the other order, the job could write its last output
    // and end between the two reads, and the model would never ask for the rest.
    let status = job_status(&job);
    let mut text = job.take_unread();
    add_remark(&mut text, &status);
    if was_cancelled {
        add_remark(&mut text, "The turn was stopped during the wait.");
        return Err(ToolError::cancelled(text));
    }
    Ok(text.into())
}

/// Waits until the job's unread output contains `wanted`, or the job has no process left.
async fn wait_for_text_or_end(job: &ShellJob, wanted: Option<&str>) {
    let mut changes = job.changes();
    let mut searched = 0;
    while job.state().is_active() {
        if wanted.is_some_and(|text| job.log.lock().unread_contains(text, &mut searched)) {
            return;
        }
        changes.changed().await.ok();
    }
}

/// Once the job's shell has ended, keeps the job's state up to date with its leftover processes.
async fn poll_leftovers(jobs: &JobTable, job: &ShellJob) -> ! {
    job.shell_ended().await;
    loop {
        sleep(REFRESH_INTERVAL).await;
        jobs.refresh().await;
    }
}

async fn send_input(
    job: &ShellJob,
    call: &ToolInvocation<'_>,
    arguments: &ProcessArguments,
) -> Result<(), ToolError> {
    let text = arguments.text.as_deref().unwrap_or_default();
    let should_close = arguments.close == Some(true);
    if text.is_empty() && !should_close {
        return Err(ToolError::new("Give `text` to send, or set `close`."));
    }

    let mut input = job.input.lock().await;
    let pipe = match input.as_mut() {
        Some(pipe) if job.state().is_active() => pipe,
        _ => {
            return Err(ToolError::new(
                "Its input is closed. Only a running command started with `background` takes \
                 input.",
            ));
        }
    };

    let closing = if should_close {
        ", then close its input"
    } else {
        ""
    };
    let summary = format!("Send to `{}`{closing}:\n{text}", job.command);
    call.await_approval(&summary).await?;

    write_input(pipe, text.as_bytes(), call.run.signal).await?;
    if should_close {
        *input = None;
    }
    Ok(())
}

/// Writes all of `bytes`. An error says how many of them the command was sent.
async fn write_input(
    pipe: &mut pipe::Sender,
    bytes: &[u8],
    signal: &StopSignal,
) -> Result<(), ToolError> {
    let mut sent = 0;
    while sent < bytes.len() {
        let progress = format!("{sent} of {} bytes were sent", bytes.len());
        let written = tokio::select! {
            biased;
            () = signal.cancelled() => {
                return Err(ToolError::cancelled(format!("The turn was stopped; {progress}.")));
            }
            written = pipe.write(&bytes[sent..]) => written,
            () = sleep(INPUT_WAIT) => {
                let text = format!("The command is not reading its input; {progress}.");
                return Err(ToolError::new(text));
            }
        };
        sent += written.map_err(|_| {
            ToolError::new(format!("The command has closed its input; {progress}."))
        })?;
    }
    Ok(())
}
