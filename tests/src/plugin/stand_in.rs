//! A program whose behaviour is a function in the test, so that its state outlives the Gateway and is easy to script.

use std::{path::PathBuf, sync::Arc};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::rig::{Scratch, shell_word};

pub struct Invocation {
    pub args: Vec<String>,
    pub folder: PathBuf,
    pub stdin: String,
}

#[derive(Default)]
pub struct Exit {
    pub code: u8,
    pub stdout: String,
    pub stderr: String,
}

impl Exit {
    pub fn ok(stdout: impl ToString) -> Self {
        Self {
            stdout: stdout.to_string(),
            ..Self::default()
        }
    }

    pub fn failure(code: u8, stderr: impl Into<String>) -> Self {
        Self {
            code,
            stderr: stderr.into(),
            ..Self::default()
        }
    }
}

pub struct StandIn {
    pub program: PathBuf,
    _serving: AbortOnDropHandle<()>,
}

impl StandIn {
    /// Puts `name` on the PATH. A run goes on to its end even if its process is killed, as a remote service would.
    pub async fn start<F>(
        scratch: &Scratch,
        name: &str,
        run: impl Fn(Invocation) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Exit> + Send,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let port = listener.local_addr().expect("its address").port();
        let script = format!(
            "#!/bin/bash\nexec 3<>/dev/tcp/127.0.0.1/{port} || exit\nIFS= read -rd '' input\n\
             printf '%s\\0' $# \"$PWD\" \"$input\" \"$@\" >&3\neval \"$(cat <&3)\"\n"
        );
        let run = Arc::new(run);
        let serving = tokio::spawn(async move {
            let mut runs = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let run = run.clone();
                let mut stream = BufReader::new(stream);
                runs.spawn(async move {
                    let Exit {
                        code,
                        stdout,
                        stderr,
                    } = run(read(&mut stream).await?).await;
                    let stdout = shell_word(stdout);
                    let stderr = shell_word(stderr);
                    let reply = format!("printf %s {stdout}; printf %s {stderr} >&2; exit {code}");
                    stream.write_all(reply.as_bytes()).await.ok()
                });
                while runs.try_join_next().is_some() {}
            }
        });
        Self {
            program: scratch.program(name, &script),
            _serving: AbortOnDropHandle::new(serving),
        }
    }
}

async fn read(stream: &mut BufReader<TcpStream>) -> Option<Invocation> {
    let count: usize = field(stream).await?.parse().ok()?;
    let folder = field(stream).await?.into();
    let stdin = field(stream).await?;
    let mut args = Vec::new();
    for _ in 0..count {
        args.push(field(stream).await?);
    }
    Some(Invocation {
        args,
        folder,
        stdin,
    })
}

async fn field(stream: &mut BufReader<TcpStream>) -> Option<String> {
    let mut bytes = Vec::new();
    stream.read_until(0, &mut bytes).await.ok()?;
    bytes.pop_if(|last| *last == 0)?;
    String::from_utf8(bytes).ok()
}
