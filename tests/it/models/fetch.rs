//! `web_fetch`, against a site of the test's own.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::{
    Router,
    response::{Html, Redirect},
    routing::get,
};
use outrigger_tests::{
    model::{Step, script},
    rig::serve_site,
};
use serde_json::json;

use super::Lab;

#[tokio::test]
async fn only_listed_hosts_are_read_even_by_way_of_a_redirect_or_a_name() {
    let visits = Arc::new(AtomicUsize::new(0));
    let counter = visits.clone();
    let count_visit = async move || counter.fetch_add(1, Relaxed).to_string();
    let (private, _private_site) = serve_site(Router::new().fallback(count_visit)).await;
    let elsewhere = format!("http://127.0.0.1:{private}/");
    let away = Redirect::temporary(&elsewhere);
    let site = Router::new()
        .route(
            "/page",
            get(Html(
                "<script>hidden()</script><h1>Guide</h1><p>Call <a href=long>it</a>.",
            )),
        )
        .route("/moved", get(Redirect::temporary("page")))
        .route("/away", get(away))
        .route("/loop", get(Redirect::temporary("loop")))
        .route("/long", get("é".repeat(30_000)))
        .route(
            "/app",
            get(Html("<div id=root></div><script src=a.js></script>")),
        )
        .route("/binary", get("\0\0"));
    let (port, _site) = serve_site(site).await;

    let lab = Lab::new("").await;
    lab.configure(&format!(
        "fetch.hosts = ['127.0.0.1:{port}', 'localhost:{private}']"
    ));
    lab.serve().await;
    let at = |path: &str| json!({"url": format!("http://127.0.0.1:{port}/{path}")});
    let mut rest = at("long");
    rest["offset"] = json!(50_000);
    let cases = [
        (
            at("moved"),
            "ok",
            format!("# Guide\nCall [it](http://127.0.0.1:{port}/long)."),
        ),
        (at("long"), "ok", "Continue with offset 50000.]".into()),
        (rest, "ok", "éé".into()),
        (at("away"), "denied", "is not listed".into()),
        (json!({"url": elsewhere}), "denied", "is not listed".into()),
        (
            json!({"url": format!("http://localhost:{private}/")}),
            "denied",
            "public address".into(),
        ),
        (
            json!({"url": "file:///etc/passwd"}),
            "error",
            "must start with http".into(),
        ),
        (at("app"), "ok", "scripts do not run".into()),
        (at("loop"), "error", "more than 5 times".into()),
        (at("binary"), "error", "not text".into()),
        (at("missing"), "error", "404".into()),
    ];
    let calls = cases
        .iter()
        .map(|(arguments, ..)| ("web_fetch", arguments.clone()));
    lab.run("s", &lab.project, "sandbox", &script([Step::tools(calls)]))
        .await;

    let results = lab.tool_results("s").await;
    assert_eq!(results.len(), cases.len());
    for (result, (_, outcome, part)) in results.iter().zip(&cases) {
        assert!(
            result.outcome == *outcome && result.text.contains(part),
            "{:.300}",
            result.text
        );
    }
    assert_eq!(visits.load(Relaxed), 0);
    let audited = lab.audited("s", "egress").await;
    assert!(audited[0].subject.ends_with("/moved") && audited[1].subject.ends_with("/page"));
}
