//! What a developer's tools expect of a Linux.

use outrigger_tests::{
    model::{Step, script},
    rig::{Account, Rig},
};

/// Each is a claim, and a script that succeeds if it holds.
const EXPECTATIONS: &[(&str, &str)] = &[
    (
        "the account has a name",
        r#"[ "$USER $LOGNAME $(id -un) $(id -gn)" = "box box box box" ]"#,
    ),
    (
        "the account has its home",
        r#"[ "$(getent passwd box | cut -d: -f6)" = "$HOME" ]"#,
    ),
    (
        "every owner has a name",
        r#"getent passwd root "$(stat -c %u /usr)" && getent group "$(stat -c %g /usr)""#,
    ),
    (
        "the id fits old archives",
        "touch packed && tar --format=ustar -cf /tmp/packed.tar packed",
    ),
    (
        "the machine has its name",
        r#"[ "$(cat /etc/hostname)" = "$(uname -n)" ] && getent hosts box localhost"#,
    ),
    (
        "the machine has an id",
        "grep -Ex '[0-9a-f]{32}' /etc/machine-id",
    ),
    (
        "services have names",
        "[ ! -e /etc/services ] || getent services http",
    ),
    (
        "the processors can be counted",
        "lscpu && grep . /sys/devices/system/cpu/possible",
    ),
    ("the mounts are listed", "grep /proc /etc/mtab && df /tmp"),
    (
        "the temporary folders are apart",
        "touch /var/tmp/apart && [ ! -e /tmp/apart ]",
    ),
    (
        "servers have their folders",
        "touch /var/run/postgresql/a /var/log/postgresql/a /run/mysqld/a /var/lock/a",
    ),
    ("the folder above is writable", "mkdir ../beside"),
    ("text is UTF-8", r#"[ "$(printf '\303\251' | wc -m)" = 1 ]"#),
    (
        "a terminal opens",
        "script -qec 'test -t 0' /dev/null </dev/null",
    ),
    (
        "descriptors have paths",
        "bash -c 'cat <(echo a) /dev/stdin' </dev/null",
    ),
    (
        "processes share memory",
        "python3 -c 'import multiprocessing as m; m.Pool(2).map(abs, [1])'",
    ),
    (
        "a server listens on loopback",
        r#"python3 -c 'import socket as s; l = s.create_server((s.gethostname(), 0)); s.create_connection(l.getsockname())'"#,
    ),
    (
        "a compiler links",
        "echo 'int main(){}' | cc -xc - -o /tmp/empty && /tmp/empty",
    ),
    (
        "a user namespace nests",
        r#"[ "$(unshare --map-root-user id -u)" = 0 ]"#,
    ),
];

/// What a script printed in a new box.
async fn run_in_box(account: Account, command: &str) -> String {
    let rig = Rig::as_account(account).await;
    rig.serve().await;
    let prompt = script([Step::exec(command), Step::say("done")]);
    rig.run("s", &rig.plain_project("app"), "sandbox", &prompt)
        .await;
    rig.tool_results("s").await.pop().unwrap().text
}

async fn a_box_is_an_ordinary_linux(account: Account) {
    let mut command = String::new();
    for (claim, script) in EXPECTATIONS {
        command += &format!("if ({script}) >/dev/null; then echo 'holds: {claim}'; fi\n");
    }
    let printed = run_in_box(account, &command).await;
    for (claim, _) in EXPECTATIONS {
        assert!(
            printed.contains(&format!("holds: {claim}\n")),
            "{claim}:\n{printed}"
        );
    }
}

#[tokio::test]
async fn a_box_of_the_current_account_is_an_ordinary_linux() {
    a_box_is_an_ordinary_linux(Account::Current).await;
}

#[tokio::test]
async fn a_box_of_an_ordinary_account_is_an_ordinary_linux() {
    a_box_is_an_ordinary_linux(Account::Ordinary).await;
}

#[tokio::test]
async fn a_browser_renders_inside_its_own_sandbox() {
    let command = "echo '<script>document.write(6 * 7, `px`)</script>' > page.html
                   chromium --headless --disable-gpu --dump-dom page.html 2>/tmp/log || tail /tmp/log";
    let printed = run_in_box(Account::Current, command).await;
    assert!(printed.contains("42px"), "{printed}");
}
