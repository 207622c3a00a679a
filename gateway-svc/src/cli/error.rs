//! Why a command failed, and its exit code.

use std::{
    io,
    path::{Path, PathBuf},
};

use gateway_control::advice::worded;
use gateway_domain::advice::Problem;
use tonic::Status;

use crate::app;

/// What a shell reports for a program that SIGINT ended.
pub const INTERRUPTED_EXIT_CODE: u8 = 130;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The Gateway refused a request. Its messages already name the cause and the way out.
    #[error("{}", .0.message())]
    Refused(Status),
    #[error("{}", worded(&Problem::of(.0)))]
    Config(gateway_config::Error),
    #[error(transparent)]
    Start(app::Error),
    #[error("cannot find the Gateway's home: {0}; pass --home DIR")]
    Home(io::Error),
    #[error("cannot start a thread or catch signals")]
    Runtime(#[source] io::Error),
    #[error("cannot write the result")]
    Output(#[source] io::Error),
    #[error("cannot connect to the Gateway at {}", socket.display())]
    Connect { socket: PathBuf, source: io::Error },
    #[error("cannot {action} {}", path.display())]
    File {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    #[error("{0} needs a Gateway that keeps running; start `gateway-svc serve` first")]
    NotServing(&'static str),
    #[error(
        "a Gateway already serves {}; `gateway-svc open` shows it, and \
         --home DIR runs another",
        .0.display()
    )]
    AlreadyServing(PathBuf),
    #[error("another Gateway holds {} but does not answer; stop it, and try again", .0.display())]
    Unresponsive(PathBuf),
    #[error(
        "the Gateway did not come back. Nothing is lost: start `gateway-svc serve`, and the \
         work goes on"
    )]
    Gone,
    #[error("interrupted")]
    Interrupted,
    /// Input that cannot be used, or an outcome that is not success. The text gives the cause and
    /// the way out.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub fn failed(message: &str) -> Self {
        Self::Failed(message.into())
    }

    pub fn file(action: &'static str, path: &Path, source: io::Error) -> Self {
        Self::File {
            action,
            path: path.into(),
            source,
        }
    }

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Interrupted => INTERRUPTED_EXIT_CODE,
            _ => 1,
        }
    }
}
