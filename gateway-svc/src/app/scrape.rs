//! Serves `/metrics`. The page holds counts only, and nothing of any session.

use axum::{Router, http::header, routing::get};
use gateway_domain::environment::EnvironmentState;
use gateway_environment::Environments;
use gateway_support::metrics::{self, MetricsPage};
use strum::VariantArray;
use tokio::{net::TcpListener, runtime::Handle};

use super::wiring::Components;

/// Answers scrapes until the future is dropped.
pub(super) async fn serve(listener: TcpListener, components: Components) {
    let answer = async move || {
        let headers = [(header::CONTENT_TYPE, metrics::CONTENT_TYPE)];
        (headers, render(&components))
    };
    let router = Router::new().route("/metrics", get(answer));
    axum::serve(listener, router).await.ok();
}

/// The process's counters, and the gauges that are read at each scrape.
fn render(components: &Components) -> String {
    let gateway = components.ops.gateway();
    let workers = gateway.workers as usize;
    let limit = gateway.max_workers as usize;
    let queued = gateway.queued as usize;
    let model_calls = components.inference.calls_running();
    let shedding = if gateway.shedding { 1 } else { 0 };
    let tasks = Handle::current().metrics().num_alive_tasks();
    let leases = boxes_by_state(&components.environments);

    let mut page = MetricsPage::default();
    page.gauge("workers", "Boxes that count against the limit", workers);
    page.gauge("workers_limit", "The value of limits.max_workers", limit);
    page.gauge("workers_queued", "Requests that wait for a box", queued);
    page.gauge("model_calls", "Model calls in progress", model_calls);
    page.gauge("shedding", "1 while new work is being put off", shedding);
    page.gauge("tasks", "Asynchronous tasks that are alive", tasks);
    page.labelled_gauge("leases", "Boxes, by state", "state", leases);
    page.render()
}

/// The name of each state that a live box can have, and how many boxes are in it.
fn boxes_by_state(environments: &Environments) -> impl Iterator<Item = (&'static str, usize)> {
    let live = environments.live();
    let states: Vec<_> = live.iter().map(|held| held.record().state).collect();
    EnvironmentState::VARIANTS
        .iter()
        .filter(|state| !state.has_ended())
        .map(move |state| {
            let count = states.iter().filter(|&other| other == state).count();
            (state.word(), count)
        })
}
