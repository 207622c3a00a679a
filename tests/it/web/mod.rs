//! The Control UI, in real Chromium against real boxes.

mod access;
mod chat;
mod hostile;
mod journey;
mod looks;
mod memory;
mod outbox;
mod scale;
mod trouble;

use outrigger_tests::browser::{Browser, key};

/// Writes a message in the composer, and sends it.
async fn send(browser: &Browser, text: &str) {
    browser.fill(".composer textarea", text).await;
    browser.press(key::ENTER).await;
}

/// Presses the dialog's main button, once it is the one named.
async fn confirm(browser: &Browser, label: &str) {
    browser
        .click(&format!("dialog [type=submit] | {label}"))
        .await;
}

async fn choose_from_menu(browser: &Browser, item: &str) {
    browser.click("#session-menu summary").await;
    browser
        .click(&format!("#session-menu button | {item}"))
        .await;
}
