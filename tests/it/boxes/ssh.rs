//! Reaching a host: pinned keys, aliases, jumps and agents. Every alias comes from a configuration file of the test's.

use std::{fs, path::PathBuf};

use outrigger_tests::rig::{Relay, Rig, Sshd, until};

use super::*;

/// Writes an SSH configuration that uses none of the machine's files, and adds a `static-ssh` profile for each alias.
fn configure_aliases(rig: &Rig, sshd: &Sshd, aliases: &[&str], config: &str) -> PathBuf {
    let file = rig.scratch.path("ssh_config");
    let known_hosts = rig.scratch.path("known hosts");
    let defaults = format!(
        "Host *\nHostName 127.0.0.1\nPort {}\nUser {}\nUserKnownHostsFile \"{}\"\nGlobalKnownHostsFile /dev/null\n\
         IdentityFile {}\n",
        sshd.address.port(),
        sshd.user,
        known_hosts.display(),
        rig.scratch.path("absent").display(),
    );
    rig.scratch.write(&file, format!("{config}\n{defaults}"));
    for alias in aliases {
        let file = file.display();
        let folder = sshd.home.display();
        let settings =
            format!("{{ host = '{alias}', ssh_config = '{file}', directory = '{folder}/boxes' }}");
        rig.configure(&format!(
            "profiles.{alias} = {{ provider = 'static-ssh', settings = {settings} }}"
        ));
    }
    known_hosts
}

fn known(sshd: &Sshd, key: &str) -> String {
    format!("[127.0.0.1]:{} {key}\n", sshd.address.port())
}

fn keygen(rig: &Rig, args: &[&str], file: &Path) -> String {
    rig.scratch
        .run(rig.scratch.command("ssh-keygen").args(args).arg(file))
}

fn fingerprint(rig: &Rig, key: &Path) -> String {
    keygen(rig, &["-lf"], &key.with_added_extension("pub"))
        .split(' ')
        .nth(1)
        .unwrap()
        .into()
}

fn add_to_config(sshd: &Sshd, lines: &str) {
    let file = sshd.folder.join("sshd_config");
    fs::write(
        &file,
        format!("{lines}\n{}", fs::read_to_string(&file).unwrap()),
    )
    .unwrap();
}

#[tokio::test]
async fn a_wrong_host_key_is_refused_before_anything_runs() {
    let rig = Rig::new().await;
    let sshd = rig.static_ssh("dev").await;
    let other = rig.scratch.path("other");
    rig.configure(&format!(
        "profiles.dev.settings.host_key = '{}'",
        rig.scratch.ssh_key(&other, "ed25519")
    ));
    rig.serve().await;
    is_refused(
        &rig,
        "dev",
        &[
            &fingerprint(&rig, &other),
            &fingerprint(&rig, &sshd.folder.join("host")),
        ],
    )
    .await;
    states_become(&rig, &["failed"]).await;
    assert!(!sshd.log().contains("Accepted") && !sshd.home.join("boxes").exists());
}

#[tokio::test]
async fn known_hosts_may_be_hashed_and_hold_any_of_the_servers_keys() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let [rsa, ecdsa, swapped] = ["rsa", "ecdsa", "swapped"].map(|name| sshd.folder.join(name));
    keygen(
        &rig,
        &["-q", "-t", "rsa", "-b", "2048", "-N", "", "-f"],
        &rsa,
    );
    let rsa_key = fs::read_to_string(rsa.with_added_extension("pub")).unwrap();
    let keys = [
        rsa_key.trim().to_owned(),
        rig.scratch.ssh_key(&ecdsa, "ecdsa"),
        sshd.host_key.clone(),
    ];
    add_to_config(
        &sshd,
        &format!("HostKey {}\nHostKey {}", rsa.display(), ecdsa.display()),
    );
    let known_hosts = configure_aliases(
        &rig,
        &sshd,
        &["spare"],
        &format!("IdentityFile {}", sshd.identity_file.display()),
    );
    rig.serve().await;
    is_refused(&rig, "spare", &["no host key is pinned", "known_hosts"]).await;

    // Each pin is tried on a new Gateway, which has no connection left from the last.
    for pinned in [&keys[..], &keys[..1], &keys[1..2]] {
        rig.scratch.write(
            &known_hosts,
            pinned
                .iter()
                .map(|key| known(&sshd, key))
                .collect::<String>(),
        );
        keygen(&rig, &["-Hf"], &known_hosts);
        rig.restart().await;
        create_box(&rig, "spare").await.unwrap();
    }
    let old = fingerprint(&rig, &ecdsa);
    rig.scratch.ssh_key(&swapped, "ecdsa");
    fs::rename(&swapped, &ecdsa).unwrap();
    fs::remove_file(ecdsa.with_added_extension("pub")).unwrap();
    rig.restart().await;
    is_refused(&rig, "spare", &[&old, &fingerprint(&rig, &swapped)]).await;

    rig.scratch.write(
        &known_hosts,
        format!("{0}@revoked {0}", known(&sshd, &sshd.host_key)),
    );
    is_refused(&rig, "spare", &["revoked"]).await;
}

#[tokio::test]
async fn certificates_are_trusted_both_ways_for_their_own_names_only() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let authority = rig.scratch.path("authority");
    let at = sshd.folder.display();
    let authority_key = rig.scratch.ssh_key(&authority, "ed25519");
    let sign = ["-q", "-s", authority.to_str().unwrap(), "-I", "test", "-n"];
    keygen(
        &rig,
        &[&sign[..], &["spare.example.com", "-h"]].concat(),
        &sshd.folder.join("host.pub"),
    );
    keygen(
        &rig,
        &[&sign[..], &[&sshd.user]].concat(),
        &sshd.folder.join("client.pub"),
    );
    rig.scratch.write(
        &sshd.folder.join("authorized_keys"),
        format!("cert-authority {authority_key}\n"),
    );
    add_to_config(&sshd, &format!("HostCertificate {at}/host-cert.pub"));
    let config = format!(
        "IdentityFile {at}/client\nHost spare\nHostKeyAlias spare.example.com\nHost other\nHostKeyAlias other.example.com"
    );
    let known_hosts = configure_aliases(&rig, &sshd, &["spare", "other"], &config);
    rig.scratch.write(
        &known_hosts,
        format!("@cert-authority *.example.com {authority_key}\n"),
    );
    rig.serve().await;
    create_box(&rig, "spare").await.unwrap();
    is_refused(&rig, "other", &["host key"]).await;
}

#[tokio::test]
async fn revoked_host_keys_refuses_what_ssh_refuses() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let authority = rig.scratch.path("authority");
    let authority_key = rig.scratch.ssh_key(&authority, "ed25519");
    let other_key = rig.scratch.ssh_key(&rig.scratch.path("other"), "ed25519");
    let sign = [
        "-q",
        "-s",
        authority.to_str().unwrap(),
        "-I",
        "test",
        "-z",
        "7",
        "-h",
        "-n",
        "spare.example.com",
    ];
    keygen(&rig, &sign, &sshd.folder.join("host.pub"));
    add_to_config(
        &sshd,
        &format!("HostCertificate {}/host-cert.pub", sshd.folder.display()),
    );
    let list = rig.scratch.path("revoked keys");
    let config = format!(
        "IdentityFile {}\nRevokedHostKeys \"{}\"\n\
         Host certified\nHostKeyAlias spare.example.com\nHost known pinned\nHostKeyAlias known.example.org",
        sshd.identity_file.display(),
        list.display(),
    );
    let aliases = ["certified", "known", "pinned"];
    let known_hosts = configure_aliases(&rig, &sshd, &aliases, &config);
    let pins = format!(
        "@cert-authority *.example.com {authority_key}\nknown.example.org {}\n",
        sshd.host_key
    );
    rig.scratch.write(&known_hosts, pins);
    rig.configure(&format!(
        "profiles.pinned.settings.host_key = '{}'",
        sshd.host_key
    ));
    rig.serve().await;

    let krl = |specification: &str| {
        let source = rig.scratch.path("specification");
        let built = rig.scratch.path("krl");
        rig.scratch.write(&source, format!("{specification}\n"));
        keygen(
            &rig,
            &[
                "-q",
                "-k",
                "-s",
                &format!("{}.pub", authority.display()),
                "-f",
                built.to_str().unwrap(),
            ],
            &source,
        );
        fs::read(built).unwrap()
    };
    let ssh_connects = async || {
        let mut ssh = rig.scratch.command("ssh");
        ssh.args(["-o", "BatchMode=yes", "-F"])
            .arg(rig.scratch.path("ssh_config"))
            .args(["known", "true"]);
        rig.scratch.spawn(ssh).finish().await.status.success()
    };
    let refusals = [
        (None, "can be read"),
        (
            Some(format!("{other_key}\nnot a key\n").into_bytes()),
            "line 2 is not a public key",
        ),
        (Some(krl(&other_key)[..20].to_vec()), "can be read"),
        (
            Some(format!("# stolen\n\n{other_key}\n{}\n", sshd.host_key).into_bytes()),
            "is revoked",
        ),
        (Some(authority_key.clone().into_bytes()), "is revoked"),
        (
            Some(krl(&format!("sha256: {}", sshd.host_key))),
            "is revoked",
        ),
        (Some(krl(&authority_key)), "is revoked"),
        (Some(krl("serial: 7")), "is revoked"),
    ];
    for (content, why) in refusals {
        content.inspect(|content| rig.scratch.write(&list, content));
        assert!(
            !ssh_connects().await,
            "ssh accepts a host where ours should say {why:?}"
        );
        for alias in aliases {
            is_refused(&rig, alias, &[why, "RevokedHostKeys", "revoked keys"]).await;
        }
    }
    assert!(!sshd.log().contains("Accepted"));

    for (content, alias) in [Vec::new(), other_key.clone().into_bytes(), krl("serial: 8")]
        .into_iter()
        .zip(aliases)
    {
        rig.scratch.write(&list, content);
        assert!(ssh_connects().await);
        create_box(&rig, alias).await.unwrap();
    }
}

#[tokio::test]
async fn an_alias_is_reached_through_jump_hosts_or_a_proxy_command() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let jump = Sshd::start(&rig.scratch, "").await;
    let used = rig.scratch.path("used");
    let port = jump.address.port();
    let config = format!(
        "Host gate\nPort {port}\nIdentityFile {}\n\
         Host jumped\nProxyJump gate,{}@gate:{port}\n\
         Host proxied\nProxyCommand sh -c 'echo %n %r >{}; exec busybox nc %h %p'\n\
         Host broken\nProxyCommand sh -c 'echo the token has expired >&2'\n\
         Host looping\nProxyJump circle\nHost circle\nProxyJump looping\n\
         Host !gate *\nIdentityFile {}",
        jump.identity_file.display(),
        jump.user,
        used.display(),
        sshd.identity_file.display(),
    );
    let known_hosts = configure_aliases(
        &rig,
        &sshd,
        &["jumped", "proxied", "broken", "looping"],
        &config,
    );
    rig.scratch.write(
        &known_hosts,
        known(&sshd, &sshd.host_key) + &known(&jump, &jump.host_key),
    );
    rig.serve().await;
    does_the_job(&rig, "jumped").await;
    assert!(
        jump.log().matches("Accepted publickey").count() >= 4,
        "each connection takes both jumps"
    );
    create_box(&rig, "proxied").await.unwrap();
    assert_eq!(
        fs::read_to_string(used).unwrap(),
        format!("proxied {}\n", sshd.user)
    );
    is_refused(&rig, "broken", &["the token has expired"]).await;
    is_refused(&rig, "looping", &["ProxyJump"]).await;
}

#[tokio::test]
async fn the_name_of_a_key_file_is_filled_in_as_ssh_does() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    // The path climbs out of the account's real home, which is not the test's to write to.
    let name = format!(
        "~{}/{}${{KEYS}}/%C-%L-%l-%n-100%%",
        sshd.user,
        "../".repeat(16)
    );
    let config =
        format!("Host spare\nIdentityFile {name}\nHost unset\nIdentityFile ${{ABSENT}}/key");
    rig.scratch.write(
        &configure_aliases(&rig, &sshd, &["spare", "unset"], &config),
        known(&sshd, &sshd.host_key),
    );
    rig.scratch.set_variable("KEYS", &sshd.folder);
    // The real client says where it looks for the key.
    let mut ssh = rig.scratch.command("ssh");
    ssh.args(["-v", "-o", "BatchMode=yes", "-F"])
        .arg(rig.scratch.path("ssh_config"))
        .args(["spare", "true"]);
    let said = rig.scratch.spawn(ssh).finish().await.stderr;
    let sought = said
        .lines()
        .find_map(|line| line.split_once("identity file ")?.1.split_once(" type "))
        .expect(&said);
    fs::copy(
        &sshd.identity_file,
        sshd.folder.join(Path::new(sought.0).file_name().unwrap()),
    )
    .unwrap();
    rig.serve().await;
    create_box(&rig, "spare").await.unwrap();
    is_refused(&rig, "unset", &["ABSENT"]).await;
}

#[tokio::test]
async fn a_locked_key_works_through_the_agent_which_is_never_forwarded() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "AllowAgentForwarding yes").await;
    let open = rig.scratch.path("open");
    let socket = rig.scratch.path("agent");
    fs::copy(&sshd.identity_file, &open).unwrap();
    keygen(
        &rig,
        &["-q", "-p", "-a", "1", "-P", "", "-N", "a passphrase", "-f"],
        &sshd.identity_file,
    );
    fs::remove_file(sshd.identity_file.with_added_extension("pub")).unwrap();
    let mut command = rig.scratch.command("ssh-agent");
    command.args(["-D", "-a"]).arg(&socket);
    let _agent = rig.scratch.spawn(command);
    until("the agent listens", || socket.exists()).await;
    let config = format!(
        "ForwardAgent yes\nIdentityAgent {}\nIdentityFile {}",
        socket.display(),
        sshd.identity_file.display()
    );
    rig.scratch.write(
        &configure_aliases(&rig, &sshd, &["spare"], &config),
        known(&sshd, &sshd.host_key),
    );
    rig.serve().await;
    is_refused(&rig, "spare", &["passphrase", "ssh-add"]).await;

    rig.scratch.run(
        rig.scratch
            .command("ssh-add")
            .env("SSH_AUTH_SOCK", &socket)
            .arg(&open),
    );
    run_on(&rig, "s", &rig.plain_project("app"), "spare", "true").await;
    let environment = fs::read(rig.worker().await.file("environ")).unwrap();
    assert!(!String::from_utf8_lossy(&environment).contains("SSH_AUTH_SOCK"));
    assert!(!rig.log().contains("ssh-agent ("), "hygiene saw an agent");
}

#[tokio::test]
async fn a_host_that_cannot_be_used_is_named_and_nothing_is_left() {
    let rig = Rig::new().await;
    let sshd = rig.static_ssh("denied").await;
    let stranger = rig.scratch.path("stranger");
    let relay = Relay::to(sshd.address).await;
    relay.set(outrigger_tests::rig::Link::Down);
    rig.scratch.ssh_key(&stranger, "ed25519");
    rig.configure(
        &(sshd.profile("down", relay.address.port())
            + &sshd.profile("keyless", sshd.address.port())),
    );
    rig.configure(&format!(
        "profiles.denied.settings.identity_file = '{}'",
        stranger.display()
    ));
    rig.configure("profiles.keyless.settings.identity_file = '~/absent'");
    rig.serve().await;
    is_refused(&rig, "denied", &["accepted no key", "stranger"]).await;
    is_refused(&rig, "down", &["cannot reach 127.0.0.1"]).await;
    is_refused(&rig, "keyless", &["absent", "identity_file"]).await;
    states_become(&rig, &["failed"; 3]).await;
    rig.verify().await;
}

#[tokio::test]
async fn the_bundle_is_sent_once_and_again_only_if_damaged() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let relay = Relay::to(sshd.address).await;
    rig.configure(&sshd.profile("dev", relay.address.port()));
    rig.serve().await;
    let uploads = async || {
        let before = relay.bytes_to_server();
        let made = create_box(&rig, "dev").await.unwrap();
        assert!(made.not_isolated.contains("static-ssh"));
        destroy_box(&rig, &made.id).await.unwrap();
        relay.bytes_to_server() - before > 500_000
    };
    relay.cut_after(200_000);
    assert!(
        uploads().await && relay.cuts() == 1,
        "an upload that is cut off is repeated"
    );
    assert!(!uploads().await);
    let hash = blake3::hash(&fs::read(outrigger_tests::rig::built("worker-svc")).unwrap());
    let folder = sshd.home.join(format!("boxes/bundles/{hash}"));
    fs::write(folder.join("worker-svc"), "#!/bin/sh\necho hash=0").unwrap();
    assert!(uploads().await);
    assert_eq!(names_in(&folder), ["worker-svc"]);
    assert_eq!(names_in(&sshd.home.join("boxes")), ["bundles"]);
}
