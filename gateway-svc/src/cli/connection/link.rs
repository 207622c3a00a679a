//! A command's connection to its home's Gateway: found, waited for or hosted, and made again when it breaks.
//!
//! The home's lock settles who hosts. Whoever loses it waits for the winner's socket, or for the lock to come free. A
//! client of `serve` never hosts in its place, since that would lock out the restart that it is waiting for.
//!
//! A command that may run turns also holds a shared lock on the home's folder. When a host is killed, its clients have
//! no connection for a moment, and this lock keeps the next host from ending, and cancelling their turns, meanwhile.

use std::{
    fs::{File, TryLockError},
    io::ErrorKind,
    os::fd::AsRawFd,
    path::Path,
    time::Duration,
};

use outrigger_protocol::{
    control::{Gateway, GetGatewayRequest},
    reconnect::Backoff,
    transport::{self, Channel},
};
use tokio::{
    net::UnixStream,
    sync::{Mutex, Notify},
    time::timeout,
};
use tonic::{Code, Response, Status};

use crate::cli::{
    error::{Error, Result},
    host::{Host, explain_if_slow},
};
use gateway_config::home::Home;

/// How long another Gateway may take to start, to come back, or to finish collecting and let go of the home.
const PATIENCE: Duration = Duration::from_mins(5);
/// A call can fail just before its connection is seen to have closed.
const CLOSE_LAG: Duration = Duration::from_millis(100);
/// A request that brings the Gateway down each time is not sent for ever.
const MAX_REPEATS: usize = 20;

/// Makes a call, repeating it on a new connection if this one breaks: `rpc!(link, sessions.cancel(request))`.
macro_rules! rpc {
    ($link:expr, $service:ident.$method:ident($request:expr)) => {
        $link.call($request, async |channel, request| {
            $crate::cli::link::client::$service(channel)
                .$method(request)
                .await
        })
    };
}
pub(crate) use rpc;

/// The generated clients. The Gateway bounds its own replies.
pub mod client {
    use outrigger_protocol::{
        control::{
            changes_service_client::ChangesServiceClient,
            environment_service_client::EnvironmentServiceClient,
            gateway_service_client::GatewayServiceClient,
            session_service_client::SessionServiceClient,
        },
        transport::Channel,
    };

    pub fn sessions(channel: Channel) -> SessionServiceClient<Channel> {
        SessionServiceClient::new(channel).max_decoding_message_size(usize::MAX)
    }

    pub fn changes(channel: Channel) -> ChangesServiceClient<Channel> {
        ChangesServiceClient::new(channel).max_decoding_message_size(usize::MAX)
    }

    pub fn environments(channel: Channel) -> EnvironmentServiceClient<Channel> {
        EnvironmentServiceClient::new(channel).max_decoding_message_size(usize::MAX)
    }

    pub fn gateway(channel: Channel) -> GatewayServiceClient<Channel> {
        GatewayServiceClient::new(channel)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// A quick look, from any Gateway.
    Report,
    /// A long look, which outlasts a restart of `serve`.
    Watch,
    /// May run turns or touch boxes.
    Work,
    /// A Gateway that outlives the command, for the named thing.
    Serve(&'static str),
}

pub struct Link {
    home: Home,
    need: Need,
    state: Mutex<State>,
    host_changed: Notify,
}

#[derive(Default)]
struct State {
    channel: Option<Channel>,
    host: Option<Host>,
    /// The Gateway that last answered was `serve`.
    served: bool,
    /// The shared lock on the home's folder.
    presence: Option<File>,
}

impl Link {
    /// Connects at its first use.
    pub fn new(home: Home, need: Need) -> Self {
        Self {
            home,
            need,
            state: Mutex::default(),
            host_changed: Notify::new(),
        }
    }

    /// The request must be safe to repeat. Others go straight to [`Link::channel`].
    pub async fn call<R: Clone, T>(
        &self,
        request: R,
        send: impl AsyncFn(Channel, R) -> std::result::Result<Response<T>, Status>,
    ) -> Result<T> {
        let mut repeats = 0;
        loop {
            let channel = self.channel().await?;
            match send(channel.clone(), request.clone()).await {
                Err(status) if repeats < MAX_REPEATS && is_break(&channel, &status).await => {
                    repeats += 1
                }
                result => return result.map(Response::into_inner).map_err(Error::Refused),
            }
        }
    }

    pub async fn channel(&self) -> Result<Channel> {
        let mut state = self.state.lock().await;
        if let Some(channel) = state
            .channel
            .as_ref()
            .filter(|channel| !channel.is_closed())
        {
            return Ok(channel.clone());
        }
        let (waiting, gave_up) = match state.served {
            true => (
                "The Gateway has gone away. Waiting for it to come back.",
                Error::Gone,
            ),
            false => (
                "Waiting for a Gateway to start or stop.",
                Error::Unanswering(self.home.lock_file()),
            ),
        };
        let channel = timeout(PATIENCE, explain_if_slow(waiting, self.connect(&mut state)))
            .await
            .or(Err(gave_up))??;
        if state.channel.is_some() && !state.served {
            self.host_changed.notify_one();
        }
        if self.need == Need::Work && state.presence.is_none() {
            // Without the lock, a command loses only its protection while hosts change.
            state.presence = File::open(&self.home.data)
                .ok()
                .filter(|folder| folder.lock_shared().is_ok());
        }
        Ok(state.channel.insert(channel).clone())
    }

    /// Whether the Gateway is this command's own.
    pub fn is_hosting(&self) -> bool {
        self.state
            .try_lock()
            .is_ok_and(|state| state.host.is_some())
    }

    /// Resolves each time that a lost Gateway is replaced by one that a command hosts, this one or another.
    pub async fn host_changed(&self) {
        self.host_changed.notified().await;
    }

    /// Hangs up, and ends the Gateway if it is this command's own.
    pub async fn close(&self) {
        let State {
            channel,
            host,
            presence,
            ..
        } = std::mem::take(&mut *self.state.lock().await);
        channel.iter().for_each(Channel::close);
        drop(presence);
        if let Some(host) = host {
            host.finish(other_commands_gone(&self.home)).await;
        }
    }

    async fn connect(&self, state: &mut State) -> Result<Channel> {
        let mut backoff = retries();
        loop {
            match (dial(&self.home).await?, self.need) {
                (Some(channel), Need::Report) => return Ok(channel),
                (Some(channel), need) => match (describe(&channel).await, need) {
                    (Some(Gateway { hosted: true, .. }), Need::Serve(what)) => {
                        return Err(Error::NotServing(what));
                    }
                    (Some(gateway), _) => {
                        state.served = !gateway.hosted;
                        return Ok(channel);
                    }
                    (None, _) => {}
                },
                (None, _) if state.served || state.host.is_some() => {}
                (None, Need::Serve(what)) => return Err(Error::NotServing(what)),
                (None, need) => {
                    state.host = Host::start(&self.home, need).await?;
                    if state.host.is_some() {
                        continue;
                    }
                }
            }
            backoff.wait().await;
        }
    }
}

/// Returns when no command holds the shared lock on the home's folder.
async fn other_commands_gone(home: &Home) {
    let mut backoff = retries();
    while File::open(&home.data)
        .is_ok_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock)))
    {
        backoff.wait().await;
    }
}

/// The waits between looks at a home that is changing hands.
pub fn retries() -> Backoff {
    Backoff::new(Duration::from_millis(5), Duration::from_millis(200))
}

/// `None` when nothing listens.
pub async fn dial(home: &Home) -> Result<Option<Channel>> {
    use ErrorKind::{ConnectionRefused, ConnectionReset, NotFound, WouldBlock};
    let socket = home.control_socket();
    let connect = async {
        // Through the folder's descriptor, because a socket's own path holds only 107 bytes.
        let folder = File::open(&home.data)?;
        let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
        UnixStream::connect(short.join(socket.file_name().unwrap_or_default())).await
    };
    match connect.await {
        Ok(stream) => Ok(transport::dial(stream).await.ok()),
        Err(error)
            if matches!(
                error.kind(),
                NotFound | ConnectionRefused | ConnectionReset | WouldBlock
            ) =>
        {
            Ok(None)
        }
        Err(source) => Err(Error::Connect { socket, source }),
    }
}

/// `None` when it went away instead of answering.
pub async fn describe(channel: &Channel) -> Option<Gateway> {
    client::gateway(channel.clone())
        .get_gateway(GetGatewayRequest {})
        .await
        .ok()
        .map(Response::into_inner)
}

/// Tells a broken connection from a Gateway that answered `UNAVAILABLE`.
pub async fn is_break(channel: &Channel, status: &Status) -> bool {
    let broke =
        status.code() == Code::Unavailable && timeout(CLOSE_LAG, channel.closed()).await.is_ok();
    if broke {
        channel.close();
    }
    broke
}
