//! A bug in the Gateway, in the middle of a model call or one of its own tools.

use outrigger_tests::model::{Api, Step, script};
use serde_json::json;

use super::Lab;

#[tokio::test]
async fn a_panic_costs_a_model_call_one_retry_and_gives_a_tool_call_an_unknown_outcome() {
    let lab = Lab::new("").await;
    lab.configure(&format!(
        "search = {{ api = 'searxng', base_url = '{}' }}",
        lab.model.search_url()
    ));
    let failpoints = lab.home().join("failpoints");
    lab.scratch.make_dir(&failpoints);
    lab.serve().await;
    for place in ["model.reply.after", "search.request.after"] {
        lab.scratch
            .write(&failpoints.join(format!("{place}.panic")), "");
    }

    lab.complete(
        "s",
        Api::Chat,
        &script([Step::tool("web_search", json!({ "query": "once" }))]),
    )
    .await;
    let notices = lab.texts("s", "notice").await;
    assert!(
        notices.len() == 1 && notices[0].contains("model.reply.after"),
        "{notices:?}"
    );
    let result = lab.tool_results("s").await.remove(0);
    assert!(
        result.outcome == "unknown" && result.text.contains("search.request.after"),
        "{result:?}"
    );
    assert_eq!(lab.model.searches(), ["once"]);
    lab.verify().await;
}
