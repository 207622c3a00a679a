//! What happens once on a box before its first turn: the set-up command, the seal and the second hygiene check.

use std::{collections::VecDeque, os::unix::ffi::OsStrExt, path::Path, sync::Arc, time::Duration};

use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use super::{Environment, Error, hygiene, reconcile::insist};
use gateway_domain::environment::Record;
use gateway_provider::shell;
use gateway_support::failpoint;

/// Output that is passed on. Beyond it only the last lines are kept, for the error.
const MAX_SHOWN: usize = 1 << 20;
const MAX_LINE: u64 = 4 << 10;
const LAST_LINES: usize = 10;
/// How long after its own timeout the box has to report it.
const REPORT_TIME: Duration = Duration::from_mins(1);

type Output = Arc<dyn Fn(&str) + Send + Sync>;

impl Environment {
    /// Whether the set-up command has yet to finish. Until it has, the box may hold only the user's own files.
    pub fn needs_set_up(&self) -> bool {
        self.made_from().setup.is_some() && !self.record().set_up
    }

    /// Runs the set-up command if it is still due, and tells whether it was. Call it once the workspace and the worker
    /// are there, and then [`Self::finish_set_up`]. It is repeatable. A failed command tears the box down.
    pub async fn set_up(&self, working_directory: &Path, output: Output) -> Result<bool, Error> {
        let _turn = self.preparing.lock().await;
        let Some(command) = self
            .made_from()
            .setup
            .as_ref()
            .filter(|_| !self.record().set_up)
        else {
            return Ok(false);
        };
        self.noting(self.run_command(command, working_directory, output))
            .await
            .map(|()| true)
    }

    pub async fn finish_set_up(&self, changed_files: bool) -> Result<(), Error> {
        let finish = move |record: &mut Record, _| {
            (record.set_up, record.set_up_changed_files) = (true, changed_files)
        };
        self.change("environment.set_up", finish).await
    }

    /// Seals the box and checks it. It is repeatable, and does nothing on a used box. A failure tears the box down.
    pub async fn prepare(&self) -> Result<(), Error> {
        let _turn = self.preparing.lock().await;
        if self.record().prepared {
            return Ok(());
        }
        let prepare = async {
            let link = self.link()?;
            if link.lease.needs_seal {
                let operation = self.operation();
                let sealed = insist("seal", || {
                    self.provider
                        .seal(&self.core.context, &operation, &link.lease)
                })
                .await;
                sealed.map_err(|error| match error {
                    gateway_provider::Error::Unreachable(_) => Error::Provider(error),
                    _ => Error::Setup(format!("cannot seal the box: {error}")),
                })?;
            }
            let found = hygiene::second(link, self.made_from(), &self.provider.probes()).await?;
            self.warn_of(hygiene::judge(found, self.made_from(), &*self.provider)?)
                .await?;
            self.change("environment.prepared", |record, _| record.prepared = true)
                .await
        };
        self.noting(prepare).await
    }

    /// Keeps hygiene findings with the box, where the user sees them.
    pub(super) async fn warn_of(&self, findings: Vec<String>) -> Result<(), Error> {
        if !findings.is_empty() {
            tracing::warn!(environment = %self.id(), "box is not isolated: {}", findings.join(", "));
        }
        self.change("environment.findings", |record, _| {
            record.findings.extend(findings)
        })
        .await
    }

    async fn run_command(
        &self,
        command: &str,
        working_directory: &Path,
        output: Output,
    ) -> Result<(), Error> {
        let link = self.link()?;
        let limit = self.made_from().setup_timeout;
        let site = link.site(&link.second().await?).await?;
        let path: String = self
            .path_entries(&site)
            .iter()
            .map(|entry| format!("{entry}:"))
            .collect();
        let before = format!(
            "cd workspace/{} || exit; PATH={}$PATH; set -a; [ ! -f \"$D/state/proxy.env\" ] || . \"$D/state/proxy.env\"",
            shell::bytes(working_directory.as_os_str().as_bytes()),
            shell::quote(&path),
        );
        failpoint!("environment.setup_command.before");
        let mut exec = link
            .start_worker(
                &before,
                &format!(
                    "setup folder=\"$D/setup\" seconds={}",
                    limit.as_secs().max(1)
                ),
            )
            .await?;
        exec.send_rest(format!("{command}\0").as_bytes()).await;
        let mut last = VecDeque::new();
        let mut shown = 0;
        let follow = async {
            let mut line = Vec::new();
            while (&mut exec)
                .take(MAX_LINE)
                .read_until(b'\n', &mut line)
                .await?
                > 0
            {
                let text = String::from_utf8_lossy(&line).into_owned();
                line.clear();
                if shown <= MAX_SHOWN {
                    shown += text.len();
                    output(if shown <= MAX_SHOWN {
                        &text
                    } else {
                        "[further output is not shown]\n"
                    });
                }
                last.drain(..last.len().saturating_sub(LAST_LINES - 1));
                last.push_back(text);
            }
            Ok(())
        };
        let followed = tokio::time::timeout(limit.saturating_add(REPORT_TIME), follow).await;
        failpoint!("environment.setup_command.after");
        let why = match followed.map(|followed| followed.map_err(|error| exec.explain(error))) {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(gateway_ssh::Error::Command {
                status: Some(1 | 2),
                said,
                ..
            })) => said.trim_start_matches("worker-svc: ").into(),
            Ok(Err(error)) => return Err(Error::Ssh(error)),
            Err(_) => String::from("the set-up command timed out"),
        };
        let last =
            gateway_text::one_line(&gateway_text::shorten(&String::from_iter(last), 1000), 1100);
        Err(Error::Setup(if last.is_empty() {
            why
        } else {
            format!("{why}; its last output was: {last}")
        }))
    }
}
