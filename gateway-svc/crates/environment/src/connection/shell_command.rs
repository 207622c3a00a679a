//! Running a shell command in a box's workspace: the set-up command, or a project's check.
//!
//! `worker-svc setup` runs a command at most once for each folder, and outlives the connection.
//! Starting it again follows the same run, so a cut link or a restart does not repeat a set-up.

use std::{collections::VecDeque, io, path::Path, sync::Arc, time::Duration};

use gateway_ssh::Exec;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt},
    time::timeout,
};

use super::{BoxConnection, CommandPurpose, WorkerCommand};
use crate::Error;

/// Output that is passed on. Beyond it only the last lines are kept.
const MAX_SHOWN_BYTES: usize = 1 << 20;
/// A longer line is passed on in parts.
const MAX_LINE_BYTES: u64 = 4 << 10;
/// The lines of output that a result holds.
const LAST_LINES: usize = 40;
/// What those lines are shortened to.
const MAX_LAST_BYTES: usize = 4 << 10;
/// How much is kept of the box's words for a failure. They may name a file.
const MAX_FAILURE_CHARS: usize = 500;
/// How long after the command's own timeout the box has to report that timeout.
const REPORT_TIME: Duration = Duration::from_mins(1);

/// A shell command for a box. It gets the PATH, the variables and the proxy of the agent's commands.
#[derive(Clone, Copy)]
pub(crate) struct ShellCommand<'a> {
    /// Text for `sh -c`.
    pub text: &'a str,
    /// Relative to the workspace's root.
    pub working_directory: &'a Path,
    /// Decides which secrets it gets. Their values are masked in its output.
    pub purpose: CommandPurpose,
    /// After this long the command is killed.
    pub timeout: Duration,
}

/// How a shell command on a box ended.
#[derive(Clone, Debug)]
pub struct CommandResult {
    /// `None` if it succeeded. Otherwise words that complete "the command ...", such as "failed
    /// (exit status: 1)" or "timed out after 60 s".
    pub failure: Option<String>,
    /// The last lines of its stdout and stderr. They come from the box, and may hold any character.
    pub last_output: String,
}

impl ShellCommand<'_> {
    /// Starts the command or rejoins it, gives `show` each line of its output, and waits for its
    /// end. After an error the command may still be running.
    pub async fn follow<F: Future<Output = ()>>(
        &self,
        connection: &BoxConnection,
        show: impl Fn(String) -> F,
    ) -> Result<CommandResult, Error> {
        let mut exec = self.start(connection).await?;
        let mut output = CommandOutput::default();
        let limit = self.timeout.saturating_add(REPORT_TIME);

        let failure = match timeout(limit, output.read_from(&mut exec, show)).await {
            Ok(Ok(())) => None,
            Ok(Err(error)) => Some(reported_failure(exec.explain(error))?),
            Err(_) => Some(format!("timed out after {} s", self.timeout.as_secs())),
        };
        Ok(CommandResult {
            failure,
            last_output: output.into_last_lines(),
        })
    }

    async fn start(&self, connection: &BoxConnection) -> Result<Exec, Error> {
        let links = connection.links()?;
        let path_entries = links.layout().await?.path_entries(&connection.origin);
        let command = WorkerCommand::Shell {
            purpose: self.purpose,
            working_directory: self.working_directory,
            path_entries: &path_entries,
            timeout: self.timeout,
        };

        let secrets = match self.purpose {
            CommandPurpose::SetUp => {
                let profile = connection.origin.profile();
                Arc::new(connection.secrets.for_set_up(profile).await?)
            }
            CommandPurpose::Check(_) => connection.agent_secrets().await?,
        };
        let mut fields = Vec::new();
        for (name, value) in connection.origin.variables() {
            fields.push(format!("variable={name}={value}"));
        }
        for (name, value) in secrets.iter() {
            fields.push(format!("secret={name}={value}"));
        }
        fields.push(format!("command={}", self.text));
        if fields.iter().any(|field| field.contains('\0')) {
            let why = "a command or a variable in `env` holds a NUL character; remove it";
            return Err(Error::Profile(why.into()));
        }

        let mut exec = links.start_worker(command).await?;
        let input = fields.join("\0") + "\0";
        exec.send_rest(input.as_bytes()).await;
        Ok(exec)
    }
}

/// What the worker said of a command that failed. An error of any other kind is passed on.
fn reported_failure(error: gateway_ssh::Error) -> Result<String, Error> {
    let gateway_ssh::Error::Command {
        status: Some(1 | 2),
        said,
        ..
    } = error
    else {
        return Err(Error::Ssh(error));
    };
    let said = gateway_text::one_line(said.trim_start_matches("worker-svc: "), MAX_FAILURE_CHARS);
    match said.strip_prefix("the command ") {
        Some(ending) => Ok(ending.into()),
        None => Ok(format!("could not be run: {said}")),
    }
}

/// What is remembered of the command's output.
#[derive(Default)]
struct CommandOutput {
    shown_bytes: usize,
    last_lines: VecDeque<String>,
}

impl CommandOutput {
    async fn read_from<F: Future<Output = ()>>(
        &mut self,
        exec: &mut Exec,
        show: impl Fn(String) -> F,
    ) -> io::Result<()> {
        while let Some(line) = read_line(exec).await? {
            if let Some(text) = self.text_to_show(&line) {
                show(text).await;
            }
            if self.last_lines.len() == LAST_LINES {
                self.last_lines.pop_front();
            }
            self.last_lines.push_back(line);
        }
        Ok(())
    }

    /// The line itself, or a notice if it is the first over the limit, or `None` after that.
    fn text_to_show(&mut self, line: &str) -> Option<String> {
        if self.shown_bytes > MAX_SHOWN_BYTES {
            return None;
        }
        self.shown_bytes += line.len();
        if self.shown_bytes > MAX_SHOWN_BYTES {
            return Some("[further output is not shown]\n".into());
        }
        Some(line.into())
    }

    fn into_last_lines(self) -> String {
        let text = String::from_iter(self.last_lines);
        gateway_text::shorten(&text, MAX_LAST_BYTES).into_owned()
    }
}

/// The next line with its line break, or `None` at the end of the output.
async fn read_line(exec: &mut Exec) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    exec.take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .await?;
    if line.is_empty() {
        return Ok(None);
    }
    Ok(Some(String::from_utf8_lossy(&line).into_owned()))
}
