//! The Prometheus page.

use outrigger_tests::rig::Rig;

#[tokio::test]
async fn metrics_count_leases_calls_and_checkpoints() {
    let rig = Rig::new().await;
    rig.configure("gateway.metrics = '127.0.0.1:0'");
    rig.serve().await;
    rig.run("s", &rig.plain_project("app"), "sandbox", "hello")
        .await;
    let page = rig.metrics().await;
    for line in [
        "outrigger_leases{state=\"attached\"} 1",
        "outrigger_workers 1",
        "outrigger_workers_queued 0",
        "outrigger_model_call_seconds_bucket{le=\"+Inf\"} 1",
        "outrigger_model_call_seconds_count 1",
        "outrigger_shed_total 0",
    ] {
        assert!(
            page.lines().any(|found| found == line),
            "no {line} in\n{page}"
        );
    }
    assert!(!page.contains("outrigger_commit_seconds_count 0"));
}
