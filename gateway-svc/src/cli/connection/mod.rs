//! A command's connection to its home's Gateway, which is made again when it breaks.
//!
//! A command that finds no Gateway embeds one. Two locks keep concurrent commands in order:
//!
//! - The home's lock file decides which command embeds the Gateway. A command that loses waits for
//!   the winner's socket, or for the lock to come free. A client of `serve` never embeds a Gateway
//!   in its place, since that would lock out the restart that the client is waiting for.
//! - A command that may run turns holds a shared *presence lock* on the home's folder. When the
//!   embedding command is killed, its clients have no connection for a moment. Without this lock,
//!   the next embedded Gateway could see no clients in that moment, stop, and cancel their turns.
//!
//! [`client`] makes the gRPC clients, [`socket`] dials the control socket, and [`embedded`] runs
//! a Gateway in this process.

pub mod client;
mod embedded;
mod need;
pub mod socket;

use std::{
    fs::{File, TryLockError},
    time::Duration,
};

use gateway_config::home::Home;
use outrigger_protocol::{control::Gateway, transport::Channel};
use tokio::{
    sync::{Mutex, Notify},
    time::timeout,
};
use tonic::{Response, Status};

use self::embedded::EmbeddedGateway;
pub use self::need::GatewayNeed;
use crate::cli::{
    error::{Error, Result},
    terminal::{explain_if_slow, screen},
    wording,
};

/// How long another Gateway may take to start, to come back, or to stop and release the home.
const CONNECT_TIMEOUT: Duration = Duration::from_mins(5);
/// Keeps a request that brings the Gateway down each time from being sent for ever.
const MAX_RESENDS: usize = 20;

/// Makes a call, and sends it again on a new connection if this one breaks:
/// `rpc!(context.gateway, sessions.cancel(request))`.
macro_rules! rpc {
    ($connection:expr, $service:ident.$method:ident($request:expr)) => {
        $connection.call($request, async |channel, request| {
            $crate::cli::connection::client::$service(channel)
                .$method(request)
                .await
        })
    };
}
pub(super) use rpc;

/// A connection that is made at its first use.
pub struct GatewayConnection {
    home: Home,
    need: GatewayNeed,
    state: Mutex<ClientState>,
    replaced_by_embedded: Notify,
}

#[derive(Default)]
struct ClientState {
    /// The latest channel, which may have closed since.
    channel: Option<Channel>,
    /// The Gateway that this command runs, if it does.
    embedded: Option<EmbeddedGateway>,
    /// Whether the Gateway that last answered was `serve`.
    was_serve: bool,
    presence_lock: Option<File>,
}

impl GatewayConnection {
    pub fn new(home: Home, need: GatewayNeed) -> Self {
        Self {
            home,
            need,
            state: Mutex::default(),
            replaced_by_embedded: Notify::new(),
        }
    }

    /// Sends a request, again on each new connection until it is answered.
    ///
    /// The request must be safe to repeat. Send any other on [`Self::channel`].
    pub async fn call<R: Clone, T>(
        &self,
        request: R,
        send: impl AsyncFn(Channel, R) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let mut resends = 0;
        loop {
            let channel = self.channel().await?;
            let status = match send(channel.clone(), request.clone()).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => status,
            };
            if resends >= MAX_RESENDS || !socket::is_disconnect(&channel, &status).await {
                return Err(Error::Refused(status));
            }
            resends += 1;
        }
    }

    /// Gives the open channel, or waits for a new one.
    pub async fn channel(&self) -> Result<Channel> {
        let mut state = self.state.lock().await;
        if let Some(channel) = &state.channel
            && !channel.is_closed()
        {
            return Ok(channel.clone());
        }

        let channel = self.connect_with_timeout(&mut state).await?;
        let is_reconnect = state.channel.is_some();
        if is_reconnect && !state.was_serve {
            self.replaced_by_embedded.notify_one();
        }
        if self.need == GatewayNeed::Work && state.presence_lock.is_none() {
            state.presence_lock = take_presence_lock(&self.home);
        }
        state.channel = Some(channel.clone());
        Ok(channel)
    }

    /// Whether the Gateway runs in this command's own process.
    pub fn is_embedding(&self) -> bool {
        self.state
            .try_lock()
            .is_ok_and(|state| state.embedded.is_some())
    }

    /// Resolves each time that a lost Gateway is replaced by one embedded in any command.
    pub async fn replaced_by_embedded(&self) {
        self.replaced_by_embedded.notified().await;
    }

    /// Hangs up, and stops the Gateway if this command embeds it.
    pub async fn close(&self) {
        let state = std::mem::take(&mut *self.state.lock().await);
        if let Some(channel) = &state.channel {
            channel.close();
        }
        drop(state.presence_lock);
        if let Some(embedded) = state.embedded {
            embedded.stop(other_commands_gone(&self.home)).await;
        }
    }

    async fn connect_with_timeout(&self, state: &mut ClientState) -> Result<Channel> {
        let was_serve = state.was_serve;
        let explanation = if was_serve {
            "The Gateway has gone away. Waiting for it to come back."
        } else {
            "Waiting for a Gateway to start or stop."
        };
        let connecting = explain_if_slow(explanation, self.connect(state));
        match timeout(CONNECT_TIMEOUT, connecting).await {
            Ok(connected) => connected,
            Err(_) if was_serve => Err(Error::Gone),
            Err(_) => Err(Error::Unresponsive(self.home.lock_file())),
        }
    }

    /// Dials until a Gateway answers, and embeds one if none is running or expected.
    async fn connect(&self, state: &mut ClientState) -> Result<Channel> {
        let mut backoff = socket::backoff();
        loop {
            if let Some(channel) = socket::dial(&self.home).await? {
                if let Some(gateway) = socket::describe_gateway(&channel).await {
                    if gateway.hosted {
                        self.need.check_allows_embedded()?;
                    }
                    if state.channel.is_none() {
                        warn_of_config(&gateway);
                    }
                    // A quick read does not wait for `serve` to come back.
                    state.was_serve = !gateway.hosted && self.need != GatewayNeed::Read;
                    return Ok(channel);
                }
            } else if !state.was_serve && state.embedded.is_none() {
                self.need.check_allows_embedded()?;
                state.embedded = EmbeddedGateway::start(&self.home, self.need).await?;
                if state.embedded.is_some() {
                    continue;
                }
            }
            backoff.wait().await;
        }
    }
}

fn warn_of_config(gateway: &Gateway) {
    for warning in wording::config::warnings(gateway) {
        screen::warn(&warning);
    }
}

/// `None` if the lock cannot be taken. The command goes on, and loses only that lock's protection.
fn take_presence_lock(home: &Home) -> Option<File> {
    let folder = File::open(&home.data).ok()?;
    folder.lock_shared().ok()?;
    Some(folder)
}

/// Returns when no command holds the presence lock.
async fn other_commands_gone(home: &Home) {
    let mut backoff = socket::backoff();
    while is_presence_locked(home) {
        backoff.wait().await;
    }
}

fn is_presence_locked(home: &Home) -> bool {
    File::open(&home.data)
        .is_ok_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock)))
}
