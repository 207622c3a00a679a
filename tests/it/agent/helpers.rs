//! `task`: a helper with a context of its own, through moves, restarts and cancels.

use outrigger_tests::model::{Step, script};
use serde_json::json;

use super::{PLACEMENTS, outcomes, trusting_rig};

fn task(steps: impl IntoIterator<Item = Step>) -> Step {
    Step::tool(
        "task",
        json!({"description": "Look around", "prompt": script(steps)}),
    )
}

#[tokio::test]
async fn the_agent_sees_only_its_helpers_report_and_people_see_every_step() {
    let rig = trusting_rig().await;
    let project = rig.git_project("app");
    let browser = rig.browser().await;
    for placement in PLACEMENTS {
        let helper = task([
            Step::exec("echo private-$((6 * 7)) | tee found.txt")
                .thinking("hmm")
                .gate(placement),
            task([Step::say("never")]),
            Step::say("The answer is in found.txt."),
        ]);
        let calls = Step::tools([
            Step::exec("echo before"),
            helper,
            Step::exec("wc -l found.txt"),
        ]);
        let prompt = script([calls.thinking("signed"), Step::say("All done.")]);
        let earlier = rig.model.request_count();
        let run = rig.spawn([
            "run",
            "--name",
            placement,
            "--on",
            placement,
            "--dir",
            project.dir(),
            &prompt,
        ]);
        rig.model.reached(placement).await;
        browser.click(&format!("a[href='/s/{placement}']")).await;
        browser.sees("#activity | A helper is working").await;
        rig.model.open_gate(placement);

        let ran = run.finish().await;
        assert!(ran.ok().starts_with("All done.\n"), "{ran}");
        let rows = "\n  | * exec echo private";
        assert!(
            ran.stderr.contains(rows)
                && ran
                    .stderr
                    .contains("* task Look around\n    The answer is in"),
            "{ran}"
        );
        let results = rig.tool_results(placement).await;
        assert_eq!(outcomes(&results), ["ok", "ok", "denied", "ok", "ok"]);
        assert_eq!(results[4].text, "1 found.txt\n");

        let requests = rig.model.requests().split_off(earlier);
        let [first, of_helper, .., last] = &requests[..] else {
            panic!()
        };
        assert!(
            of_helper.text().contains("You are a helper")
                && !of_helper.text().contains("All done.")
        );
        assert!(of_helper.text().contains("Facts about where you work"));
        assert!(last.extends(first) && !last.text().contains("private-42"));

        for _view in ["live", "reloaded"] {
            browser.sees(".prose | All done.").await;
            browser.sees(".helper .tool summary | echo private").await;
            assert_eq!(browser.texts(".tool .outcome[data-outcome]").await.len(), 5);
            browser.reload().await;
        }
    }
    browser.assert_quiet_console().await;
    assert_eq!(rig.model.violations(), [""; 0]);
}

#[tokio::test]
async fn a_helper_goes_on_through_a_restart_and_a_move_and_messages_wait_for_the_agent() {
    let rig = trusting_rig().await;
    let helper = task([
        Step::exec("echo one >> steps.txt").gate("restart"),
        Step::exec("echo two >> steps.txt").gate("move"),
        Step::say("report"),
    ]);
    let prompt = script([Step::tools([helper, Step::exec("echo three >> steps.txt")])]);
    rig.create("s", &rig.git_project("app"), "sandbox", &prompt)
        .await;

    rig.model.reached("restart").await;
    rig.send("s", "a word meanwhile").await;
    rig.restart().await;
    rig.model.open_gate("restart");
    rig.model.reached("move").await;
    let moving = rig.spawn(["move", "s", "--to", "local"]);
    rig.wait_for("s", "it drains", |view| view.status == "reconciling")
        .await;
    rig.model.open_gate("move");
    moving.finish().await.ok();
    rig.completed("s").await;

    assert_eq!(rig.anchor("s").await.read("steps.txt"), "one\ntwo\nthree\n");
    let requests = rig.model.requests();
    let (last, earlier) = requests.split_last().unwrap();
    assert!(
        earlier
            .iter()
            .all(|request| !request.text().contains("a word meanwhile"))
    );
    assert!(last.text().contains("a word meanwhile") && last.text().contains("that have changed"));
    assert_eq!(rig.model.violations(), [""; 0]);
}

#[tokio::test]
async fn a_cancel_ends_the_helper_and_leaves_the_agent_a_whole_history() {
    let rig = trusting_rig().await;
    let helper = task([Step::exec("echo started; sleep 600")]);
    let prompt = script([Step::tools([helper, Step::exec("touch never")])]);
    rig.create("s", &rig.git_project("app"), "sandbox", &prompt)
        .await;
    rig.wait_for("s", "the helper has replied", |view| {
        view.turn.iter().any(|turn| turn.steps == 2)
    })
    .await;
    rig.cli(["cancel", "s"]).await.ok();

    rig.turn("s", "go on").await;
    assert_eq!(outcomes(&rig.tool_results("s").await), ["cancelled"; 3]);
    assert!(
        rig.model
            .requests()
            .pop()
            .unwrap()
            .text()
            .contains("The helper was stopped")
    );
    assert!(!rig.anchor("s").await.has("never"));
    assert_eq!(rig.model.violations(), [""; 0]);
}
