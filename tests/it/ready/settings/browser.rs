//! The same in the web UI.

use outrigger_tests::{browser::key, rig::Rig};

use super::{FILE, shown};
use crate::ready::{exec, output_of};

#[tokio::test]
async fn a_project_is_trusted_and_allowed_a_host_from_the_browser() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    project.write(FILE, "env.MODE = '<b>first</b>'");
    let browser = rig.browser().await;
    browser.fill("[name=dir]", "~/app").await;
    browser.fill("[name=name]", "s").await;
    browser.fill(".composer textarea", &exec("true")).await;
    browser.press(key::ENTER).await;

    browser.click(".notice button | Review").await;
    rig.completed("s").await;
    browser.click("[data-offer=file] button").await;
    browser.sees("#grants | <b>first</b>").await;
    project.write(
        FILE,
        "profile = 'sandbox'\nsetup = 'true'\nenv.MODE = 'second'",
    );
    browser.click("dialog [type=submit] | Trust").await;
    browser
        .sees("dialog .form-error | nothing was trusted")
        .await;
    browser.click("dialog button | Cancel").await;

    browser.click("#session-menu summary").await;
    browser.click("#session-menu button | Project").await;
    browser.click("[data-offer=file] button").await;
    browser.sees("#grants | second").await;
    browser.click("dialog [type=submit] | Trust").await;
    browser.sees("dialog p | Session s moved").await;
    assert_eq!(output_of(&rig, "s", "echo $MODE").await, "second");

    browser.click("dialog button | Allow a host").await;
    browser.fill("dialog [name=host]", "Docs.Example.com").await;
    browser.click("dialog [type=submit] | Save").await;
    browser.sees("dialog li | docs.example.com").await;
    let settings = shown(&rig, &project).await["settings"].to_string();
    assert!(settings.contains("egress.agent"), "{settings}");
    browser.click("dialog button | Close").await;

    browser.click("#gateway a").await;
    browser.click("#snapshots button | Drop").await;
    browser.sees(".toast | snapshot").await;
    browser.click("a.nav-link | New session").await;
    browser
        .sees(".target:has(:checked) | Project's choice")
        .await;

    rig.configure("gateway.logg = 'debug'");
    browser.sees("#config-error | logg").await;
    browser.assert_quiet_console().await;
}
