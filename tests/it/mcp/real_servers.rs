//! Servers that we did not write, and the conformance suite's scenarios for clients.

use std::{fs, net::TcpListener};

use outrigger_tests::{
    model::script,
    rig::{Rig, Running, eventually, shell_word},
};
use serde_json::json;

use super::{
    FOLDER, NODE, ON_GATEWAY, add_unruly, assert_result, call, call_with, mcp_rig, node_command,
    results_of,
};

const EVERYTHING: &str = "node_modules/.bin/mcp-server-everything";

#[tokio::test]
async fn the_reference_servers_work_on_a_box_and_on_the_gateway() {
    let rig = mcp_rig().await;
    let everything = node_command(EVERYTHING, &[]);
    let files = node_command("node_modules/.bin/mcp-server-filesystem", &["."]);
    rig.configure(&format!(
        "[mcp.all]\ncommand = {everything}\n[mcp.home]\ncommand = {everything}\n{ON_GATEWAY}\n\
         [mcp.files]\ncommand = {files}\n[mcp.git]\ncommand = ['{FOLDER}/venv/bin/mcp-server-git']\n\
         [mcp.time]\ncommand = ['{FOLDER}/venv/bin/mcp-server-time']\n{ON_GATEWAY}"
    ));
    rig.serve().await;
    rig.run("s", &rig.git_project("app"), "sandbox", "hello")
        .await;

    for server in ["all", "home"] {
        let steps = [
            call_with(server, "echo", json!({"message": "there"})),
            call(server, "get-tiny-image"),
            call_with(
                server,
                "get-structured-content",
                json!({"location": "Chicago"}),
            ),
            call_with(server, "get-sum", json!({"a": "one"})),
        ];
        let results = results_of(&rig, "s", steps).await;
        assert_result(&results[0], "ok", "there");
        assert_eq!(results[1].images, 1);
        assert_result(&results[2], "ok", "temperature");
        assert_eq!(results[3].outcome, "error");
    }

    let noon = json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"});
    let steps = [
        call_with(
            "files",
            "write_file",
            json!({"path": "made.txt", "content": "by a server"}),
        ),
        call_with("git", "git_status", json!({"repo_path": "."})),
        call_with("time", "convert_time", noon),
    ];
    let results = results_of(&rig, "s", steps).await;
    assert_result(&results[1], "ok", "made.txt");
    assert_result(&results[2], "ok", "21:00");
    assert_eq!(rig.anchor("s").await.read("made.txt"), "by a server");
}

#[tokio::test]
async fn a_screenshot_from_playwright_in_a_sealed_box_reaches_the_model() {
    let rig = mcp_rig().await;
    let options = [
        "--headless",
        "--isolated",
        "--no-sandbox",
        "--executable-path",
        "/usr/bin/chromium",
        "--output-dir",
        "/tmp/shots",
    ];
    let command = node_command("node_modules/.bin/playwright-mcp", &options);
    rig.configure(&format!("mcp.browser.command = {command}"));
    rig.serve().await;
    rig.run("s", &rig.git_project("app"), "sandbox", "hello")
        .await;

    let page = json!({"url": "data:text/html,<title>Sealed</title><h1>Hello</h1>"});
    let steps = [
        call_with("browser", "browser_navigate", page),
        call("browser", "browser_take_screenshot"),
    ];
    let results = results_of(&rig, "s", steps).await;
    assert_result(&results[0], "ok", "Sealed");
    assert_eq!(results[1].images, 1, "{results:?}");
    assert!(
        rig.model
            .requests()
            .pop()
            .unwrap()
            .text()
            .contains("data:image/png;base64,")
    );

    rig.cli(["env", "destroy", "--all"]).await.ok();
    rig.nothing_is_left().await;
}

/// Starts the reference server on a port, or gives `None` if another test took the port first.
async fn serve_over_http(rig: &Rig, port: u16) -> Option<Running> {
    let mut node = rig.scratch.command_as_caller(&*NODE);
    node.arg(format!("{FOLDER}/{EVERYTHING}"))
        .arg("streamableHttp")
        .env("PORT", port.to_string());
    let server = rig.scratch.spawn(node);
    let is_listening = eventually("the server listens or ends", || async {
        let is_listening = server.stderr().contains("listening");
        (is_listening || server.status().is_some()).then_some(is_listening)
    });
    is_listening.await.then_some(server)
}

#[tokio::test]
async fn a_server_at_a_url_is_dialled_again_after_it_has_been_down() {
    let rig = mcp_rig().await;
    // Below the ports that the system gives out, so that no other test gets it while the server is down.
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let port = (0..100)
        .map(|_| fastrand::u16(20_000..30_000))
        .find(is_free)
        .unwrap();
    let server = serve_over_http(&rig, port).await.unwrap();
    rig.configure(&format!(
        "[mcp.web]\nurl = 'http://127.0.0.1:{port}/mcp'\napproval = 'allow'"
    ));
    add_unruly(&rig, "other", "");
    rig.serve().await;
    rig.run("s", &rig.git_project("app"), "sandbox", "hello")
        .await;
    let echo = || [call_with("web", "echo", json!({"message": "there"}))];
    assert_result(&results_of(&rig, "s", echo()).await[0], "ok", "there");

    drop(server);
    assert_result(
        &results_of(&rig, "s", echo()).await[0],
        "unknown",
        "The MCP server web failed",
    );
    let _server = serve_over_http(&rig, port).await.unwrap();
    assert_result(&results_of(&rig, "s", echo()).await[0], "ok", "there");
}

#[tokio::test]
async fn the_conformance_suites_client_scenarios_pass() {
    let scenarios = [
        ("initialize", call("suite", "none")),
        (
            "tools_call",
            call_with("suite", "add_numbers", json!({"a": 1, "b": 2})),
        ),
        ("sse-retry", call("suite", "test_reconnection")),
    ];
    for (scenario, step) in scenarios {
        let rig = mcp_rig().await;
        rig.configure(
            "[mcp.suite]\nurl = '${SUITE}'\napproval = 'allow'\n[secrets.SUITE]\nenv = 'SUITE'",
        );
        let project = rig.plain_project("app");
        let run = rig.command([
            "run",
            "--on",
            "local",
            "--dir",
            project.dir(),
            &script([step]),
        ]);
        let words: Vec<_> = [run.get_program()]
            .into_iter()
            .chain(run.get_args())
            .map(shell_word)
            .collect();
        let client = rig
            .scratch
            .program("client", &format!("SUITE=$1 exec {}", words.join(" ")));

        let results = rig.scratch.path("results");
        let mut suite = rig.scratch.command_as_caller(&*NODE);
        suite.arg(format!("{FOLDER}/node_modules/.bin/conformance"));
        suite
            .args([
                "client",
                "--timeout",
                "80000",
                "--scenario",
                scenario,
                "--command",
            ])
            .arg(client);
        suite.arg("--output-dir").arg(&results);
        let output = rig.scratch.spawn(suite).finish().await;

        let folder = fs::read_dir(results)
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path();
        let checks: Vec<serde_json::Value> =
            serde_json::from_slice(&fs::read(folder.join("checks.json")).unwrap()).unwrap();
        // One check is that the client is not late, which a loaded machine can make it.
        let is_judged = |check: &&serde_json::Value| {
            check["status"] != "INFO" && check["details"]["slightlyLate"] != true
        };
        let statuses: Vec<_> = checks
            .iter()
            .filter(is_judged)
            .map(|check| &check["status"])
            .collect();
        assert!(
            !statuses.is_empty() && statuses.iter().all(|status| *status == "SUCCESS"),
            "{output}"
        );
    }
}
