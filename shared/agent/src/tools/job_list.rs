//! Finds and describes the commands that outlived their call, in words for the model.

use std::sync::Arc;

use super::answer::{ToolError, quote};
use crate::jobs::{JobTable, ShellJob};

/// The job with this id. An empty id stands for the only job.
pub fn find_job(jobs: &JobTable, id: &str) -> Result<Arc<ShellJob>, ToolError> {
    let problem = if id.is_empty() {
        if let [only] = jobs.all().as_slice() {
            return Ok(only.clone());
        }
        "Give the `id` of a command.".to_owned()
    } else {
        if let Some(job) = jobs.get(id) {
            return Ok(job);
        }
        format!(
            "No command has the id {}; it may have been forgotten.",
            quote(id)
        )
    };
    Err(ToolError::new(format!("{problem}\n{}", list_jobs(jobs))))
}

/// A line for each job, with its id, its status and its command.
pub fn list_jobs(jobs: &JobTable) -> String {
    let rows: Vec<_> = jobs.all().iter().map(|job| job_row(job)).collect();
    if rows.is_empty() {
        "There are no background commands.".into()
    } else {
        rows.join("\n")
    }
}

pub fn job_status(job: &ShellJob) -> String {
    let state = job.state();
    match state.exit {
        None => "running".into(),
        Some(exit) if state.has_leftovers => {
            format!("{exit}, and processes that it started are running")
        }
        Some(exit) => exit.to_string(),
    }
}

fn job_row(job: &ShellJob) -> String {
    let command = job.command.replace('\n', " ");
    format!("{}\t{}\t{command}", job.id, job_status(job))
}
