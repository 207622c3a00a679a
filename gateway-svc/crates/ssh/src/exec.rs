//! A script running on a server, as a stream: writes reach its stdin, and reads give its stdout.
//!
//! The login shell may be any shell, and its start-up files may print. So the script travels as one word that every
//! shell reads alike, and its output begins at a mark.

use std::{
    fmt::Write as _,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bstr::ByteSlice;
use bytes::Bytes;
use futures_util::{StreamExt, stream, stream::BoxStream};
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, client::Msg};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_util::{io::StreamReader, sync::CancellationToken};

use super::{Connection, Error, Tail, transport::Severable};

/// Printed in two halves, so that a shell which echoes its command does not show it early.
const MARK: &str = "outrigger-begins\n";
const PRINT_MARK: &str = "echo outrigger-\"begins\"; echo outrigger-\"begins\" >&2\n";
/// What start-up files may print before they count as broken.
const MAX_NOISE: usize = 1 << 20;
/// What a script may answer. The longest answer is a list of leases.
const MAX_ANSWER: u64 = 1 << 20;

type Chunks = stream::Peekable<BoxStream<'static, io::Result<Bytes>>>;

pub struct Exec {
    stdout: StreamReader<Pin<Box<Chunks>>, Bytes>,
    stdin: Severable<Pin<Box<dyn AsyncWrite + Send>>>,
    connection: Arc<Connection>,
}

impl Exec {
    pub(super) async fn start(
        connection: Arc<Connection>,
        channel: Channel<Msg>,
        ended: CancellationToken,
        script: &str,
    ) -> Result<Self, Error> {
        let (messages, control) = channel.split();
        let stdin = Severable::new(
            Box::pin(control.make_writer()) as Pin<Box<dyn AsyncWrite + Send>>,
            ended.clone(),
        );
        control
            .exec(true, command_line(script))
            .await
            .map_err(|_| connection.broken())?;
        let output = Output {
            messages,
            control: Some(control),
            connection: connection.clone(),
            ended,
            noise: Some(Vec::new()),
            stderr: Tail::default(),
            exit: None,
            eof: false,
        };
        let chunks = stream::try_unfold(output, |mut output| async move {
            let chunk = output.next().await.map_err(io::Error::other)?;
            Ok(chunk.map(|chunk| (chunk, output)))
        });
        Ok(Self {
            stdout: StreamReader::new(Box::pin(chunks.boxed().peekable())),
            stdin,
            connection,
        })
    }

    pub fn connection(&self) -> &Arc<Connection> {
        &self.connection
    }

    pub fn server(&self) -> &str {
        self.connection.server()
    }

    /// Writes the rest of stdin. It gives up if the script answers first, since one that has stopped reading would
    /// leave us waiting for ever.
    pub async fn send_rest(&mut self, input: &[u8]) {
        let answered = self.stdout.get_mut().as_mut().peek();
        tokio::select! {
            biased;
            () = write_rest(&mut self.stdin, input) => {}
            _ = answered => {}
        }
    }

    /// Writes the rest of stdin, and gives the rest of stdout once the script has succeeded.
    pub async fn finish(&mut self, input: &[u8]) -> Result<String, Error> {
        let mut answer = Vec::new();
        let mut stdout = (&mut self.stdout).take(MAX_ANSWER);
        let write = async {
            write_rest(&mut self.stdin, input).await;
            std::future::pending().await
        };
        let read = tokio::select! {
            read = stdout.read_to_end(&mut answer) => read,
            never = write => never,
        };
        if read.map_err(|error| self.explain(error))? as u64 == MAX_ANSWER {
            return Err(failed(
                &self.connection,
                None,
                "answered too much",
                format!("over {MAX_ANSWER} bytes"),
            ));
        }
        Ok(String::from_utf8_lossy(&answer).into())
    }

    /// Recovers the reason why a read or a write failed.
    pub fn explain(&self, error: io::Error) -> Error {
        error.downcast().unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => failed(
                &self.connection,
                Some(0),
                "ended early",
                "it gave no answer".into(),
            ),
            _ => self.connection.broken(),
        })
    }
}

/// A script that stops reading says why by how it ends, so errors here add nothing.
async fn write_rest(stdin: &mut (impl AsyncWrite + Unpin), input: &[u8]) {
    stdin.write_all(input).await.ok();
    stdin.shutdown().await.ok();
}

struct Output {
    messages: ChannelReadHalf,
    control: Option<ChannelWriteHalf<Msg>>,
    connection: Arc<Connection>,
    ended: CancellationToken,
    /// What came before the mark, until the mark is seen.
    noise: Option<Vec<u8>>,
    stderr: Tail,
    /// The exit status, or the signal's name.
    exit: Option<Result<u32, String>>,
    eof: bool,
}

impl Output {
    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        while !(self.eof && self.exit.is_some()) {
            match self.messages.wait().await {
                Some(ChannelMsg::Data { data }) => {
                    let data = self.after_mark(data)?;
                    if !data.is_empty() {
                        return Ok(Some(data));
                    }
                }
                Some(ChannelMsg::ExtendedData { data, .. }) => self.stderr.push(&data),
                Some(ChannelMsg::ExitStatus { exit_status }) => self.exit = Some(Ok(exit_status)),
                Some(ChannelMsg::ExitSignal { signal_name, .. }) => {
                    self.exit = Some(Err(format!("{signal_name:?}")))
                }
                Some(ChannelMsg::Eof) => self.eof = true,
                Some(ChannelMsg::Failure) => {
                    return Err(failed(
                        &self.connection,
                        None,
                        "was refused",
                        "this account may not run commands".into(),
                    ));
                }
                Some(ChannelMsg::Close) | None => break,
                Some(_) => {}
            }
        }
        if let Some(at) = self.stderr.0.rfind(MARK) {
            self.stderr.0.drain(..at + MARK.len());
        }
        match (
            self.exit.take().ok_or_else(|| self.connection.broken())?,
            self.noise.take(),
        ) {
            (status, Some(noise)) => {
                self.stderr.push(&noise);
                let said = format!(
                    "{}; check the account's shell, and any ForceCommand",
                    self.stderr.text()
                );
                Err(failed(
                    &self.connection,
                    status.ok(),
                    "never reached /bin/sh",
                    said,
                ))
            }
            (Ok(0), None) => Ok(None),
            (Ok(status), None) => Err(failed(
                &self.connection,
                Some(status),
                "failed",
                self.stderr.text(),
            )),
            (Err(signal), None) => {
                let signal = gateway_text::one_line(&signal, 40);
                Err(failed(
                    &self.connection,
                    None,
                    &format!("was ended by signal {signal}"),
                    self.stderr.text(),
                ))
            }
        }
    }

    fn after_mark(&mut self, data: Bytes) -> Result<Bytes, Error> {
        let Some(noise) = &mut self.noise else {
            return Ok(data);
        };
        let searched = noise.len().saturating_sub(MARK.len());
        noise.extend_from_slice(&data);
        if let Some(at) = noise[searched..].find(MARK) {
            let rest = noise.split_off(searched + at + MARK.len());
            self.noise = None;
            return Ok(rest.into());
        }
        if noise.len() > MAX_NOISE {
            let said = format!(
                "the account's start-up files printed over {MAX_NOISE} bytes; quieten them"
            );
            return Err(failed(
                &self.connection,
                None,
                "never reached /bin/sh",
                said,
            ));
        }
        Ok(Bytes::new())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.ended.cancel();
        if let Some((control, runtime)) = self
            .control
            .take()
            .zip(tokio::runtime::Handle::try_current().ok())
        {
            // This ends as soon as the message is queued, or the connection is gone.
            runtime.spawn(async move { control.close().await });
        }
    }
}

fn failed(connection: &Connection, status: Option<u32>, ending: &str, said: String) -> Error {
    Error::Command {
        server: connection.server().into(),
        status,
        ending: ending.into(),
        said,
    }
}

/// Inside single quotes, csh still minds `!` and newlines, and fish minds `\\` and `\'`. Octal escapes avoid them all.
fn command_line(script: &str) -> String {
    let mut line = String::from(r#"exec /bin/sh -c 'eval "$(printf "$1")"' sh '"#);
    for byte in PRINT_MARK.bytes().chain(script.bytes()) {
        if matches!(byte, b' '..=b'~') && !b"'\\!%".contains(&byte) {
            line.push(byte.into());
        } else {
            write!(line, "\\{byte:03o}").ok();
        }
    }
    line + "'"
}

impl AsyncRead for Exec {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stdout).poll_read(cx, buf)
    }
}

impl AsyncBufRead for Exec {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        Pin::new(&mut self.get_mut().stdout).poll_fill_buf(cx)
    }

    fn consume(mut self: Pin<&mut Self>, amount: usize) {
        Pin::new(&mut self.stdout).consume(amount);
    }
}

impl AsyncWrite for Exec {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stdin).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stdin).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stdin).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_script_survives_the_login_shell() {
        let text = "it's 100% \\n \"$HOME\" `x` !! é\n\ttwo";
        let script = format!("cat <<'END'\n{text}\nEND\n");
        let output = std::process::Command::new("sh")
            .args(["-c", &command_line(&script)])
            .output()
            .unwrap();
        assert_eq!(output.stdout.as_bstr(), format!("{MARK}{text}\n"));
    }
}
