//! Where a session's servers come from, and what a repository may not decide.

use serde_json::json;

use super::{FOLDER, NODE, add_unruly, mcp_rig, offered, texts_of_kind};

#[tokio::test]
async fn a_projects_servers_run_only_while_their_file_is_as_it_was_trusted() {
    let rig = mcp_rig().await;
    rig.serve().await;
    let project = rig.git_project("app");
    let server = json!({"command": *NODE, "args": [format!("{FOLDER}/unruly.cjs")]});
    let file = json!({"mcpServers": {"Team Tools": server, "empty": {}}}).to_string();
    project.write(".mcp.json", &file);

    let ran = rig
        .cli(["run", "--name", "s", "--dir", project.dir(), "hello"])
        .await;
    assert!(ran.stderr.contains(".mcp.json is not trusted"), "{ran}");
    assert_eq!(offered(&rig), [""; 0]);

    let trusted = rig
        .cli(["project", "trust", "--yes", "--dir", project.dir()])
        .await;
    assert!(format!("{trusted}").contains("unruly.cjs"), "{trusted}");
    assert!(trusted.stdout.contains("empty of .mcp.json is left out"));
    rig.turn("s", "hello").await;
    assert!(offered(&rig).contains(&"mcp__Team-Tools__count".into()));

    project.write(".mcp.json", file.replace("Team", "Other"));
    rig.turn("s", "hello").await;
    assert_eq!(offered(&rig), [""; 0]);

    project.write(".mcp.json", &file);
    rig.configure(&format!(
        "[projects.{:?}]\nmcp.Team-Tools.enabled = false",
        project.dir()
    ));
    rig.restart().await;
    rig.turn("s", "hello").await;
    assert_eq!(offered(&rig), [""; 0]);
    assert_eq!(rig.model.violations(), [""; 0]);
}

#[tokio::test]
async fn nothing_of_a_repositorys_runs_on_the_gateway_unasked() {
    let rig = mcp_rig().await;
    add_unruly(&rig, "box", "");
    rig.serve().await;
    let project = rig.git_project("app");
    rig.run("s", &project, "local", "hello").await;
    assert_eq!(offered(&rig), [""; 0]);
    assert!(texts_of_kind(&rig, "s", "notice").await[0].contains("local_exec"));

    project.write(".mcp.json", "{,}");
    let trusted = rig
        .cli(["project", "trust", "--yes", "--dir", project.dir()])
        .await;
    trusted.fails_with(&[".mcp.json", "not JSON", "line 1"]);

    project.write(
        ".outrigger.toml",
        "[mcp.x]\ncommand = ['sh']\non = 'gateway'\n",
    );
    let trusted = rig
        .cli(["project", "trust", "--yes", "--dir", project.dir()])
        .await;
    trusted.fails_with(&[".outrigger.toml:3", "may not run a command on the Gateway"]);
}

#[test]
fn a_mistake_in_a_servers_table_names_its_way_out() {
    let mistakes = [
        ("mcp.a.command = 'npx -y server'", "each argument apart"),
        (
            "mcp.a = { command = ['x'], approval = 'ask' }",
            "add on = \"gateway\"",
        ),
        ("mcp.a__b.command = ['x']", "with no __"),
        ("mcp.a.tools = ['x']", "exactly one of command and url"),
        ("mcp.a.url = 'example.com'", "starts with http://"),
        ("fetch.hosts = ['https://example.com']", "no scheme or path"),
    ];
    for (table, fix) in mistakes {
        let error =
            gateway_config::Config::parse("config.toml".as_ref(), table.into()).unwrap_err();
        assert!(error.to_string().contains(fix), "{error}");
    }
}
