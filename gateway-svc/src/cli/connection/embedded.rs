//! A Gateway inside a command's process, for when no other is running.
//!
//! It has a runtime of its own, so that its other clients and its boxes never wait on this
//! command's terminal.

use std::sync::OnceLock;

use gateway_config::home::Home;
use tokio::runtime::{Builder, Handle, Runtime};

use super::need::GatewayNeed;
use crate::{
    app::{self, Gateway, GatewayMode},
    cli::{
        error::{Error, Result},
        terminal::{explain_if_slow, interrupt, screen},
    },
};

/// A runtime cannot be dropped from asynchronous code, so this one ends with the program.
static RUNTIME: OnceLock<Runtime> = OnceLock::new();

pub struct EmbeddedGateway {
    gateway: Gateway,
    runtime: Handle,
}

impl EmbeddedGateway {
    /// `None` when another Gateway holds the home's lock.
    pub async fn start(home: &Home, need: GatewayNeed) -> Result<Option<Self>> {
        let config = app::load_config(home).map_err(Error::Config)?;
        let runtime = gateway_runtime(need)?;
        let starting = runtime.spawn(Gateway::start(home.clone(), config, GatewayMode::Embedded));
        let gateway = match starting.await.expect("starting the Gateway does not panic") {
            Ok(gateway) => gateway,
            Err(app::Error::Locked { .. }) => return Ok(None),
            Err(error) => return Err(Error::Start(error)),
        };

        if need == GatewayNeed::Work {
            interrupt::ignore_hangups().map_err(Error::Runtime)?;
            interrupt::add_exit_advice(
                "A box may still be running, with work that is not collected: \
                 `gateway-svc env list` shows it, and `gateway-svc env destroy --all` collects \
                 and releases it. ",
            );
        }
        Ok(Some(Self { gateway, runtime }))
    }

    /// Waits for the other commands and clients, then collects work and releases boxes.
    pub async fn stop(self, commands_gone: impl Future<Output = ()>) {
        self.wait_until_unused(commands_gone).await;

        let stopping = self.runtime.spawn(self.gateway.shutdown());
        let warnings = explain_if_slow("Collecting work and releasing boxes.", stopping)
            .await
            .expect("stopping the Gateway does not panic");
        for warning in &warnings {
            screen::warn(warning);
        }
    }

    async fn wait_until_unused(&self, commands_gone: impl Future<Output = ()>) {
        let all_gone = async {
            commands_gone.await;
            self.gateway.clients_gone().await;
        };
        let explanation = "Other commands are using this one's Gateway. It ends when they do; \
                           Ctrl-C stops them.";
        // An earlier Ctrl-C was meant for this command's own work, and must not stop the others.
        let was_interrupted = interrupt::is_requested();
        tokio::select! {
            () = explain_if_slow(explanation, all_gone) => {}
            () = interrupt::requested(), if !was_interrupted => {}
        }
    }
}

/// Gives the embedded Gateway's runtime, which the first call builds.
fn gateway_runtime(need: GatewayNeed) -> Result<Handle> {
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime.handle().clone());
    }
    let mut builder = Builder::new_multi_thread();
    if need != GatewayNeed::Work {
        builder.worker_threads(1);
    }
    let runtime = builder.enable_all().build().map_err(Error::Runtime)?;
    Ok(RUNTIME.get_or_init(|| runtime).handle().clone())
}
