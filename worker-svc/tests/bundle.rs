//! Checks that the worker's program is static, and holds nothing that belongs on the Gateway.

use std::process::Command;

const WORKER: &str = env!("CARGO_BIN_EXE_worker-svc");

/// Crates that hold keys, state or a public surface, all of which stay on the Gateway.
const GATEWAY_ONLY: &[&str] = &[
    "aws-lc",
    "axum",
    "gateway-svc",
    "libsqlite3",
    "maud",
    "native-tls",
    "openssl",
    "opentelemetry",
    "reqwest",
    "ring",
    "russh",
    "rustls",
    "sea-orm",
    "sqlx",
    "sse-stream",
    "ssh-key",
];

fn stdout(command: &mut Command) -> String {
    let output = command.output().expect("the tool is installed");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into()
}

#[test]
fn the_worker_needs_no_loader_and_no_shared_library() {
    let headers = stdout(Command::new("readelf").args(["--program-headers", "--dynamic", WORKER]));
    assert!(
        headers.contains("LOAD") && !headers.contains("NEEDED") && !headers.contains("INTERP"),
        "{headers}"
    );
    assert!(stdout(Command::new(WORKER).arg("--version")).starts_with("worker-svc "));
}

#[test]
fn the_worker_depends_on_no_ssh_database_tls_model_or_web_crate() {
    let args = [
        "tree",
        "--offline",
        "--package",
        "worker-svc",
        "--edges",
        "normal",
        "--prefix",
        "none",
    ];
    let tree = stdout(Command::new(env!("CARGO")).args(args));
    let names: Vec<_> = tree
        .lines()
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert!(names.contains(&"tonic"), "{tree}");
    let banned: Vec<_> = names
        .into_iter()
        .filter(|name| is_gateway_only(name))
        .collect();
    assert_eq!(banned, [""; 0]);
}

/// Matches whole words of the name, so that `ring` does not match `stringprep`.
fn is_gateway_only(name: &str) -> bool {
    let name = format!("-{name}-");
    GATEWAY_ONLY
        .iter()
        .any(|stem| name.contains(&format!("-{stem}-")))
}
