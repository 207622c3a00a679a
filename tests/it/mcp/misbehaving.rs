//! Servers that crash, hang, flood or change, and sessions that move or restart around them.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{Router, http::StatusCode, response::IntoResponse, routing::post};
use outrigger_tests::{
    model::{Step, script},
    rig::{FORGE_TOKEN, MODEL_KEY, serve_site, until},
};
use serde_json::{Value, json};

use super::{
    ON_GATEWAY, add_unruly, assert_result, call, mcp_rig, offered, results_of, texts_of_kind,
};

#[tokio::test]
async fn each_way_to_misbehave_costs_one_clear_result() {
    let rig = mcp_rig().await;
    add_unruly(&rig, "box", "");
    add_unruly(&rig, "home", ON_GATEWAY);
    add_unruly(&rig, "hasty", "timeout = '100ms'\ntools = ['hang']");
    rig.serve().await;
    rig.run("s", &rig.git_project("app"), "sandbox", "hello")
        .await;

    for (server, broken) in [("box", "error"), ("home", "unknown")] {
        let names = offered(&rig);
        let odd = names
            .iter()
            .find_map(|name| name.strip_prefix(&format!("mcp__{server}__odd")));
        let odd = format!("odd{}", odd.unwrap());
        let tools = [
            "count",
            "structured",
            "fail",
            "big",
            &odd,
            "absent",
            "count",
            "crash",
            "count",
            "flood",
            "count",
        ];
        let results = results_of(&rig, "s", tools.map(|tool| call(server, tool))).await;
        let expected = [
            ("ok", "call 1"),
            ("ok", r#"{"answer":42}"#),
            ("error", "it went wrong"),
            ("ok", "[Cut here. The result has 5000000 bytes"),
            ("ok", "An image is left out"),
            ("error", server),
            ("ok", "call 2"),
            (broken, "out of cheese"),
            ("ok", "call 1"),
            (broken, "without an answer"),
            ("ok", "call 1"),
        ];
        assert_eq!(results.len(), expected.len());
        for (result, (outcome, part)) in results.iter().zip(expected) {
            assert_result(result, outcome, part);
        }
    }
    let results = results_of(&rig, "s", [call("hasty", "hang"), call("hasty", "count")]).await;
    assert_result(&results[0], "error", "did not answer within 0.1 s");
    assert_result(&results[1], "error", "has no such tool");
    assert_eq!(texts_of_kind(&rig, "s", "tools").await.len(), 1);
}

#[tokio::test]
async fn a_server_that_cannot_start_is_named_once_and_the_session_goes_on() {
    let rig = mcp_rig().await;
    rig.configure(
        "mcp.missing.command = ['no-such-server']\nmcp.keyless.url = 'http://127.0.0.1/${TOKEN}'",
    );
    add_unruly(&rig, "good", "tools = ['count', 'cuont']");
    rig.serve().await;
    rig.run("s", &rig.git_project("app"), "sandbox", "hello")
        .await;
    rig.turn("s", "again").await;

    assert_eq!(offered(&rig), ["mcp__good__count"]);
    let notices = texts_of_kind(&rig, "s", "notice").await;
    let notices: Vec<_> = notices.iter().filter(|text| text.contains("MCP")).collect();
    assert_eq!(notices.len(), 3, "{notices:?}");
    assert!(
        notices[0].contains("no tool called \"cuont\""),
        "{notices:?}"
    );
    assert!(
        notices[1].contains("add a [secrets.TOKEN] table"),
        "{notices:?}"
    );
    assert!(
        notices[2].contains("no-such-server: not found. It runs in the box"),
        "{notices:?}"
    );
}

#[tokio::test]
async fn tools_that_appear_later_are_a_stored_entry_and_earlier_reasoning_is_not_replayed() {
    let rig = mcp_rig().await;
    add_unruly(&rig, "box", "");
    add_unruly(&rig, "home", ON_GATEWAY);
    rig.serve().await;
    rig.run("s", &rig.git_project("app"), "sandbox", "hello")
        .await;

    for server in ["box", "home"] {
        results_of(
            &rig,
            "s",
            [call(server, "grow").thinking("signed"), Step::exec("true")],
        )
        .await;
        let results = results_of(&rig, "s", [call(server, "grown")]).await;
        assert_result(&results[0], "ok", "a new tool");
    }
    assert_eq!(texts_of_kind(&rig, "s", "tools").await.len(), 3);
}

#[tokio::test]
async fn a_move_and_a_restart_start_the_servers_again_and_keep_the_requests_bytes() {
    let rig = mcp_rig().await;
    rig.configure("gateway.local_exec = 'allow'");
    add_unruly(&rig, "box", "");
    add_unruly(&rig, "home", ON_GATEWAY);
    rig.serve().await;
    rig.run("s", &rig.git_project("app"), "sandbox", "hello")
        .await;
    let counts = async || {
        let results = results_of(&rig, "s", [call("box", "count"), call("home", "count")]).await;
        Vec::from_iter(results.into_iter().map(|result| result.text))
    };

    assert_eq!(counts().await, ["call 1", "call 1"]);
    rig.restart().await;
    assert_eq!(counts().await, ["call 2", "call 1"]);
    rig.cli(["move", "s", "--to", "local"]).await.ok();
    assert_eq!(counts().await, ["call 1", "call 2"]);
    rig.cli(["move", "s", "--to", "sandbox"]).await.ok();
    assert_eq!(counts().await, ["call 1", "call 3"]);
    assert!(
        rig.model
            .requests()
            .windows(2)
            .all(|pair| pair[1].extends(&pair[0]))
    );

    rig.cli(["sessions", "delete", "s", "--discard"]).await.ok();
    rig.nothing_is_left().await;
}

#[tokio::test]
async fn a_gateway_call_is_cancelled_with_its_turn_and_is_not_repeated_after_a_crash() {
    let rig = mcp_rig().await;
    let log = rig.scratch.path("server.log");
    add_unruly(&rig, "home", &format!("{ON_GATEWAY}\nenv.LOG = {log:?}"));
    rig.serve().await;
    let logs = async |text: &str| {
        until(text, || {
            fs::read_to_string(&log).is_ok_and(|log| log == text)
        })
        .await
    };
    let prompt = script([call("home", "hang"), call("home", "count")]);

    rig.create("s", &rig.git_project("app"), "sandbox", &prompt)
        .await;
    logs("hang\n").await;
    rig.cli(["cancel", "s"]).await.ok();
    logs("hang\ncancelled\n").await;

    rig.send("s", &prompt).await;
    logs("hang\ncancelled\nhang\n").await;
    rig.restart().await;
    rig.completed("s").await;
    let outcomes = Vec::from_iter(
        rig.tool_results("s")
            .await
            .into_iter()
            .map(|result| result.outcome),
    );
    assert_eq!(outcomes, ["cancelled", "unknown", "ok"]);
    logs("hang\ncancelled\nhang\n").await;
}

#[tokio::test]
async fn a_server_gets_only_its_own_secrets_and_nothing_shows_them() {
    let rig = mcp_rig().await;
    rig.scratch.set_variable("TRACKER", "tracker-planted-91c4");
    rig.configure("secrets.TOKEN.env = 'TRACKER'");
    add_unruly(
        &rig,
        "home",
        &format!("{ON_GATEWAY}\nenv.AUTH = 'Bearer ${{TOKEN}}'"),
    );
    add_unruly(&rig, "box", "env.AUTH = '${TOKEN:-none}'");
    rig.serve().await;
    rig.run("s", &rig.git_project("app"), "sandbox", "hello")
        .await;

    let results = results_of(
        &rig,
        "s",
        [
            call("home", "environment"),
            call("box", "environment"),
            call("home", "big"),
        ],
    )
    .await;
    assert_result(&results[0], "ok", r#""AUTH":"Bearer [secret TOKEN]""#);
    assert_result(&results[1], "ok", r#""AUTH":"none""#);
    let seen = rig.cli(["sessions", "export", "s", "--json"]).await.ok() + &rig.log();
    for secret in ["tracker-", MODEL_KEY, FORGE_TOKEN] {
        assert!(!seen.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn a_call_that_gets_a_404_is_not_sent_again_and_a_401_names_its_way_out() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let forgetful = async move |body: String| {
        let request: Value = serde_json::from_str(&body).unwrap();
        let result = match request["method"].as_str().unwrap() {
            "initialize" => json!({
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "forgetful", "version": "1"},
            }),
            "tools/list" => json!({"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]}),
            "tools/call" if counter.fetch_add(1, Relaxed) == 0 => {
                return StatusCode::NOT_FOUND.into_response();
            }
            "tools/call" => json!({"content": [{"type": "text", "text": "paid"}]}),
            _ => return StatusCode::ACCEPTED.into_response(),
        };
        let headers = [
            ("mcp-session-id", "1"),
            ("content-type", "application/json"),
        ];
        let answer = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        (headers, answer.to_string()).into_response()
    };
    let challenge = (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]);
    let site = Router::new()
        .route("/mcp", post(forgetful))
        .route("/locked", post(challenge));
    let (port, _site) = serve_site(site).await;

    let rig = mcp_rig().await;
    rig.configure(&format!(
        "mcp.web = {{ url = 'http://127.0.0.1:{port}/mcp', approval = 'allow' }}\n\
         mcp.locked.url = 'http://127.0.0.1:{port}/locked'"
    ));
    rig.serve().await;
    rig.run("s", &rig.git_project("app"), "local", "hello")
        .await;
    let notices = texts_of_kind(&rig, "s", "notice").await;
    assert!(notices[0].contains("Give it a token"), "{notices:?}");

    let results = results_of(&rig, "s", [call("web", "pay"), call("web", "pay")]).await;
    assert_result(&results[0], "unknown", "The MCP server web failed");
    assert_result(&results[1], "ok", "paid");
    assert_eq!(calls.load(Relaxed), 2);
}
