//! `exec`: runs a command, and returns when its shell ends.

use std::time::Duration;

use outrigger_protocol::worker::{ToolOutput, live_event::Event};
use serde::Deserialize;
use tokio::time::sleep;

use super::{Answer, Call, Failure};
use crate::{
    jobs::{Exit, Job, Jobs, MAX_BACKGROUND, Mode},
    text::remark,
};

/// Long enough for most builds and test runs.
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);
const MAX_WAIT: Duration = Duration::from_hours(24);
/// Linux takes no longer argument.
const MAX_COMMAND_BYTES: usize = (128 << 10) - 1;
/// Watchers get at most this much output this often, which is more than anyone can read.
const LIVE_BYTES: usize = 8 << 10;
const LIVE_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    command: String,
    timeout_secs: Option<u64>,
    background: Option<bool>,
}

pub async fn run(jobs: &Jobs, call: &Call<'_>, arguments: Arguments) -> Answer {
    let Arguments {
        command,
        timeout_secs,
        background,
    } = arguments;
    let mode = if background == Some(true) {
        Mode::Background
    } else {
        Mode::Foreground
    };
    // Models that must fill in every field write 0 for "not given".
    let limit = timeout_secs
        .filter(|&seconds| seconds > 0)
        .map(|seconds| wait("timeout_secs", seconds))
        .transpose()?;
    let limit = limit.or((mode == Mode::Foreground).then_some(DEFAULT_TIMEOUT));
    check(jobs, &command, mode)?;
    call.approved(&command).await?;
    let owned = jobs.start(&call.request.id, &command, mode, limit);
    let owned = owned.map_err(|error| Failure::cannot("start", "the shell", error))?;
    let job = owned.job.clone();
    if mode == Mode::Background {
        jobs.keep(owned).await;
        return Ok(format!("Started in the background with id {}.", job.id).into());
    }
    if !follow(&job, call).await {
        job.kill().await;
    }
    let answer = conclude(&job);
    if job.state().lingering || job.log.lock().is_long() {
        jobs.keep(owned).await;
    }
    answer
}

/// A number of seconds from the model.
pub fn wait(field: &str, seconds: u64) -> Result<Duration, Failure> {
    let refusal = || {
        Failure::new(format!(
            "`{field}` is in seconds, and at most {}.",
            MAX_WAIT.as_secs()
        ))
    };
    Some(Duration::from_secs(seconds))
        .filter(|wait| *wait <= MAX_WAIT)
        .ok_or_else(refusal)
}

fn check(jobs: &Jobs, command: &str, mode: Mode) -> Result<(), Failure> {
    let running = || {
        jobs.all()
            .iter()
            .filter(|job| job.state().exit.is_none())
            .count()
    };
    let refusal = if command.trim().is_empty() {
        "`command` is empty.".to_owned()
    } else if command.contains('\0') {
        "A command cannot hold a NUL character; use printf '\\0' to make one.".to_owned()
    } else if command.len() > MAX_COMMAND_BYTES {
        format!(
            "The command is over {MAX_COMMAND_BYTES} bytes. Put it in a file with write, and run that."
        )
    } else if mode == Mode::Background && running() >= MAX_BACKGROUND {
        format!(
            "{MAX_BACKGROUND} background commands are running, which is the limit. Kill one with process first."
        )
    } else {
        return Ok(());
    };
    Err(Failure::new(refusal))
}

/// Shows the output to watchers until the shell ends. False if the run was cancelled first.
async fn follow(job: &Job, call: &Call<'_>) -> bool {
    let mut position = 0;
    let mut show = || {
        let text = job.log.lock().live(&mut position, LIVE_BYTES);
        let any = !text.is_empty();
        if any {
            call.publish(Event::ToolOutput(ToolOutput {
                call_id: call.request.id.clone(),
                text,
            }));
        }
        any
    };
    let mut changes = job.state.subscribe();
    changes.mark_changed();
    let ended = tokio::select! {
        biased;
        () = job.ended() => true,
        () = call.signal.cancelled() => false,
        () = async {
            loop {
                changes.changed().await.ok();
                if show() {
                    sleep(LIVE_INTERVAL).await;
                }
            }
        } => false,
    };
    show();
    ended
}

fn conclude(job: &Job) -> Answer {
    let mut text = job.take_unread();
    let state = job.state();
    if state.lingering {
        remark(
            &mut text,
            &format!(
                "It left processes running, which process knows by the id {}.",
                job.id
            ),
        );
    }
    match state.exit.unwrap_or(Exit::Killed) {
        Exit::Code(0) => {
            if text.is_empty() {
                remark(&mut text, "no output");
            }
            Ok(text.into())
        }
        Exit::Killed => {
            remark(
                &mut text,
                "The turn was stopped, so the command was killed part way.",
            );
            Err(Failure::cancelled(text))
        }
        exit => {
            let way_out = if let Exit::TimedOut(_) = exit {
                "; raise timeout_secs, or set background"
            } else {
                ""
            };
            remark(&mut text, &format!("{exit}{way_out}"));
            Err(Failure::new(text))
        }
    }
}
