//! Running a profile's set-up command on a box.
//!
//! `worker-svc setup` runs the command at most once, and outlives the connection. Starting it again
//! follows the same run, so a cut link or a restart does not repeat the command.

use std::{collections::VecDeque, io, path::Path, time::Duration};

use gateway_config::profile::Profile;
use gateway_ssh::Exec;
use gateway_support::failpoint;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt},
    time::timeout,
};

use crate::{
    Error,
    connection::{BoxConnection, WorkerCommand},
};

/// Output that is passed on. Beyond it only the last lines are kept, for the error.
const MAX_SHOWN_BYTES: usize = 1 << 20;
/// A longer line is passed on in parts.
const MAX_LINE_BYTES: u64 = 4 << 10;
/// The lines of output that an error quotes.
const LAST_LINES: usize = 10;
/// What the quoted lines are shortened to.
const MAX_QUOTED_BYTES: usize = 1000;
/// Room for them, and for the mark that says what was left out.
const MAX_QUOTE_CHARS: usize = 1100;
/// How long after the command's own timeout the box has to report that timeout.
const REPORT_TIME: Duration = Duration::from_mins(1);

/// The set-up command of one box.
pub(super) struct SetUpRun<'a> {
    pub connection: &'a BoxConnection,
    pub profile: &'a Profile,
    pub command: &'a str,
    /// Relative to the workspace's root.
    pub working_directory: &'a Path,
}

impl SetUpRun<'_> {
    /// Starts the command or rejoins it, gives `show` each line of its output, and waits for its
    /// end.
    pub async fn follow<F: Future<Output = ()>>(
        &self,
        show: impl Fn(String) -> F,
    ) -> Result<(), Error> {
        let mut exec = self.start().await?;
        let mut output = SetUpOutput::default();
        let limit = self.profile.setup_timeout.saturating_add(REPORT_TIME);
        let followed = timeout(limit, output.read_from(&mut exec, show)).await;
        failpoint!("environment.setup_command.after");

        let why = match followed {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => command_failure(exec.explain(error))?,
            Err(_) => "the set-up command timed out".into(),
        };
        let last = output.quote_last_lines();
        if last.is_empty() {
            return Err(Error::Setup(why));
        }
        Err(Error::Setup(format!("{why}; its last output was: {last}")))
    }

    async fn start(&self) -> Result<Exec, Error> {
        let links = self.connection.links()?;
        let path_entries = links.layout().await?.path_entries(self.connection.origin());
        let set_up = WorkerCommand::SetUp {
            working_directory: self.working_directory,
            path_entries: &path_entries,
            timeout: self.profile.setup_timeout,
        };

        failpoint!("environment.setup_command.before");
        let mut exec = links.start_worker(set_up).await?;
        let input = format!("{}\0", self.command);
        exec.send_rest(input.as_bytes()).await;
        Ok(exec)
    }
}

/// What the worker said of a set-up command that failed. An error of any other kind is passed on,
/// since the command may still be running.
fn command_failure(error: gateway_ssh::Error) -> Result<String, Error> {
    match error {
        gateway_ssh::Error::Command {
            status: Some(1 | 2),
            said,
            ..
        } => Ok(said.trim_start_matches("worker-svc: ").into()),
        error => Err(Error::Ssh(error)),
    }
}

/// What is remembered of the command's output.
#[derive(Default)]
struct SetUpOutput {
    shown_bytes: usize,
    last_lines: VecDeque<String>,
}

impl SetUpOutput {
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

    fn quote_last_lines(self) -> String {
        let text = String::from_iter(self.last_lines);
        let shortened = gateway_text::shorten(&text, MAX_QUOTED_BYTES);
        gateway_text::one_line(&shortened, MAX_QUOTE_CHARS)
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
