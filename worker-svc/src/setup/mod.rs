//! Runs a shell command once, and streams its output. The Gateway uses it for the set-up command,
//! and for a project's check.
//!
//! ```text
//! worker-svc setup folder=DIR seconds=N [workspace=DIR]
//! worker-svc setup obstacle folder=DIR
//! ```
//!
//! The command outlives a broken connection. Called again with the same folder, this replays the
//! output and gives the same result. With `workspace`, the command is a set-up, and what it wrote is
//! examined before it counts as a success.
//!
//! - `request` reads the command, its variables and its secrets from stdin.
//! - `command` runs it, keeps its output, and finds the processes that it leaves behind.
//! - `written` lists the folders and repositories that it made, and searches what it wrote for the
//!   secrets.

mod command;
mod request;
mod written;

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    path::Path,
    thread,
    time::Duration,
};

use anyhow::{Context, ensure};
use outrigger_workspace::secret::SecretSearch;

use self::{request::Request, written::FilesBefore};
use crate::arguments::NamedArguments;

/// How often the log is checked for new output.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// The file in the folder that holds the command's output.
const LOG_FILE: &str = "log";
/// The file in the folder that says how the command ended. It completes "the command ...".
const RESULT_FILE: &str = "result";
/// The file in the folder that says why a set-up's result cannot be a snapshot. It is empty if the
/// result can.
const OBSTACLE_FILE: &str = "obstacle";
/// The file in the folder that lists the topmost folders which a set-up made in the workspace. Each
/// path is relative to the workspace, and ends with a NUL.
const MADE_FILE: &str = "made";
const SUCCEEDED: &str = "succeeded";

pub fn main(args: Vec<OsString>) -> anyhow::Result<()> {
    match &args[..] {
        [verb, rest @ ..] if verb == "obstacle" => print_obstacle(&NamedArguments::parse(rest)?),
        _ => run_and_follow(&NamedArguments::parse(&args)?),
    }
}

fn print_obstacle(arguments: &NamedArguments) -> anyhow::Result<()> {
    let path = Path::new(arguments.required("folder")?).join(OBSTACLE_FILE);
    let obstacle = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(io::stdout().write_all(&obstacle)?)
}

fn run_and_follow(arguments: &NamedArguments) -> anyhow::Result<()> {
    let seconds = arguments
        .number("seconds")?
        .context("seconds= is missing")?;
    let job = Job {
        folder: Path::new(arguments.required("folder")?),
        workspace: arguments.get("workspace").map(Path::new),
        time_limit: Duration::from_secs(seconds),
        request: Request::parse(&io::read_to_string(io::stdin())?)?,
    };

    fs::create_dir_all(job.folder)?;
    let log_path = job.folder.join(LOG_FILE);
    let log_writer = File::options().create(true).append(true).open(&log_path)?;
    let log_reader = File::open(&log_path)?;

    let result = thread::scope(|scope| {
        // The command has its own thread, so that a blocked stdout delays neither it nor its
        // timeout.
        let running = scope.spawn(|| job.run_once(log_writer));
        // If the Gateway has hung up, the command still runs to its end.
        stream_log(log_reader, || running.is_finished()).ok();
        running.join().expect("running a command does not panic")
    })?;
    ensure!(result == SUCCEEDED, "the command {result}");
    Ok(())
}

/// Copies the log to stdout as it grows, until the command has finished.
fn stream_log(mut log: File, is_finished: impl Fn() -> bool) -> io::Result<()> {
    loop {
        // This is asked before the copy, so that the last copy has all of the output.
        let is_last = is_finished();
        io::copy(&mut log, &mut io::stdout())?;
        io::stdout().flush()?;
        if is_last {
            return Ok(());
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// One command, with the folder that remembers its run.
struct Job<'a> {
    folder: &'a Path,
    /// `None` unless the command is a set-up.
    workspace: Option<&'a Path>,
    time_limit: Duration,
    request: Request,
}

impl Job<'_> {
    /// Runs the command, unless another call has. It waits for a call that is still running it.
    fn run_once(&self, log: File) -> io::Result<String> {
        let lock = File::open(self.folder)?;
        lock.lock()?;

        let result_path = self.folder.join(RESULT_FILE);
        let earlier_result = fs::read_to_string(&result_path).unwrap_or_default();
        if !earlier_result.is_empty() {
            return Ok(earlier_result);
        }
        let result = self.run(log)?;
        fs::write(result_path, &result)?;
        Ok(result)
    }

    /// Gives the text for [`RESULT_FILE`].
    fn run(&self, log: File) -> io::Result<String> {
        let before = match self.workspace {
            Some(workspace) => Some(FilesBefore::note(workspace, self.folder)?),
            None => None,
        };

        let ending = command::run(&self.request, log, self.time_limit)?;
        let Some(status) = ending.status else {
            return Ok(format!("timed out after {} s", self.time_limit.as_secs()));
        };
        if !status.success() {
            return Ok(format!("failed ({status})"));
        }
        let Some(before) = before else {
            return Ok(SUCCEEDED.into());
        };

        let secrets = SecretSearch::new(self.request.secrets.clone());
        if let Some(leak) = before.find_secret(&secrets) {
            return Ok(format!(
                "left the value of the secret {} in {}, where the agent could read it; \
                 have the command remove that file before it ends",
                leak.secret_name,
                leak.path.display()
            ));
        }
        fs::write(self.folder.join(MADE_FILE), before.list_new_folders())?;
        let obstacle = snapshot_obstacle(&ending.survivors, &before);
        fs::write(
            self.folder.join(OBSTACLE_FILE),
            obstacle.unwrap_or_default(),
        )?;
        Ok(SUCCEEDED.into())
    }
}

/// Names a part of set-up's result that a snapshot cannot hold.
fn snapshot_obstacle(survivors: &[String], before: &FilesBefore<'_>) -> Option<String> {
    let part = if survivors.is_empty() {
        let folder = before.find_new_submodule()?;
        format!("checked out a submodule ({})", folder.display())
    } else {
        format!("left a process running ({})", survivors.join(", "))
    };
    Some(format!("it {part}, which a box from a snapshot would lack"))
}
