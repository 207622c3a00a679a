//! Messages that are written while the Gateway is down.

use std::ops::RangeInclusive;

use outrigger_tests::{browser::Browser, rig::Rig};

use super::send;

async fn send_while_down(browser: &Browser, numbers: RangeInclusive<u32>) {
    browser.sees("#offline").await;
    for number in numbers {
        send(browser, &format!("message {number}")).await;
        browser
            .sees(&format!("#outbox .user | message {number}"))
            .await;
    }
}

/// Waits for the messages up to this number, which must all be in the transcript once, in order.
async fn assert_arrive_in_order(rig: &Rig, last: u32) {
    rig.wait_for("s", "every message is answered", |session| {
        session.messages_answered > last.into()
    })
    .await;
    let entries = rig.entries("s").await.into_iter();
    let arrived: Vec<_> = entries
        .filter(|entry| entry.kind == "user")
        .map(|entry| entry.text)
        .collect();
    let typed: Vec<_> = (0..=last)
        .map(|number| format!("message {number}"))
        .collect();
    assert_eq!(arrived, typed);
}

#[tokio::test]
async fn messages_arrive_in_the_order_typed_after_an_outage_a_reload_or_from_two_tabs() {
    let rig = Rig::serving().await;
    let browser = rig.browser().await;
    rig.run("s", &rig.plain_project("app"), "local", "message 0")
        .await;
    browser.visit("/s/s").await;
    browser.sees("#dock").await;

    rig.stop().await;
    send_while_down(&browser, 1..=6).await;
    rig.serve().await;
    assert_arrive_in_order(&rig, 6).await;

    browser.sees_no("#outbox .user").await;
    rig.stop().await;
    send_while_down(&browser, 7..=12).await;
    browser.visit("about:blank").await;
    rig.serve().await;
    browser.visit("/s/s").await;
    assert_arrive_in_order(&rig, 12).await;

    let first_tab = browser.new_tab("/s/s").await;
    browser.sees("#dock").await;
    browser.new_tab("/s/s").await;
    browser.sees("#dock").await;
    rig.stop().await;
    send_while_down(&browser, 13..=14).await;
    // This tab is gone before it can send, so the other must send its messages first.
    browser.visit("about:blank").await;
    browser.turn_to(&first_tab).await;
    send_while_down(&browser, 15..=16).await;
    rig.serve().await;
    assert_arrive_in_order(&rig, 16).await;
    rig.verify().await;
}

#[tokio::test]
async fn refused_messages_come_back_in_the_order_typed() {
    let rig = Rig::new().await;
    rig.configure("models.lab.models = ['coder', 'other']");
    rig.serve().await;
    let browser = rig.browser().await;
    rig.run("s", &rig.plain_project("app"), "local", "message 0")
        .await;
    browser.visit("/s/s").await;
    browser.sees("#dock").await;

    rig.stop().await;
    send_while_down(&browser, 1..=3).await;
    rig.configure("default_model = 'lab/other'\nmodels.lab.models = ['other']");
    rig.serve().await;
    browser.sees(".form-error | not an approved model").await;
    browser.sees_no("#outbox .user").await;
    let draft = browser.sees("textarea").await;
    assert_eq!(
        draft.split_whitespace().collect::<Vec<_>>().join(" "),
        "message 1 message 2 message 3"
    );
}
