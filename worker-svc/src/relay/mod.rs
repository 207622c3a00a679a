//! `worker-svc relay listen|connect SOCKET`: joins one connection of a Unix socket to stdin and stdout.
//!
//! `listen` stands in for SSH forwarding. It prints one byte when it listens and another when a client has come,
//! whereupon the Gateway starts the next relay. So each connection has an SSH channel, and its flow control, to itself.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Write},
    net::Shutdown,
    os::{
        fd::{AsFd, AsRawFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, bail};
use rustix::event::{PollFd, PollFlags, poll};

/// Two SSH packets.
const BUFFER_BYTES: usize = 64 << 10;

pub fn main(args: Vec<OsString>) -> anyhow::Result<()> {
    // The standard handles buffer, and stdout does so by lines.
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let stream = match &args[..] {
        [mode, socket] if mode == "connect" => at_any_length(socket.as_ref(), UnixStream::connect)
            .with_context(|| format!("cannot connect to {}", socket.display()))?,
        [mode, socket] if mode == "listen" => {
            let listener = listen(socket.as_ref())
                .with_context(|| format!("cannot listen on {}", socket.display()))?;
            stdout.write_all(b"L")?;
            let mut waiting = [
                PollFd::new(&listener, PollFlags::IN),
                PollFd::new(&stdin, PollFlags::IN),
            ];
            poll(&mut waiting, None)?;
            // The Gateway sends nothing before a client has come, so this is the end of stdin.
            if !waiting[1].revents().is_empty() {
                return Ok(());
            }
            let (stream, _) = listener.accept()?;
            stdout.write_all(b"C")?;
            stream
        }
        _ => bail!("usage: worker-svc relay listen|connect SOCKET"),
    };
    let inward = stream.try_clone()?;
    thread::spawn(move || {
        pump(stdin, &inward).ok();
        inward.shutdown(Shutdown::Both).ok();
    });
    // Either side going away is the normal end.
    pump(&stream, stdout).ok();
    Ok(())
}

/// Binds a socket, replacing any that is there.
pub fn listen(socket: &Path) -> io::Result<UnixListener> {
    fs::remove_file(socket).ok();
    at_any_length(socket, UnixListener::bind)
}

/// Names a socket through its open folder, since the whole path may be too long for a socket address.
fn at_any_length<T>(socket: &Path, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let (folder, name) = socket
        .parent()
        .zip(socket.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    let folder = File::open(folder)?;
    open(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
}

/// `io::copy` would splice, which holds a pipe's lock while it waits and so stalls the pipe's other end.
fn pump(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let length @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}
