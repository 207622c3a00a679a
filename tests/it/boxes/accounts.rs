//! Bootstrap works on any account that `ssh` can run a command on.

use std::fs;

use outrigger_tests::rig::{Relay, Rig, Sshd};

use super::{
    machine::{self, Machine},
    *,
};

/// A serving Gateway whose profile `spare` reaches a machine prepared in this way.
async fn with_machine(prepare: &str) -> (Rig, Machine) {
    let rig = Rig::new().await;
    let machine = Machine::start(&rig.scratch, prepare, &[]).await;
    rig.configure(&machine.profile("spare", "static-ssh"));
    rig.serve().await;
    (rig, machine)
}

#[tokio::test]
async fn any_login_shell_and_any_start_up_noise_will_do() {
    let rig = Rig::new().await;
    let shells = [
        (
            "tcsh",
            ".tcshrc",
            "echo 'hash=0 installed='; printf 'no newline \\377'",
        ),
        (
            "fish",
            ".config/fish/config.fish",
            "echo failed=nothing; echo warning >&2",
        ),
        ("bash", ".noise", "seq 20000; set -x"),
    ];
    let mut servers = Vec::new();
    let folder = rig.scratch.path("it's a \"$folder\" with ! and \\ and %s");
    for (shell, file, noise) in shells {
        let login =
            format!("ForceCommand cd && BASH_ENV=.noise exec {shell} -c \"$SSH_ORIGINAL_COMMAND\"");
        let sshd = Sshd::start(&rig.scratch, &login).await;
        rig.scratch
            .write(&sshd.home.join(file), format!("{noise}\n"));
        rig.configure(&sshd.profile(shell, sshd.address.port()));
        rig.configure(&format!(
            "profiles.{shell}.settings.directory = '''{}'''",
            folder.display()
        ));
        servers.push(sshd);
    }
    rig.serve().await;
    for (shell, ..) in shells {
        does_the_job(&rig, shell).await;
    }
}

#[tokio::test]
async fn a_box_whose_disk_is_away_is_unreachable_and_not_gone() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let disk = sshd.home.join("disk");
    let away = sshd.home.join("away");
    rig.configure(&sshd.profile("dev", sshd.address.port()));
    rig.configure(&format!(
        "profiles.dev.settings.directory = '{}/boxes'",
        disk.display()
    ));
    rig.serve().await;
    run_on(
        &rig,
        "s",
        &rig.git_project("app"),
        "dev",
        "echo only here > ../kept",
    )
    .await;
    rig.stop().await;
    fs::rename(&disk, &away).unwrap();
    rig.serve().await;
    rig.wait_for("s", "the cause is shown", |view| {
        view.placement
            .as_ref()
            .unwrap()
            .unreachable
            .contains("mounted")
    })
    .await;
    fs::rename(&away, &disk).unwrap();
    rig.turn("s", &running("cat ../kept")).await;
    has_all(&last_output(&rig, "s").await, &["only here"]);
}

#[tokio::test]
async fn with_no_forwarding_and_one_session_the_tunnel_is_relayed() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "DisableForwarding yes\nMaxSessions 1").await;
    let relay = Relay::to(sshd.address).await;
    rig.configure(&sshd.profile("dev", relay.address.port()));
    rig.configure("profiles.dev.setup = 'echo ready > ../set-up'");
    rig.serve().await;
    does_the_job(&rig, "dev").await;
    relay.cut();
    has_all(&exec(&rig, "job-dev", "cat ../set-up").await, &["ready"]);
    let found = states_become(&rig, &["attached"]).await.remove(0);
    destroy_box(&rig, &found.id).await.unwrap();
    rig.nothing_is_left().await;
    rig.verify().await;
}

#[tokio::test]
async fn another_architecture_needs_its_own_bundle_and_is_named_before_any_upload() {
    let rig = Rig::new().await;
    let tools = rig.scratch.path("path");
    let login = format!(
        "ForceCommand PATH={}:$PATH exec /bin/sh -c \"$SSH_ORIGINAL_COMMAND\"",
        tools.display()
    );
    let sshd = Sshd::start(&rig.scratch, &login).await;
    rig.scratch
        .program("uname", "#!/bin/sh\necho Linux riscv64\n");
    rig.configure(&sshd.profile("dev", sshd.address.port()));
    let bin = rig.install("bin", &["gateway-svc", "worker-svc"]);
    rig.serve().await;
    is_refused(&rig, "dev", &["linux-riscv64", "worker-svc-linux-riscv64"]).await;
    assert!(!sshd.home.join("boxes").exists());

    // The same program with another hash stands for the other build.
    let other = [fs::read(bin.join("worker-svc")).unwrap(), b"riscv64".into()].concat();
    fs::write(bin.join("worker-svc-linux-riscv64"), &other).unwrap();
    rig.restart().await;
    create_box(&rig, "dev").await.unwrap();
    assert_eq!(
        names_in(&sshd.home.join("boxes/bundles")),
        [blake3::hash(&other).to_string()]
    );
}

#[tokio::test]
async fn an_account_that_runs_no_commands_is_named() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(
        &rig.scratch,
        "ForceCommand echo This account is not available.; exit 1",
    )
    .await;
    rig.configure(&sshd.profile("dev", sshd.address.port()));
    rig.serve().await;
    is_refused(&rig, "dev", &["This account is not available", "shell"]).await;
    states_become(&rig, &["failed"]).await;
}

#[tokio::test]
async fn a_noexec_read_only_or_missing_home_gives_way_to_another_folder() {
    if !machine::available() {
        return;
    }
    let (rig, machine) =
        with_machine("mount -o remount,noexec /home; mount -o remount,ro /var/tmp").await;
    does_the_job(&rig, "spare").await;
    assert_eq!(
        names_in(&machine.path("/tmp/outrigger-1000")).len(),
        2,
        "the bundles and the lease"
    );

    let hopeless = "rmdir /home/box; mount -o remount,noexec /tmp; mount -o remount,ro /var/tmp; mkdir -m 777 /dev/shm/outrigger-1000";
    let (rig, _machine) = with_machine(hopeless).await;
    let causes = [
        "/home/box/.outrigger is missing",
        "/tmp/outrigger-1000 does not let programs run",
        "/dev/shm",
        "`directory`",
    ];
    is_refused(&rig, "spare", &causes).await;
    states_become(&rig, &["failed"]).await;
}

#[tokio::test]
async fn a_busybox_root_behind_dropbear_is_enough() {
    if !machine::available() {
        return;
    }
    let prepare = r#"
        root=/run/root
        mkdir -p $root/bin $root/proc $root/dev $root/etc $root/home/box/.ssh
        mkdir -m 1777 $root/tmp
        for program in "$(command -v busybox)" "$(command -v dropbear)"; do
            cp "$program" $root/bin
            ldd "$program" | grep -o '/[^ ]*' | xargs -r cp -L --parents -t $root
        done
        chroot $root /bin/busybox --install -s /bin
        cp passwd group $root/etc
        cp outrigger/authorized_keys $root/home/box/.ssh
        chown -R 1000:1000 $root/home/box
        dropbearconvert openssh dropbear outrigger/host_key $root/etc/host_key
        mount -t proc proc $root/proc
        mount --rbind /dev $root/dev
        serve() { inside chroot $root /bin/dropbear -F -E -s -r /etc/host_key -p 0.0.0.0:2222 & listening; }
    "#;
    let (rig, machine) = with_machine(prepare).await;
    does_the_job(&rig, "spare").await;
    has_all(
        &exec(
            &rig,
            "job-spare",
            "readlink /bin/sh; command -v git || echo no git",
        )
        .await,
        &["busybox", "no git"],
    );
    destroy_box(&rig, &rig.boxes().await[0].id).await.unwrap();
    assert_eq!(
        names_in(&machine.path("/run/root/home/box/.outrigger")),
        ["bundles"]
    );
}

#[tokio::test]
async fn an_ordinary_account_on_a_spare_host_gets_a_sandbox() {
    if !machine::available() {
        return;
    }
    let rig = Rig::new().await;
    let machine = Machine::start(&rig.scratch, "echo private > /home/box/diary", &[]).await;
    rig.configure(&machine.profile("spare", "sandbox"));
    rig.serve().await;
    let seen = run_on(
        &rig,
        "s",
        &rig.plain_project("app"),
        "spare",
        "tail -n +2 /proc/net/route | wc -l; cat ~/diary",
    )
    .await;
    has_all(&seen, &["0\n", "No such file"]);
    destroy_box(&rig, &rig.boxes().await[0].id).await.unwrap();
    assert_eq!(names_in(&machine.path("/home/box/.outrigger")), ["bundles"]);
}
