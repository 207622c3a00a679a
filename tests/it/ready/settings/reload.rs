//! A running Gateway follows its config file.

use outrigger_protocol::control::{Gateway, GetGatewayRequest};
use outrigger_tests::rig::{Rig, until};

use super::{assert_has, run};

async fn gateway(rig: &Rig) -> Gateway {
    let response = rig
        .gateway_service()
        .get_gateway(GetGatewayRequest {})
        .await;
    response.unwrap().into_inner()
}

#[tokio::test]
async fn the_next_command_sees_an_edit_and_a_bad_edit_leaves_the_last_good_one() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    rig.configure(
        "default_placement = 'new'\ndefault_model = 'lab/newer'\n\
         models.lab.models = ['coder', 'newer']\n\
         profiles.new = { provider = 'sandbox', env.MODE = 'new' }",
    );
    assert_eq!(run(&rig, "s", &project, "echo $MODE").await.printed, "new");
    assert_eq!(rig.session("s").await.model, "lab/newer");

    rig.configure("profiles.new.settings.mount = []");
    until("it is logged", || rig.log().contains("last good config")).await;
    let ran = run(&rig, "t", &project, "echo $MODE").await;
    assert_eq!(ran.printed, "new");
    assert_has(&ran.told, &["last good config", "config.toml:", "mounts"]);
    let doctor = rig.cli(["doctor"]).await;
    assert!(!doctor.status.success());
    assert_has(&doctor.stdout, &["config.toml:", "mounts"]);

    // This is what an editor leaves for a moment while it saves.
    rig.scratch.write(&rig.config_file(), "");
    assert_has(&gateway(&rig).await.config_error, &["is empty"]);
    std::fs::remove_file(rig.config_file()).unwrap();
    assert_eq!(gateway(&rig).await.default_placement, "new");

    rig.unconfigure("profiles.new.settings");
    assert_eq!(gateway(&rig).await.config_error, "");
}

#[tokio::test]
async fn keys_that_need_a_restart_are_named_until_there_has_been_one() {
    let rig = Rig::serving().await;
    rig.configure(
        "gateway.log = 'debug'\ntiming.cancel_grace = '9s'\n\
         limits = { max_workers = 7, max_inbox = 100 }",
    );
    let keys = ["gateway.log", "timing.cancel_grace"];
    let edited = gateway(&rig).await;
    assert_eq!(edited.needs_restart, keys);
    assert_eq!(edited.max_workers, 7);

    rig.configure("limits.max_workers = 8");
    assert_has(&rig.cli(["sessions", "list"]).await.stderr, &keys);
    rig.restart().await;
    assert_eq!(gateway(&rig).await.needs_restart, [""; 0]);
}

#[tokio::test]
async fn a_local_session_asks_for_approval_as_soon_as_the_config_says_so() {
    let rig = Rig::new().await;
    rig.configure("gateway.local_exec = 'allow'");
    rig.serve().await;
    let prompt = crate::ready::exec("sleep 600 & true");
    rig.run("s", &rig.git_project("app"), "local", &prompt)
        .await;

    rig.configure("gateway.local_exec = 'ask'");
    rig.send("s", &prompt).await;

    rig.wait_for("s", "it asks", |session| session.approval.is_some())
        .await;
}
