//! Which instructions and tools a new session is given, and how people see their use.

use outrigger_tests::{
    model::{Step, script},
    rig::{MODEL_KEY_VARIABLE, Rig},
};
use serde_json::json;

use super::{PLACEMENTS, outcomes};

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

#[tokio::test]
async fn a_folders_instructions_come_with_the_first_result_from_it_and_again_after_a_summary() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    project.write("AGENTS.md", "Root rules.");
    project.write("src/CLAUDE.md", "\u{feff}Source rules.\r\n");
    project.write("vendor/dep/AGENTS.md", "Foreign rules.");
    project.write("vendor/dep/a.txt", "a");
    let read = |path| Step::tool("read", json!({"path": path}));
    let prompt = script([
        Step::tools([
            read("src/lib.txt"),
            read("./src/lib.txt"),
            read("vendor/dep/a.txt"),
        ]),
        Step::tool("write", json!({"path": "src/deep/new.txt", "content": ""})),
    ]);

    for placement in PLACEMENTS {
        rig.run(placement, &project, placement, &prompt).await;
        rig.cli(["compact", placement]).await.ok();
        rig.turn(
            placement,
            &script([Step::tool("grep", json!({"pattern": "two", "path": "src"}))]),
        )
        .await;
        let results = rig.tool_results(placement).await;
        let has_rules = Vec::from_iter(results.iter().map(|result| result.text.contains("rules.")));
        assert_eq!(has_rules, [true, false, false, false, true], "{results:?}");
        assert!(
            results[0]
                .text
                .ends_with("\n# Instructions from src/CLAUDE.md\n\nSource rules.\n")
        );
    }
}

#[tokio::test]
async fn the_users_own_skills_are_read_through_the_gateway_and_nothing_beside_them() {
    let rig = Rig::serving().await;
    let home = rig.folder(rig.home());
    home.write(
        "skills/release/SKILL.md",
        "---\ndescription: Cut a release.\n---\nTag it.",
    );
    home.write("skills/release/notes/steps.txt", "Step one.");
    home.write("skills/release/.env", "PRIVATE");
    home.sh("ln -s ../../config.toml skills/release/link.txt");
    let paths = [
        "release/SKILL.md",
        "release/notes/steps.txt",
        "release/.env",
        "release/link.txt",
        "../config.toml",
        "/etc/passwd",
    ];
    let prompt = script([Step::tools(
        paths.map(|path| ("read_skill", json!({"path": path}))),
    )]);
    rig.run("s", &rig.git_project("app"), "sandbox", &prompt)
        .await;

    let row = "- release (read_skill release/SKILL.md): Cut a release.";
    assert!(rig.model.requests()[0].text().contains(row));
    let results = rig.tool_results("s").await;
    assert_eq!(
        outcomes(&results),
        ["ok", "ok", "error", "error", "error", "error"]
    );
    assert!(results[0].text.ends_with("Tag it."));
}

/// A change of this snapshot changes what every new session's model is told.
#[tokio::test]
async fn the_prompt_and_every_tools_spec_are_as_recorded() {
    let rig = Rig::new().await;
    let search = rig.model.search_url();
    rig.configure(&format!(
        "models.lab.models = ['gpt-6']\ndefault_model = 'lab/gpt-6'\npublish.tool = true\n\
         fetch.hosts = ['docs.example.com']\nsearch = {{ api = 'searxng', base_url = '{search}' }}"
    ));
    rig.folder(rig.home()).write(
        "skills/release/SKILL.md",
        "---\ndescription: Cut a release.\n---\n",
    );
    rig.serve().await;
    rig.run("s", &rig.plain_project("app"), "local", "hello")
        .await;

    let request = rig.model.requests()[0].json();
    let mut told = request["messages"][0]["content"]
        .as_str()
        .unwrap()
        .to_owned();
    for tool in request["tools"].as_array().unwrap() {
        told += &format!("\n{:#}\n", tool["function"]);
    }
    insta::assert_snapshot!("prompt_and_tools", told);
}
