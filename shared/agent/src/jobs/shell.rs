//! Starts a command's shell: in its own process group, marked, with no terminal and no start-up
//! files.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use rustix::process::Pid;
use tokio::{
    net::unix::pipe,
    process::{Child, Command},
};

use super::{confinement::Confinement, environment, marks::ProcessMark, script};
use crate::workplace::Workplace;

/// Whether the call that starts a job waits for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobMode {
    /// The call waits, and the command has no input.
    Foreground,
    /// The call returns at once, and later calls can send input.
    Background,
}

/// How this machine runs commands.
pub struct ShellLauncher {
    program: PathBuf,
    /// The shell's `$0`, with which its error messages start.
    name: &'static str,
    /// The `setsid` program, if this process has a terminal that commands must not reach.
    setsid: Option<PathBuf>,
    directory: PathBuf,
    variables: BTreeMap<String, OsString>,
}

/// A running shell. Dropping it kills the shell.
pub struct ShellProcess {
    pub child: Child,
    /// Also the id of its process group.
    pub pid: Pid,
}

/// A shell that has just started, with its pipes.
pub struct StartedShell {
    pub process: ShellProcess,
    /// Standard output, and standard error too unless that has a pipe of its own.
    pub output: pipe::Receiver,
    /// `None` in the foreground.
    pub input: Option<pipe::Sender>,
}

impl ShellLauncher {
    /// Chooses bash if it is installed, and otherwise sh.
    pub fn find(workplace: &Workplace) -> Self {
        let variables = environment::for_commands(workplace, env::vars_os());
        let (program, name) = match find_program("bash", &variables) {
            Some(bash) => (bash, "bash"),
            None => ("/bin/sh".into(), "sh"),
        };
        let has_terminal = File::open("/dev/tty").is_ok();
        let setsid = if has_terminal {
            find_program("setsid", &variables)
        } else {
            None
        };
        Self {
            program,
            name,
            setsid,
            directory: workplace.root.join(&workplace.working_directory),
            variables,
        }
    }

    pub fn start(
        &self,
        command: &str,
        mode: JobMode,
        mark: ProcessMark,
        confinement: &Confinement,
        errors: Option<io::PipeWriter>,
    ) -> io::Result<StartedShell> {
        // An earlier command may have removed the working directory. No command can start without
        // it, so none could put it back.
        if !self.directory.is_dir() {
            fs::create_dir_all(&self.directory)?;
        }

        let (output_reader, output_writer) = io::pipe()?;
        let (input_reader, mut input_writer) = io::pipe()?;
        // The input's reading end stays open until the function returns, so that the write below
        // succeeds even if the shell has already died.
        let mut shell = self.shell_for(command, mode);
        shell
            .stdin(input_reader.try_clone()?)
            .stdout(output_writer.try_clone()?)
            .stderr(errors.unwrap_or(output_writer))
            .kill_on_drop(true);
        let child = confinement.spawn(shell)?;
        let pid = pid_of(&child).ok_or(io::ErrorKind::NotFound)?;

        // Where the kernel refuses the mark, the process group still reaches a running command.
        outrigger_os::process::set_mark(pid, mark).ok();
        let output = pipe::Receiver::from_owned_fd(output_reader.into())?;
        if let Some(limits) = &confinement.limits {
            limits.apply_to(pid);
            input_writer.write_all(script::GO_IN_SANDBOX.as_bytes())?;
        } else {
            input_writer.write_all(script::GO.as_bytes())?;
        }
        let input = match mode {
            JobMode::Background => Some(pipe::Sender::from_owned_fd(input_writer.into())?),
            JobMode::Foreground => None,
        };
        Ok(StartedShell {
            process: ShellProcess { child, pid },
            output,
            input,
        })
    }

    fn shell_for(&self, command: &str, mode: JobMode) -> Command {
        let mut shell = Command::new(self.setsid.as_ref().unwrap_or(&self.program));
        if self.setsid.is_some() {
            // `setsid` makes the process group itself, and would fork if it already led one.
            shell.arg(&self.program);
        } else {
            shell.process_group(0);
        }

        let script = match mode {
            JobMode::Foreground => script::FOREGROUND,
            JobMode::Background => script::BACKGROUND,
        };
        shell
            .args(["-c", script, self.name, command])
            .env_clear()
            .envs(&self.variables)
            .current_dir(&self.directory);
        shell
    }
}

/// Looks in the system's usual folders first, and then on the commands' `PATH`.
fn find_program(name: &str, variables: &BTreeMap<String, OsString>) -> Option<PathBuf> {
    let on_path = variables.get("PATH").into_iter().flat_map(env::split_paths);
    env::split_paths(environment::DEFAULT_PATH)
        .chain(on_path)
        .map(|folder| folder.join(name))
        .find(|path| path.is_absolute() && path.is_file())
}

fn pid_of(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}
