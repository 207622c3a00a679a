//! The release archive and the Debian package, tried without installing anything.

use std::path::Path;

use outrigger_tests::{
    model::{Step, script},
    rig::{Account, Relay, Rig, Sshd, built, shell_word},
};

use super::{run_args, source};

#[tokio::test]
async fn the_archive_and_the_package_each_run_the_main_job_as_an_ordinary_user() {
    let rig = Rig::as_account(Account::Ordinary).await;
    let mut package = rig.scratch.command_as_caller(source("deploy/package.sh"));
    package
        .arg("--bin")
        .arg(built("gateway-svc").parent().unwrap())
        .args(["--level", "1", "--out"]);
    package.arg(rig.scratch.path("dist"));
    let made = rig.scratch.spawn(package).finish().await.ok();
    let [archive, deb] = made
        .lines()
        .map(shell_word)
        .collect::<Vec<_>>()
        .try_into()
        .unwrap();
    let here = rig.empty_project("unpacked");
    here.sh(&format!(
        "mkdir local; tar -C local --strip-components 1 -xf {archive}; dpkg-deb -x {deb} ."
    ));
    assert!(
        here.sh(&format!("dpkg-deb --field {deb} Depends"))
            .starts_with("libc6 (>= 2.")
    );

    let project = rig.git_project("app");
    for prefix in ["local", "usr"] {
        for file in [
            "doc/outrigger/copyright",
            "doc/outrigger/docs/cli.md",
            "bash-completion/completions/gateway-svc",
        ] {
            assert!(
                !here
                    .read(Path::new(prefix).join("share").join(file))
                    .is_empty()
            );
        }
        here.sh(&format!(
            "zstd -dc {prefix}/lib/outrigger/worker-svc.zst | cmp - {prefix}/bin/worker-svc"
        ));
        rig.use_program(&here.path.join(prefix).join("bin/gateway-svc"));
        let run = rig
            .cli(run_args(
                prefix,
                &project,
                [Step::exec("git commit --allow-empty -qm Packaged")],
            ))
            .await;
        assert!(run.ok().contains("Packaged"), "{run}");
    }

    // The unit names the installed program, so a copy that names the unpacked one is checked.
    let unit = here.read("usr/lib/systemd/user/outrigger.service");
    here.write(
        "outrigger.service",
        unit.replace("ExecStart=", &format!("ExecStart={}", here.dir())),
    );
    assert_eq!(
        here.sh(
            "XDG_RUNTIME_DIR=$PWD systemd-analyze --user --man=no verify ./outrigger.service 2>&1"
        ),
        ""
    );
    assert!(unit.contains("\nKillMode=process\n"));
}

#[tokio::test]
async fn the_compressed_worker_of_a_package_is_uploaded_only_if_it_is_of_this_build() {
    const PADDING: u64 = 40 << 20;
    for (packed, is_sent) in [("bin/worker-svc", true), ("/bin/sh", false)] {
        let rig = Rig::new().await;
        let sshd = Sshd::start(&rig.scratch, "").await;
        let relay = Relay::to(sshd.address).await;
        rig.configure(&format!(
            "default_placement = 'far'\n{}",
            sshd.profile("far", relay.address.port())
        ));
        // A frame that zstd skips makes the copy larger than any other form of the worker.
        let pad = format!(r"printf '\120\052\115\030\0\0\200\002'; head -c {PADDING} /dev/zero");
        rig.folder(rig.install("bin", &["gateway-svc", "worker-svc"]))
            .sh(&format!("cd ..; mkdir -p lib/outrigger; (zstd -1 < {packed}; {pad}) > lib/outrigger/worker-svc.zst"));
        rig.cli(run_args(
            "s",
            &rig.plain_project("app"),
            [Step::say("done")],
        ))
        .await
        .ok();
        assert_eq!(relay.bytes_to_server() > PADDING, is_sent, "{packed}");
    }
}

/// What `systemctl restart` does under `KillMode=process`.
#[tokio::test]
async fn sigterm_stops_the_gateway_cleanly_and_the_next_one_has_the_same_box() {
    let rig = Rig::serving().await;
    let before = rig
        .run(
            "s",
            &rig.plain_project("app"),
            "sandbox",
            &script([Step::exec("echo here > /tmp/mark")]),
        )
        .await;
    rig.stop().await;
    rig.serve().await;
    let after = rig.turn("s", &script([Step::exec("cat /tmp/mark")])).await;
    assert_eq!(
        after.placement.unwrap().environment_id,
        before.placement.unwrap().environment_id
    );
    assert!(rig.tool_results("s").await[1].text.starts_with("here"));
}
