//! The host lists, with real clients on a box and servers that the test starts.

use std::path::Path;

use outrigger_tests::{
    model::{Step, script},
    rig::{Rig, Sshd, shell_word, within},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::{audit, audited, last_output, registry::Registry};

async fn exec(rig: &Rig, command: impl AsRef<str>) -> String {
    rig.turn("s", &script([Step::exec(command), Step::say("done")]))
        .await;
    last_output(rig, "s").await
}

#[tokio::test]
async fn pip_npm_cargo_and_git_fetch_through_the_proxy() {
    let rig = Rig::new().await;
    // The other tests use a real tunnel. Here the worker's connections share one exec channel.
    let registry = Registry::start(&rig).await;
    let sshd = Sshd::start(&rig.scratch, "DisableForwarding yes").await;
    rig.configure(&sshd.profile("dev", sshd.address.port()));
    registry.publish();
    // An account's box, so that it has the toolchain which built this test, wherever that is installed.
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    rig.configure(&format!(
        "[profiles.dev]\npath = ['{toolchain}']\negress.agent = ['{}']",
        registry.https
    ));
    rig.serve().await;
    let project = rig.plain_project("app");
    let url = format!("https://{}", registry.https);
    project.write("package.json", "{}");
    project.write(
        "Cargo.toml",
        "[package]\nname = 'app'\n[dependencies]\ndemo = { version = '1', registry = 'own' }\n[workspace]",
    );
    project.write("src/lib.rs", "");
    project.write(
        ".cargo/config.toml",
        format!("registries.own.index = 'sparse+{url}/cargo/'"),
    );
    rig.run("s", &project, "dev", &script([Step::say("ready")]))
        .await;

    let cert = shell_word(registry.files.path.join("cert.pem"));
    let pip = "PIP_CONFIG_FILE=/dev/null /usr/bin/python3 -m pip install -q --no-cache-dir --disable-pip-version-check";
    let npm =
        "npm install --no-audit --no-fund --no-update-notifier --fetch-retries 0 --cache .npm";
    let fetches = [
        (
            "pip",
            format!(
                "{pip} --cert {cert} --index-url {url}/pip/ --target py demo && cat py/demo.py"
            ),
        ),
        (
            "npm",
            format!(
                "{npm} --cafile {cert} --registry {url}/npm/ demo && cat node_modules/demo/index.js"
            ),
        ),
        (
            "cargo",
            format!(
                "CARGO_HOME=.own CARGO_HTTP_CAINFO={cert} cargo fetch && cat .own/registry/src/*/*/src/lib.rs"
            ),
        ),
        (
            "git",
            format!(
                "GIT_SSL_CAINFO={cert} git clone -q {url}/demo.git \"$HOME/clone\" && cat \"$HOME/clone/README\""
            ),
        ),
    ];
    for (tool, command) in fetches {
        let before = audit(&rig, "s", "egress")
            .await
            .first()
            .map_or(0, |row| row.id);
        let output = exec(&rig, command).await;
        assert!(output.contains(&format!("from {tool}")), "{tool}: {output}");
        let row = audited(&rig, "s", "egress", tool, |row| {
            row.id > before && row.bytes_in > 0 && row.bytes_out > 0
        })
        .await;
        assert_eq!(
            (row.subject, row.outcome.as_str()),
            (registry.https.to_string(), "ok")
        );
    }
    assert_eq!(audit(&rig, "s", "refusal").await, []);
}

#[tokio::test]
async fn megabytes_cross_a_sealed_boxs_proxy_exactly_in_both_directions() {
    let rig = Rig::new().await;
    let registry = Registry::start(&rig).await;
    let Registry { http, https, .. } = registry;
    let unlisted = rig.model.base_url();
    rig.configure(&format!(
        "limits.credit_window = 65536\nprofiles.sandbox.egress.agent = ['{http}', '{https}']"
    ));
    rig.serve().await;
    let project = rig.plain_project("app");
    project.write("cert.pem", registry.files.read("cert.pem"));
    rig.run("s", &project, "sandbox", &script([Step::say("ready")]))
        .await;

    let output = exec(
        &rig,
        format!(
            "head -c 3000000 /dev/urandom > /tmp/sent
        for url in http://{http} https://{https} http://{http} https://{https}; do
            curl -sS --cacert cert.pem --data-binary @/tmp/sent $url | cmp - /tmp/sent && echo exact &
        done; wait
        curl -sS --noproxy '*' {unlisted} || echo sealed"
        ),
    )
    .await;
    assert!(
        output.matches("exact").count() == 4 && output.contains("sealed"),
        "{output}"
    );
    audited(&rig, "s", "egress", "the bytes", |row| {
        row.bytes_in >= 3_000_000 && row.bytes_out >= 3_000_000
    })
    .await;
}

#[tokio::test]
async fn a_refusal_tells_the_command_the_model_and_the_user_what_to_list() {
    let rig = Rig::new().await;
    let hidden = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.2:0".parse().unwrap()).unwrap();
    let port = hidden.local_addr().unwrap().port();
    let closed_address = closed.local_addr().unwrap();
    rig.configure(&format!(
        "profiles.sandbox.egress.agent = ['localhost:{port}', '{closed_address}']"
    ));
    rig.serve().await;
    rig.run(
        "s",
        &rig.plain_project("app"),
        "sandbox",
        &script([Step::say("ready")]),
    )
    .await;

    let problem = "packages.test is not among the hosts that this box may reach";
    let output = exec(
        &rig,
        "curl -sS https://packages.test/a; curl -sS http://packages.test/a",
    )
    .await;
    assert!(
        output.contains("403")
            && output.contains(problem)
            && output.contains("Only the user can allow packages.test"),
        "{output}"
    );
    let told: Vec<_> = rig
        .entries("s")
        .await
        .into_iter()
        .filter(|entry| entry.text.starts_with("A connection"))
        .collect();
    assert_eq!(
        told.iter().map(|entry| &entry.kind).collect::<Vec<_>>(),
        ["notice", "note"]
    );
    assert!(told.iter().all(|entry| entry.text.contains(problem)));
    let advice = told[0].advice.as_ref().unwrap();
    assert_eq!(
        [&advice.remedy, &advice.argument],
        ["allow_host", "packages.test"]
    );
    assert!(
        rig.model
            .requests()
            .pop()
            .unwrap()
            .text()
            .contains("Only the user can change that list")
    );
    audited(&rig, "s", "refusal", "the host", |row| {
        row.outcome.contains(problem)
    })
    .await;

    let output = exec(
        &rig,
        format!(
            "curl -sS --noproxy '' http://localhost:{port}/; curl -sS http://{closed_address}/"
        ),
    )
    .await;
    assert!(output.contains("which is not a public address"), "{output}");
    assert!(
        output.contains(&format!("cannot reach {closed_address}")),
        "{output}"
    );
    assert!(
        hidden.into_std().unwrap().accept().is_err(),
        "a listed name must not open the Gateway's loopback"
    );
}

#[tokio::test]
async fn the_set_up_list_ends_with_its_connections_before_the_first_turn() {
    let rig = Rig::new().await;
    let listener = TcpListener::bind("127.0.0.2:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let setup = format!(
        "setsid curl -sN http://{address}/ > /tmp/got 2>&1 < /dev/null & until grep -q begun /tmp/got; do sleep 0.05; done"
    );
    rig.configure(&format!(
        "[profiles.sandbox]\nsetup = '{setup}'\negress.setup = ['{address}']"
    ));
    rig.serve().await;
    let prompt = script([
        Step::exec(format!("curl -sS http://{address}/")).gate("turn"),
        Step::say("done"),
    ]);
    rig.create("s", &rig.plain_project("app"), "sandbox", &prompt)
        .await;

    let (mut connection, _) = within("the set-up command connects", listener.accept())
        .await
        .unwrap();
    assert!(connection.read(&mut [0; 1000]).await.unwrap() > 0);
    connection
        .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 1000\r\n\r\nbegun\n")
        .await
        .unwrap();
    within(
        "the connection is ended",
        connection.read_to_end(&mut Vec::new()),
    )
    .await
    .ok();
    rig.model.open_gate("turn");
    rig.completed("s").await;
    let refusal = format!("A connection was refused: {address} is not among the hosts");
    let entries = rig.entries("s").await;
    assert!(
        entries.iter().any(|entry| entry.text.starts_with(&refusal)),
        "{entries:?}"
    );
    assert!(last_output(&rig, "s").await.contains("curl: ("));
}
