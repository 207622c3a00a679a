//! A box's network as ordinary tools meet it, against servers that the test starts.

use outrigger_protocol::control::Entry;
use outrigger_tests::{
    model::{Step, script},
    rig::{Account, Rig, Sshd, shell_word},
};

use crate::protocol::registry::Registry;

/// The names that only the Gateway can resolve.
const HOSTS: &str = "127.0.0.1 localhost git.test\n127.0.0.2 web.test cdn.web.test\n";

const FETCH_IN_NODE: &str =
    "node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)'";
const FETCH_IN_PYTHON: &str = "/usr/bin/python3 -c \
    'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())'";
const FETCH_IN_JAVA: &str = "class Fetch { public static void main(String[] urls) throws Exception { \
    for (var url : urls) new java.net.URI(url).toURL().openStream().transferTo(System.out); } }";
/// Listens on every address, and writes its port to the file `port`.
const LOCAL_SERVER: &str = "node -e 'require(\"http\").createServer((_, r) => r.end(\"from the box\\n\"))\
    .listen(0, function () { require(\"fs\").writeFileSync(\"port\", this.address().port + \"\\n\") })'";

/// Starts an ordinary account's Gateway in a mount namespace of its own, in which [`HOSTS`] is `/etc/hosts`.
async fn serve_with_test_names(rig: &Rig) {
    let hosts = rig.scratch.path("hosts");
    rig.scratch.write(&hosts, HOSTS);
    let enter =
        r#"mount --bind "$0" /etc/hosts && exec setpriv --inh-caps=-all --ambient-caps=-all "$@""#;

    let mut command = rig.scratch.command("unshare");
    command
        .args([
            "--map-current-user",
            "--keep-caps",
            "--mount",
            "sh",
            "-c",
            enter,
        ])
        .arg(hosts)
        .arg(rig.scratch.path("bin/gateway-svc"))
        .args(["serve", "--home"])
        .arg(rig.home());
    rig.serve_with(command).await.unwrap();
}

async fn exec(rig: &Rig, command: impl AsRef<str>) -> String {
    let prompt = script([Step::exec(command), Step::say("done")]);
    rig.turn("s", &prompt).await;
    rig.tool_results("s").await.pop().unwrap().text
}

async fn refusals(rig: &Rig, kind: &str) -> Vec<Entry> {
    let mut entries = rig.entries("s").await;
    entries.retain(|entry| entry.kind == kind && entry.text.starts_with("A connection"));
    entries
}

/// The remedy and the host of each refusal that the user was shown.
async fn remedies(rig: &Rig) -> Vec<String> {
    let notices = refusals(rig, "notice").await.into_iter();
    let advice = notices.map(|notice| notice.advice.unwrap());
    advice
        .map(|it| format!("{} {}", it.remedy, it.argument))
        .collect()
}

/// Has each tool fetch from a listed host and from a server on the box.
async fn check_ordinary_tools(rig: &Rig, profile: &str) {
    let web = Registry::start(rig).await;
    web.files.write("page", "from the host\n");
    let git = Sshd::start(&rig.scratch, "").await;
    let repository = rig.git_project("served");
    let http = web.http.port();
    let https = web.https.port();
    let ssh = git.address.port();
    rig.configure(&format!(
        "profiles.{profile}.egress.agent = ['*.web.test:{http}', 'web.test:{https}', 'git.test:{ssh}', '{}', '{}', '{}']",
        web.http, web.https, git.address
    ));
    serve_with_test_names(rig).await;

    let project = rig.plain_project("app");
    project.write("cert.pem", web.files.read("cert.pem"));
    project.write("Fetch.java", FETCH_IN_JAVA);
    rig.run("s", &project, profile, &script([Step::say("ready")]))
        .await;

    let start =
        format!("{LOCAL_SERVER} > /dev/null & until [ -s port ]; do sleep 0.05; done; cat port");
    let started = exec(rig, start).await;
    let local_port = started.lines().next().unwrap();
    let urls = format!(
        "http://cdn.web.test:{http}/page http://{}/page http://localhost:{local_port}/ http://0.0.0.0:{local_port}/",
        web.http
    );
    let each = |program: &str| format!("for url in {urls}; do {program} $url; done");
    for command in [
        each("curl -sS"),
        each("wget -nv -O-"),
        each(FETCH_IN_PYTHON),
        each(FETCH_IN_NODE),
        format!("java Fetch.java {urls}"),
    ] {
        let output = exec(rig, &command).await;
        let counts = ["from the host", "from the box"].map(|text| output.matches(text).count());
        assert_eq!(counts, [2, 2], "{command}: {output}");
    }

    let secure =
        format!("NODE_EXTRA_CA_CERTS=cert.pem {FETCH_IN_NODE} https://web.test:{https}/page");
    let output = exec(rig, secure).await;
    assert!(output.contains("from the host"), "{output}");

    let key = shell_word(std::fs::read_to_string(&git.identity_file).unwrap());
    let login = format!("{}@git.test", git.user);
    let command = format!(
        "umask 077; printf %s {key} > ~/key; echo '[git.test]:{ssh} {}' > ~/known
        export GIT_SSH_COMMAND=\"ssh -i $HOME/key -o UserKnownHostsFile=$HOME/known\"
        git ls-remote --upload-pack='git -c safe.directory=* upload-pack' ssh://{login}:{ssh}{}; $GIT_SSH_COMMAND -p {ssh} {login} echo from ssh",
        git.host_key,
        repository.dir()
    );
    let output = exec(rig, command).await;
    assert!(
        output.contains("refs/heads/main") && output.contains("from ssh"),
        "{output}"
    );
    assert_eq!(remedies(rig).await, [""; 0]);

    // The name is listed, but not with SSH's own port.
    exec(rig, format!("ssh {login} true")).await;
    assert_eq!(remedies(rig).await, ["allow_host git.test:22"]);
}

#[tokio::test]
async fn in_a_sandbox_any_tool_reaches_a_listed_host_with_no_settings_of_its_own() {
    let rig = Rig::as_account(Account::Ordinary).await;
    check_ordinary_tools(&rig, "sandbox").await;

    let output = exec(
        &rig,
        "echo \"[$NODE_OPTIONS$JAVA_TOOL_OPTIONS]\"; getent hosts a.localhost",
    )
    .await;
    assert!(output.starts_with("[]\n127.0.0.1 "), "{output}");
}

#[tokio::test]
async fn on_another_box_node_java_and_ssh_are_pointed_at_the_proxy() {
    let rig = Rig::as_account(Account::Ordinary).await;
    let _sshd = rig.static_ssh("dev").await;
    rig.configure("profiles.dev.env.NODE_OPTIONS = '--no-warnings'");
    check_ordinary_tools(&rig, "dev").await;
}

#[tokio::test]
async fn with_no_list_a_download_fails_at_the_first_try_and_names_its_host() {
    let rig = Rig::serving().await;
    let project = rig.plain_project("app");
    project.write("package.json", r#"{"dependencies": {"demo": "1.0.0"}}"#);
    project.write(
        "package-lock.json",
        r#"{"lockfileVersion": 3, "packages": {"": {"dependencies": {"demo": "1.0.0"}},
            "node_modules/demo": {"version": "1.0.0", "resolved": "https://packages.test/demo.tgz"}}}"#,
    );
    rig.run("s", &project, "sandbox", &script([Step::say("ready")]))
        .await;

    let npm =
        "npm ci --registry https://packages.test --no-audit --no-update-notifier --loglevel http";
    let output = exec(&rig, npm).await;
    assert!(
        output.contains("ENOTFOUND") && !output.contains("attempt 2"),
        "{output}"
    );
    let request = rig.model.requests().pop().unwrap().text().to_owned();
    assert!(
        request.contains("ask them to allow packages.test"),
        "{request}"
    );

    // A project's tests see what they would on a machine that is offline.
    let others =
        "env | grep -ci _proxy=; getent hosts nowhere.invalid || echo unknown; ssh git.test true";
    let output = exec(&rig, others).await;
    assert!(
        output.starts_with("0\nunknown\n") && output.contains("Could not resolve"),
        "{output}"
    );
    assert_eq!(
        remedies(&rig).await,
        ["allow_host packages.test", "allow_host git.test"]
    );
    assert_eq!(refusals(&rig, "note").await.len(), 2);
}

#[tokio::test]
async fn a_set_up_with_no_list_shows_the_user_which_host_to_allow_for_it() {
    let rig = Rig::new().await;
    rig.configure("profiles.sandbox.setup = 'curl -sS https://packages.test/'");
    let project = rig.plain_project("app");
    let output = rig.cli(["run", "--dir", project.dir(), "hello"]).await;
    output.fails_with(&["project allow packages.test --setup"]);

    let refused = async |dir| {
        let shown = rig.cli(["project", "show", "--json", "--dir", dir]).await;
        shown.json()["refused"].to_string()
    };
    assert!(refused(project.dir()).await.contains("packages.test"));
    let neighbour = rig.plain_project("app2");
    assert_eq!(refused(neighbour.dir()).await, "[]");
}

#[tokio::test]
async fn plain_requests_in_a_row_share_one_connection_to_their_host() {
    let rig = Rig::new().await;
    let web = Registry::start(&rig).await;
    web.files.write("page", "from the host\n");
    rig.configure(&format!("profiles.sandbox.egress.agent = ['{}']", web.http));
    rig.serve().await;
    rig.run(
        "s",
        &rig.plain_project("app"),
        "sandbox",
        &script([Step::say("ready")]),
    )
    .await;

    let output = exec(&rig, format!("curl -sS 'http://{}/page?[1-20]'", web.http)).await;
    assert_eq!(output.matches("from the host").count(), 20, "{output}");
    assert_eq!(web.connections(), 1);
}
