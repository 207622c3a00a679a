//! A Gateway inside a command, for when none is running.
//!
//! It has a runtime of its own, so that its other clients and its boxes never wait on this command's terminal.

use std::{sync::OnceLock, time::Duration};

use tokio::runtime::{Builder, Handle, Runtime};

use crate::cli::{
    error::{Error, Result},
    interrupt,
    link::Need,
    screen::{self, Style},
};
use crate::app::{self, Gateway, Mode};
use gateway_config::home::Home;

/// A wait that is over sooner needs no explaining.
pub const QUIET_WAIT: Duration = Duration::from_secs(1);

/// Never dropped: it ends with the program.
static RUNTIME: OnceLock<Runtime> = OnceLock::new();

pub struct Host {
    gateway: Gateway,
    runtime: Handle,
}

impl Host {
    /// `None` when another Gateway holds the home's lock.
    pub async fn start(home: &Home, need: Need) -> Result<Option<Self>> {
        let config = app::load_config(home).map_err(Error::Config)?;
        let runtime = runtime(need)?;
        let started = runtime
            .spawn(Gateway::start(home.clone(), config, Mode::Hosted))
            .await;
        let gateway = match started.expect("starting the Gateway does not panic") {
            Err(app::Error::Locked { .. }) => return Ok(None),
            started => started.map_err(Error::Start)?,
        };
        if need == Need::Work {
            interrupt::ignore_hangups().map_err(Error::Runtime)?;
            interrupt::on_leaving(
                "A box may still be running, with work that is not collected: `gateway-svc env list` shows it, and \
                 `gateway-svc env destroy --all` collects and releases it. ",
            );
        }
        Ok(Some(Self { gateway, runtime }))
    }

    /// Waits for the other commands and clients, then collects work and releases boxes.
    pub async fn finish(self, commands_gone: impl Future<Output = ()>) {
        let all_gone = async {
            commands_gone.await;
            self.gateway.clients_gone().await;
        };
        let others =
            "Other commands are using this one's Gateway. It ends when they do; Ctrl-C stops them.";
        let may_be_interrupted = !interrupt::happened();
        tokio::select! {
            () = explain_if_slow(others, all_gone) => {}
            () = interrupt::first(), if may_be_interrupted => {}
        }
        let shutdown = explain_if_slow(
            "Collecting work and releasing boxes.",
            self.runtime.spawn(self.gateway.shutdown()),
        );
        shutdown
            .await
            .expect("stopping the Gateway does not panic")
            .iter()
            .for_each(|warning| screen::warn(warning));
    }
}

fn runtime(need: Need) -> Result<Handle> {
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime.handle().clone());
    }
    let mut builder = Builder::new_multi_thread();
    if need != Need::Work {
        builder.worker_threads(1);
    }
    let runtime = builder.enable_all().build().map_err(Error::Runtime)?;
    Ok(RUNTIME.get_or_init(|| runtime).handle().clone())
}

/// Awaits the work, and says what it is if that takes a while.
pub async fn explain_if_slow<T>(what: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(result) = tokio::time::timeout(QUIET_WAIT, &mut work).await {
        return result;
    }
    screen::note(Style::Dim, what);
    work.await
}
