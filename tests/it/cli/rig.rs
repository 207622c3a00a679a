//! The rig's own promises, on which the other tests lean.

use outrigger_tests::rig::{Account, Link, Relay, Scratch, Sshd, until};

#[tokio::test]
async fn a_scratch_folder_ends_its_detached_processes_and_no_others() {
    let scratches = [
        Scratch::new(Account::Ordinary),
        Scratch::new(Account::Current),
    ];
    for scratch in &scratches {
        scratch.run(scratch.command("sh").args([
            "-c",
            "env -i setsid -f sleep 600 </dev/null >/dev/null 2>&1",
        ]));
        assert_eq!(scratch.processes().len(), 1);
    }
    let [first, second] = scratches;
    let ended = first.processes().remove(0);
    let kept = second.processes().remove(0);
    let folder = first.path("");
    drop(first);
    until("the process ends", || !ended.is_alive()).await;
    assert!(kept.is_alive() && !folder.exists());
}

#[tokio::test]
async fn ssh_reaches_a_scratch_home_through_the_relay_while_it_is_up() {
    let scratch = Scratch::new(Account::Current);
    let sshd = Sshd::start(&scratch, "").await;
    let relay = Relay::to(sshd.address).await;
    let known_hosts = scratch.path("known_hosts");
    scratch.write(&known_hosts, format!("* {}\n", sshd.host_key));
    let ssh = |script: &str| {
        let mut command = scratch.command("ssh");
        command.args([
            "-F",
            "none",
            "-o",
            &format!("UserKnownHostsFile={}", known_hosts.display()),
            "-i",
        ]);
        command.arg(&sshd.identity_file).args([
            "-p",
            &relay.address.port().to_string(),
            "127.0.0.1",
            script,
        ]);
        scratch.spawn(command)
    };
    relay.set(Link::BlackHole);
    let held = ssh("echo $HOME; pwd");
    until("sshd has the connection", || scratch.processes().len() > 1).await;
    assert_eq!(relay.bytes_to_client(), 0);
    relay.set(Link::Up);
    assert_eq!(
        held.finish().await.ok(),
        format!("{0}\n{0}\n", sshd.home.display())
    );

    relay.cut_after(100_000);
    assert_eq!(
        ssh("head -c 9000000 /dev/zero")
            .finish()
            .await
            .status
            .code(),
        Some(255)
    );
    assert_eq!(relay.cuts(), 1);
}
