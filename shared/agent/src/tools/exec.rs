//! `exec`: runs a command, and returns when its shell ends.

use std::time::Duration;

use futures_util::FutureExt;
use outrigger_protocol::{
    shell::in_folder,
    tool_display::{ToolDetail, ToolDisplay, ToolIcon},
    worker::{ToolOutput, live_event::Event},
};
use serde::Deserialize;
use tokio::time::sleep;

use super::{
    answer::{ToolAnswer, ToolError},
    entry::AgentTool,
    invocation::{ApprovalPolicy, ToolInvocation, duration_argument},
    spec::ToolParameter,
};
use crate::{
    jobs::{JobExit, JobMode, JobTable, MAX_BACKGROUND, ShellJob},
    text::add_remark,
};

pub const TOOL: AgentTool = AgentTool {
    name: "exec",
    description: "Run a shell command (bash if installed, otherwise sh) and get its output, with \
        the exit code if it is not 0. Each call starts afresh in the working directory, with no \
        terminal and no input. Long output keeps its start and end, and the rest is saved for \
        read and grep.",
    required: &[ToolParameter::string(
        "command",
        "The command line or script.",
    )],
    optional: &[
        ToolParameter::integer(
            "timeout_secs",
            "Kill it after this long. Default 300, or never in the background.",
        ),
        ToolParameter::boolean(
            "background",
            "Return an id for the process tool at once. For servers and long jobs.",
        ),
        ToolParameter::string("workdir", "Start in this folder instead."),
    ],
    run: |toolbox, call| run(&toolbox.jobs, call).boxed(),
    is_read_only: false,
    suits_model: |_| true,
    approval: ApprovalPolicy::Ask,
    display: ToolDisplay {
        label: "Run",
        icon: ToolIcon::Terminal,
        summary_argument: "command",
        detail: ToolDetail::ShellCommand,
    },
};

/// Long enough for most builds and test runs.
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);
/// The command is one argument of the shell, and Linux takes no longer argument.
const MAX_COMMAND_BYTES: usize = (128 << 10) - 1;
/// Watchers get at most this much output in each [`LIVE_INTERVAL`]. It is more than anyone can
/// read.
const LIVE_BYTES: usize = 8 << 10;
const LIVE_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExecArguments {
    command: String,
    timeout_secs: Option<u64>,
    #[serde(alias = "run_in_background")]
    background: Option<bool>,
    #[serde(alias = "cwd")]
    workdir: Option<String>,
}

impl ExecArguments {
    /// What the shell runs, and so what an approver is shown.
    fn script(&self) -> String {
        in_folder(self.workdir.as_deref(), &self.command)
    }

    fn mode(&self) -> JobMode {
        if self.background == Some(true) {
            JobMode::Background
        } else {
            JobMode::Foreground
        }
    }

    /// `None` if the command may run for ever.
    fn time_limit(&self) -> Result<Option<Duration>, ToolError> {
        // Models that must fill in every field write 0 for "not given".
        match (self.timeout_secs.unwrap_or(0), self.mode()) {
            (0, JobMode::Foreground) => Ok(Some(DEFAULT_TIMEOUT)),
            (0, JobMode::Background) => Ok(None),
            (seconds, _) => duration_argument("timeout_secs", seconds).map(Some),
        }
    }
}

async fn run(jobs: &JobTable, call: &ToolInvocation<'_>) -> ToolAnswer {
    let arguments = call.arguments()?;
    jobs.track_activity(execute(jobs, call, arguments)).await
}

async fn execute(
    jobs: &JobTable,
    call: &ToolInvocation<'_>,
    arguments: ExecArguments,
) -> ToolAnswer {
    if arguments.command.trim().is_empty() {
        return Err(ToolError::new("`command` is empty."));
    }
    let command = &arguments.script();
    let mode = arguments.mode();
    let time_limit = arguments.time_limit()?;
    check_command(command)?;
    if mode == JobMode::Background {
        check_room_in_background(jobs)?;
    }
    call.await_approval(command).await?;

    let owned = jobs
        .start(&call.request.id, command, mode, time_limit)
        .map_err(|error| ToolError::cannot("start", "the shell", error))?;
    let job = owned.job.clone();
    if mode == JobMode::Background {
        jobs.keep(owned).await;
        return Ok(format!("Started in the background with id {}.", job.id).into());
    }

    if stream_output(&job, call).await == StreamEnd::RunCancelled {
        job.kill().await;
    }
    let answer = describe_ending(&job);
    // The answer names the job's id in both cases, so later calls must be able to find the job.
    if job.state().has_leftovers || job.log.lock().is_long() {
        jobs.keep(owned).await;
    }
    answer
}

fn check_command(command: &str) -> Result<(), ToolError> {
    if command.contains('\0') {
        return Err(ToolError::new(
            "A command cannot hold a NUL character; use printf '\\0' to make one.",
        ));
    }
    if command.len() > MAX_COMMAND_BYTES {
        return Err(ToolError::new(format!(
            "The command is over {MAX_COMMAND_BYTES} bytes. Put it in a file with write, and run \
             that."
        )));
    }
    Ok(())
}

fn check_room_in_background(jobs: &JobTable) -> Result<(), ToolError> {
    let all = jobs.all();
    let running = all.iter().filter(|job| job.state().is_shell_running());
    if running.count() >= MAX_BACKGROUND {
        return Err(ToolError::new(format!(
            "{MAX_BACKGROUND} background commands are running, which is the limit. Kill one with \
             process first."
        )));
    }
    Ok(())
}

#[derive(PartialEq)]
enum StreamEnd {
    ShellEnded,
    RunCancelled,
}

/// Shows the job's output to watchers, until its shell ends or the run is cancelled.
async fn stream_output(job: &ShellJob, call: &ToolInvocation<'_>) -> StreamEnd {
    let mut live = LiveOutput {
        job,
        call,
        position: 0,
    };
    let end = tokio::select! {
        biased;
        () = job.shell_ended() => StreamEnd::ShellEnded,
        () = call.run.signal.cancelled() => StreamEnd::RunCancelled,
        never = live.publish_for_ever() => never,
    };
    live.publish_new();
    end
}

/// Publishes a job's output as live events.
struct LiveOutput<'a> {
    job: &'a ShellJob,
    call: &'a ToolInvocation<'a>,
    /// How many bytes of the output have been published or skipped.
    position: u64,
}

impl LiveOutput<'_> {
    async fn publish_for_ever(&mut self) -> ! {
        let mut changes = self.job.changes();
        changes.mark_changed();
        loop {
            changes.changed().await.ok();
            let had_output = self.publish_new();
            if had_output {
                sleep(LIVE_INTERVAL).await;
            }
        }
    }

    /// Gives whether there was anything new.
    fn publish_new(&mut self) -> bool {
        let text = self
            .job
            .log
            .lock()
            .live_text(&mut self.position, LIVE_BYTES);
        if text.is_empty() {
            return false;
        }
        self.call.run.publish(Event::ToolOutput(ToolOutput {
            call_id: self.call.request.id.clone(),
            text,
        }));
        true
    }
}

/// The output of a job whose shell has ended, with remarks on how it ended.
fn describe_ending(job: &ShellJob) -> ToolAnswer {
    let mut text = job.take_unread();
    let state = job.state();
    if state.has_leftovers {
        let remark = format!(
            "It left processes running, which process knows by the id {}.",
            job.id
        );
        add_remark(&mut text, &remark);
    }

    match state.exit.unwrap_or(JobExit::Killed) {
        JobExit::Code(0) => {
            if text.is_empty() {
                add_remark(&mut text, "no output");
            }
            Ok(text.into())
        }
        JobExit::Killed => {
            let remark = "The turn was stopped, so the command was killed part way.";
            add_remark(&mut text, remark);
            Err(ToolError::cancelled(text))
        }
        exit @ JobExit::TimedOut(_) => {
            let remark = format!("{exit}; raise timeout_secs, or set background");
            add_remark(&mut text, &remark);
            Err(ToolError::new(text))
        }
        exit @ (JobExit::Code(_) | JobExit::Signal(_)) => {
            add_remark(&mut text, &exit.to_string());
            Err(ToolError::new(text))
        }
    }
}
