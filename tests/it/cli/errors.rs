//! Each common mistake gives one error, with its fix, before anything is stored or leased.

use outrigger_tests::rig::{Account, Output, Rig};
use serde_json::json;
use tokio::net::TcpSocket;

#[track_caller]
fn assert_one_error(output: &Output, words: &[&str]) {
    output.fails_with(words);
    assert!(
        output.stdout.is_empty() && output.stderr.matches("error: ").count() == 1,
        "{output}"
    );
}

async fn assert_untouched(rig: &Rig) {
    assert_eq!(
        rig.cli(["env", "list", "--all", "--json"]).await.json()["environments"],
        json!([])
    );
    assert_eq!(
        rig.cli(["sessions", "list", "--json"]).await.json()["sessions"],
        json!([])
    );
    assert_eq!(rig.model.request_count(), 0);
}

/// With this config added, `run` and `doctor` both name the problem.
async fn check_refused(config: &str, words: &[&str]) {
    let rig = Rig::new().await;
    rig.configure(config);
    assert_one_error(
        &rig.cli(["run", "--dir", rig.plain_project("app").dir(), "hello"])
            .await,
        words,
    );
    assert_untouched(&rig).await;
    let doctor = rig.cli(["doctor"]).await;
    doctor.fails_with(&["failed"]);
    assert!(
        words.iter().all(|word| doctor.stdout.contains(word)),
        "{doctor}"
    );
}

#[tokio::test]
async fn a_missing_sshd_is_named_with_its_package() {
    check_refused(
        "profiles.sandbox.settings.sshd = '/absent/sshd'",
        &["sshd", "openssh-server"],
    )
    .await;
}

#[tokio::test]
async fn a_missing_bubblewrap_is_named_with_its_package() {
    check_refused(
        "profiles.sandbox.settings.bwrap = '/absent/bwrap'",
        &["bubblewrap"],
    )
    .await;
}

#[tokio::test]
async fn an_unreachable_model_is_named_with_its_address() {
    // Bound but not listening, so the port is ours and refuses.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = closed.local_addr().unwrap().to_string();
    check_refused(
        &format!("models.lab.base_url = 'http://{address}/v1'"),
        &[&address, "base_url"],
    )
    .await;
}

#[tokio::test]
async fn a_missing_key_is_named_by_its_variable() {
    check_refused("models.lab.api_key_env = 'UNSET_KEY'", &["UNSET_KEY"]).await;
}

#[tokio::test]
async fn doctor_names_a_git_that_is_too_old() {
    let rig = Rig::new().await;
    for (version, too_old) in [
        ("2.9.5", true),
        ("2.28.1", true),
        ("2.29.0.rc1", false),
        ("3.0.0", false),
    ] {
        rig.scratch
            .program("git", &format!("#!/bin/sh\necho git version {version}\n"));
        let doctor = rig.cli(["doctor", "local"]).await;
        let named = doctor
            .stdout
            .contains(&format!("{version} is too old; install 2.29 or later"));
        assert_eq!(
            (named, doctor.status.success()),
            (too_old, !too_old),
            "{doctor}"
        );
    }
}

#[tokio::test]
async fn doctor_asks_for_a_default_model_only_when_there_is_a_choice() {
    let rig = Rig::new().await;
    rig.unconfigure("default_model");
    for (models, warns) in [("['coder']", false), ("['coder', 'other']", true)] {
        rig.configure(&format!("models.lab.models = {models}"));
        let doctor = rig.cli(["doctor", "local"]).await;
        assert_eq!(
            doctor.stdout.contains("each `run` needs --model"),
            warns,
            "{doctor}"
        );
    }
}

#[tokio::test]
async fn blocked_user_namespaces_are_named() {
    let rig = Rig::as_account(Account::Ordinary).await;
    let mut command = rig.scratch.command("bwrap");
    command
        .args(["--dev-bind", "/", "/", "--unshare-user", "--disable-userns"])
        .arg(rig.scratch.path("bin/gateway-svc"));
    command.arg("--home").arg(rig.home()).args([
        "run",
        "--dir",
        rig.plain_project("app").dir(),
        "hello",
    ]);
    assert_one_error(
        &rig.scratch.spawn(command).finish().await,
        &["user namespaces"],
    );
    assert_untouched(&rig).await;
}

#[tokio::test]
async fn bad_arguments_are_refused_with_the_choices() {
    let rig = Rig::serving().await;
    rig.plain_project("app").write("fake.png", "text");
    let cases: [(&str, &[&str]); 10] = [
        ("run --dir absent hi", &["no folder absent", "--dir"]),
        ("run --dir app/README.md hi", &["README.md", "folder"]),
        ("run --dir app --on moon hi", &["moon", "local, sandbox"]),
        (
            "run --dir app --model lab/other hi",
            &["lab/other", "lab/coder"],
        ),
        ("run --dir app --name a/b hi", &["name"]),
        ("run --dir app -", &["empty"]),
        (
            "run --dir app --image app/README.md hi",
            &["README.md", ".png"],
        ),
        ("run --dir app --image app/fake.png hi", &["image"]),
        ("send nobody hi", &["nobody", "sessions list"]),
        ("env show ffff", &["ffff", "env list"]),
    ];
    for (command, words) in cases {
        assert_one_error(&rig.cli(command.split(' ')).await, words);
    }
    assert_eq!(rig.cli(["env", "destroy"]).await.status.code(), Some(2));
    assert_untouched(&rig).await;
    rig.stop().await;
    for command in ["run --dir app --detach hi", "open", "env create"] {
        assert_one_error(&rig.cli(command.split(' ')).await, &["gateway-svc serve"]);
    }
}

#[tokio::test]
async fn a_bad_config_gives_its_file_and_line() {
    let rig = Rig::new().await;
    let cases: [(&[u8], &[&str]); 5] = [
        (
            b"[gateway]\n\nwbe = 1\n",
            &["config.toml:3:", "wbe", "`web`"],
        ),
        (
            b"\xef\xbb\xbf[gateway]\r\nlocal_exec = 'yes'\r\n",
            &["config.toml:2:", "`ask`"],
        ),
        (
            b"\n[profiles.a]\nprovider = 'docker'\n",
            &["config.toml:3:", "sandbox"],
        ),
        (b"default_placement = 'sandbox\n", &["config.toml:1:"]),
        (b"\xff\xfe#\0\n\0", &["config.toml", "UTF-8"]),
    ];
    for (config, words) in cases {
        rig.scratch.write(&rig.config_file(), config);
        for command in ["serve", "sessions list"] {
            assert_one_error(&rig.cli(command.split(' ')).await, words);
        }
    }
    std::fs::remove_file(rig.config_file()).unwrap();
    assert_one_error(&rig.cli(["run", "hi"]).await, &["gateway-svc init"]);
}

#[tokio::test]
async fn a_missing_or_mismatched_worker_is_named() {
    let rig = Rig::new().await;
    let run = ["run", "--dir", "app", "hello"];
    rig.plain_project("app");
    rig.install("path", &["gateway-svc"]);
    assert_one_error(&rig.cli(run).await, &["worker-svc", "install"]);
    rig.scratch
        .program("worker-svc", "#!/bin/sh\necho worker-svc 0.0.1\n");
    assert_one_error(&rig.cli(run).await, &["worker-svc"]);
    assert_untouched(&rig).await;
}
