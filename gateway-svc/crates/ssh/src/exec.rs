//! A script running on a server, as a stream: writes reach its stdin, and reads give its stdout.
//!
//! The login shell may be any shell, and its start-up files may print. So the script travels as one
//! word that every shell reads alike, and it first prints a mark. Output before the mark is noise.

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
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf, client::Msg};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_util::{io::StreamReader, sync::CancellationToken};

use crate::{connection::SshConnection, error::Error, severable::Severable, stderr::StderrTail};

/// The line that separates the noise of start-up files from the script's own output.
const MARK: &str = "outrigger-begins\n";
/// Prints [`MARK`] on stdout and stderr. The quotes break the mark up, so that a shell which echoes
/// its command does not show the mark early.
const PRINT_MARK: &str = "echo outrigger-\"begins\"; echo outrigger-\"begins\" >&2\n";
/// What start-up files may print before they count as broken.
const MAX_NOISE_BYTES: usize = 1 << 20;
/// What a script may answer. The longest answer is a list of leases.
const MAX_ANSWER_BYTES: u64 = 1 << 20;

type StdoutChunks = stream::Peekable<BoxStream<'static, io::Result<Bytes>>>;

/// A running script. Reading reaches the end of the stream only if the script succeeds; otherwise
/// it fails with an error that [`Exec::explain`] recovers. Dropping it closes the channel.
pub struct Exec {
    stdout: StreamReader<Pin<Box<StdoutChunks>>, Bytes>,
    stdin: Severable<Pin<Box<dyn AsyncWrite + Send>>>,
    connection: Arc<SshConnection>,
}

impl SshConnection {
    /// Starts a POSIX shell script.
    pub async fn exec(self: &Arc<Self>, script: &str) -> Result<Exec, Error> {
        let (messages, control) = self.open_session().await?.split();
        let ended = self.channel_token();
        let writer: Pin<Box<dyn AsyncWrite + Send>> = Box::pin(control.make_writer());
        let stdin = Severable::new(writer, ended.clone());
        control
            .exec(true, command_line(script))
            .await
            .map_err(|_| self.broken())?;

        let output = ScriptOutput {
            messages,
            control: Some(control),
            connection: self.clone(),
            ended,
            noise: Some(Vec::new()),
            stderr: StderrTail::default(),
            exit: None,
            saw_eof: false,
        };
        let chunks = stream::try_unfold(output, |mut output| async move {
            let chunk = output.next_chunk().await.map_err(io::Error::other)?;
            Ok(chunk.map(|chunk| (chunk, output)))
        });

        Ok(Exec {
            stdout: StreamReader::new(Box::pin(chunks.boxed().peekable())),
            stdin,
            connection: self.clone(),
        })
    }
}

impl Exec {
    /// The connection that the script runs on, which stays open at least as long as the script.
    pub fn connection(&self) -> &Arc<SshConnection> {
        &self.connection
    }

    /// The server, as messages name it.
    pub fn server(&self) -> &str {
        self.connection.server()
    }

    /// Writes `input` and closes stdin. It gives up if the script answers first, since a script
    /// that has stopped reading would leave the write waiting for ever.
    pub async fn send_rest(&mut self, input: &[u8]) {
        let answered = self.stdout.get_mut().as_mut().peek();
        tokio::select! {
            biased;
            () = write_and_close(&mut self.stdin, input) => {}
            _ = answered => {}
        }
    }

    /// Writes `input` and closes stdin, and gives the rest of stdout once the script has succeeded.
    pub async fn finish(&mut self, input: &[u8]) -> Result<String, Error> {
        let mut answer = Vec::new();
        let mut stdout = (&mut self.stdout).take(MAX_ANSWER_BYTES);
        // Writing and reading go on together, and only the end of reading ends the wait.
        let write = async {
            write_and_close(&mut self.stdin, input).await;
            std::future::pending().await
        };
        let read = tokio::select! {
            read = stdout.read_to_end(&mut answer) => read,
            never = write => never,
        };

        let length = read.map_err(|error| self.explain(error))?;
        if length as u64 == MAX_ANSWER_BYTES {
            let detail = format!("over {MAX_ANSWER_BYTES} bytes");
            return Err(command_error(
                &self.connection,
                None,
                "answered too much",
                detail,
            ));
        }
        Ok(String::from_utf8_lossy(&answer).into())
    }

    /// Recovers the reason why a read or a write failed.
    pub fn explain(&self, error: io::Error) -> Error {
        match error.downcast::<Error>() {
            Ok(error) => error,
            // The stream ends cleanly only after exit status 0.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                let detail = "it gave no answer".into();
                command_error(&self.connection, Some(0), "ended early", detail)
            }
            Err(_) => self.connection.broken(),
        }
    }
}

/// Write errors are ignored, because a script that stops reading says why by the way it ends.
async fn write_and_close(stdin: &mut (impl AsyncWrite + Unpin), input: &[u8]) {
    stdin.write_all(input).await.ok();
    stdin.shutdown().await.ok();
}

/// How the server says that a script ended.
enum ScriptExit {
    Status(u32),
    /// The name of the signal that killed it.
    Signal(String),
}

/// Turns a channel's messages into the script's stdout, followed by its success or failure.
struct ScriptOutput {
    messages: ChannelReadHalf,
    /// Kept only so that `drop` can take it and close the channel.
    control: Option<ChannelWriteHalf<Msg>>,
    connection: Arc<SshConnection>,
    /// Cancelled on drop, which fails any write to stdin that is still waiting.
    ended: CancellationToken,
    /// What stdout held before the mark, or `None` once the mark has been seen.
    noise: Option<Vec<u8>>,
    stderr: StderrTail,
    exit: Option<ScriptExit>,
    saw_eof: bool,
}

impl ScriptOutput {
    /// The next bytes of stdout, or `None` once the script has succeeded.
    async fn next_chunk(&mut self) -> Result<Option<Bytes>, Error> {
        // The end of stdout and the exit status arrive in either order.
        while !self.saw_eof || self.exit.is_none() {
            match self.messages.wait().await {
                Some(ChannelMsg::Data { data }) => {
                    let data = self.skip_noise(data)?;
                    if !data.is_empty() {
                        return Ok(Some(data));
                    }
                }
                Some(ChannelMsg::ExtendedData { data, .. }) => self.stderr.push(&data),
                Some(ChannelMsg::ExitStatus { exit_status }) => {
                    self.exit = Some(ScriptExit::Status(exit_status));
                }
                Some(ChannelMsg::ExitSignal { signal_name, .. }) => {
                    self.exit = Some(ScriptExit::Signal(format!("{signal_name:?}")));
                }
                Some(ChannelMsg::Eof) => self.saw_eof = true,
                Some(ChannelMsg::Failure) => {
                    let detail = "this account may not run commands".into();
                    return Err(self.error(None, "was refused", detail));
                }
                Some(ChannelMsg::Close) | None => break,
                Some(_) => {}
            }
        }

        self.require_success()?;
        Ok(None)
    }

    /// Once the channel has ended, fails unless the script both started and exited with 0.
    fn require_success(&mut self) -> Result<(), Error> {
        self.stderr.discard_through(MARK);
        let Some(exit) = self.exit.take() else {
            return Err(self.connection.broken());
        };
        let status = match exit {
            ScriptExit::Status(status) => Some(status),
            ScriptExit::Signal(_) => None,
        };

        if let Some(noise) = self.noise.take() {
            self.stderr.push(&noise);
            let printed = self.stderr.text();
            let detail = format!("{printed}; check the account's shell, and any ForceCommand");
            return Err(self.error(status, "never reached /bin/sh", detail));
        }

        let ending = match exit {
            ScriptExit::Status(0) => return Ok(()),
            ScriptExit::Status(_) => "failed".to_owned(),
            ScriptExit::Signal(name) => {
                format!("was ended by signal {}", gateway_text::one_line(&name, 40))
            }
        };
        Err(self.error(status, &ending, self.stderr.text()))
    }

    /// The part of `data` that follows the mark. It is empty while the mark is still to come.
    fn skip_noise(&mut self, data: Bytes) -> Result<Bytes, Error> {
        let Some(noise) = &mut self.noise else {
            return Ok(data);
        };

        // The mark may have begun at the end of the previous message.
        let search_from = noise.len().saturating_sub(MARK.len());
        noise.extend_from_slice(&data);
        if let Some(offset) = noise[search_from..].find(MARK) {
            let rest = noise.split_off(search_from + offset + MARK.len());
            self.noise = None;
            return Ok(rest.into());
        }

        if noise.len() > MAX_NOISE_BYTES {
            let detail = format!(
                "the account's start-up files printed over {MAX_NOISE_BYTES} bytes; quieten them"
            );
            return Err(self.error(None, "never reached /bin/sh", detail));
        }
        Ok(Bytes::new())
    }

    fn error(&self, status: Option<u32>, ending: &str, detail: String) -> Error {
        command_error(&self.connection, status, ending, detail)
    }
}

impl Drop for ScriptOutput {
    fn drop(&mut self) {
        self.ended.cancel();
        if let Some(control) = self.control.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            // The task ends as soon as the message is queued, or the connection is gone.
            runtime.spawn(async move { control.close().await });
        }
    }
}

fn command_error(
    connection: &SshConnection,
    status: Option<u32>,
    ending: &str,
    detail: String,
) -> Error {
    Error::Command {
        server: connection.server().into(),
        status,
        ending: ending.into(),
        said: detail,
    }
}

/// The command that makes any login shell run `script` with `/bin/sh`.
///
/// Even inside single quotes, csh treats `!` and newlines specially, and fish does `\\` and `\'`.
/// So those bytes travel as octal escapes, which `printf` turns back.
fn command_line(script: &str) -> String {
    let mut line = String::from(r#"exec /bin/sh -c 'eval "$(printf "$1")"' sh '"#);
    for byte in PRINT_MARK.bytes().chain(script.bytes()) {
        let is_printable = matches!(byte, b' '..=b'~');
        let is_special = b"'\\!%".contains(&byte);
        if is_printable && !is_special {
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
