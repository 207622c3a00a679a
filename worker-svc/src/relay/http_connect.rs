//! A TCP connection through an HTTP proxy.

use std::{
    fs::File,
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    thread,
};

use anyhow::{Context, Result, ensure};

use super::copy;

/// Far more than the head of any response from the box's proxy.
const MAX_HEAD_BYTES: usize = 8 << 10;

/// A host and a port, as a `CONNECT` request names them.
pub fn target(host: &str, port: &str) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

/// Asks the proxy for a connection to `target`. The error of a refusal quotes the proxy.
pub fn open(proxy: &str, target: &str) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(proxy).context("cannot reach the box's proxy")?;
    stream.set_nodelay(true)?;
    stream.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n").as_bytes())?;

    let head = read_head(&mut stream).context("the box's proxy did not answer")?;
    let status_line = head.lines().next().unwrap_or_default();
    let (_version, status) = status_line.split_once(' ').unwrap_or_default();
    ensure!(status.starts_with("200"), "{status}");
    Ok(stream)
}

/// Copies both ways until the host has finished. Either side going away is the normal end.
pub fn join(stream: TcpStream, stdin: File, stdout: File) -> Result<()> {
    let to_host = stream.try_clone()?;
    thread::spawn(move || {
        copy(stdin, &to_host).ok();
        to_host.shutdown(Shutdown::Write).ok();
    });
    copy(&stream, stdout).ok();
    Ok(())
}

/// Reads a byte at a time, since the host's own first bytes may follow at once.
fn read_head(stream: &mut TcpStream) -> Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        ensure!(head.len() < MAX_HEAD_BYTES, "its response is too long");
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    Ok(String::from_utf8_lossy(&head).into_owned())
}
