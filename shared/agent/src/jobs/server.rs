//! Starts an MCP server as a command is started: with the same variables, limits and wall.

use std::{collections::BTreeMap, env, io, time::Duration};

use outrigger_mcp::{ServerProcess, expand};
use outrigger_protocol::shell;
use tokio::net::unix::pipe;

use super::{
    confinement::Confinement,
    environment,
    marks::{self, MarkTag},
    shell::{JobMode, ShellLauncher, ShellProcess},
};
use crate::workplace::{MachineKind, Workplace};

/// Ends a server's processes when it is dropped.
struct ServerGuard {
    tag: MarkTag,
    _shell: ShellProcess,
    _confinement: Confinement,
}

impl Drop for ServerGuard {
    fn drop(&mut self) {
        marks::terminate(self.tag.marks(), Duration::ZERO);
    }
}

/// `${NAME}` in `command`, and in the values of `variables`, stands for a variable of the
/// workplace's commands.
pub fn start_server(
    workplace: &Workplace,
    command: &[String],
    variables: &BTreeMap<String, String>,
) -> io::Result<ServerProcess> {
    let of_commands = environment::for_commands(workplace, env::vars_os());
    let expanded = |text: &str| {
        let value_of = |name: &str| Some(of_commands.get(name)?.to_string_lossy().into_owned());
        expand(text, value_of).map_err(|name| {
            let listing = match workplace.site {
                MachineKind::Box => ", and list it in the project's secrets.agent",
                MachineKind::Gateway => "",
            };
            io::Error::other(format!(
                "${{{name}}} has no value; add a [secrets.{name}] table to config.toml{listing}"
            ))
        })
    };

    let mut script = "exec".to_owned();
    for word in command {
        script += &format!(" {}", shell::word(&expanded(word)?));
    }
    let mut own_workplace = workplace.clone();
    for (name, value) in variables {
        own_workplace
            .variables
            .push((name.clone(), expanded(value)?));
    }

    let tag = MarkTag::random();
    let confinement = Confinement::find(workplace);
    let (errors, error_writer) = io::pipe()?;
    let launcher = ShellLauncher::find(&own_workplace);
    let mode = JobMode::Background;
    let started = launcher.start(&script, mode, tag.mark(0), &confinement, Some(error_writer))?;
    Ok(ServerProcess {
        input: started.input.ok_or(io::ErrorKind::BrokenPipe)?,
        output: started.output,
        errors: pipe::Receiver::from_owned_fd(errors.into())?,
        guard: Box::new(ServerGuard {
            tag,
            _shell: started.process,
            _confinement: confinement,
        }),
    })
}
