//! Failpoints depend on debug assertions alone, so a small program built without them stands for a release.

use std::{fs, path::Path, process::Command};

use outrigger_tests::rig::built;

fn holds(file: &Path, text: &str) -> bool {
    Command::new("grep")
        .args(["-qF", text])
        .arg(file)
        .status()
        .unwrap()
        .success()
}

#[test]
fn a_release_build_holds_no_failpoints() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let manifest: toml::Table = fs::read_to_string(root.join("Cargo.toml"))
        .unwrap()
        .parse()
        .unwrap();
    assert!(
        !manifest["profile"]["release"]
            .to_string()
            .contains("debug-assertions")
    );

    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("main.rs");
    let object = folder.path().join("main.o");
    let module = root.join("gateway-svc/crates/support/src/failpoint.rs");
    let main = r#"fn main() { failpoint!("a.place"); println!("kept.text"); }"#;
    fs::write(
        &source,
        format!("#[path = {module:?}] pub mod failpoint; {main}"),
    )
    .unwrap();
    let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.args([
        "--edition=2024",
        "--emit=obj",
        "-Cdebug-assertions=off",
        "-Clink-dead-code",
        "-o",
    ]);
    assert!(rustc.arg(&object).arg(&source).status().unwrap().success());

    assert!(
        holds(&object, "kept.text") && !holds(&object, "a.place") && !holds(&object, "failpoints")
    );
    assert!(holds(&built("gateway-svc"), "failpoints"));
}
