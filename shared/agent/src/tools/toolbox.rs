//! What the tools of one loop share from call to call.

use std::{sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use tokio::{task::spawn_blocking, time::sleep};

use super::{
    answer::{ToolAnswer, ToolError},
    file_context::{FileToolContext, TIME_LIMIT},
    invocation::ToolInvocation,
};
use crate::{
    files::WorkspaceFiles, jobs::JobTable, mask::Secrets, mcp::LoopServers,
    prompt::InstructionFinder, workplace::Workplace,
};

/// A file tool that takes this long to notice that it should stop is stuck in the kernel, as on a
/// dead network disk.
const STUCK_AFTER: Duration = Duration::from_secs(2);
const STUCK: &str = "The file system does not answer. Whether the call took effect is unknown.";
const PANICKED: &str = "The tool broke down. Whether the call took effect is unknown.";

/// The workspace's files, and the commands that have been started in it.
pub struct Toolbox {
    files: Arc<WorkspaceFiles>,
    pub jobs: Arc<JobTable>,
    pub mcp_servers: LoopServers,
    pub secrets: Secrets,
    instructions: Arc<InstructionFinder>,
}

impl Toolbox {
    pub fn new(workplace: Workplace) -> Self {
        let files = WorkspaceFiles::new(
            &workplace.root,
            &workplace.working_directory,
            workplace.site,
        );
        Self {
            files: Arc::new(files),
            secrets: workplace.secrets.clone(),
            mcp_servers: LoopServers::new(workplace.clone()),
            instructions: Arc::new(InstructionFinder::new(&workplace)),
            jobs: Arc::new(JobTable::new(workplace)),
        }
    }

    /// Runs `tool` with the call's arguments, on a blocking thread and under a time limit.
    pub async fn run_file_tool<A>(
        &self,
        call: &ToolInvocation<'_>,
        tool: fn(&FileToolContext, A) -> ToolAnswer,
    ) -> ToolAnswer
    where
        A: DeserializeOwned + Send + 'static,
    {
        let arguments = call.arguments()?;
        call.await_approval(&call.request.arguments).await?;

        let signal = call.run.signal;
        let context = FileToolContext::new(self.files.clone(), self.jobs.clone(), signal.clone());
        let jobs = self.jobs.clone();
        let instructions = self.instructions.clone();
        let task = spawn_blocking(move || {
            let answer = jobs.behind_wall(|| tool(&context, arguments));
            let mut reply =
                answer.map_err(|error| ToolError::cannot("run", "the tool", error))??;
            reply.instructions = instructions.for_files(&context.files_worked_on());
            ToolAnswer::Ok(reply)
        });

        // Waiting for the tool even after a cancel lets the result say what really happened.
        let joined = tokio::select! {
            biased;
            joined = task => joined,
            () = signal.cancelled_for(STUCK_AFTER) => return Err(ToolError::cancelled(STUCK)),
            () = sleep(TIME_LIMIT + STUCK_AFTER) => return Err(ToolError::new(STUCK)),
        };
        match joined {
            Ok(Err(error)) if signal.is_cancelled() => Err(error.into_cancelled()),
            Ok(answer) => answer,
            Err(_) => Err(ToolError::new(PANICKED)),
        }
    }
}
