//! Getting started: `init`, keys, `doctor`, completions, the example config and the quickstart script.

use std::{fs, os::unix::fs::PermissionsExt};

use gateway_config::Config;
use outrigger_tests::{
    model::{Step, script},
    rig::{MODEL_KEY, Output, Rig, built},
};

use super::source;

async fn rig_without_config() -> Rig {
    let rig = Rig::new().await;
    fs::remove_dir_all(rig.home()).unwrap();
    rig
}

/// Runs a program with no `--home`.
async fn bare(rig: &Rig, program: &std::path::Path, args: &[&str]) -> Output {
    let mut command = rig.scratch.command(program);
    command.args(args);
    rig.scratch.spawn(command).finish().await
}

#[tokio::test]
async fn init_with_a_server_gives_a_working_home_in_the_xdg_directories() {
    let rig = rig_without_config().await;
    let program = built("gateway-svc");
    let home = rig.folder(rig.scratch.user_home());
    // Too long for a socket's address.
    let data = home.path.join("data-".repeat(24));
    rig.scratch.set_variable("XDG_DATA_HOME", &data);
    bare(&rig, &program, &["init", "--server", &rig.model.base_url()])
        .await
        .ok();
    let doctor = bare(&rig, &program, &["doctor", "--json"]).await.json();
    let findings = doctor["findings"].as_array().unwrap();
    assert!(
        findings
            .iter()
            .any(|finding| finding["check"].as_str().unwrap().starts_with("sandbox: ")),
        "{doctor}"
    );
    assert!(
        findings
            .iter()
            .all(|finding| finding["outcome"] == "passed" || finding["check"] == "project"),
        "{doctor}"
    );
    let run = bare(
        &rig,
        &program,
        &["run", "--dir", rig.plain_project("app").dir(), "hello"],
    )
    .await;
    assert!(
        run.ok() == "done\n" && run.stderr.contains("on sandbox") && !run.stderr.contains("--home"),
        "{run}"
    );
    assert!(home.has(".config/outrigger/config.toml"));
    assert_eq!(
        data.join("outrigger")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o077,
        0
    );
    rig.nothing_is_left().await;
}

#[tokio::test]
async fn init_picks_up_a_key_variable_without_storing_the_key_and_never_overwrites() {
    let rig = rig_without_config().await;
    rig.cli(["init", "--model", "x"])
        .await
        .fails_with(&["--server", "OPENAI_API_KEY"]);
    assert!(!rig.config_file().exists());
    rig.scratch.set_variable("OPENAI_API_KEY", MODEL_KEY);
    assert_eq!(
        rig.cli(["init", "--model", "mine", "--json"]).await.json()["default_model"],
        "openai/mine"
    );
    fs::remove_file(rig.config_file()).unwrap();
    let qualified = rig.cli(["init", "--model", "openai/mine", "--json"]).await;
    assert_eq!(qualified.json()["default_model"], "openai/mine");
    let written = fs::read_to_string(rig.config_file()).unwrap();
    assert!(
        written.contains("api_key_env = \"OPENAI_API_KEY\"") && !written.contains(MODEL_KEY),
        "{written}"
    );

    rig.scratch.set_variable("ANTHROPIC_API_KEY", MODEL_KEY);
    assert!(rig.cli(["init"]).await.ok().contains("left as it is"));
    rig.cli(["init", "--model", "other"])
        .await
        .fails_with(&["never replaced", "default_model = \"anthropic/other\""]);
    assert_eq!(fs::read_to_string(rig.config_file()).unwrap(), written);
}

#[tokio::test]
async fn a_key_comes_from_a_variable_a_file_or_a_command() {
    let rig = Rig::new().await;
    rig.model.require_key(MODEL_KEY);
    rig.folder(rig.scratch.user_home())
        .write("key", format!("\u{feff}{MODEL_KEY}\r\n"));
    let project = rig.plain_project("app");
    rig.unconfigure("models.lab.api_key_env");
    for (key, value) in [
        ("env", "LAB_KEY"),
        ("file", "~/key"),
        ("command", "cat ~/key"),
    ] {
        rig.configure(&format!("models.lab.api_key_{key} = '{value}'"));
        rig.cli(["run", "--on", "local", "--dir", project.dir(), "hello"])
            .await
            .ok();
        rig.unconfigure(&format!("models.lab.api_key_{key}"));
        rig.scratch.remove_variable("LAB_KEY");
    }
    assert_eq!(rig.model.request_count(), 3);
}

#[tokio::test]
async fn completions_work_in_a_real_shell() {
    let rig = rig_without_config().await;
    let home = rig.folder(rig.scratch.user_home());
    home.write(
        "gateway-svc.fish",
        rig.cli(["completions", "fish"]).await.ok(),
    );
    home.sh("touch gateway-svc; chmod +x gateway-svc");
    let offered =
        home.sh("PATH=$PWD:$PATH fish -N -c 'source gateway-svc.fish; complete -C \"gateway-svc sessions ke\"'");
    assert!(offered.starts_with("keepalive"), "{offered}");
}

#[test]
fn the_example_config_loads_with_and_without_its_commented_settings() {
    let path = source("deploy/config.example.toml");
    let text = fs::read_to_string(&path).unwrap();
    let lines = text.lines().map(|line| {
        line.strip_prefix('#')
            .filter(|rest| !rest.starts_with(' '))
            .unwrap_or(line)
    });
    for text in [lines.collect::<Vec<_>>().join("\n"), text] {
        gateway_environment::check_config(&Config::parse(&path, text).unwrap()).unwrap();
    }
}

#[test]
fn the_manual_names_every_key_of_the_config() {
    let pages = fs::read_dir(source("docs"))
        .unwrap()
        .filter_map(|page| fs::read_to_string(page.unwrap().path()).ok());
    let manual: String = pages.collect();
    let profile = ["", "egress.", "sync.", "checkpoint.", "budget."]
        .map(|table| format!("profiles.p.{table}"));
    let tables = [
        "",
        "gateway.",
        "agent.",
        "limits.",
        "timing.",
        "models.m.",
        "search.",
        "fetch.",
        "mcp.m.",
        "publish.",
    ];
    for table in tables.into_iter().chain(profile.iter().map(String::as_str)) {
        // The error for an unknown key lists the known ones.
        let error = Config::parse("config.toml".as_ref(), format!("{table}unknown = 1"))
            .unwrap_err()
            .to_string();
        for key in error
            .split_once("expected")
            .unwrap()
            .1
            .split('`')
            .skip(1)
            .step_by(2)
        {
            let forms = [
                format!("{key}`"),
                format!("`{key}."),
                format!("[{key}]"),
                format!("[{key}."),
            ];
            assert!(
                forms.iter().any(|form| manual.contains(form)),
                "{table}{key} is not in the manual"
            );
        }
    }
}

#[tokio::test]
async fn quickstart_gives_a_labelled_tour_without_a_model_and_does_the_prompt_with_one() {
    let rig = rig_without_config().await;
    let quickstart = source("deploy/quickstart.sh");
    let bin = built("scripted-model");
    let bin = bin.parent().unwrap().to_str().unwrap();
    let home = rig.folder(rig.scratch.user_home());
    let tour = bare(&rig, &quickstart, &["--bin", bin]).await;
    assert!(tour.ok().contains("1 commit on outrigger/tour"), "{tour}");
    assert!(
        tour.stderr.contains("SCRIPTED") && tour.stderr.contains("--server ollama"),
        "{tour}"
    );
    assert!(!home.has(".config/outrigger"));
    rig.nothing_is_left().await;

    let project = rig.git_project("my app");
    let prompt = script([Step::exec("echo hi > hi.txt")]);
    let args = [
        "--bin",
        bin,
        "--server",
        &rig.model.base_url(),
        "--model",
        "coder",
        "--dir",
        project.dir(),
        &prompt,
    ];
    assert!(bare(&rig, &quickstart, &args).await.ok().contains("hi.txt"));
    assert_eq!(rig.folder(rig.scratch.path("tmp")).sh("ls -A"), "");
}
