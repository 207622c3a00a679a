//! Asking before the Gateway calls a server, and how people see such calls.

use outrigger_tests::model::script;
use serde_json::json;

use super::{add_unruly, assert_result, call, call_with, mcp_rig};

#[tokio::test]
async fn a_gateway_call_waits_for_approval_unless_its_tool_is_allowed_and_its_text_stays_text() {
    let rig = mcp_rig().await;
    add_unruly(&rig, "home", "on = 'gateway'\napprovals.markup = 'allow'");
    rig.serve().await;
    let count = || call_with("home", "count", json!({"note": "<i>why</i>"}));
    let prompt = script([call("home", "markup"), count(), count()]);
    let project = rig.git_project("app");
    let run = rig.spawn(["run", "--name", "s", "--dir", project.dir(), &prompt]);

    let waiting = rig
        .wait_for("s", "it asks", |view| view.approval.is_some())
        .await;
    let approval = waiting.approval.unwrap();
    assert_eq!(
        approval.summary,
        "home: count\n{\n  \"note\": \"<i>why</i>\"\n}"
    );
    rig.cli(["deny", "s"]).await.ok();

    let browser = rig.browser().await;
    browser.click("a[href='/s/s']").await;
    browser.sees(".tool .outcome | denied").await;
    browser.sees(".approval h2 | MCP server").await;
    browser.click(".approval button | Approve").await;
    let ran = run.finish().await;
    ran.ok();
    let results = rig.tool_results("s").await;
    assert_result(&results[1], "denied", "");
    assert_result(&results[2], "ok", "call 1");

    browser.click(".tool summary | home: markup").await;
    browser.sees(".tool .output | <img src=x").await;
    browser.sees(".tool summary | <i>why</i>").await;
    browser.sees(".aside summary | 11 MCP tools").await;
    browser.assert_quiet_console().await;
    for part in ["* mcp__home__markup", "<img src=x", "    call 1"] {
        assert!(
            ran.stderr.contains(part) && !ran.stderr.contains('\u{1b}'),
            "{ran}"
        );
    }
    let audit = rig.cli(["env", "audit", "--session", "s"]).await.ok();
    assert_eq!(audit.matches("mcp__home__").count(), 3, "{audit}");
}
