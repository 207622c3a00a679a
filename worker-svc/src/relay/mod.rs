//! `worker-svc relay listen|connect SOCKET`: joins one connection of a Unix socket to stdin and
//! stdout.
//!
//! `listen` stands in for SSH forwarding. It prints one byte when it listens and another when a
//! client has come, whereupon the Gateway starts the next relay. So each connection has an SSH
//! channel, and that channel's flow control, to itself.
//!
//! `worker-svc relay proxy ADDRESS HOST PORT` does the same for a connection through the box's HTTP
//! proxy. It is the `ProxyCommand` of an `ssh` that a command runs, and is in `http_connect`.

mod http_connect;

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read, Write},
    net::Shutdown,
    os::{
        fd::AsFd,
        unix::net::{UnixListener, UnixStream},
    },
    thread,
};

use anyhow::{Context, bail};
use rustix::event::{PollFd, PollFlags, poll};

use crate::socket;

/// The size of two SSH packets.
const BUFFER_BYTES: usize = 64 << 10;
const LISTENING: &[u8] = b"L";
const CLIENT_CAME: &[u8] = b"C";

pub fn main(args: Vec<OsString>) -> anyhow::Result<()> {
    // The standard handles buffer, and stdout does so by lines.
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);

    let stream = match &args[..] {
        [mode, path] if mode == "connect" => socket::connect(path.as_ref())
            .with_context(|| format!("cannot connect to {}", path.display()))?,
        [mode, path] if mode == "listen" => {
            let listener = socket::listen(path.as_ref())
                .with_context(|| format!("cannot listen on {}", path.display()))?;
            stdout.write_all(LISTENING)?;
            let Some(client) = wait_for_client(&listener, &stdin)? else {
                return Ok(());
            };
            stdout.write_all(CLIENT_CAME)?;
            client
        }
        [mode, proxy, host, port] if mode == "proxy" => {
            let target = http_connect::target(&host.to_string_lossy(), &port.to_string_lossy());
            let stream = http_connect::open(&proxy.to_string_lossy(), &target)?;
            return http_connect::join(stream, stdin, stdout);
        }
        _ => bail!("usage: worker-svc relay listen|connect SOCKET, or proxy ADDRESS HOST PORT"),
    };

    // Either side going away is the normal end, so errors are not reported.
    let to_socket = stream.try_clone()?;
    thread::spawn(move || {
        copy(stdin, &to_socket).ok();
        to_socket.shutdown(Shutdown::Both).ok();
    });
    copy(&stream, stdout).ok();
    Ok(())
}

/// `None` if the Gateway hangs up first.
fn wait_for_client(listener: &UnixListener, stdin: &File) -> anyhow::Result<Option<UnixStream>> {
    let mut sources = [
        PollFd::new(listener, PollFlags::IN),
        PollFd::new(stdin, PollFlags::IN),
    ];
    poll(&mut sources, None)?;

    // The Gateway sends nothing before a client has come, so any event on stdin is its end.
    let [_, from_gateway] = &sources;
    if !from_gateway.revents().is_empty() {
        return Ok(None);
    }
    let (client, _) = listener.accept()?;
    Ok(Some(client))
}

/// Copies with plain reads and writes. `io::copy` would splice, which holds a pipe's lock while it
/// waits, and so stalls the pipe's other end.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let length = from.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..length])?;
    }
}
