//! A box's limits. Each greedy command asks for a bounded amount, so it stops by itself.

use outrigger_tests::{
    faults::environment_of,
    model::script,
    promises::Witness,
    rig::{Account, Rig},
};
use serde_json::Value;

use super::{exec, output_of, settings::assert_has};
use crate::small_disk::with_disk_of;

const SMALL_BOXES: &str = "profiles.sandbox.settings = \
    { total_memory_mib = 256, processes = 64, shm_mib = 8, disk_mib = 32 }";
/// Two processes that each fit, and together do not.
const TAKE_MEMORY: &str = "hold='import time; b = b\"x\" * (150 << 20); time.sleep(50)'
    python3 -c \"$hold\" & first=$!; python3 -c \"$hold\" & second=$!
    wait -n; echo ended with $?; kill $first $second";
const TAKE_PROCESSES: &str = "sh -c 'for i in $(seq 200); do sleep 50 & done; wait'";
const TAKE_DISK: &str = "for i in $(seq 300); do
    head -c 1000000 /dev/zero >/tmp/filler$i || exit; sleep 0.02; done; echo all written";

/// Two sessions, `greedy` and `neighbour`, each on a box of its own.
async fn start_neighbours(witness: &Witness<'_>) {
    witness.rig.serve().await;
    let project = witness.rig.git_project("app");
    for name in ["greedy", "neighbour"] {
        witness
            .create(name, &project, "sandbox", &exec("true"))
            .await;
        witness.completed(name).await;
    }
}

async fn be_greedy(witness: &Witness<'_>, command: &str) -> String {
    witness.be_greedy("greedy", command, &["neighbour"]).await
}

async fn the_box_runs_out_and_the_model_is_told_of_what(account: Account) {
    let rig = Rig::as_account(account).await;
    let witness = Witness::new(&rig);
    rig.configure(SMALL_BOXES);
    start_neighbours(&witness).await;

    let result = be_greedy(&witness, TAKE_MEMORY).await;
    assert_has(&result, &["ended with 137", "256 MiB of memory"]);
    let result = be_greedy(&witness, "head -c 20000000 /dev/zero >/dev/shm/filler").await;
    assert_has(&result, &["No space left", "8 MiB in /dev/shm"]);
    output_of(&rig, "greedy", "rm /dev/shm/filler").await;

    let result = be_greedy(&witness, TAKE_DISK).await;
    assert_has(&result, &["32 MiB of disk"]);
    assert!(!result.contains("all written"), "{result}");
    output_of(&rig, "greedy", "rm /tmp/filler*").await;
    let write = "head -c 2000000 /dev/zero >/tmp/more && echo there is room";
    assert_eq!(output_of(&rig, "greedy", write).await, "there is room");

    let result = be_greedy(&witness, "fallocate -l 50M /tmp/large; rm /tmp/large").await;
    assert_has(&result, &["32 MiB of disk"]);

    let result = be_greedy(&witness, TAKE_PROCESSES).await;
    assert_has(&result, &["64 processes and threads"]);
    witness.verify().await;
}

#[tokio::test]
async fn a_box_of_the_current_account_runs_out_alone() {
    the_box_runs_out_and_the_model_is_told_of_what(Account::Current).await;
}

#[tokio::test]
async fn a_box_of_an_ordinary_account_runs_out_alone() {
    the_box_runs_out_and_the_model_is_told_of_what(Account::Ordinary).await;
}

#[tokio::test]
async fn every_limit_is_on_by_default_and_is_shown_with_its_mechanism() {
    let rig = Rig::as_account(Account::Ordinary).await;
    rig.serve().await;
    rig.run("s", &rig.git_project("app"), "sandbox", &exec("true"))
        .await;
    let id = rig.boxes().await.remove(0).id;

    let shown = rig.cli(["env", "show", &id, "--json"]).await.json();
    let limits = shown["limits"].as_array().unwrap();
    let names: Vec<&Value> = limits.iter().map(|limit| &limit["name"]).collect();
    assert_eq!(names, ["memory", "processes", "shm", "disk", "wall"]);
    let text = rig.cli(["env", "show", &id]).await.ok();
    assert_has(&text, &["in /dev/shm (tmpfs)", "of disk (watchdog)"]);
    assert_has(&rig.notes_of_facts("s").await[0], &["of memory", "of disk"]);
}

#[tokio::test]
async fn a_command_can_neither_signal_its_worker_nor_change_its_files() {
    let rig = Rig::as_account(Account::Ordinary).await;
    let witness = Witness::new(&rig);
    start_neighbours(&witness).await;

    let result = be_greedy(&witness, "kill -STOP $PPID; kill -KILL $PPID").await;
    assert_has(&result, &["Operation not permitted"]);
    be_greedy(&witness, "kill -KILL -1; true").await;
    let limits = rig.boxes().await.remove(0).limits;
    let has_landlock = limits.iter().any(|it| it.mechanism.starts_with("landlock"));
    let result = be_greedy(&witness, "touch /opt/outrigger/state/new && echo made").await;
    assert_eq!(result.contains("made"), !has_landlock, "{result}");
    witness.verify().await;
}

#[test]
fn with_default_settings_a_box_cannot_fill_the_gateways_disk() {
    with_disk_of(256, async |disk| {
        let rig = Rig::new().await;
        let witness = Witness::new(&rig);
        disk.hold(&rig.home());
        start_neighbours(&witness).await;

        let result = be_greedy(&witness, TAKE_DISK).await;
        assert_has(&result, &["of disk", "Delete files"]);
        witness.verify().await;
    });
}

#[test]
fn commands_that_free_space_work_on_a_full_disk() {
    with_disk_of(64, async |disk| {
        let rig = Rig::new().await;
        let witness = Witness::new(&rig);
        disk.hold(&rig.home());
        start_neighbours(&witness).await;
        let wait = script([witness.hold("wait")]);
        witness.send("greedy", &wait).await;
        witness.running("wait").await;

        disk.fill_under_database(&rig);
        rig.cli(["cancel", "greedy"]).await.ok();
        disk.fill_under_database(&rig);
        let greedy = rig.session("greedy").await;
        let id = environment_of(&greedy);
        rig.cli(["env", "destroy", id, "--force"]).await.ok();
        disk.fill_under_database(&rig);
        rig.cli(["sessions", "delete", "neighbour", "--discard", "--force"])
            .await
            .ok();

        rig.nothing_is_left().await;
        assert_eq!(rig.lookout.leases(), []);
    });
}
