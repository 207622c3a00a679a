//! What each provider is sent.

use outrigger_protocol::control::{CreateSessionRequest, Image, MoveRequest};
use outrigger_tests::model::{Api, Dialect, Step, script};
use serde_json::json;

use super::{Lab, PNG};

fn reasoned_call(file: &str) -> Step {
    Step::tool("write", json!({ "path": file, "content": "é\n" }))
        .thinking("a plan")
        .saying("Writing.")
}

#[tokio::test]
async fn a_conversation_is_the_same_bytes_locally_and_on_a_box_and_each_request_extends_the_last() {
    let lab = Lab::serving("").await;
    lab.project.write("dot.png", PNG);
    let read = |path| Step::tool("read", json!({ "path": path }));
    let prompt = script([
        reasoned_call("a.txt").split(1),
        Step::tools([
            read("dot.png"),
            Step::exec("cat a.txt"),
            read("missing.txt"),
        ])
        .thinking(""),
        Step::exec("true"),
        Step::say("first"),
        Step::say("second").thinking("again"),
    ]);
    for api in Api::ALL {
        let mut conversations = Vec::new();
        for placement in ["local", "sandbox"] {
            let name = format!("{}-{placement}", api.word());
            let images = vec![Image {
                media_type: "image/png".into(),
                data: PNG.into(),
            }];
            let request = CreateSessionRequest {
                placement: placement.into(),
                images,
                ..lab.request(&name, api, &prompt)
            };
            let two_turns = async {
                lab.sessions().create_session(request).await.unwrap();
                lab.completed(&name).await;
                lab.turn(&name, "go on").await;
            };
            let requests = lab.requests_during(two_turns).await;
            assert_eq!(
                requests
                    .iter()
                    .map(|request| request.step)
                    .collect::<Vec<_>>(),
                [0, 1, 2, 3, 4]
            );
            assert!(
                requests.windows(2).all(|pair| pair[1].extends(&pair[0])),
                "{name}"
            );
            assert_eq!(
                requests[2].text().matches("iVBORw0KGgo").count(),
                2,
                "both images reach {name}"
            );
            conversations.push(
                requests
                    .iter()
                    .map(|request| request.without_facts())
                    .collect::<Vec<_>>(),
            );
        }
        assert_eq!(conversations[0], conversations[1]);
    }
}

#[tokio::test]
async fn opaque_blocks_outlive_a_restart_and_a_move_and_go_only_to_their_own_model() {
    let lab = Lab::serving("").await;
    let turn = |file| {
        script([
            reasoned_call(file),
            Step::say("done").thinking("a last look"),
        ])
    };
    let mut last = Vec::new();
    for api in Api::ALL {
        last.push(
            lab.requests_during(lab.complete(api.word(), api, &turn("a")))
                .await
                .pop()
                .unwrap(),
        );
    }
    lab.restart().await;
    for (api, last) in Api::ALL.into_iter().zip(last) {
        let name = api.word();
        let to_a_box = MoveRequest {
            session: name.into(),
            to: "sandbox".into(),
            force: false,
        };
        lab.sessions().r#move(to_a_box).await.unwrap();
        let moved = lab.requests_during(lab.turn(name, &turn("b"))).await;
        assert!(
            moved[0].extends(&last) && last.text().contains("sig+"),
            "{name}"
        );

        for other in Api::ALL {
            let elsewhere = lab
                .requests_during(lab.switch(name, &format!("{}/other", other.word()), &turn("c")))
                .await;
            assert!(!elsewhere[0].text().contains("sig+"), "{name} to {other:?}");
        }
        let back = lab
            .requests_during(lab.switch(name, &format!("{name}/coder"), "and back"))
            .await;
        assert!(back[0].extends(&moved[1]), "{name}");
    }
    lab.verify().await;
}

#[tokio::test]
async fn every_dialect_of_chat_gives_two_calls() {
    let lab = Lab::serving("").await;
    let dialects = [
        Dialect::SameIndex,
        Dialect::NoIndex,
        Dialect::NoIds,
        Dialect::Terse,
    ];
    let steps = dialects.map(|dialect| {
        Step::tools([Step::exec("echo one"), Step::exec("echo two")]).dialect(dialect)
    });
    lab.complete("s", Api::Chat, &script(steps)).await;
    let results = lab.texts("s", "tool_result").await;
    let first_lines: Vec<_> = results
        .iter()
        .map(|text| text.lines().next().unwrap())
        .collect();
    assert_eq!(first_lines, ["one", "two"].repeat(dialects.len()));
}

#[tokio::test]
async fn a_nonsensical_or_empty_reply_leaves_a_history_that_every_api_takes() {
    let lab = Lab::serving("").await;
    for api in Api::ALL {
        let nonsense = Step::tools([
            Step::raw_tool("exec", "{\"command\": "),
            Step::raw_tool("no.such tool", "[]"),
        ]);
        let steps = [
            nonsense.saying(" "),
            Step::default().thinking("only this"),
            Step::say(""),
        ];
        lab.complete(api.word(), api, &script(steps)).await;
        let outcomes: Vec<_> = lab
            .tool_results(api.word())
            .await
            .into_iter()
            .map(|result| result.outcome)
            .collect();
        assert_eq!(outcomes, ["error", "error"]);
        lab.turn(api.word(), "go on").await;
        for other in Api::ALL {
            lab.switch(api.word(), &format!("{}/other", other.word()), "and on")
                .await;
        }
    }
}

#[tokio::test]
async fn options_and_headers_reach_the_provider() {
    let lab =
        Lab::serving("images = false\nheaders.anthropic-version = '2026-10-21'\napi_key_header = 'authorization'")
            .await;
    lab.project.write("dot.png", PNG);
    lab.complete(
        "s",
        Api::Anthropic,
        &script([Step::tool("read", json!({ "path": "dot.png" }))]),
    )
    .await;
    let request = lab.model.requests().pop().unwrap();
    assert_eq!(request.headers["anthropic-version"], "2026-10-21");
    assert!(
        request.headers["authorization"]
            .as_bytes()
            .starts_with(b"Bearer sk-")
    );
    assert!(request.text().contains("cannot see them") && !request.text().contains("iVBOR"));
    let body = request.json();
    assert_eq!(
        [
            &body["cache_control"]["type"],
            &body["system"][0]["cache_control"]["type"]
        ],
        ["ephemeral"; 2]
    );
}

#[tokio::test]
async fn steps_share_their_connections() {
    let lab = Lab::serving("").await;
    for api in Api::ALL {
        lab.complete(api.word(), api, &script([Step::exec("true").times(12)]))
            .await;
    }
    let requests = lab.model.requests();
    let connections: std::collections::HashSet<_> =
        requests.iter().map(|request| request.peer).collect();
    assert!(
        connections.len() <= requests.len() / 3,
        "{} connections",
        connections.len()
    );
}
