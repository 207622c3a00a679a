//! The real worker's end of the link.

use outrigger_protocol::control::{GetGatewayRequest, WatchRequest, event::Event};
use outrigger_tests::{
    model::{Step, script},
    rig::{Link, Relay, Rig, Sshd, shell_word, until, within},
};

use super::{audit, audited, epoch, impostor::PROFILE, last_output};

async fn behind_a_relay(config: &str) -> (Rig, Relay, Sshd) {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let relay = Relay::to(sshd.address).await;
    rig.configure(&sshd.profile(PROFILE, relay.address.port()));
    rig.configure(config);
    rig.serve().await;
    (rig, relay, sshd)
}

/// A command that waits for the test to make this file.
fn wait_for(rig: &Rig, flag: &str) -> String {
    format!(
        "until [ -e {} ]; do sleep 0.05; done",
        shell_word(rig.scratch.path(flag))
    )
}

#[tokio::test]
async fn a_model_call_and_a_tools_output_go_on_across_breaks_with_nothing_repeated() {
    let (rig, relay, _sshd) = behind_a_relay("").await;
    let cut = wait_for(&rig, "cut");
    let seen = wait_for(&rig, "seen");
    let printed = rig.scratch.path("printed");
    let command = format!(
        "echo one; {cut}; echo two; touch {}; {seen}",
        shell_word(&printed)
    );
    let prompt = script([
        Step::exec(command)
            .saying("thinking it over")
            .gate_midway("reply"),
        Step::say("done"),
    ]);
    rig.create("s", &rig.plain_project("app"), PROFILE, &prompt)
        .await;
    rig.model.reached("reply").await;
    let before = epoch(&rig, "s").await;
    let mut events = rig
        .sessions()
        .watch(WatchRequest {
            session: "s".into(),
            cursor: String::new(),
        })
        .await
        .unwrap();
    let mut output = String::new();
    let mut watch_until = async |text: &str| {
        while !output.contains(text) {
            for event in within("output comes", events.get_mut().message())
                .await
                .unwrap()
                .unwrap()
                .events
            {
                if let Some(Event::ToolOutput(piece)) = event.event {
                    output += &piece.text;
                }
            }
        }
    };

    relay.cut();
    rig.model.open_gate("reply");
    watch_until("one").await;
    relay.set(Link::Down);
    rig.scratch.write(&rig.scratch.path("cut"), "");
    until("the tool prints while the link is down", || {
        printed.exists()
    })
    .await;
    relay.set(Link::Up);
    watch_until("two").await;
    rig.scratch.write(&rig.scratch.path("seen"), "");
    rig.completed("s").await;
    assert_eq!(
        (
            output.as_str(),
            rig.model.request_count(),
            epoch(&rig, "s").await
        ),
        ("one\ntwo\n", 2, before)
    );
    rig.verify().await;
}

#[tokio::test]
async fn a_call_sent_into_a_black_hole_is_repeated_on_the_next_link() {
    let (rig, relay, sshd) = behind_a_relay("").await;
    let started = rig.scratch.path("started");
    let ran = rig.scratch.path("ran");
    let command = format!(
        "touch {}; {}; echo once >> {}",
        shell_word(&started),
        wait_for(&rig, "go"),
        shell_word(&ran)
    );
    rig.create(
        "s",
        &rig.plain_project("app"),
        PROFILE,
        &script([Step::exec(command), Step::say("done")]),
    )
    .await;
    until("the tool starts", || started.exists()).await;

    // The old connection stays open and silent on the box's side for the rest of the test.
    let sessions = rig
        .scratch
        .processes()
        .into_iter()
        .filter(|process| process.program().contains("sshd"));
    sessions.for_each(|process| process.signal(outrigger_tests::rig::Signal::STOP));
    rig.scratch.write(&rig.scratch.path("go"), "");
    until("the tool ends", || ran.exists()).await;
    relay.cut();
    rig.completed("s").await;
    assert_eq!(
        (
            std::fs::read_to_string(ran).unwrap().as_str(),
            rig.model.request_count()
        ),
        ("once\n", 2),
        "{}",
        sshd.log()
    );
    rig.scratch
        .processes()
        .iter()
        .for_each(|it| it.signal(outrigger_tests::rig::Signal::CONT));
    rig.verify().await;
}

#[tokio::test]
async fn a_shed_worker_stores_nothing_and_comes_back_when_there_is_room() {
    let rig = Rig::new().await;
    rig.configure("limits.max_model_calls = 1");
    rig.serve().await;
    rig.create(
        "first",
        &rig.plain_project("a"),
        "sandbox",
        &script([Step::say("one").gate("slow")]),
    )
    .await;
    rig.model.reached("slow").await;
    rig.create(
        "second",
        &rig.plain_project("b"),
        "sandbox",
        &script([Step::say("two")]),
    )
    .await;
    rig.wait_for("second", "it has a box", |view| {
        view.placement.as_ref().unwrap().state == "active"
    })
    .await;
    audited(&rig, "second", "refusal", "the shed call", |row| {
        row.outcome.contains("limits.max_model_calls")
    })
    .await;
    assert!(
        rig.gateway_service()
            .get_gateway(GetGatewayRequest {})
            .await
            .unwrap()
            .get_ref()
            .shedding
    );
    assert!(
        rig.entries("second")
            .await
            .iter()
            .all(|entry| entry.kind == "notice")
    );

    rig.model.open_gate("slow");
    rig.completed("second").await;
    assert_eq!(rig.model.request_count(), 2);
}

#[tokio::test]
async fn commands_cannot_read_the_workers_memory_and_an_honest_worker_is_never_refused() {
    let rig = Rig::serving().await;
    let command = r#"worker=$(dirname "$(grep -la -e '--detache[d]' /proc/[0-9]*/cmdline)")
        for file in /proc/$$/maps $worker/cmdline $worker/mem $worker/maps $worker/environ $worker/fd/2; do
            if (exec < "$file") 2>/dev/null; then printf 'open '; else printf 'shut '; fi
        done"#;
    let flood = Step::exec("seq 300000; sleep 0.1; seq 300000");
    rig.run(
        "s",
        &rig.plain_project("app"),
        "sandbox",
        &script([flood, Step::exec(command), Step::say("done")]),
    )
    .await;
    let output = last_output(&rig, "s").await;
    assert!(output.contains("open open shut shut shut shut"), "{output}");
    assert_eq!(audit(&rig, "s", "refusal").await, []);
}

#[tokio::test]
async fn a_closed_worker_reports_its_processes_and_exits() {
    let (rig, _relay, _sshd) = behind_a_relay("").await;
    let background = Step::tool(
        "exec",
        serde_json::json!({ "command": "sleep 987", "background": true }),
    );
    rig.run(
        "s",
        &rig.plain_project("app"),
        PROFILE,
        &script([background, Step::say("done")]),
    )
    .await;
    let worker = rig.worker().await;
    rig.cli(["move", "s", "--to", "local"]).await.ok();
    until("the worker exits", || !worker.is_alive()).await;
    assert!(
        rig.entries("s")
            .await
            .iter()
            .any(|entry| entry.kind == "notice" && entry.text.contains("sleep 987"))
    );
}
