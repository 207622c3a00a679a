//! A web server of a test's own, on loopback.

use axum::Router;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// Serves the routes until the handle is dropped, and gives the port.
pub async fn serve_site(router: Router) -> (u16, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
    let port = listener.local_addr().expect("its address").port();
    let serving = tokio::spawn(async { axum::serve(listener, router).await.expect("it serves") });
    (port, AbortOnDropHandle::new(serving))
}
