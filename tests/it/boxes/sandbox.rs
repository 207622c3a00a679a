//! The `sandbox` provider: what a box can see, and what it leaves behind.

use std::fs;

use outrigger_tests::{
    faults::{kill_box, reboot_box},
    rig::{Account, MODEL_KEY, Rig, Sshd, built, until},
};

use super::*;

async fn a_box_is_sealed_and_leaves_nothing(account: Account) {
    let rig = Rig::as_account(account).await;
    let project = rig.git_project("app");
    let secret = rig.scratch.user_home().join("diary");
    rig.scratch.write(&secret, "private");
    rig.serve().await;
    let look = format!(
        r#"echo "links: $(sed -n 's/^ *\([^:]*\):.*/\1/p' /proc/net/dev | xargs)"
           echo "niceness: $(nice)"
           echo "routes: $(tail -n +2 /proc/net/route | wc -l)"
           for path in {} {} {} /etc/shadow /etc/ssh /root /sys/class /sys/firmware; do test -e $path && echo "visible: $path"; done
           for path in /usr/bin /etc /proc/sys/kernel/core_pattern /opt/outrigger/worker-svc; do
               test -w $path && echo "writable: $path"
           done
           grep CapEff /proc/self/status; env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' ' '
           mkdir -p ~/locked/in && touch ~/locked/in/file && chmod 0 ~/locked/in ~/locked
           sleep 600 >/dev/null 2>&1 &"#,
        secret.display(),
        rig.home().display(),
        project.dir(),
    );
    let seen = run_on(&rig, "s", &project, "sandbox", &look).await;
    has_all(
        &seen,
        &[
            "links: lo\n",
            "routes: 0\n",
            "CapEff:\t0000000000000000",
            "HOME=/home/box",
        ],
    );
    for leak in ["visible: /", "writable: /", MODEL_KEY] {
        assert!(!seen.contains(leak), "{leak} in {seen}");
    }
    let status = fs::read_to_string(rig.worker().await.file("status")).unwrap();
    assert!(
        !status.contains("Uid:\t0\t") && !status.contains("Gid:\t0\t"),
        "the box runs as the host's root"
    );

    let own = rustix::process::getpriority_process(None).unwrap();
    has_all(&seen, &[&format!("niceness: {}\n", (own + 5).min(19))]);

    let id = rig.session("s").await.placement.unwrap().environment_id;
    assert_eq!(destroy_box(&rig, &id).await.unwrap().state, "destroyed");
    rig.nothing_is_left().await;
    assert_eq!(names_in(&rig.home().join("boxes")), [""; 0]);
}

#[tokio::test]
async fn a_box_of_the_current_account_is_sealed_and_leaves_nothing() {
    a_box_is_sealed_and_leaves_nothing(Account::Current).await;
}

#[tokio::test]
async fn a_box_of_an_ordinary_account_is_sealed_and_leaves_nothing() {
    a_box_is_sealed_and_leaves_nothing(Account::Ordinary).await;
}

#[tokio::test]
async fn toolchains_under_a_private_home_work_read_only() {
    let rig = Rig::new().await;
    let home = rig.scratch.user_home();
    let bin = rig.install("user/bin", &["gateway-svc", "worker-svc"]);
    rig.scratch.write(
        &home.join(".tool/lib/greeting"),
        "hello from the toolchain\n",
    );
    rig.scratch.write(
        &home.join(".tool/bin/greet"),
        "#!/bin/sh\ncat ~/.tool/lib/greeting\n",
    );
    rig.scratch.run(
        rig.scratch
            .command("chmod")
            .arg("755")
            .arg(home.join(".tool/bin/greet")),
    );
    rig.scratch.run(
        rig.scratch
            .command("chmod")
            .arg("700")
            .args([&home, &bin, &rig.home()]),
    );
    rig.configure(
        "[profiles.sandbox]\npath = ['~/.tool/bin']\n\
         settings = { mounts = ['~/.tool/bin', '~/.tool/lib'], memory_mib = 2048, processes = 500 }",
    );
    rig.serve().await;
    let command = "greet; touch ~/.tool/lib/new; touch ~/.tool/cache && echo own; grep -E 'data|proc' /proc/self/limits";
    let seen = run_on(&rig, "s", &rig.plain_project("app"), "sandbox", command).await;
    has_all(
        &seen,
        &[
            "hello from the toolchain",
            "Read-only file system",
            "own\n",
            " 2147483648 ",
            " 500 ",
        ],
    );
}

#[tokio::test]
async fn a_box_outlives_its_gateway_and_whatever_its_agent_kills() {
    let rig = Rig::serving().await;
    run_on(
        &rig,
        "s",
        &rig.plain_project("app"),
        "sandbox",
        "echo kept > ~/marker",
    )
    .await;
    rig.restart().await;
    // Checked first, so that this signal can reach nothing outside the box.
    let kill_all =
        "grep -qa accept /proc/1/cmdline && test \"$(uname -n)\" = box && kill -KILL 1 $PPID";
    let first = rig.worker().await;
    has_all(
        &exec(&rig, "s", kill_all).await,
        &["Operation not permitted"],
    );
    assert!(first.is_alive());
    first.signal(outrigger_tests::rig::Signal::KILL);
    until("the worker has ended", || !first.is_alive()).await;
    has_all(&exec(&rig, "s", "cat ~/marker").await, &["kept"]);
    states_become(&rig, &["attached"]).await;
    rig.verify().await;
}

#[tokio::test]
async fn a_killed_box_starts_again_with_its_files_and_is_gone_only_without_them() {
    let rig = Rig::serving().await;
    run_on(
        &rig,
        "s",
        &rig.plain_project("app"),
        "sandbox",
        "echo kept > ~/marker",
    )
    .await;
    let id = states_become(&rig, &["attached"]).await.remove(0).id;
    reboot_box(&rig, &id).await;
    has_all(&exec(&rig, "s", "cat ~/marker").await, &["kept"]);
    kill_box(&rig, &id).await;
    has_all(&becomes(&rig, &id, "destroyed").await.error, &["gone"]);
    assert_eq!(names_in(&rig.home().join("boxes")), [""; 0]);
    rig.verify().await;
}

#[tokio::test]
async fn what_a_sandbox_lacks_is_named_before_anything_is_leased() {
    let rig = Rig::new().await;
    let blocked = rig.scratch.program(
        "blocked",
        "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1",
    );
    let cases = [
        ("sshd = '/no/sshd'".into(), "openssh-server"),
        ("bwrap = '/no/bwrap'".into(), "package bubblewrap"),
        (
            format!("bwrap = '{}'", blocked.display()),
            "user.max_user_namespaces",
        ),
        ("mounts = ['~/absent']".into(), "correct `mounts`"),
        (
            format!("mounts = ['{}']", rig.scratch.path("").display()),
            "narrow `mounts`",
        ),
        (
            format!("mounts = ['{}']", rig.home().join("gateway.db").display()),
            "narrow `mounts`",
        ),
        ("mounts = ['~/keys']".into(), "keys/search to the box"),
    ];
    rig.scratch
        .write(&rig.scratch.user_home().join("keys/search"), "a key");
    rig.configure("search = { api = 'searxng', base_url = 'http://127.0.0.1:1', api_key_file = '~/keys/search' }");
    for (index, (setting, _)) in cases.iter().enumerate() {
        rig.configure(&format!(
            "profiles.p{index} = {{ provider = 'sandbox', settings = {{ {setting} }} }}"
        ));
    }
    rig.serve().await;
    let project = rig.plain_project("app");
    for (index, (_, fix)) in cases.iter().enumerate() {
        rig.cli([
            "run",
            "--on",
            &format!("p{index}"),
            "--dir",
            project.dir(),
            "hi",
        ])
        .await
        .fails_with(&[fix]);
    }
    assert_eq!(rig.boxes().await, []);
}

#[tokio::test]
async fn a_missing_worker_is_named_before_anything_is_leased() {
    let rig = Rig::new().await;
    rig.install("alone", &["gateway-svc"]);
    let project = rig.plain_project("app");
    rig.cli(["run", "--dir", project.dir(), "hi"])
        .await
        .fails_with(&["install worker-svc beside gateway-svc"]);
    assert_eq!(names_in(&rig.home().join("boxes")), [""; 0]);
}

#[tokio::test]
async fn a_sandbox_on_a_spare_host_needs_no_forwarding_and_is_sealed() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "DisableForwarding yes\nMaxSessions 1").await;
    rig.configure(
        &sshd
            .profile("spare", sshd.address.port())
            .replace("static-ssh", "sandbox"),
    );
    let long = sshd.home.join(
        "a folder with spaces, and a name that is too long for the address of any Unix socket",
    );
    rig.configure(&format!(
        "profiles.spare.settings.directory = '{}'",
        long.display()
    ));
    rig.serve().await;
    let look = format!(
        "uname -n; tail -n +2 /proc/net/route | wc -l; ls {}",
        sshd.folder.display()
    );
    has_all(
        &run_on(&rig, "s", &rig.git_project("app"), "spare", &look).await,
        &["box\n0\n", "No such file"],
    );
    let found = states_become(&rig, &["attached"]).await.remove(0);
    assert_eq!(found.not_isolated, "");
    destroy_box(&rig, &found.id).await.unwrap();
    assert_eq!(names_in(&long), ["bundles"]);
    until("the box has ended", || rig.workers().is_empty()).await;
}

#[tokio::test]
async fn no_box_is_made_without_its_whole_host_key() {
    let rig = Rig::new().await;
    let mut up = rig.scratch.command(built("worker-svc"));
    let folder = rig.scratch.path("box");
    up.args(["sandbox", "up"])
        .arg(&folder)
        .arg("client-key=none");
    rig.scratch
        .spawn(up)
        .finish()
        .await
        .fails_with(&["cut short"]);
    assert!(!folder.exists());
}
