//! `worker-svc workspace`: serves workspace transfer on its standard input and output, or acts as git's LFS filter.

use std::{
    env,
    ffi::OsString,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::{Path, absolute},
    process::Command,
};

use anyhow::{Context, bail};
use outrigger_protocol::transport;
use outrigger_workspace::{git::lfs, server::Server};
use tokio::net::unix::pipe;

/// Left to itself, glibc keeps the tens of megabytes of a transfer's buffers for as long as the box lives. With a fixed
/// threshold it gives each back when it is freed. It reads the setting only as a program starts.
const ALLOCATOR: (&str, &str) = ("MALLOC_MMAP_THRESHOLD_", "65536");

pub fn main(args: Vec<OsString>) -> anyhow::Result<()> {
    match &args[..] {
        [root, root_dir, state, state_dir] if root == "--root" && state == "--state" => {
            if env::var_os(ALLOCATOR.0).is_none() {
                // This returns only if it failed, and then serving goes on with more memory.
                _ = Command::new(env::current_exe()?)
                    .arg("workspace")
                    .args(&args)
                    .envs([ALLOCATOR])
                    .exec();
            }
            serve(&absolute(root_dir)?, &absolute(state_dir)?)
        }
        [way, dir] if way == "--lfs-clean" => Ok(lfs::clean(
            Path::new(dir),
            io::stdin().lock(),
            io::stdout().lock(),
        )?),
        [way, dir] if way == "--lfs-smudge" => Ok(lfs::smudge(
            Path::new(dir),
            io::stdin().lock(),
            io::stdout().lock(),
        )?),
        _ => bail!("usage: worker-svc workspace --root DIR --state DIR"),
    }
}

fn serve(root: &Path, state: &Path) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let served = runtime.block_on(async {
        // An sshd gives either pipes or a socket, and both can be polled.
        let input = pipe::Receiver::from_owned_fd_unchecked(unblocked(io::stdin())?)?;
        let output = pipe::Sender::from_owned_fd_unchecked(unblocked(io::stdout())?)?;
        let service = Server::service(root, state, &env::current_exe()?);
        transport::serve_bulk(tokio::io::join(input, output), service)
            .await
            .context("the connection broke")
    });
    // A call that is still running has lost its caller, and every step of it is safe to cut short.
    runtime.shutdown_background();
    served
}

fn unblocked(stream: impl AsFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&stream, true)?;
    stream.as_fd().try_clone_to_owned()
}
