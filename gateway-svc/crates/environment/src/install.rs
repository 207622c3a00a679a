//! Puts the bundle on a machine and runs a script there, all in one command. The bundle is sent only if asked for.

use std::{io, time::Duration};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use super::{
    Error,
    bundle::{Bundle, Bundles},
};
use gateway_provider::{Job, shell};
use gateway_ssh::Exec;
use gateway_support::failpoint;

/// Several whole paths.
const MAX_HEADER: u64 = 64 << 10;
/// Enough to send the bundle over a very slow link. It ends a login that hangs on a live connection.
const INSTALL_TIME: Duration = Duration::from_mins(5);

pub struct Installed {
    pub runtime: String,
    pub hash: String,
    /// The folder that holds our files.
    pub place: String,
    pub worker: String,
}

/// `mounted` is a worker that may be on the machine already.
pub fn script(bundles: &[Bundle], job: Job<'_>, mounted: Option<&str>) -> String {
    let hashes: Vec<_> = bundles
        .iter()
        .map(|bundle| format!("{}={}", bundle.runtime, bundle.hash))
        .collect();
    let [name, hashes, mounted] =
        [job.name, &hashes.join(" "), mounted.unwrap_or_default()].map(shell::quote);
    let places = shell::places(job.directory);
    let install = shell::compact(include_str!("install.sh"));
    format!(
        "NAME={name} BUNDLES={hashes} MOUNTED={mounted}\n{places}{install}\n{}",
        job.script
    )
}

/// Follows `script` until the worker is in place. If this fails, the job's own script has not started.
pub async fn converse(bundles: &Bundles, exec: &mut Exec, input: &str) -> Result<Installed, Error> {
    let server = exec.server().to_owned();
    let failed = |why: &str| Error::Install {
        server: server.clone(),
        why: gateway_text::one_line(why, 2000),
    };
    let all = bundles.all().await?;
    let bundle = |runtime: &str| {
        all.iter()
            .find(|bundle| bundle.runtime == runtime)
            .ok_or_else(|| failed(runtime))
    };
    let talk = async {
        // A script that has already ended says why on stdout.
        exec.write_all(format!("{input}\n").as_bytes()).await.ok();
        let mut header = String::new();
        loop {
            let start = header.len();
            let read = (&mut *exec)
                .take(MAX_HEADER - start as u64)
                .read_line(&mut header)
                .await;
            match read.and_then(|length| {
                if length == 0 {
                    Err(io::ErrorKind::UnexpectedEof.into())
                } else {
                    Ok(())
                }
            }) {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return Err(failed(
                        "a path there is not UTF-8; set `directory` to one that is",
                    ));
                }
                read => read.map_err(|error| Error::Ssh(exec.explain(error)))?,
            }
            match header[start..].trim_end_matches('\n').split_once('=') {
                Some(("installed", _)) => return Ok(header),
                Some(("failed", why)) => return Err(failed(why)),
                Some(("send", wish)) => {
                    let (runtime, program) = wish.split_once(' ').unwrap_or_default();
                    let packed = bundles.packed(bundle(runtime)?, program).await?;
                    failpoint!("environment.upload.before");
                    exec.send_rest(&packed).await;
                    failpoint!("environment.upload.after");
                }
                _ => {}
            }
        }
    };
    let late = |_| {
        Error::Ssh(gateway_ssh::Error::Broken {
            server: server.clone(),
            why: "installing the worker stalled".into(),
        })
    };
    let header = tokio::time::timeout(INSTALL_TIME, talk)
        .await
        .map_err(late)??;
    let [runtime, place, worker] = ["runtime", "place", "worker"].map(|key| {
        shell::values(&header, key)
            .next()
            .unwrap_or_default()
            .to_owned()
    });
    Ok(Installed {
        hash: bundle(&runtime)?.hash.clone(),
        runtime,
        place,
        worker,
    })
}
