//! What comes from another time: a backup, an earlier release's home and protos, and a later
//! release's database.

use std::{collections::BTreeSet, fs, path::Path};

use outrigger_protocol::{control, worker, workspace};
use outrigger_tests::{
    model::{Step, script},
    rig::{Rig, shell_word},
};
use prost::Message;
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FileDescriptorSet, ServiceDescriptorProto,
};

use super::{run_args, source};

const BACKUP: &str = "outrigger-backup.tar.gz";

/// The blocks of commands in the manual's section on backups, in their order.
#[derive(Clone, Copy)]
enum ManualBlock {
    BackUp = 1,
    Restore = 2,
}

/// Runs the manual's own commands.
fn follow_manual(rig: &Rig, block: ManualBlock) {
    let manual = fs::read_to_string(source("docs/operations.md")).unwrap();
    let (_, section) = manual.split_once("## Backup and restore").unwrap();
    let from_block = section.split("```sh\n").nth(block as usize).unwrap();
    let (commands, _) = from_block.split_once("```").unwrap();

    let home = shell_word(rig.home());
    rig.folder(rig.scratch.user_home())
        .sh(&format!("home={home}\n{commands}"));
}

/// The rows of a query on the home's database, one to a line.
fn query(rig: &Rig, sql: &str) -> String {
    rig.folder(rig.home())
        .sh(&format!("sqlite3 gateway.db <<'END'\n{sql};\nEND\n"))
}

fn first_turn() -> [Step; 2] {
    [
        Step::exec("echo 1 > a.txt; git add -A; git commit -qm 'Add a'; echo 2 > b.txt"),
        Step::say("Added both."),
    ]
}

fn back_up(rig: &Rig) -> Vec<u8> {
    follow_manual(rig, ManualBlock::BackUp);
    fs::read(rig.scratch.user_home().join(BACKUP)).unwrap()
}

/// Restores a backup into a home at another path.
async fn restore(backup: Vec<u8>) -> Rig {
    let rig = Rig::new().await;
    fs::remove_dir_all(rig.home()).unwrap();
    rig.scratch
        .write(&rig.scratch.user_home().join(BACKUP), backup);
    follow_manual(&rig, ManualBlock::Restore);
    rig.configure("gateway.local_exec = 'allow'");
    rig
}

/// Restores a backup, whose session `s` must have its past and go on.
async fn check_restores(backup: Vec<u8>) {
    let rig = restore(backup).await;
    let transcript = rig.cli(["sessions", "export", "s"]).await.ok();
    assert!(transcript.contains("Added both."));
    check_parents(&rig);
    check_turns_cover_the_answered_messages(&rig);

    let add_c = Step::exec("cat a.txt b.txt > c.txt; git add -A; git commit -qm 'Add c'");
    let next = rig.cli(["send", "s", &script([add_c])]).await;
    assert!(next.ok().contains("2 commits"), "{next}");
    let anchor = rig.folder(rig.cli(["path", "s"]).await.ok().trim_end());
    assert_eq!(anchor.git(["show", "HEAD:c.txt"]), "1\n2");

    let second_turn = "SELECT number, last_message, outcome, checkpoint > 0 FROM turns
        WHERE number > 1 AND session_id = (SELECT id FROM sessions WHERE name = 's')";
    assert_eq!(query(&rig, second_turn), "2|2|completed|1\n");
    assert_eq!(rig.model.violations(), [""; 0]);
    rig.nothing_is_left().await;
}

/// Release 0.1.0 built a request from the entries in the order of their ids, but for the notices.
/// Following parents gives the same request only if each parent is the entry before in that order.
fn check_parents(rig: &Rig) {
    let out_of_line = "SELECT session_id, id FROM entries AS child
        WHERE json_extract(data, '$.parent') != (
            SELECT coalesce(max(id), 0) FROM entries
            WHERE session_id = child.session_id AND id < child.id
                AND json_extract(data, '$.kind') != 'notice'
        )";
    assert_eq!(query(rig, out_of_line), "");
}

fn check_turns_cover_the_answered_messages(rig: &Rig) {
    let miscounted = "SELECT session_id FROM placements AS state
        WHERE json_extract(data, '$.messages.answered') != (
            SELECT total(last_message - first_message + 1) FROM turns
            WHERE session_id = state.session_id
        )";
    assert_eq!(query(rig, miscounted), "");
}

#[tokio::test]
async fn the_turns_of_a_released_home_are_filled_in_from_its_entries() {
    let backup = fs::read(source("tests/releases/0.1.0-sessions/home.tar.gz")).unwrap();
    let rig = restore(backup).await;
    rig.cli(["sessions", "list"]).await.ok();

    // The second turn of `parent` answers a child's report. `diverged` ends with a notice.
    let turns = "SELECT name, number, first_message, prompt_entry, model, outcome, leaf
        FROM turns JOIN sessions ON id = session_id
        WHERE name IN ('diverged', 'parent') OR (name = 'long' AND number > 29)
        ORDER BY name, number";
    let expected = [
        "diverged|1|1|1|lab/coder|completed|4",
        "diverged|2|2|5|lab/coder|completed|8",
        "long|30|30|117|lab/coder|completed|120",
        "parent|1|1|1|lab/coder|completed|4",
        "parent|2|2|5|lab/coder|completed|6",
    ];
    assert_eq!(Vec::from_iter(query(&rig, turns).lines()), expected);
}

#[tokio::test]
async fn a_backup_made_while_a_box_lives_restores_on_a_machine_without_it() {
    let rig = Rig::serving().await;
    rig.run(
        "s",
        &rig.git_project("app"),
        "sandbox",
        &script(first_turn()),
    )
    .await;
    rig.stop().await;
    let backup = back_up(&rig);
    drop(rig);
    check_restores(backup).await;
}

#[tokio::test]
async fn a_database_from_a_newer_version_is_refused_untouched() {
    let rig = Rig::new().await;
    rig.cli(["sessions", "list"]).await.ok();
    let home = rig.folder(rig.home());
    home.sh("sqlite3 gateway.db 'PRAGMA user_version = 999'");
    let before = home.sh("cksum gateway.db");
    for command in ["serve", "env list"] {
        rig.cli(command.split(' '))
            .await
            .fails_with(&["newer", "upgrade"]);
    }
    assert_eq!(home.sh("cksum gateway.db"), before);
    assert_eq!(home.sh("sqlite3 gateway.db 'PRAGMA user_version'"), "999\n");
}

fn descriptors() -> FileDescriptorSet {
    let packages = [
        control::DESCRIPTORS,
        worker::DESCRIPTORS,
        workspace::DESCRIPTORS,
    ];
    let mut all = FileDescriptorSet::decode(&packages.concat()[..]).unwrap();
    for file in &mut all.file {
        file.source_code_info = None;
    }
    all
}

/// One line for each field, enum value and method, holding all that a client depends on.
fn contract(set: &FileDescriptorSet) -> BTreeSet<String> {
    let mut contract = BTreeSet::new();
    for file in &set.file {
        let mut lines = Vec::new();
        lines.extend(file.message_type.iter().flat_map(message_lines));
        lines.extend(file.enum_type.iter().flat_map(enum_lines));
        lines.extend(file.service.iter().flat_map(service_lines));
        contract.extend(
            lines
                .iter()
                .map(|line| format!("{}.{line}", file.package())),
        );
    }
    contract
}

fn message_lines(message: &DescriptorProto) -> Vec<String> {
    let mut lines = Vec::new();
    for field in &message.field {
        let shape = (
            field.number(),
            field.label(),
            field.r#type(),
            field.type_name(),
        );
        lines.push(format!("{}.{} {shape:?}", message.name(), field.name()));
    }
    lines.extend(message.nested_type.iter().flat_map(message_lines));
    lines.extend(message.enum_type.iter().flat_map(enum_lines));
    lines
}

fn enum_lines(enumeration: &EnumDescriptorProto) -> Vec<String> {
    let values = enumeration.value.iter();
    values
        .map(|value| format!("{} {}", value.name(), value.number()))
        .collect()
}

fn service_lines(service: &ServiceDescriptorProto) -> Vec<String> {
    let mut lines = Vec::new();
    for rpc in &service.method {
        let shape = (
            rpc.input_type(),
            rpc.output_type(),
            rpc.client_streaming(),
            rpc.server_streaming(),
        );
        lines.push(format!("{}/{} {shape:?}", service.name(), rpc.name()));
    }
    lines
}

async fn write_fixtures(folder: &Path) {
    let rig = Rig::new().await;
    rig.configure("default_placement = 'local'\ngateway.local_exec = 'allow'");
    rig.cli(run_args("s", &rig.git_project("app"), first_turn()))
        .await
        .ok();
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("home.tar.gz"), back_up(&rig)).unwrap();
    fs::write(folder.join("protos.bin"), descriptors().encode_to_vec()).unwrap();
}

/// Until a version is released, delete its folder to have it written again.
#[tokio::test]
async fn every_release_keeps_its_home_and_its_protos_working() {
    let releases = source("tests/releases");
    let current = releases.join(env!("CARGO_PKG_VERSION"));
    if !current.exists() {
        write_fixtures(&current).await;
        panic!("this version had no fixtures; commit {}", current.display());
    }

    for release in fs::read_dir(releases).unwrap() {
        let folder = release.unwrap().path();
        let protos = fs::read(folder.join("protos.bin")).unwrap();
        let released = contract(&FileDescriptorSet::decode(&protos[..]).unwrap());
        let missing = &released - &contract(&descriptors());
        assert_eq!(missing, BTreeSet::new(), "these were changed or removed");

        check_restores(fs::read(folder.join("home.tar.gz")).unwrap()).await;
    }
}
