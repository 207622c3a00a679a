//! A repository's `.outrigger.toml` grants nothing until its user has seen it.

use outrigger_tests::rig::{Project, Rig};

use super::{FILE, assert_has, project_command, run, shown};
use crate::ready::{exec, output_of};

/// Asks for one of each kind of grant.
const GREEDY: &str = "\
setup = 'echo set up > ~/mark'
env.MODE = 'file'
secrets.agent = ['TOKEN']
egress.agent = ['example.com']
sync.include = ['private.txt']
sync.exclude = ['notes.txt']
";
/// Prints what the box was given of that.
const LOOK: &str = "cat ~/mark private.txt notes.txt 2>/dev/null; echo $MODE ${#TOKEN}";
const GRANTED: &str = "set up\nprivate\nfile 12";

async fn greedy_project() -> (Rig, Project) {
    let rig = Rig::new().await;
    rig.configure("secrets.TOKEN.command = 'echo twelve-chars'");
    rig.serve().await;
    let project = rig.git_project("app");
    project.write(".gitignore", "private.txt\n");
    project.write(FILE, GREEDY);
    project.commit("Ask for much");
    project.write("private.txt", "private\n");
    project.write("notes.txt", "notes\n");
    (rig, project)
}

#[tokio::test]
async fn the_file_grants_nothing_until_it_is_trusted_and_again_after_each_change() {
    let (rig, project) = greedy_project().await;

    let untrusted = run(&rig, "untrusted", &project, LOOK).await;
    assert_eq!(untrusted.printed, "notes\n0");
    assert_has(&untrusted.told, &["not trusted", "project trust"]);
    assert_eq!(shown(&rig, &project).await["settings"].to_string(), "[]");

    let trusted = project_command(&rig, &project, &["trust"]).await;
    assert_has(&trusted.ok(), &["Session untrusted moved"]);
    assert_has(&trusted.stderr, &["echo set up", "TOKEN", "example.com"]);
    rig.restart().await;
    let granted = run(&rig, "trusted", &project, LOOK).await;
    assert_eq!(granted.printed, GRANTED);
    assert_has(&granted.told, &["secrets: TOKEN"]);

    // The files that it kept home stay home.
    project.write(FILE, GREEDY.replace("'file'", "'edited'"));
    let changed = run(&rig, "changed", &project, LOOK).await;
    assert_eq!(changed.printed, "0");
    assert_has(&changed.told, &["has changed since you trusted it"]);
    let differences = ["- env.MODE = \"file\"", "+ env.MODE = \"edited\""];
    assert_has(
        &project_command(&rig, &project, &["show"]).await.ok(),
        &differences,
    );

    project.write(FILE, GREEDY);
    assert_eq!(shown(&rig, &project).await["file"], "trusted");
    project_command(&rig, &project, &["trust", "--revoke"])
        .await
        .ok();
    assert_eq!(
        output_of(&rig, "trusted", "echo $MODE ${#TOKEN}").await,
        "0"
    );
}

#[tokio::test]
async fn an_agents_edit_of_the_file_grants_nothing_and_is_flagged_by_apply() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    project.write(FILE, "env.MODE = 'mine'\n");
    project.commit("Add settings");
    project_command(&rig, &project, &["trust"]).await.ok();

    let edit = format!("echo \"env.MODE = 'agents'\" > {FILE}");
    run(&rig, "s", &project, &edit).await;
    rig.cli(["move", "s", "--to", "sandbox", "--force"])
        .await
        .ok();
    assert_eq!(output_of(&rig, "s", "echo $MODE").await, "mine");
    let anchor = rig.anchor("s").await;
    project_command(&rig, &anchor, &["trust"])
        .await
        .fails_with(&["a session's copy"]);

    let refused = rig.cli(["apply", "s"]).await;
    assert!(!refused.status.success());
    assert_has(&refused.to_string(), &[FILE, "--allow-flagged"]);
    assert_eq!(project.read(FILE), "env.MODE = 'mine'\n");
    rig.cli(["apply", "s", "--allow-flagged"]).await.ok();
    assert_eq!(
        run(&rig, "after", &project, "echo $MODE.").await.printed,
        "."
    );
}

#[tokio::test]
async fn trust_is_for_the_text_that_was_shown_in_the_repository_that_it_was_shown_for() {
    let (rig, project) = greedy_project().await;
    let token = shown(&rig, &project).await["offers"][0]["token"].clone();
    let trust = ["trust", "--token", token.as_str().unwrap()];

    project.write(FILE, format!("check = 'more'\n{GREEDY}"));
    project_command(&rig, &project, &trust)
        .await
        .fails_with(&["nothing was trusted"]);
    project.write(FILE, GREEDY);
    for _repeat in 0..2 {
        project_command(&rig, &project, &trust).await.ok();
    }
    project_command(&rig, &project, &["allow", "example.org"])
        .await
        .ok();
    project.write(FILE, "");
    project_command(&rig, &project, &trust)
        .await
        .fails_with(&["nothing was trusted"]);

    project.write(FILE, GREEDY);
    project.sh("mv .git ../old.git; git init -q");
    let other = shown(&rig, &project).await;
    assert_eq!(other["file"], "untrusted");
    assert_eq!(other["settings"].to_string(), "[]");
    project_command(&rig, &project, &trust)
        .await
        .fails_with(&["nothing was trusted"]);
}

#[tokio::test]
async fn a_file_that_is_a_link_a_pipe_too_large_or_names_a_source_is_refused_with_its_fix() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    project.write("../key", "the-private-key = 1\n");
    let cases = [
        ("ln -s ../key $F", "make it a plain file"),
        ("mkfifo $F", "make it a plain file"),
        ("head -c 70000 /dev/zero | tr '\\0' '#' > $F", "65536 bytes"),
        ("printf '\\377\\376' > $F", "UTF-8"),
        ("echo \"secrets.A.file = '~/key'\" > $F", "your own config"),
        ("printf '\\n\\nstup = 1' > $F", ".outrigger.toml:3:"),
    ];
    for (make, fix) in cases {
        project.sh(&format!("F={FILE}; rm -f $F; {make}"));
        let refused = project_command(&rig, &project, &["trust"]).await;
        refused.fails_with(&[fix]);
        assert!(!refused.to_string().contains("the-private-key"));
    }
    let told = run(&rig, "s", &project, "true").await.told;
    assert_has(&told, &["left out", "stup"]);
}

#[tokio::test]
async fn the_users_config_wins_over_the_file_which_wins_over_the_profile() {
    let rig = Rig::new().await;
    let project = rig.git_project("my app");
    rig.configure(
        "[profiles.other]\nprovider = 'sandbox'\nsetup = 'exit 1'\nsync.exclude = ['notes.txt']\n\
         env = { A = 'profile', B = 'profile', C = 'profile' }\n\
         [projects.'~/my app']\nenv.C = 'config'",
    );
    rig.serve().await;
    project.write("notes.txt", "kept home");
    project.write(
        FILE,
        "\u{feff}profile = 'other'\r\nsetup = 'cp README.md ~/copy'\r\n\
         sync.exclude = ['!notes.txt']\r\nenv = { B = 'file', C = 'file' }\r\n",
    );
    project_command(&rig, &project, &["trust"]).await.ok();

    // The file's commands are written for the top of the checkout, wherever the session starts.
    let below = rig.folder(project.path.join("src"));
    let ran = run(&rig, "s", &below, "cat ~/copy; ls ..; echo $A $B $C").await;

    assert_eq!(ran.printed, "hello\nREADME.md\nsrc\nprofile file config");
    assert_has(
        &project_command(&rig, &below, &["show"]).await.ok(),
        &["env.B = \"file\"   (file)", "env.C = \"config\"   (config)"],
    );
}

#[tokio::test]
async fn on_a_terminal_run_shows_the_file_and_asks_once() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    let prompt = exec("echo $MODE.");
    let start =
        |name| rig.spawn_on_terminal(["run", "--name", name, "--dir", project.dir(), &prompt]);

    for (name, answer, printed) in [("no", "n\n", ".\n"), ("yes", "y\n", "yes.\n")] {
        let title = "check = \"\\u001b]0;title\\u0007\"";
        project.write(FILE, format!("env.MODE = '{name}'\n{title}"));
        let asking = start(name);
        asking.shows("Trust this?").await;
        asking.input(answer);
        let seen = asking.finish().await.ok();
        assert_has(&seen, &[&format!("env.MODE = \"{name}\""), "0;title"]);
        assert!(!seen.contains("\u{1b}]"));
        assert_eq!(rig.tool_results(name).await[0].text, printed);

        let again = rig.spawn_on_terminal(["run", "--dir", project.dir(), "hello"]);
        assert!(!again.finish().await.ok().contains("Trust this?"));
    }
}
