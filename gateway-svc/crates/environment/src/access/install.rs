//! Puts the worker's program on a machine and runs a script there, all in one SSH command.
//!
//! The command starts with `install.sh`, which prints a header of `key=value` lines:
//!
//! | Line | Meaning |
//! |---|---|
//! | `send=RUNTIME PROGRAM` | The machine lacks the bundle, and will unpack stdin with `PROGRAM`. |
//! | `failed=WHY` | The script has given up. |
//! | `runtime=`, `place=`, `worker=` | The fields of [`Installed`]. |
//! | `installed=` | The header ends, and the job's own script starts. |

use std::{io, time::Duration};

use gateway_provider::{HostScript, shell};
use gateway_ssh::Exec;
use gateway_support::failpoint;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::bundle::{Bundle, Bundles, UploadFormat};
use crate::Error;

/// Room for several paths of the greatest length.
const MAX_HEADER_BYTES: u64 = 64 << 10;
const MAX_FAILURE_CHARS: usize = 2000;
/// Enough to send a bundle over a very slow link. It ends a login that hangs on a live connection.
const INSTALL_TIME: Duration = Duration::from_mins(5);

/// The worker as it now is on a machine.
pub(crate) struct Installed {
    /// The machine's system, as in `linux-x86_64`.
    pub runtime: String,
    pub bundle_hash: String,
    /// The folder that holds the bundles, and a folder for each lease.
    pub base_folder: String,
    pub worker_path: String,
}

/// The whole command: `install.sh`, and then the job's script.
///
/// `mounted` is the path of a worker that may be on the machine already.
pub(crate) fn script(bundles: &[Bundle], job: HostScript<'_>, mounted: Option<&str>) -> String {
    let hashes: Vec<_> = bundles
        .iter()
        .map(|bundle| format!("{}={}", bundle.runtime, bundle.hash))
        .collect();
    let hashes = shell::quote(&hashes.join(" "));
    let name = shell::quote(job.name);
    let mounted = shell::quote(mounted.unwrap_or_default());
    let places = shell::places(job.directory);
    let install = shell::compact(include_str!("install.sh"));
    format!(
        "NAME={name} BUNDLES={hashes} MOUNTED={mounted}\n{places}{install}\n{}",
        job.script
    )
}

/// Follows a running [`script`] until the worker is in place, sending a bundle if it asks for one.
///
/// `input` is the job's line for `$INPUT`. If this fails on a live connection, the job's own script
/// has not started.
pub(crate) async fn follow(
    bundles: &Bundles,
    exec: &mut Exec,
    input: &str,
) -> Result<Installed, Error> {
    let mut installer = Installer {
        bundles,
        available: bundles.all().await?,
        exec,
        header: String::new(),
    };
    match timeout(INSTALL_TIME, installer.run(input)).await {
        Ok(installed) => installed,
        Err(_) => Err(Error::Ssh(gateway_ssh::Error::Broken {
            server: installer.exec.server().into(),
            why: "installing the worker stalled".into(),
        })),
    }
}

/// The Gateway's side of one run of `install.sh`.
struct Installer<'a> {
    bundles: &'a Bundles,
    available: &'a [Bundle],
    exec: &'a mut Exec,
    /// All that the script has printed so far.
    header: String,
}

impl<'a> Installer<'a> {
    async fn run(&mut self, input: &str) -> Result<Installed, Error> {
        // The write fails if the script has ended already, and then its stdout says why.
        let input = format!("{input}\n");
        self.exec.write_all(input.as_bytes()).await.ok();

        loop {
            let line = self.read_line().await?;
            match line.split_once('=') {
                Some(("installed", _)) => return self.installed(),
                Some(("failed", why)) => return Err(self.failure(why)),
                Some(("send", request)) => self.upload(request).await?,
                _ => {}
            }
        }
    }

    /// Adds the next line to the header, and gives it without its line break.
    async fn read_line(&mut self) -> Result<String, Error> {
        let start = self.header.len();
        let mut rest = (&mut *self.exec).take(MAX_HEADER_BYTES - start as u64);
        let error = match rest.read_line(&mut self.header).await {
            Ok(0) => io::ErrorKind::UnexpectedEof.into(),
            Ok(_) => return Ok(self.header[start..].trim_end_matches('\n').to_owned()),
            Err(error) => error,
        };
        if error.kind() == io::ErrorKind::InvalidData {
            return Err(self.failure("a path there is not UTF-8; set `directory` to one that is"));
        }
        Err(Error::Ssh(self.exec.explain(error)))
    }

    /// Answers a request of the form `RUNTIME PROGRAM`.
    async fn upload(&mut self, request: &str) -> Result<(), Error> {
        let (runtime, program) = request.split_once(' ').unwrap_or_default();
        let bundle = self.bundle_for(runtime)?;
        let format = UploadFormat::unpacked_by(program);
        let bytes = self.bundles.encode(bundle, format).await?;

        failpoint!("environment.upload.before");
        self.exec.send_rest(&bytes).await;
        failpoint!("environment.upload.after");
        Ok(())
    }

    fn installed(&self) -> Result<Installed, Error> {
        let runtime = self.header_value("runtime");
        Ok(Installed {
            bundle_hash: self.bundle_for(&runtime)?.hash.clone(),
            runtime,
            base_folder: self.header_value("place"),
            worker_path: self.header_value("worker"),
        })
    }

    fn header_value(&self, key: &str) -> String {
        let value = shell::values(&self.header, key).next();
        value.unwrap_or_default().to_owned()
    }

    fn bundle_for(&self, runtime: &str) -> Result<&'a Bundle, Error> {
        self.available
            .iter()
            .find(|bundle| bundle.runtime == runtime)
            .ok_or_else(|| self.failure(runtime))
    }

    fn failure(&self, why: &str) -> Error {
        Error::Install {
            server: self.exec.server().into(),
            why: gateway_text::one_line(why, MAX_FAILURE_CHARS),
        }
    }
}
