//! The web UI: pages rendered here, over the same operations as the control API.
//!
//! Every URL gives the same shell, which holds no data. A tab then opens one WebSocket, names the
//! page that it shows, and gets that page and its changes as patches of HTML. What the user does
//! comes back as an action. The scripts make no markup, so the templates do all the escaping.
//!
//! - Getting in: `router` has the HTTP routes, `guard` and `origins` refuse other sites, and
//!   `login` has the credentials. `state` is what they share.
//! - The socket: `socket` serves one tab, and `frame`, `patch` and `action` are its messages.
//! - Showing: `views` keeps a page up to date, with the templates in `render`. `page_route` names
//!   the pages, and `assets` holds the scripts and styles.
//! - Doing: `perform` carries out an action.

mod action;
mod advice;
mod assets;
mod frame;
mod guard;
mod login;
mod origins;
mod page_route;
mod patch;
mod perform;
mod render;
mod router;
mod sentence;
mod socket;
mod state;
mod views;

use std::{io, sync::Arc};

use axum::serve::ListenerExt;
use gateway_config::Config;
use gateway_ops::{LoginUrlMaker, Ops};
use gateway_store::Store;
use tokio::net::TcpListener;

use self::{login::Logins, origins::KnownOrigins, state::WebState};

/// The web UI's port, bound but not yet served.
pub struct WebListener {
    listener: TcpListener,
    origins: KnownOrigins,
    logins: Arc<Logins>,
}

impl WebListener {
    /// Listens on `gateway.web`. Connections wait until [`Self::serve`] is called.
    pub async fn bind(config: &Config, store: Store) -> io::Result<Self> {
        let listener = TcpListener::bind(config.gateway.web).await?;
        let origins = KnownOrigins::new(listener.local_addr()?, config.gateway.web_url.as_deref())?;
        Ok(Self {
            listener,
            origins,
            logins: Arc::new(Logins::new(store)),
        })
    }

    /// Gives the function with which [`Ops`] makes this listener's login URLs.
    pub fn login_url_maker(&self) -> LoginUrlMaker {
        let origin = self.origins.primary().to_owned();
        let logins = self.logins.clone();
        Box::new(move || format!("{origin}/login?code={}", logins.new_code()))
    }

    /// Serves until the future is dropped, which also ends every tab's socket and actions.
    pub async fn serve(self, ops: Arc<Ops>) {
        let state = Arc::new(WebState::new(ops, self.origins, self.logins));
        let _stop_tasks = state.stop_tasks_on_drop();
        // Tokens go out in small frames, which Nagle's algorithm would hold back.
        let listener = self.listener.tap_io(|stream| {
            stream.set_nodelay(true).ok();
        });
        if let Err(error) = axum::serve(listener, router::router(state)).await {
            tracing::error!("the web UI has stopped: {error}");
        }
    }
}
