//! Our answers to what a server does: showing its key, opening a forwarded channel, hanging up.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use russh::{
    Channel,
    client::{self, ChannelOpenHandle, DisconnectReason, Msg, Session},
    keys::PublicKeyOrCertificate,
};
use tokio::sync::mpsc;

use crate::{error::Error, transport::Duplex, trust::Trust};

/// What a connection shares with its [`ClientHandler`], which runs on russh's own task.
pub struct ConnectionState {
    /// The server, as messages name it.
    pub server: String,
    /// The first reason that either side gave for closing.
    pub close_reason: OnceLock<String>,
    /// Where forwarded connections go. Until a socket is forwarded, they are refused.
    pub forwarded: Mutex<Option<mpsc::Sender<Box<dyn Duplex>>>>,
}

/// The callbacks that russh makes for one connection.
pub struct ClientHandler {
    pub state: Arc<ConnectionState>,
    pub trust: Trust,
}

/// Why russh ended a connection.
#[derive(Debug)]
pub enum HandlerError {
    /// We refused the server's host key.
    Untrusted(Error),
    Protocol(russh::Error),
}

impl From<russh::Error> for HandlerError {
    fn from(error: russh::Error) -> Self {
        Self::Protocol(error)
    }
}

impl HandlerError {
    /// The error to report when this ended the handshake with `server`.
    pub fn into_dial_error(self, server: &str) -> Error {
        match self {
            Self::Untrusted(error) => error,
            Self::Protocol(russh::Error::NoCommonAlgo { theirs, .. }) => Error::NoCommonAlgorithm {
                server: server.into(),
                theirs: gateway_text::one_line(&theirs.join(", "), 500),
            },
            Self::Protocol(error) => Error::dial(server, io::Error::other(error)),
        }
    }
}

impl client::Handler for ClientHandler {
    type Error = HandlerError;

    async fn check_server_key(
        &mut self,
        offered: &PublicKeyOrCertificate,
    ) -> Result<bool, HandlerError> {
        match self.trust.check(&self.state.server, offered).await {
            Ok(()) => Ok(true),
            Err(error) => Err(HandlerError::Untrusted(error)),
        }
    }

    async fn server_channel_open_forwarded_streamlocal(
        &mut self,
        channel: Channel<Msg>,
        _socket: &str,
        reply: ChannelOpenHandle,
        _session: &mut Session,
    ) -> Result<(), HandlerError> {
        let sender = self.state.forwarded.lock().clone();
        // If the backlog is full, dropping `reply` refuses the channel.
        if let Some(permit) = sender.and_then(|sender| sender.try_reserve_owned().ok()) {
            reply.accept().await;
            permit.send(Box::new(channel.into_stream()));
        }
        Ok(())
    }

    async fn disconnected(
        &mut self,
        reason: DisconnectReason<HandlerError>,
    ) -> Result<(), HandlerError> {
        self.state.close_reason.get_or_init(|| match reason {
            DisconnectReason::ReceivedDisconnect(info) => {
                format!("it hung up: {}", gateway_text::one_line(&info.message, 200))
            }
            DisconnectReason::Error(HandlerError::Protocol(error)) => error.to_string(),
            DisconnectReason::Error(HandlerError::Untrusted(error)) => error.to_string(),
        });
        Ok(())
    }
}
