//! Starting a command: in its own process group, marked, with no terminal and no start-up files.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use rustix::process::Pid;
use tokio::{
    net::unix::pipe,
    process::{Child, Command},
};

use super::{
    Mode, environment,
    marks::{self, Mark},
};
use crate::Workplace;

/// The shell waits for one line, which is sent once it is marked, so nothing that it starts can miss the mark.
const BACKGROUND: &str = r#"read -r _command || exit; _command=$1; shift; eval "$_command""#;
/// Some programs search standard input instead of the folder when it is a pipe, even a closed one.
const FOREGROUND: &str =
    r#"read -r _command || exit; _command=$1; shift; exec </dev/null; eval "$_command""#;

pub struct Shell {
    program: PathBuf,
    name: &'static str,
    /// `setsid`, when this process has a terminal that commands must not reach.
    detach: Option<PathBuf>,
    directory: PathBuf,
    variables: BTreeMap<String, OsString>,
}

pub struct Started {
    pub child: Child,
    pub pid: Pid,
    /// Standard output and standard error, in the order written.
    pub output: pipe::Receiver,
    pub input: Option<pipe::Sender>,
}

impl Shell {
    pub fn find(place: &Workplace) -> Self {
        let variables = environment::for_commands(place, env::vars_os());
        let find = |program: &str| {
            let folders = variables.get("PATH").into_iter().flat_map(env::split_paths);
            let folders = env::split_paths(environment::DEFAULT_PATH).chain(folders);
            folders
                .map(|folder| folder.join(program))
                .find(|path| path.is_absolute() && path.is_file())
        };
        let (program, name) = find("bash").map_or_else(
            || (Path::new("/bin/sh").into(), "sh"),
            |bash| (bash, "bash"),
        );
        let detach = File::open("/dev/tty").ok().and_then(|_| find("setsid"));
        Self {
            program,
            name,
            detach,
            directory: place.root.join(&place.working_directory),
            variables,
        }
    }

    pub fn start(&self, text: &str, mode: Mode, mark: Mark) -> io::Result<Started> {
        // An earlier command may have removed it, and then no command could put it back.
        if !self.directory.is_dir() {
            fs::create_dir_all(&self.directory)?;
        }
        let (output, writer) = io::pipe()?;
        let (reader, mut input) = io::pipe()?;
        let mut command = Command::new(self.detach.as_ref().unwrap_or(&self.program));
        // `setsid` makes the group itself, and would fork if it already led one.
        if self.detach.is_some() {
            command.arg(&self.program)
        } else {
            command.process_group(0)
        };
        let script = if mode == Mode::Background {
            BACKGROUND
        } else {
            FOREGROUND
        };
        command
            .args(["-c", script, self.name, text])
            .env_clear()
            .envs(&self.variables)
            .current_dir(&self.directory);
        let child = command
            .stdin(reader)
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .kill_on_drop(true)
            .spawn()?;
        let pid = child
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?))
            .ok_or(io::ErrorKind::NotFound)?;
        // Where the kernel refuses, the process group still reaches a running command.
        marks::apply(pid, mark).ok();
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        input.write_all(b"\n")?;
        let input = (mode == Mode::Background)
            .then(|| pipe::Sender::from_owned_fd(input.into()))
            .transpose()?;
        Ok(Started {
            child,
            pid,
            output,
            input,
        })
    }
}

/// The command, if these are the arguments of a shell of ours.
pub fn command_among<'a>(arguments: &[&'a str]) -> Option<&'a str> {
    match arguments {
        [.., "-c", BACKGROUND | FOREGROUND, _, command] => Some(command),
        _ => None,
    }
}
