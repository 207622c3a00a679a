//! A started command and what it printed. Output goes to files, so nothing has to drain it.

use std::{
    ffi::OsStr,
    fmt,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{eventually, until};

pub struct Running {
    line: String,
    child: Mutex<Child>,
    stdout: PathBuf,
    stderr: PathBuf,
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// `stdout`, exactly.
    pub bytes: Vec<u8>,
    line: String,
}

/// The text as one word for a POSIX shell.
pub fn shell_word(text: impl AsRef<OsStr>) -> String {
    format!(
        "'{}'",
        text.as_ref().to_string_lossy().replace('\'', r"'\''")
    )
}

pub(super) fn text(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into()
}

impl Running {
    pub(super) fn start(mut command: Command, stdout: PathBuf, stderr: PathBuf) -> Self {
        let open = |path| {
            File::options()
                .create(true)
                .append(true)
                .open(path)
                .expect("an output file")
        };
        let words: Vec<_> = command
            .get_args()
            .skip(2)
            .map(OsStr::to_string_lossy)
            .collect();
        let line = format!("{:.300}", words.join(" "));
        let child = command
            .stdin(Stdio::piped())
            .stdout(open(&stdout))
            .stderr(open(&stderr))
            .spawn();
        let child = child
            .unwrap_or_else(|error| panic!("cannot start {line}: {error}"))
            .into();
        Self {
            line,
            child,
            stdout,
            stderr,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        text(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text(&self.stderr)
    }

    /// `None` while it runs.
    pub fn status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().expect("the child is ours")
    }

    /// Waits until either stream holds the text.
    pub async fn shows(&self, text: &str) {
        until(&format!("`{}` prints {text:?}", self.line), || {
            let ended = self.status().is_some();
            let shown = self.stdout() + &self.stderr();
            assert!(
                shown.contains(text) || !ended,
                "`{}` ended without printing {text:?}:\n{shown}",
                self.line
            );
            shown.contains(text)
        })
        .await;
    }

    /// Writes to its standard input.
    pub fn input(&self, bytes: impl AsRef<[u8]>) {
        self.child
            .lock()
            .stdin
            .as_mut()
            .expect("input is open")
            .write_all(bytes.as_ref())
            .expect("it reads its input");
    }

    /// Signals it, unless it has ended.
    pub fn signal(&self, signal: Signal) {
        self.while_running(|pid| kill_process(pid, signal));
    }

    /// Ctrl-C: SIGINT to its whole process group, as a terminal sends it.
    pub fn interrupt(&self) {
        self.while_running(|pid| kill_process_group(pid, Signal::INT));
    }

    fn while_running(&self, act: impl FnOnce(Pid) -> rustix::io::Result<()>) {
        let mut child = self.child.lock();
        if matches!(child.try_wait(), Ok(None)) {
            act(Pid::from_child(&child)).ok();
        }
    }

    /// Waits for its end, leaving its input open.
    pub async fn wait(&self) -> ExitStatus {
        eventually(&format!("`{}` ends", self.line), || async { self.status() }).await
    }

    /// Closes its input and waits for its end.
    pub async fn finish(&self) -> Output {
        self.child.lock().stdin.take();
        let status = self.wait().await;
        let bytes = fs::read(&self.stdout).unwrap_or_default();
        Output {
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
            bytes,
            line: self.line.clone(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.status().is_none() && std::thread::panicking() && self.stdout != self.stderr {
            eprintln!(
                "--- `{}` was still running\n{:.4000}{:.4000}",
                self.line,
                self.stdout(),
                self.stderr()
            );
        }
        let child = self.child.get_mut();
        child.kill().ok();
        child.wait().ok();
    }
}

impl Output {
    /// Asserts success, and gives standard output.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert!(self.status.success(), "{self}");
        self.stdout.clone()
    }

    /// Asserts success, and parses standard output.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.ok())
            .unwrap_or_else(|error| panic!("not JSON ({error}): {self}"))
    }

    /// Asserts failure, with each of these texts on standard error.
    #[track_caller]
    pub fn fails_with(&self, texts: &[&str]) {
        assert!(
            self.status.code().is_some_and(|code| code != 0),
            "expected an error: {self}"
        );
        for text in texts {
            assert!(self.stderr.contains(text), "expected {text:?}: {self}");
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            line,
            status,
            stdout,
            stderr,
            ..
        } = self;
        write!(
            f,
            "`{line}` ended with {status}\n--- stdout\n{stdout:.4000}\n--- stderr\n{stderr:.4000}"
        )
    }
}
