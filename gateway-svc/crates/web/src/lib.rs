//! The Control UI: pages rendered here, over the same functions as the control API.
//!
//! Every URL gives the same shell, which holds no data. A tab then opens one WebSocket, names the page that it shows,
//! and gets that page and its changes as [`patch::Patch`]es of HTML. What the user does comes back as an
//! [`action::Action`]. The scripts make no markup, so all escaping is done by the templates in `render`.

mod action;
mod assets;
mod guard;
mod login;
mod patch;
mod render;
mod review;
mod route;
mod routes;
mod socket;
mod views;

use std::{io, sync::Arc};

use axum::serve::ListenerExt;
use tokio::{net::TcpListener, sync::Semaphore};
use tokio_util::sync::CancellationToken;

use self::{guard::Site, login::Logins};
use gateway_ops::Ops;

/// Far more tabs than a person opens. Each costs a few tasks and a copy of one page.
const MAX_TABS: usize = 256;
/// Actions under way in all tabs together. A move or a new box can take minutes.
const MAX_ACTIONS: usize = 1024;

/// The bound listener.
pub struct Web {
    listener: TcpListener,
    shared: Arc<Shared>,
}

struct Shared {
    ops: Arc<Ops>,
    site: Site,
    logins: Arc<Logins>,
    tabs: Arc<Semaphore>,
    actions: Arc<Semaphore>,
    /// Ends the tasks of sockets and actions.
    stopped: CancellationToken,
}

impl Web {
    /// Listens on `gateway.web`, and lets `ops` make login URLs.
    pub async fn bind(ops: Arc<Ops>) -> io::Result<Self> {
        let config = &ops.config.gateway;
        let listener = TcpListener::bind(config.web).await?;
        let site = Site::new(listener.local_addr()?, config.web_url.as_deref())?;
        let logins = Arc::new(Logins::new(ops.store.clone()));
        let codes = logins.clone();
        let base = site.base().to_owned();
        ops.login_url
            .get_or_init(|| Box::new(move || format!("{base}/login?code={}", codes.new_code())));
        let tabs = Semaphore::new(MAX_TABS).into();
        let actions = Semaphore::new(MAX_ACTIONS).into();
        Ok(Self {
            listener,
            shared: Arc::new(Shared {
                ops,
                site,
                logins,
                tabs,
                actions,
                stopped: Default::default(),
            }),
        })
    }

    /// Serves until it is dropped.
    pub async fn serve(self) {
        let _stop = self.shared.stopped.clone().drop_guard();
        // Tokens go out in small frames, which Nagle's algorithm would hold back.
        let listener = self
            .listener
            .tap_io(|stream| drop(stream.set_nodelay(true)));
        if let Err(error) = axum::serve(listener, routes::router(self.shared)).await {
            tracing::error!("the web UI has stopped: {error}");
        }
    }
}

impl Shared {
    /// Runs a task that may outlive its request, but not the server.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }
}
