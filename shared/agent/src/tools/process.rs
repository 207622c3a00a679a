//! `process`: the commands that outlived their call.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use tokio::{io::AsyncWriteExt, time::sleep};

use super::{Answer, Call, Failure, MAX_QUOTE_BYTES, exec};
use crate::{
    jobs::{Job, Jobs},
    text::{clip, remark},
};

/// The wait for `until`, when none is given.
const DEFAULT_WAIT_SECS: u64 = 30;
/// A command that takes no input for this long is not reading.
const INPUT_WAIT: Duration = Duration::from_secs(10);
/// Nothing tells when what a shell left behind has ended.
const REFRESH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    action: Action,
    id: Option<String>,
    text: Option<String>,
    close: Option<bool>,
    wait_secs: Option<u64>,
    until: Option<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Action {
    List,
    Output,
    Input,
    Kill,
}

pub async fn run(jobs: &Jobs, call: &Call<'_>, arguments: Arguments) -> Answer {
    let Arguments {
        action,
        id,
        text,
        close,
        wait_secs,
        until,
    } = arguments;
    if action == Action::List {
        jobs.refresh().await;
        return Ok(list(jobs).into());
    }
    let job = find(jobs, id.as_deref().filter(|id| !id.is_empty()))?;
    let until = until.filter(|until| !until.is_empty());
    let patience = exec::wait(
        "wait_secs",
        wait_secs.unwrap_or(if until.is_some() {
            DEFAULT_WAIT_SECS
        } else {
            0
        }),
    )?;
    match action {
        Action::Input => input(&job, call, &text.unwrap_or_default(), close == Some(true)).await?,
        Action::Kill => job.kill().await,
        Action::List | Action::Output => {}
    }
    let cancelled = !patience.is_zero()
        && tokio::select! {
            biased;
            () = wait(jobs, &job, until.as_deref()) => false,
            () = sleep(patience) => false,
            () = call.signal.cancelled() => true,
        };
    jobs.refresh().await;
    // The state is read first, so that a job reported as ended has no output still to give.
    let status = status(&job);
    let mut text = job.take_unread();
    remark(&mut text, &status);
    if cancelled {
        remark(&mut text, "The turn was stopped during the wait.");
        return Err(Failure::cancelled(text));
    }
    Ok(text.into())
}

/// The job with this id, or with none, the only job.
pub fn find(jobs: &Jobs, id: Option<&str>) -> Result<Arc<Job>, Failure> {
    let problem = match (id, jobs.all().as_slice()) {
        (None, [only]) => return Ok(only.clone()),
        (None, _) => "Give the `id` of a command.".to_owned(),
        (Some(id), _) => match jobs.get(id) {
            Some(job) => return Ok(job),
            None => format!(
                "No command has the id {}; it may have been forgotten.",
                clip(id, MAX_QUOTE_BYTES)
            ),
        },
    };
    Err(Failure::new(format!("{problem}\n{}", list(jobs))))
}

fn list(jobs: &Jobs) -> String {
    let row = |job: &Arc<Job>| {
        format!(
            "{}\t{}\t{}",
            job.id,
            status(job),
            job.command.replace('\n', " ")
        )
    };
    let rows: Vec<_> = jobs.all().iter().map(row).collect();
    if rows.is_empty() {
        "There are no background commands.".into()
    } else {
        rows.join("\n")
    }
}

fn status(job: &Job) -> String {
    let state = job.state();
    match state.exit {
        None => "running".into(),
        Some(exit) if state.lingering => {
            format!("{exit}, and processes that it started are running")
        }
        Some(exit) => exit.to_string(),
    }
}

/// Until the text, if any, has appeared, or nothing more can come.
async fn wait(jobs: &Jobs, job: &Job, until: Option<&str>) {
    let watch = async {
        let mut changes = job.state.subscribe();
        let mut searched = 0;
        while job.state().is_active()
            && !until.is_some_and(|text| job.log.lock().unread_has(text, &mut searched))
        {
            changes.changed().await.ok();
        }
    };
    let refresh = async {
        job.ended().await;
        loop {
            sleep(REFRESH_INTERVAL).await;
            jobs.refresh().await;
        }
    };
    tokio::select! {
        () = watch => {}
        () = refresh => {}
    }
}

async fn input(job: &Job, call: &Call<'_>, text: &str, close: bool) -> Result<(), Failure> {
    if text.is_empty() && !close {
        return Err(Failure::new("Give `text` to send, or set `close`."));
    }
    let mut input = job.input.lock().await;
    let Some(pipe) = input.as_mut().filter(|_| job.state().is_active()) else {
        return Err(Failure::new(
            "Its input is closed. Only a running command started with `background` takes input.",
        ));
    };
    let closing = if close { ", then close its input" } else { "" };
    call.approved(&format!("Send to `{}`{closing}:\n{text}", job.command))
        .await?;
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        let sent = format!(
            "{} of {} bytes were sent",
            text.len() - rest.len(),
            text.len()
        );
        let written = tokio::select! {
            biased;
            () = call.signal.cancelled() => return Err(Failure::cancelled(format!("The turn was stopped; {sent}."))),
            written = pipe.write(rest) => written,
            () = sleep(INPUT_WAIT) => return Err(Failure::new(format!("The command is not reading its input; {sent}."))),
        };
        rest = &rest[written
            .map_err(|_| Failure::new(format!("The command has closed its input; {sent}.")))?..];
    }
    if close {
        *input = None;
    }
    Ok(())
}
