//! `worker-svc workspace`: serves workspace transfer on its standard input and output, or acts as
//! git's LFS filter.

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
use outrigger_workspace::{git::lfs, server::WorkspaceServer};
use tokio::net::unix::pipe;

/// Left to itself, glibc keeps the tens of megabytes of a transfer's buffers for as long as the box
/// lives. With this variable set, it gives each buffer back when it is freed.
const MMAP_THRESHOLD_VARIABLE: &str = "MALLOC_MMAP_THRESHOLD_";
const MMAP_THRESHOLD_BYTES: &str = "65536";

pub fn main(args: Vec<OsString>) -> anyhow::Result<()> {
    match &args[..] {
        [root_flag, root, state_flag, state]
            if root_flag == "--root" && state_flag == "--state" =>
        {
            if env::var_os(MMAP_THRESHOLD_VARIABLE).is_none() {
                restart_with_mmap_threshold(&args)?;
            }
            serve(&absolute(root)?, &absolute(state)?)?;
        }
        [mode, folder] if mode == "--lfs-clean" => {
            lfs::clean(Path::new(folder), io::stdin().lock(), io::stdout().lock())?;
        }
        [mode, folder] if mode == "--lfs-smudge" => {
            lfs::smudge(Path::new(folder), io::stdin().lock(), io::stdout().lock())?;
        }
        _ => bail!("usage: worker-svc workspace --root DIR --state DIR"),
    }
    Ok(())
}

/// Replaces this process by a new one, because glibc reads the variable only as a program starts.
/// If that fails, this returns, and serving goes on with more memory.
fn restart_with_mmap_threshold(args: &[OsString]) -> io::Result<()> {
    let _exec_error = Command::new(env::current_exe()?)
        .arg("workspace")
        .args(args)
        .env(MMAP_THRESHOLD_VARIABLE, MMAP_THRESHOLD_BYTES)
        .exec();
    Ok(())
}

fn serve(root: &Path, state: &Path) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let served = runtime.block_on(serve_on_stdio(root, state));
    // A call that is still running has lost its caller, and every step of it is safe to cut short.
    runtime.shutdown_background();
    served
}

async fn serve_on_stdio(root: &Path, state: &Path) -> anyhow::Result<()> {
    // An sshd gives either pipes or a socket, and both can be polled.
    let input = pipe::Receiver::from_owned_fd_unchecked(nonblocking_copy(io::stdin())?)?;
    let output = pipe::Sender::from_owned_fd_unchecked(nonblocking_copy(io::stdout())?)?;
    let service = WorkspaceServer::service(root, state, &env::current_exe()?);
    transport::serve_bulk(tokio::io::join(input, output), service)
        .await
        .context("the connection broke")
}

fn nonblocking_copy(stream: impl AsFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&stream, true)?;
    stream.as_fd().try_clone_to_owned()
}
