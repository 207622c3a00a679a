//! `doctor` tries the current project in a real box, and passes nothing that `run` cannot use.

use outrigger_tests::rig::{Output, Project, Rig, Signal, eventually, until};

use super::settings::assert_has;

/// Runs `doctor` in the project's folder.
async fn doctor_in(rig: &Rig, project: &Project) -> Output {
    let mut command = rig.command(["doctor"]);
    command.current_dir(&project.path);
    rig.scratch.spawn(command).finish().await
}

async fn session_names(rig: &Rig) -> String {
    rig.cli(["sessions", "list"]).await.ok()
}

#[tokio::test]
async fn doctor_runs_the_projects_check_in_a_box_and_gives_the_fix() {
    let rig = Rig::new().await;
    let project = rig.git_project("app");
    project.write("package.json", "{}");
    project.write(".gitignore", "node_modules\n");
    project.write("node_modules/demo/index.js", "");
    project.write(
        ".outrigger.toml",
        "check = 'touch made; cat node_modules/demo/index.js'",
    );
    let before = project.checkout();

    let untrusted = doctor_in(&rig, &project).await;
    assert_has(&untrusted.stdout, &["project trust", "project: node"]);
    assert!(!untrusted.stdout.contains("project: check"));

    rig.cli(["project", "trust", "--dir", project.dir()])
        .await
        .ok();
    let failed = doctor_in(&rig, &project).await;
    assert!(!failed.status.success());
    assert_has(&failed.stdout, &["| cat: node_modules", "lend = \"auto\""]);

    rig.configure("profiles.sandbox.lend = 'auto'");
    assert_has(
        &doctor_in(&rig, &project).await.ok(),
        &["succeeds in the box"],
    );
    assert_eq!(project.checkout(), before);
    assert_eq!(session_names(&rig).await, "");
    assert_eq!(rig.model.request_count(), 0);
    rig.nothing_is_left().await;
}

#[tokio::test]
async fn doctor_reports_a_failed_set_up_and_tries_no_folder_that_is_not_a_project() {
    let rig = Rig::new().await;
    rig.configure("profiles.sandbox.setup = 'echo no such package; exit 7'");
    let plain = rig.plain_project("app");
    assert_has(&doctor_in(&rig, &plain).await.ok(), &["--dir"]);

    let failed = rig.cli(["doctor", "--dir", plain.dir()]).await;
    assert!(!failed.status.success());
    assert_has(&failed.stdout, &["project: box", "no such package"]);
    assert_eq!(session_names(&rig).await, "");
}

#[tokio::test]
async fn a_trial_leaves_nothing_behind_when_doctor_or_the_gateway_is_killed() {
    let rig = Rig::new().await;
    rig.configure("profiles.sandbox.check = 'sleep 612'");
    rig.serve().await;
    let project = rig.git_project("app");
    let is_checking = || {
        let mut processes = rig.scratch.processes().into_iter();
        processes.any(|process| process.args == ["sleep", "612"])
    };

    let doctor = rig.spawn(["doctor", "--dir", project.dir()]);
    until("the check runs", is_checking).await;
    doctor.signal(Signal::KILL);
    rig.nothing_is_left().await;
    eventually("its session is deleted", || async {
        session_names(&rig).await.is_empty().then_some(())
    })
    .await;

    let doctor = rig.spawn(["doctor", "--dir", project.dir()]);
    until("the check runs", is_checking).await;
    rig.kill().await;
    doctor.signal(Signal::KILL);
    rig.configure("profiles.sandbox.check = 'true'");
    rig.cli(["doctor", "--dir", project.dir()]).await.ok();
    assert_eq!(session_names(&rig).await, "");
    rig.nothing_is_left().await;
}

#[tokio::test]
async fn doctor_fails_a_path_or_a_mount_that_the_box_cannot_use() {
    let rig = Rig::new().await;
    let home = rig.folder(rig.scratch.user_home());
    home.sh("mkdir -p 'my tools/bin' real closed; touch real/tool; chmod 0 closed");
    home.sh("ln -s \"$PWD/real/tool\" 'my tools/bin/tool'");
    rig.configure(
        "[profiles.sandbox]\nsettings.mounts = ['~/my tools', '~/closed']\n\
         path = ['~/my tools/bin', '/opt/missing/bin', 'node_modules/.bin']",
    );
    let failed = rig.cli(["doctor"]).await;
    home.sh("chmod 755 closed");
    failed.fails_with(&["3 checks failed"]);
    assert_has(
        &failed.stdout,
        &[
            "real/tool, which the box lacks",
            "cannot read",
            "/opt/missing/bin is in `path`",
        ],
    );

    rig.configure(
        "[profiles.sandbox]\nsettings.mounts = ['~/my tools', '~/closed', '~/real']\n\
         path = ['~/my tools/bin']",
    );
    assert_has(
        &rig.cli(["doctor"]).await.ok(),
        &["can use the profile's folders"],
    );
}

#[tokio::test]
async fn doctor_tells_a_refused_host_an_ignored_file_and_a_missing_program_apart() {
    let rig = Rig::new().await;
    rig.configure("profiles.sandbox.lend = 'auto'");
    let project = rig.git_project("app");
    project.write(".gitignore", "local.conf\n");
    project.write("local.conf", "");
    let cases = [
        (
            "check = 'getent hosts docs.test'",
            "project allow docs.test --dir",
        ),
        ("check = 'cat local.conf'", "`sync.include`"),
        ("check = 'rare-tool --version'", "`settings.mounts`"),
        (
            "setup = 'getent hosts docs.test'",
            "project allow docs.test --setup",
        ),
        ("profile = 'nope'", "names the project's profile"),
    ];
    for (setting, fix) in cases {
        project.write(".outrigger.toml", setting);
        rig.cli(["project", "trust", "--dir", project.dir()])
            .await
            .ok();
        let failed = doctor_in(&rig, &project).await;
        assert!(!failed.status.success(), "{setting}");
        assert_has(&failed.stdout, &[fix]);
    }
}
