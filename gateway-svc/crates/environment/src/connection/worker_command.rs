//! Every command line that the Gateway gives the worker's program on a box, as shell text.

use std::{os::unix::ffi::OsStrExt, path::Path, time::Duration};

use gateway_provider::shell;

use super::{layout::BoxLayout, probe::ProbeTarget};

/// What to do with a worker that is already running on the box.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnExistingWorker {
    /// Reconnect to it.
    Keep,
    /// End it, and start another.
    Replace,
}

/// What a shell command is run for.
#[derive(Clone, Copy)]
pub(crate) enum CommandPurpose {
    /// The box's one set-up.
    SetUp,
    /// A check. The number tells it from the other checks on the box.
    Check(u64),
}

/// One invocation of `worker-svc`.
#[derive(Clone, Copy)]
pub(crate) enum WorkerCommand<'a> {
    /// Reaches the worker, starting one if need be. Every tunnel socket but the named one is
    /// removed first.
    Run {
        existing: OnExistingWorker,
        socket_name: &'a str,
    },
    /// Ends the worker and its processes.
    Stop,
    /// Serves the workspace on stdin and stdout.
    Workspace,
    /// Waits for one connection to a socket, and joins it to stdin and stdout.
    Relay { socket: &'a str },
    /// Runs the shell command that arrives on stdin, or follows the run that has begun already.
    Shell {
        purpose: CommandPurpose,
        /// Relative to the workspace's root.
        working_directory: &'a Path,
        path_entries: &'a [String],
        timeout: Duration,
    },
    /// Says why the result of the set-up command cannot be a snapshot. It says nothing if it can.
    SnapshotObstacle,
    /// Looks for credentials, sockets and routes, without sending anything.
    ProbeLook,
    /// Tries to connect to each target.
    ProbeReach(&'a [ProbeTarget]),
}

impl WorkerCommand<'_> {
    /// The script that runs the command in the box's folder, which it calls `$D`.
    ///
    /// A missing folder gives the status of a missing program, which has the Gateway look at the
    /// box again.
    pub fn script(self, layout: &BoxLayout) -> String {
        let folder = shell::quote(&layout.folder);
        let preamble = self.preamble(layout);
        let worker = shell::quote(&layout.worker_path);
        let arguments = self.arguments(layout);
        format!("D={folder}; cd \"$D\" || exit 127\n{preamble}\nexec {worker} {arguments}")
    }

    /// What the shell does before it becomes the worker.
    fn preamble(self, layout: &BoxLayout) -> String {
        match self {
            Self::Run { socket_name, .. } => {
                let folder = shell::quote(&layout.socket_folder);
                format!(
                    "[ -d {folder} ] || exit 127; for s in {folder}/*; do \
                     [ ! -S \"$s\" ] || [ \"${{s##*/}}\" = {socket_name} ] || rm -f \"$s\"; done"
                )
            }
            Self::Shell {
                working_directory,
                path_entries,
                ..
            } => {
                let directory = shell::bytes(working_directory.as_os_str().as_bytes());
                let prefix: String = path_entries.iter().map(|dir| format!("{dir}:")).collect();
                let prefix = shell::quote(&prefix);
                let root = shell::quote(&layout.workspace);
                format!(
                    "cd {root}/{directory} || exit; PATH={prefix}$PATH; set -a; \
                     [ ! -f \"$D/state/proxy.env\" ] || . \"$D/state/proxy.env\""
                )
            }
            Self::Stop
            | Self::Workspace
            | Self::Relay { .. }
            | Self::SnapshotObstacle
            | Self::ProbeLook
            | Self::ProbeReach(_) => String::new(),
        }
    }

    fn arguments(self, layout: &BoxLayout) -> String {
        match self {
            Self::Run { existing, .. } => match existing {
                OnExistingWorker::Keep => r#"run --state "$D/state""#.into(),
                OnExistingWorker::Replace => r#"run --state "$D/state" --replace"#.into(),
            },
            Self::Stop => r#"run --state "$D/state" --stop"#.into(),
            Self::Workspace => {
                let root = shell::quote(&layout.workspace);
                format!(r#"workspace --root {root} --state "$D/sync""#)
            }
            Self::Relay { socket } => format!("relay listen {}", shell::quote(socket)),
            Self::Shell {
                purpose, timeout, ..
            } => {
                let seconds = timeout.as_secs().max(1);
                let root = shell::quote(&layout.workspace);
                match purpose {
                    CommandPurpose::SetUp => {
                        format!(r#"setup folder="$D/setup" seconds={seconds} workspace={root}"#)
                    }
                    CommandPurpose::Check(number) => {
                        format!(r#"setup folder="$D/check-{number}" seconds={seconds}"#)
                    }
                }
            }
            Self::SnapshotObstacle => r#"setup obstacle folder="$D/setup""#.into(),
            Self::ProbeLook => "probe look".into(),
            Self::ProbeReach(targets) => {
                let targets: String = targets.iter().map(probe_argument).collect();
                format!("probe reach{targets}")
            }
        }
    }
}

/// One target of `probe reach`, after a space.
fn probe_argument(target: &ProbeTarget) -> String {
    match target {
        ProbeTarget::Address(check, address) => format!(" '{}={address}'", check.word()),
        ProbeTarget::Resolvers => " egress=resolvers".into(),
    }
}

#[cfg(test)]
mod tests {
    use gateway_config::profile::HygieneCheck;

    use super::*;

    /// Checks the two lines that follow the `cd` with which every script starts.
    #[track_caller]
    fn check(command: WorkerCommand<'_>, preamble: &str, arguments: &str) {
        let layout = BoxLayout {
            runtime: "linux-x86_64".into(),
            bundle_hash: "hash".into(),
            worker_path: "/a b/worker".into(),
            folder: "/a b".into(),
            workspace: "/a b/work".into(),
            socket_folder: "/a b/run".into(),
            home: "/home/me".into(),
            findings: Vec::new(),
        };
        let expected =
            format!("D='/a b'; cd \"$D\" || exit 127\n{preamble}\nexec '/a b/worker' {arguments}");
        assert_eq!(command.script(&layout), expected);
    }

    #[test]
    fn running_the_worker_removes_every_socket_but_the_new_one() {
        let run = WorkerCommand::Run {
            existing: OnExistingWorker::Replace,
            socket_name: "0a1b",
        };
        let preamble = concat!(
            r#"[ -d '/a b/run' ] || exit 127; for s in '/a b/run'/*; "#,
            r#"do [ ! -S "$s" ] || [ "${s##*/}" = 0a1b ] || rm -f "$s"; done"#,
        );
        check(run, preamble, r#"run --state "$D/state" --replace"#);
    }

    #[test]
    fn set_up_runs_in_the_working_directory_for_at_least_a_second() {
        let set_up = WorkerCommand::Shell {
            purpose: CommandPurpose::SetUp,
            working_directory: Path::new("a"),
            path_entries: &["/my bin".into()],
            timeout: Duration::from_millis(1),
        };
        let preamble = concat!(
            r#"cd '/a b/work'/"$(printf '\141')" || exit; PATH='/my bin:'$PATH; set -a; "#,
            r#"[ ! -f "$D/state/proxy.env" ] || . "$D/state/proxy.env""#,
        );
        let arguments = r#"setup folder="$D/setup" seconds=1 workspace='/a b/work'"#;
        check(set_up, preamble, arguments);
    }

    #[test]
    fn a_probe_names_each_target_with_its_check() {
        let address = "[::1]:80".parse().unwrap();
        let targets = [
            ProbeTarget::Address(HygieneCheck::Egress, address),
            ProbeTarget::Resolvers,
        ];
        let arguments = "probe reach 'egress=[::1]:80' egress=resolvers";
        check(WorkerCommand::ProbeReach(&targets), "", arguments);
    }
}
