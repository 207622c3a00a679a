//! `sandbox`: a bubblewrap box with its own sshd, on the Gateway's machine or a spare one.
//!
//! `worker-svc sandbox` does the work in both cases: as a child process here, or over SSH there.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use outrigger_protocol::ids::EnvironmentId;
use serde::Deserialize;
use tokio::process::Command;

use super::{
    BadSetting, Context, Error, Job, Operation, Presence, Provider, parse, process, shell,
    spare::Spare,
};
use gateway_domain::environment::{Dial, Lease, Route};

/// Removing a large tree is the slowest thing that the helper does.
const HELPER_TIME: Duration = Duration::from_mins(10);
/// Marks a sandbox's folder on a host, so that the sweep of a `static-ssh` profile there never takes it for its own.
const SUFFIX: &str = ".sandbox";
/// Below these, sshd and the worker themselves would not fit.
const LEAST_MEMORY_MIB: u32 = 256;
const LEAST_PROCESSES: u32 = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default)]
    mounts: Vec<String>,
    memory_mib: Option<u32>,
    processes: Option<u32>,
    bwrap: Option<String>,
    sshd: Option<String>,
}

struct Sandbox {
    settings: Settings,
    spare: Option<Spare>,
}

#[derive(Default)]
struct Call<'a> {
    verb: &'a str,
    options: &'a [String],
    input: &'a str,
    lease: Option<&'a Lease>,
}

pub fn new(settings: toml::Table) -> Result<Box<dyn Provider>, BadSetting> {
    let (host, own): (toml::Table, _) = settings
        .into_iter()
        .partition(|(key, _)| Spare::KEYS.contains(&key.as_str()));
    let settings: Settings = parse(own)?;
    BadSetting::unless_anchored("mounts", &settings.mounts)?;
    BadSetting::unless_anchored("bwrap", &settings.bwrap)?;
    BadSetting::unless_anchored("sshd", &settings.sshd)?;
    let limits = [
        ("memory_mib", settings.memory_mib, LEAST_MEMORY_MIB),
        ("processes", settings.processes, LEAST_PROCESSES),
    ];
    for (key, limit, least) in limits {
        BadSetting::unless(
            limit.is_none_or(|limit| limit >= least),
            key,
            &format!("set it to {least} or more"),
        )?;
    }
    let spare = (!host.is_empty()).then(|| Spare::new(host)).transpose()?;
    Ok(Box::new(Sandbox { settings, spare }))
}

impl Sandbox {
    fn options(&self, context: &Context) -> Vec<String> {
        let Settings {
            mounts,
            memory_mib,
            processes,
            bwrap,
            sshd,
        } = &self.settings;
        let mut options: Vec<_> = mounts
            .iter()
            .map(|mount| format!("mount={mount}"))
            .collect();
        options.extend(memory_mib.map(|mib| format!("memory={}", u64::from(mib) << 20)));
        options.extend(processes.map(|count| format!("processes={count}")));
        options.extend(bwrap.as_ref().map(|path| format!("bwrap={path}")));
        options.extend(sshd.as_ref().map(|path| format!("sshd={path}")));
        if self.spare.is_none() {
            let private = [&context.home.data, &context.home.config_file]
                .into_iter()
                .chain(&context.key_files);
            options.extend(private.map(|path| format!("private={}", path.display())));
        }
        options
    }

    /// Runs `worker-svc sandbox` on the operation's folder, and gives that folder and the helper's stdout.
    async fn helper(
        &self,
        context: &Context,
        operation: &Operation,
        call: Call<'_>,
    ) -> Result<(PathBuf, String), Error> {
        let Call {
            verb,
            options,
            input,
            lease,
        } = call;
        let Some(spare) = &self.spare else {
            let dir = boxes(context).join(operation.to_string());
            let mut command = Command::new(context.hosts.worker()?);
            let output = process::run(
                command.args(["sandbox", verb]).arg(&dir).args(options),
                input.as_bytes(),
                HELPER_TIME,
            );
            return Ok((dir, answer(output.await?).map_err(Error::Failed)?));
        };
        let name = format!("{operation}{SUFFIX}");
        let options: Vec<_> = options.iter().map(|option| shell::quote(option)).collect();
        let script = format!(
            r#"printf %s "$INPUT" | "$W" sandbox {verb} "$D" {}"#,
            options.join(" ")
        );
        // The link is how dials find a relay, whichever bundle is current.
        let script = if verb == "up" {
            format!(
                r#"{script} && {{ [ -x "$D/relay" ] || ln "$W" "$D/relay" || cp "$W" "$D/relay"; }}"#
            )
        } else {
            script
        };
        let directory = lease
            .and_then(|lease| lease.made_in.as_deref())
            .or(spare.directory.as_deref());
        let job = Job {
            directory,
            name: &name,
            script: &script,
            input,
        };
        let (place, output) = context.hosts.run_with_worker(&spare.route(), job).await?;
        Ok((Path::new(&place).join(name), output))
    }
}

fn boxes(context: &Context) -> PathBuf {
    context.home.data.join("boxes")
}

fn answer(output: process::Output) -> Result<String, String> {
    match output.stderr.strip_prefix("worker-svc: ") {
        _ if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into()),
        Some(cause) => Err(cause.into()),
        None => Err(output.complaint()),
    }
}

#[async_trait]
impl Provider for Sandbox {
    async fn provision(&self, context: &Context, operation: &Operation) -> Result<Lease, Error> {
        let mut options = self.options(context);
        options.push(format!("client-key={}", operation.client_key().public));
        let host_key = operation.host_key().private.0.replace('\n', ",");
        let (dir, _) = self
            .helper(
                context,
                operation,
                Call {
                    verb: "up",
                    options: &options,
                    input: &host_key,
                    lease: None,
                },
            )
            .await?;
        let dial = match &self.spare {
            None => Dial::Unix(dir.join("ssh.sock")),
            Some(spare) => {
                let dir = shell::quote(&dir.to_string_lossy());
                Dial::Through {
                    host: spare.host.clone(),
                    script: format!("exec {dir}/relay relay connect {dir}/ssh.sock"),
                }
            }
        };
        Ok(Lease {
            directory: Some("/home/box/.outrigger".into()),
            made_in: dir.parent().map(|place| place.to_string_lossy().into()),
            worker: Some("/opt/outrigger/worker-svc".into()),
            sockets: self
                .spare
                .is_none()
                .then(|| ("/run/outrigger".into(), dir.join("run"))),
            ..Lease::new(operation.to_string(), operation.route(dial, "box"))
        })
    }

    async fn inspect(
        &self,
        context: &Context,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<Presence, Error> {
        let revive = Call {
            verb: "revive",
            options: &self.options(context),
            input: "",
            lease: Some(lease),
        };
        match self
            .helper(context, operation, revive)
            .await?
            .1
            .lines()
            .next()
        {
            Some("alive") => Ok(Presence::Alive),
            Some("gone") => Ok(Presence::Gone),
            _ => Err(Error::Unknown("the sandbox's host gave no status".into())),
        }
    }

    async fn destroy(
        &self,
        context: &Context,
        operation: &Operation,
        lease: Option<&Lease>,
    ) -> Result<(), Error> {
        self.helper(
            context,
            operation,
            Call {
                verb: "down",
                lease,
                ..Call::default()
            },
        )
        .await
        .map(drop)
    }

    async fn list(&self, context: &Context) -> Result<Vec<EnvironmentId>, Error> {
        if let Some(spare) = &self.spare {
            return spare.list(context, SUFFIX).await;
        }
        match std::fs::read_dir(boxes(context)) {
            Ok(entries) => Ok(entries
                .filter_map(|entry| context.environment_of(entry.ok()?.file_name().to_str()?))
                .collect()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(Error::Unknown(format!(
                "cannot read {}: {error}",
                boxes(context).display()
            ))),
        }
    }

    /// On a spare host this would cost a login. `provision` makes the same checks there before it makes anything.
    async fn preflight(&self, context: &Context) -> Result<(), Error> {
        if self.spare.is_none() {
            let mut command = Command::new(context.hosts.worker()?);
            let output = process::run(
                command
                    .args(["sandbox", "check"])
                    .args(self.options(context)),
                b"",
                HELPER_TIME,
            );
            answer(output.await?).map_err(Error::Refused)?;
        }
        Ok(())
    }

    fn host(&self) -> Option<Route> {
        self.spare.as_ref().map(Spare::route)
    }

    fn is_paid(&self) -> bool {
        false
    }
}
