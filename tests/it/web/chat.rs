//! Streaming, steering and what survives a break.

use std::time::Duration;

use outrigger_tests::{
    browser::{Browser, key},
    model::{Step, script},
    rig::Rig,
};
use serde_json::json;

use super::send;

fn words(count: usize) -> String {
    (0..count)
        .map(|n| format!("w{n}{}", if n % 40 == 39 { "\n\n" } else { " " }))
        .collect()
}

/// The replies on the page, stored and live, as one run of words.
async fn shown(browser: &Browser) -> Vec<String> {
    browser
        .texts(".reply > .prose p")
        .await
        .join(" ")
        .split_whitespace()
        .map(String::from)
        .collect()
}

async fn assert_shows_once(browser: &Browser, text: &str) {
    let expected: Vec<_> = text.split_whitespace().collect();
    browser
        .sees(&format!(".reply p | {}", expected.last().unwrap()))
        .await;
    assert_eq!(shown(browser).await, expected);
}

#[tokio::test]
async fn a_reload_ten_tabs_and_a_restart_mid_stream_show_each_word_once_and_keep_the_draft() {
    let rig = Rig::serving().await;
    let text = words(300);
    let browser = rig.browser().await;
    let reply = Step::say(&text)
        .slowly(Duration::from_millis(5))
        .gate("start")
        .gate_midway("end");
    rig.create("s", &rig.git_project("app"), "sandbox", &script([reply]))
        .await;
    browser.click(".row a").await;
    browser.sees("#dock").await;
    rig.model.open_gate("start");
    browser.sees("#live p | w3 ").await;
    browser.type_in("textarea", "half a thought").await;
    browser.reload().await;
    browser.sees("#live p | w3 ").await;
    // With no click, so the reload and the stream have both left the focus where it belongs.
    browser.press(", and more").await;
    assert_shows_once(&browser, &text).await;

    let mut tabs = Vec::new();
    for _ in 0..9 {
        tabs.push(browser.new_tab("/s/s").await);
        assert_shows_once(&browser, &text).await;
    }
    browser.assert_quiet_console().await;

    rig.kill().await;
    browser.sees("#offline").await;
    rig.serve().await;
    rig.model.reached_times("end", 2).await;
    browser.sees_no("#offline").await;
    rig.model.open_gate("end");
    for tab in tabs.iter().rev() {
        browser.turn_to(tab).await;
        browser.sees("#entries .reply").await;
        assert_shows_once(&browser, &text).await;
        assert_eq!(browser.sees("textarea").await, "half a thought, and more");
    }
    let unexpected = |line: &&String| !line.contains("/api/socket") && !line.contains("/api/login");
    assert_eq!(browser.console().await.iter().find(unexpected), None);
    rig.verify().await;
}

#[tokio::test]
async fn messages_steer_stop_carry_images_and_outlast_an_outage() {
    let rig = Rig::serving().await;
    let browser = rig.browser().await;
    let first = Step::tool("read", json!({"path": "README.md"})).gate("read");
    rig.create(
        "s",
        &rig.git_project("app"),
        "local",
        &script([first, Step::say("unused")]),
    )
    .await;
    browser.visit("/s/s").await;
    rig.model.reached("read").await;
    send(
        &browser,
        &format!(
            "Change of plan. {}",
            script([Step::say("steered").gate_midway("never")])
        ),
    )
    .await;
    browser.sees("#queued .user | at its next step").await;
    rig.model.open_gate("read");
    browser.sees("#live | steered").await;
    browser.sees("#entries .user | Change of plan.").await;
    assert_eq!(browser.texts(".user").await.len(), 2);
    browser.click("#stop").await;
    browser.sees("#activity | Stopped.").await;
    assert_eq!(rig.session("s").await.last_outcome, "cancelled");

    // The second image is noise, which is too large to send as it is.
    let paste = "const clipboardData = new DataTransfer();
        for (const side of [20, 1300]) {
            const canvas = new OffscreenCanvas(side, side), noise = new ImageData(side, side);
            for (let at = 0; at < noise.data.length; at += 65536) {
                crypto.getRandomValues(noise.data.subarray(at, at + 65536));
            }
            canvas.getContext('2d').putImageData(noise, 0, 0);
            clipboardData.items.add(new File([await canvas.convertToBlob()], 'a.png', {type: 'image/png'}));
        }
        clipboardData.items.add(new File(['text'], 'notes.txt', {type: 'text/plain'}));
        all('textarea')[0].dispatchEvent(new ClipboardEvent('paste', {clipboardData, bubbles: true}));";
    browser.run(paste, json!([])).await;
    browser.sees(".form-error | notes.txt is not a PNG").await;
    assert_eq!(browser.texts(".attachments img").await.len(), 2);
    send(&browser, &script([Step::say("seen")])).await;
    browser.sees("#entries .prose | seen").await;
    browser.sees("#entries o-image:nth-child(1) img").await;
    browser.sees("#entries o-image:nth-child(2) img").await;
    let widths = "return Promise.all(all('#entries img').map((it) => it.decode().then(() => it.naturalWidth)))";
    assert_eq!(browser.run(widths, json!([])).await, json!([20, 1300]));
    let request = rig.model.requests().pop().unwrap();
    assert!(
        request.text().contains("data:image/png") && request.text().contains("data:image/jpeg")
    );
    browser.assert_quiet_console().await;

    // Sent into an outage, and the tab is gone before the Gateway is back.
    rig.completed("s").await;
    rig.kill().await;
    browser.sees("#offline").await;
    send(&browser, &script([Step::say("delivered")])).await;
    browser.sees("#outbox .user").await;
    browser
        .run(&paste.replace("20, 1300", "20"), json!([]))
        .await;
    browser.sees(".form-error | notes.txt is not a PNG").await;
    send(&browser, "Look at this").await;
    browser.sees("#outbox .user | Look at this").await;
    browser.visit("about:blank").await;
    rig.serve().await;
    browser.visit("/s/s").await;
    browser.sees("#entries .prose | delivered").await;
    browser.sees(".form-error | Attach its images again").await;
    browser.reload().await;
    browser.sees("#entries .prose | delivered").await;
    assert_eq!(browser.sees("textarea").await, "Look at this");
    assert_eq!(rig.session("s").await.messages_sent, 4);
    rig.verify().await;
}

#[tokio::test]
async fn the_keyboard_is_enough_and_without_profiles_nothing_of_workers_shows() {
    let rig = Rig::new().await;
    rig.unconfigure("profiles");
    rig.unconfigure("default_placement");
    rig.serve().await;
    rig.model
        .set_default_script([Step::exec("echo hello"), Step::say("finished")]);
    rig.git_project("app");
    let browser = rig.browser().await;
    let tab_to = async |target: &str| {
        for _ in 0..40 {
            if browser
                .run(
                    "return all(arguments[0]).includes(document.activeElement)",
                    json!([target]),
                )
                .await
                == true
            {
                return;
            }
            browser.press(key::TAB).await;
        }
        panic!("Tab never reaches {target}");
    };
    let assert_no_workers = async || {
        let page = browser
            .run("return document.body.innerText.toLowerCase()", json!([]))
            .await
            .to_string();
        assert!(
            ["box", "worker", "environment", "profile"]
                .iter()
                .all(|word| !page.contains(word)),
            "{page}"
        );
    };

    assert_no_workers().await;
    browser.press("Say hello").await;
    tab_to("[name=dir]").await;
    browser.press(&format!("~/app{}", key::ENTER)).await;
    browser.sees(".approval").await;
    tab_to(".approval button | Approve").await;
    browser.press(key::ENTER).await;
    browser.sees(".prose | finished").await;
    tab_to(".tool summary").await;
    browser.press(key::ENTER).await;
    browser.sees(".output | hello").await;
    assert_no_workers().await;
    tab_to("#sidebar a | Usage").await;
    browser.press(key::ENTER).await;
    browser.sees("#audit td | lab/coder").await;
    assert_no_workers().await;
    browser.assert_quiet_console().await;
}
