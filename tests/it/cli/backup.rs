//! What comes from another time: a backup, an earlier release's home and protos, a later release's database.

use std::{collections::BTreeSet, fs, path::Path};

use outrigger_protocol::{control, worker, workspace};
use outrigger_tests::{
    model::{Step, script},
    rig::{Rig, shell_word},
};
use prost::Message;
use prost_types::FileDescriptorSet;

use super::{run_args, source};

const BACKUP: &str = "outrigger-backup.tar.gz";

/// Runs the manual's own commands: its first block backs up, and its second restores.
fn follow_manual(rig: &Rig, block: usize) {
    let manual = fs::read_to_string(source("docs/operations.md")).unwrap();
    let section = manual.split_once("## Backup and restore").unwrap().1;
    let commands = section
        .split("```sh\n")
        .nth(block)
        .unwrap()
        .split_once("```")
        .unwrap()
        .0;
    rig.folder(rig.scratch.user_home())
        .sh(&format!("home={}\n{commands}", shell_word(rig.home())));
}

fn first_turn() -> [Step; 2] {
    [
        Step::exec("echo 1 > a.txt; git add -A; git commit -qm 'Add a'; echo 2 > b.txt"),
        Step::say("Added both."),
    ]
}

fn back_up(rig: &Rig) -> Vec<u8> {
    follow_manual(rig, 1);
    fs::read(rig.scratch.user_home().join(BACKUP)).unwrap()
}

/// Restores into a home at another path, where the session `s` must have its past and go on.
async fn check_restores(backup: Vec<u8>) {
    let rig = Rig::new().await;
    fs::remove_dir_all(rig.home()).unwrap();
    rig.scratch
        .write(&rig.scratch.user_home().join(BACKUP), backup);
    follow_manual(&rig, 2);
    rig.configure("gateway.local_exec = 'allow'");
    assert!(
        rig.cli(["sessions", "export", "s"])
            .await
            .ok()
            .contains("Added both.")
    );
    let next = rig
        .cli([
            "send",
            "s",
            &script([Step::exec(
                "cat a.txt b.txt > c.txt; git add -A; git commit -qm 'Add c'",
            )]),
        ])
        .await;
    assert!(next.ok().contains("2 commits"), "{next}");
    let anchor = rig.folder(rig.cli(["path", "s"]).await.ok().trim_end());
    assert_eq!(anchor.git(["show", "HEAD:c.txt"]), "1\n2");
    assert_eq!(rig.model.violations(), [""; 0]);
    rig.nothing_is_left().await;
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
    all.file
        .iter_mut()
        .for_each(|file| file.source_code_info = None);
    all
}

/// One line for each field, enum value and method, holding all that a client depends on.
fn contract(set: &FileDescriptorSet) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for file in &set.file {
        let package = file.package();
        let mut messages = Vec::from_iter(&file.message_type);
        let mut enums = Vec::from_iter(&file.enum_type);
        while let Some(message) = messages.pop() {
            messages.extend(&message.nested_type);
            enums.extend(&message.enum_type);
            for field in &message.field {
                let shape = (
                    field.number(),
                    field.label(),
                    field.r#type(),
                    field.type_name(),
                );
                lines.insert(format!(
                    "{package}.{}.{} {shape:?}",
                    message.name(),
                    field.name()
                ));
            }
        }
        let values = enums.iter().flat_map(|it| &it.value);
        lines.extend(values.map(|value| format!("{package}.{} {}", value.name(), value.number())));
        for service in &file.service {
            for rpc in &service.method {
                let shape = (
                    rpc.input_type(),
                    rpc.output_type(),
                    rpc.client_streaming(),
                    rpc.server_streaming(),
                );
                lines.insert(format!(
                    "{package}.{}/{} {shape:?}",
                    service.name(),
                    rpc.name()
                ));
            }
        }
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
    let own = releases.join(env!("CARGO_PKG_VERSION"));
    if !own.exists() {
        write_fixtures(&own).await;
        panic!("this version had no fixtures; commit {}", own.display());
    }
    for release in fs::read_dir(releases).unwrap() {
        let read = |name| fs::read(release.as_ref().unwrap().path().join(name)).unwrap();
        let old = contract(&FileDescriptorSet::decode(&read("protos.bin")[..]).unwrap());
        assert_eq!(
            &old - &contract(&descriptors()),
            BTreeSet::new(),
            "these were changed or removed"
        );
        check_restores(read("home.tar.gz")).await;
    }
}
