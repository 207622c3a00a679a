//! Every screen in both themes and at phone width. The screenshots are left in `target/tmp/screens`.

use std::{fs, path::Path};

use outrigger_tests::{
    browser::{Browser, key},
    model::{Step, script},
    rig::Rig,
};
use serde_json::json;

const DESKTOP: (u32, u32) = (1280, 860);
const PHONE: (u32, u32) = (390, 800);

/// Controls with no name, and whatever sticks out of the page without being in a box that scrolls.
const FLAWS: &str = "
    const named = (it) => it.textContent.trim() && !it.matches('select, textarea') || it.ariaLabel || it.labels?.length;
    const wide = all('html, .scroller, .top, .composer, dialog').filter((it) => it.scrollWidth > it.clientWidth);
    return [...all('a, button, input, select, textarea, summary').filter((it) => !named(it)), ...wide]
        .map((it) => it.outerHTML.slice(0, 200));";

const RETRY: &str = "export async function withRetry(send, attempts = 3) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await send();
    } catch (error) {
      if (attempt === attempts) throw error;
      await sleep(100);
    }
  }
}
";

const ANSWER: &str = "Retries now **back off**, so a busy server gets time to recover:

| Attempt | Wait before | Wait now |
|---|--:|--:|
| 2 | 100 ms | 200 ms |
| 3 | 100 ms | 400 ms |

A caller that needs longer can raise `attempts`:

```js
const reply = await withRetry(() => fetch(\"/upload\"), 5); // waits up to 3 s
```";

async fn capture(browser: &Browser, name: &str) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screens");
    fs::create_dir_all(&folder).unwrap();
    for (size, theme, label) in [
        (PHONE, "light", "phone"),
        (DESKTOP, "dark", "dark"),
        (DESKTOP, "light", "light"),
    ] {
        browser.emulate(size, theme).await;
        fs::write(
            folder.join(format!("{name}-{label}.png")),
            browser.screenshot().await,
        )
        .unwrap();
        assert_eq!(
            browser.run(FLAWS, json!([])).await,
            json!([]),
            "{name}, {label}"
        );
    }
}

#[tokio::test]
async fn every_screen_fits_and_names_its_controls() {
    let rig = Rig::new().await;
    rig.configure("models.lab.prices = { input = 3, output = 15 }");
    rig.serve().await;
    let project = rig.empty_project("uploader");
    project.write("src/retry.js", RETRY);
    project.write(
        "test.sh",
        "grep -q attempt src/retry.js && echo '4 tests passed'\n",
    );
    project.git(["init", "-q"]);
    project.commit("Start");
    let browser = rig.browser().await;
    capture(&browser, "new").await;

    rig.model
        .set_default_script([Step::say("It reads `uploader.toml`, then the flags.")]);
    rig.run(
        "config",
        &project,
        "sandbox",
        "Explain how the config is loaded",
    )
    .await;
    rig.model.set_default_script([
        Step::exec("npm outdated --long").saying("First, what is out of date.")
    ]);
    rig.create("upgrade", &project, "local", "Upgrade the dependencies")
        .await;
    rig.wait_for("upgrade", "it asks", |session| session.approval.is_some())
        .await;
    let edit = json!({
        "path": "src/retry.js",
        "old": "      if (attempt === attempts) throw error;\n      await sleep(100);",
        "new": "      if (attempt === attempts) throw error;\n      await sleep(100 * 2 ** attempt);",
    });
    rig.model.set_default_script([
        Step::tool("grep", json!({"pattern": "withRetry"}))
            .thinking("The delay is probably a constant."),
        Step::tool("edit", edit),
        Step::exec("sh test.sh && git commit -qam 'Back off between retries'"),
        Step::say(ANSWER),
    ]);
    rig.run(
        "backoff",
        &project,
        "sandbox",
        "Uploads fail under load. Make retries back off.",
    )
    .await;

    browser.click(".row a | Upgrade").await;
    browser.sees(".approval").await;
    capture(&browser, "approval").await;
    browser.click(".row a | Uploads").await;
    browser.sees(".code-block").await;
    capture(&browser, "chat").await;
    browser.click(".tabs a | Changes").await;
    browser.sees(".file ins").await;
    capture(&browser, "changes").await;
    browser.click("button | Publish…").await;
    browser.sees("dialog").await;
    capture(&browser, "publish").await;
    browser.press(key::ESCAPE).await;
    browser.click("a | Environments").await;
    browser.sees("#boxes td").await;
    capture(&browser, "environments").await;

    rig.anchor("backoff")
        .await
        .write("src/retry.js", "edited by hand");
    rig.turn(
        "backoff",
        &script([Step::exec("echo >> src/retry.js"), Step::say("Added.")]),
    )
    .await;
    let slow =
        script([Step::exec("printf 'test %s ... ok\\n' 1 2 3; sleep 600").saying("Running them.")]);
    rig.send("backoff", &slow).await;
    browser.click(".row a | Uploads").await;
    browser.sees(".live-output | test 3").await;
    rig.send("backoff", "Then update the changelog.").await;
    browser.sees("#queued .user").await;
    browser.sees("#diverged").await;
    browser.click("#session-menu summary").await;
    capture(&browser, "busy").await;

    let background = "return getComputedStyle(document.body).backgroundColor";
    let light = browser.run(background, json!([])).await;
    browser.click("[data-do=theme]").await;
    browser.reload().await;
    assert_ne!(
        browser.run(background, json!([])).await,
        light,
        "the chosen theme outlasts a reload"
    );

    browser.emulate(PHONE, "light").await;
    browser.sees_no("#sidebar").await;
    browser.click(".sidebar-button").await;
    capture(&browser, "drawer").await;
    browser.emulate(PHONE, "light").await;
    browser.click(".row a | Explain").await;
    browser.sees(".prose | uploader.toml").await;
    browser.sees_no("#sidebar").await;
    browser.assert_quiet_console().await;
}
