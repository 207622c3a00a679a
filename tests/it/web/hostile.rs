//! Text from a user, a model or a box stays text.

use std::{io::ErrorKind, net::TcpListener};

use outrigger_tests::{
    browser::{Browser, key},
    model::{Step, script},
    rig::{Rig, shell_word},
};
use serde_json::json;

/// Whatever escaped its quoting would be an element of this class.
const MARKUP: &str = r#"'"><b class=planted><img class=planted src=x onerror=alert(1)>"#;

/// The content policy would stop most of these from running, so this looks for the elements themselves.
async fn assert_inert(browser: &Browser) {
    let found =
        "return [...document.querySelectorAll('body :is(.planted, script, img, iframe, style, [onerror], a[href])')]
        .filter((it) => it.tagName !== 'A' || !/^(\\/[a-z]|\\/$|http:)/.test(it.getAttribute('href')))
        .map((it) => it.outerHTML)";
    assert_eq!(browser.run(found, json!([])).await, json!([]));
}

#[tokio::test]
async fn hostile_text_in_every_field_stays_text_and_fetches_nothing() {
    let rig = Rig::serving().await;
    let beacon = TcpListener::bind("127.0.0.1:0").unwrap();
    beacon.set_nonblocking(true).unwrap();
    let url = format!("http://{}/secret", beacon.local_addr().unwrap());
    let markdown = format!(
        "{MARKUP}\n\n<script>alert(1)</script>\n\n<iframe src={url}></iframe>\n\n\
         ![leak]({url}) [js](javascript:alert(1)) \
         [ours](/login) [q](<{url}\"class=\"planted>)\n\n```{MARKUP}\n{MARKUP}\n```\n\n|{MARKUP}|\n|-|\n\nThe end.",
    );
    let word = shell_word(MARKUP);
    let file = format!("{MARKUP}.rs");
    let prompt = script([
        Step::tools([
            Step::tool(MARKUP, json!({ MARKUP: MARKUP })),
            Step::raw_tool("read", MARKUP),
            Step::tool(
                "write",
                json!({"path": file, "content": format!("old {MARKUP}\n")}),
            ),
            Step::tool("edit", json!({"path": file, "old": "old", "new": MARKUP})),
        ])
        .saying(&markdown)
        .thinking(&markdown)
        .gate_midway("live"),
        Step::exec(format!(
            "git add -A; git commit -qm {word}; printf '\\033[31m%s\\033[0m' {word} # \u{202e}"
        )),
        Step::say("finished"),
    ]);
    let project = rig.git_project(MARKUP);
    let browser = rig.browser().await;
    rig.create("s", &project, "local", &format!("{MARKUP} {prompt}"))
        .await;

    browser.click(&format!(".row a | {MARKUP}")).await;
    browser.sees("#live | The end.").await;
    browser.sees(&format!("#live p | {MARKUP}")).await;
    assert_inert(&browser).await;
    rig.model.open_gate("live");
    // A character that reorders text could disguise what is being approved.
    browser.sees(".approval pre | \\u{202e}").await;
    assert_inert(&browser).await;
    browser.click(".approval button | Approve").await;
    rig.completed("s").await;
    browser.click(".tool summary | git add").await;
    assert_eq!(browser.sees(".output").await.trim(), MARKUP);
    browser.sees(&format!("#head .folder | {MARKUP}")).await;
    assert_eq!(browser.texts(".prose a").await, ["Image: leak", "q"]);
    assert_inert(&browser).await;

    browser.click(".tabs a | Changes").await;
    browser.sees(&format!("#commits | {MARKUP}")).await;
    browser.sees(".file summary | <b class=planted>").await;
    browser.sees(&format!(".file ins | {MARKUP}")).await;
    browser.click("button | Apply…").await;
    browser.sees("dialog .paths | <b class=planted>").await;
    assert_inert(&browser).await;
    browser.press(key::ESCAPE).await;

    browser.click("a | New session").await;
    assert_eq!(browser.sees("[name=dir]").await, format!("~/{MARKUP}"));
    browser.fill("[name=dir]", MARKUP).await;
    super::send(&browser, MARKUP).await;
    browser.sees(".form-error | <b class=planted>").await;
    browser.fill("#search", MARKUP).await;
    assert_inert(&browser).await;
    browser.visit(&format!("/s/{MARKUP}")).await;
    browser.sees("#page h1 | Not found").await;
    assert_inert(&browser).await;

    assert_eq!(beacon.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    browser.assert_quiet_console().await;
}
