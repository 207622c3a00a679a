//! `web_search`.

use outrigger_tests::{
    model::{Api, Step, script},
    rig::MODEL_KEY_VARIABLE,
};
use serde_json::json;

use super::Lab;

#[tokio::test]
async fn a_box_searches_through_the_gateway_with_either_api() {
    for api in ["searxng", "brave"] {
        let lab = Lab::new("").await;
        let url = lab.model.search_url();
        lab.configure(&format!(
            "search = {{ api = '{api}', base_url = '{url}', api_key_env = '{MODEL_KEY_VARIABLE}' }}"
        ));
        lab.serve().await;
        let odd = "a&format=html#é ?";
        let searches = [
            json!({ "query": odd, "count": 2 }),
            json!({ "query": "many", "count": 1000 }),
            json!({ "query": "nothing" }),
            json!({ "query": "refuse" }),
            json!({ "query": "x".repeat(401) }),
            json!({ "words": "no query" }),
        ];
        lab.run(
            "s",
            &lab.project,
            "sandbox",
            &script([Step::tools(searches.map(|search| ("web_search", search)))]),
        )
        .await;

        assert_eq!(lab.model.searches(), [odd, "many", "nothing", "refuse"]);
        let results = lab.tool_results("s").await;
        let outcomes: Vec<_> = results
            .iter()
            .map(|result| result.outcome.as_str())
            .collect();
        assert_eq!(outcomes, ["ok", "ok", "ok", "error", "error", "error"]);
        let two = format!(
            "1. Result 1\nhttps://example.com/1\n{odd}\n\n2. Result 2\nhttps://example.com/2\n{odd}"
        );
        assert_eq!(results[0].text, two);
        assert_eq!(results[1].text.matches("https://").count(), 20);
        for (result, words) in
            results[2..]
                .iter()
                .zip(["No results", "403", "400 characters", "`query`"])
        {
            assert!(result.text.contains(words), "{result:?}");
        }
        assert_eq!(lab.audited("s", "tool").await.len(), results.len());
    }
}

#[tokio::test]
async fn a_search_that_meets_the_rate_limit_is_sent_once_more() {
    let lab = Lab::new("").await;
    let url = lab.model.search_url();
    lab.configure(&format!(
        "search = {{ api = 'searxng', base_url = '{url}' }}"
    ));
    lab.serve().await;
    let search = Step::tool("web_search", json!({ "query": "busy" }));
    lab.complete("s", Api::Chat, &script([search])).await;
    assert_eq!(lab.model.searches(), ["busy"; 2]);
    assert_eq!(lab.tool_results("s").await[0].outcome, "ok");
}

#[tokio::test]
async fn the_tool_is_listed_only_when_search_is_configured() {
    let lab = Lab::serving("").await;
    lab.complete("s", Api::Chat, "hello").await;
    assert!(!lab.model.requests()[0].text().contains("web_search"));
}

#[tokio::test]
async fn a_gateway_tool_that_this_version_lacks_is_an_error_and_no_search() {
    let lab = Lab::new("").await;
    lab.configure(&format!(
        "search = {{ api = 'searxng', base_url = '{}' }}",
        lab.model.search_url()
    ));
    lab.serve().await;
    lab.complete("s", Api::Chat, "hello").await;
    lab.stop().await;
    let rename = "UPDATE sessions SET prefix = replace(prefix, 'web_search', 'retired_tool')";
    lab.folder(lab.home())
        .sh(&format!("sqlite3 gateway.db \"{rename}\""));
    lab.serve().await;

    lab.turn(
        "s",
        &script([Step::tool(
            "retired_tool",
            json!({ "query": "private words" }),
        )]),
    )
    .await;
    assert_eq!(lab.model.searches(), [""; 0]);
    let result = lab.tool_results("s").await.remove(0);
    assert!(
        result.outcome == "error" && result.text.contains("no tool called `retired_tool`"),
        "{result:?}"
    );
}
