//! Which instructions and tools a new session is given, and how people see their use.

use outrigger_tests::{
    model::{Step, script},
    rig::{MODEL_KEY_VARIABLE, Rig},
};
use serde_json::json;

use super::PLACEMENTS;

#[tokio::test]
async fn claude_md_and_the_users_own_file_reach_the_model_and_an_unreadable_one_is_named() {
    let rig = Rig::serving().await;
    rig.folder(rig.home()).write("AGENTS.md", "Be brief.");
    let project = rig.git_project("app");
    project.write("CLAUDE.md", "@style.md\r\n@windows.md\r\n");
    project.write("style.md", "Indent with tabs.");
    project.write("windows.md", b"\xff\xfeh\0i\0");

    let ran = rig.cli(["run", "--dir", project.dir(), "hello"]).await;
    let warning = "The model is not given windows.md, because it is not UTF-8";
    assert!(ran.stderr.contains(warning), "{}", ran.stderr);
    ran.ok();
    let request = rig.model.requests()[0].text().to_owned();
    assert!(request.contains("Be brief.") && request.contains("Indent with tabs."));
}

#[tokio::test]
async fn only_a_session_that_starts_locally_is_offered_dispatch_worker() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    for placement in PLACEMENTS {
        rig.run(placement, &project, placement, "hello").await;
        let request = rig.model.requests().pop().unwrap().text().to_owned();
        assert_eq!(request.contains("dispatch_worker"), placement == "local");
        assert!(!request.contains("apply_patch"));
    }
}

#[tokio::test]
async fn a_plan_and_a_patch_work_on_a_box_and_show_in_the_terminal_and_the_browser() {
    let rig = Rig::new().await;
    let url = rig.model.base_url();
    rig.configure(&format!(
        "[models.openai]\napi = 'openai-responses'\nbase_url = '{url}'\n\
         api_key_env = '{MODEL_KEY_VARIABLE}'\nmodels = ['gpt-6']"
    ));
    rig.serve().await;
    let project = rig.git_project("app");
    let steps = ["<b>one</b>", "two", "three", "four", "five"];
    let steps = steps.map(|text| json!({"text": text, "status": "pending"}));
    let patch = "*** Begin Patch\n*** Update File: src/lib.txt\n-two\n+2\n\
        *** Add File: new.txt\n+new\n*** End Patch";
    let prompt = script([
        Step::tool("plan", json!({"title": "Use digits", "steps": steps})),
        Step::tool("apply_patch", json!({"input": patch})),
        Step::say("done"),
    ]);

    let options = "run --name s --on sandbox --model openai/gpt-6 --dir".split(' ');
    let ran = rig.cli(options.chain([project.dir(), &prompt])).await;
    for part in [
        "Use digits",
        "[ ] <b>one</b>",
        "[ ] five",
        "src/lib.txt, new.txt",
    ] {
        assert!(ran.stderr.contains(part), "{part} is not in {}", ran.stderr);
    }
    ran.ok();
    assert!(
        rig.model.requests()[0]
            .text()
            .contains("Add, change, move and delete")
    );
    assert_eq!(rig.model.violations(), [""; 0]);
    assert_eq!(rig.anchor("s").await.read("new.txt"), "new\n");

    let browser = rig.browser().await;
    browser.click("a[href='/s/s']").await;
    browser
        .sees(".tool details[open] .output | [ ] <b>one</b>")
        .await;
    browser.sees(".tool summary | src/lib.txt, new.txt").await;
    browser.sees(".tool details[open] pre | -two").await;
    browser.assert_quiet_console().await;
}
