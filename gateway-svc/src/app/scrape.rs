//! Serves `/metrics`. It holds counts only, and nothing of any session.

use std::sync::Arc;

use axum::{Router, routing::get};
use tokio::net::TcpListener;

use gateway_domain::environment::State;
use gateway_ops::Ops;
use gateway_support::metrics::Page;

pub async fn serve(listener: TcpListener, ops: Arc<Ops>) {
    axum::serve(
        listener,
        Router::new().route("/metrics", get(async move || page(&ops))),
    )
    .await
    .ok();
}

fn page(ops: &Ops) -> String {
    let mut page = Page::counted();
    let gateway = ops.gateway();
    page.gauge(
        "workers",
        "Boxes that count against the limit.",
        gateway.workers as usize,
    );
    page.gauge(
        "workers_limit",
        "The value of limits.max_workers.",
        gateway.max_workers as usize,
    );
    page.gauge(
        "workers_queued",
        "Requests that wait for a box.",
        gateway.queued as usize,
    );
    page.gauge(
        "model_calls",
        "Model calls in progress.",
        ops.inference.calls_running(),
    );
    page.gauge(
        "shedding",
        "1 while new work is being put off.",
        gateway.shedding.into(),
    );
    let tasks = tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks();
    page.gauge("tasks", "Asynchronous tasks that are alive.", tasks);
    let states: Vec<_> = ops
        .environments
        .live()
        .iter()
        .map(|environment| environment.record().state)
        .collect();
    let leases = State::ALL
        .iter()
        .filter(|state| !state.has_ended())
        .map(|state| {
            (
                format!("{{state=\"{}\"}}", state.word()),
                states.iter().filter(|&other| other == state).count() as f64,
            )
        });
    page.family(("leases", "Boxes, by state."), "gauge", leases);
    page.0
}
