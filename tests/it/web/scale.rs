//! A page starts with a bounded part of what there is, and the rest comes as it is scrolled to.

use outrigger_tests::{
    browser::Browser,
    model::{Step, script},
    rig::{Rig, eventually},
};
use serde_json::json;

/// Scrolls to each placeholder of a kind, until none is left.
async fn load_all(browser: &Browser, placeholder: &str) {
    let scroll = "const [next] = all(arguments[0]); next?.scrollIntoView(); return !next";
    eventually("all is loaded", || async {
        (browser.run(scroll, json!([placeholder])).await == true).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_long_session_and_a_wide_diff_load_in_parts_with_nothing_missing() {
    let rig = Rig::serving().await;
    // 7 entries a step, so that pages end in the middle of one, and then a step that is longer than a page.
    let calls =
        |count| Step::tools((0..count).map(|_| Step::tool("glob", json!({"pattern": "*.md"}))));
    let files = Step::exec("for n in $(seq 1000 1999); do echo line $n > f$n.txt; done");
    let prompt = script([
        calls(6).times(30),
        calls(120),
        files,
        calls(6).times(20),
        Step::say("the end"),
    ]);
    rig.run("s", &rig.git_project("app"), "sandbox", &prompt)
        .await;
    let browser = rig.browser().await;

    browser.visit("/s/s").await;
    browser.sees(".prose | the end").await;
    assert!(browser.texts(".tool").await.len() < 110);
    load_all(&browser, "#entries .loading").await;
    let shown = browser
        .run(
            "return all('#entries [id^=entry-]').map((it) => Number(it.id.slice(6)))",
            json!([]),
        )
        .await;
    let stored = rig
        .whole_transcript("s")
        .await
        .into_iter()
        .filter(|entry| entry.kind != "tool_result");
    assert_eq!(shown, json!(Vec::from_iter(stored.map(|entry| entry.id))));
    assert_eq!(browser.texts(".outcome").await, ["ok"; 421]);
    browser.click(".to-end").await;
    browser.sees_no(".to-end").await;

    browser.click(".tabs a | Changes").await;
    browser.sees(".summary | 1000 files changed").await;
    browser.sees(".file ins | line 1000").await;
    assert_eq!(browser.texts(".file").await.len(), 50);
    load_all(&browser, "[id^=files-] > .loading").await;
    assert_eq!(
        browser.texts(".file summary code").await,
        Vec::from_iter((1000..2000).map(|n| format!("f{n}.txt")))
    );
    browser.click(".file summary | f1999.txt").await;
    browser.sees(".file ins | line 1999").await;
    assert!(
        browser.texts(".diff").await.len() <= 21,
        "closed files are not loaded"
    );
    browser.assert_quiet_console().await;
}
