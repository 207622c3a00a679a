//! The scripted model's own checks can fail: a real request, broken in each way, is refused.

use outrigger_tests::model::{Api, ScriptedModel, Step, script};
use serde_json::{Value, json};

use super::Lab;

type Edit = fn(&mut Vec<Value>);

#[tokio::test]
async fn the_scripted_model_refuses_broken_histories_signatures_and_prefixes() {
    let lab = Lab::serving("").await;
    let judge = ScriptedModel::start().await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    for (api, path) in Api::ALL
        .into_iter()
        .zip(["messages", "responses", "chat/completions"])
    {
        lab.complete(
            api.word(),
            api,
            &script([Step::exec("true").thinking("a plan")]),
        )
        .await;
        let real = lab.model.requests().pop().unwrap();
        let verdict = async |body: String| {
            let mut headers = real.headers.clone();
            headers.remove("content-length");
            let sent = client
                .post(format!("{}/{path}", judge.base_url()))
                .headers(headers)
                .body(body)
                .send()
                .await;
            if sent.unwrap().status() == 400 {
                judge.violations().pop().unwrap()
            } else {
                String::new()
            }
        };
        let edited = |edit: Edit| {
            let mut body = real.json();
            edit(
                body[if api == Api::Responses {
                    "input"
                } else {
                    "messages"
                }]
                .as_array_mut()
                .unwrap(),
            );
            body.to_string()
        };
        let drop_reasoning: Edit = match api {
            Api::Anthropic => {
                |history| drop(history[2]["content"].as_array_mut().unwrap().drain(..2))
            }
            Api::Responses => |history| drop(history.remove(2)),
            Api::Chat => |history| history[3]["reasoning_details"] = json!([]),
        };
        let cases = [
            (
                edited(|history| drop(history.pop())),
                "not followed by its result",
            ),
            (
                edited(|history| history.push(history.last().unwrap().clone())),
                "has no call",
            ),
            (edited(drop_reasoning), "was dropped"),
            (
                real.text().replace("sig+", "sig-"),
                "different conversation",
            ),
            (
                real.text()
                    .replace("Follow the script", "Follow this script"),
                "different conversation",
            ),
            (
                real.text().replace("\"glob\"", "\"find\""),
                "different conversation",
            ),
        ];
        assert_eq!(verdict(real.text().into()).await, "");
        for (body, rule) in cases {
            let verdict = verdict(body).await;
            assert!(
                verdict.contains(rule),
                "{api:?}: {verdict:?} lacks {rule:?}"
            );
        }
    }
}
