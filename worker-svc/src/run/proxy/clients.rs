//! Accepts the connections of commands, up to one limit for all listeners.

use std::{sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task::JoinSet,
    time::sleep,
};

/// Further clients wait. Under the usual limit of 1,024 descriptors, this and the stand-ins'
/// listeners leave enough for the tools.
const MAX_CLIENTS: usize = 384;
/// The pause after `accept` fails, as it does while no descriptor is free.
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Room for [`MAX_CLIENTS`] connections. Clones share it.
#[derive(Clone)]
pub struct ClientLimit(Arc<Semaphore>);

impl ClientLimit {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_CLIENTS)))
    }

    /// Serves each client of `listener` on a task of `clients`, for ever.
    pub async fn serve<F>(
        &self,
        listener: &TcpListener,
        clients: &mut JoinSet<()>,
        serve_client: impl Fn(TcpStream) -> F,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        loop {
            let Ok((client, _)) = listener.accept().await else {
                sleep(ACCEPT_RETRY_PAUSE).await;
                continue;
            };
            // Room is taken after accepting, so that an idle listener holds none.
            let room = self.0.clone().acquire_owned().await;
            while clients.try_join_next().is_some() {}

            client.set_nodelay(true).ok();
            let serving = serve_client(client);
            clients.spawn(async move {
                serving.await;
                drop(room);
            });
        }
    }
}
