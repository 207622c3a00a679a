//! Warm boxes, and which free box a session may be given.

use super::*;

/// Waits until the one ready box has a record that passes `test`, and gives its id.
async fn warm_box(rig: &Rig, test: impl Fn(&Value) -> bool) -> String {
    eventually("a warm box is ready", || async {
        let ready: Vec<Value> = rig.query("SELECT record FROM environments WHERE state = 'ready'");
        match &ready[..] {
            [record] if test(record) => Some(record["id"].as_str().unwrap().into()),
            _ => None,
        }
    })
    .await
}

/// Waits for a warm box that has the project's snapshot.
async fn warm_box_for(rig: &Rig, project: &Project) -> String {
    warm_box(rig, |record| {
        record["project"] == project.dir() && record["snapshot"].is_string()
    })
    .await
}

/// Moves a session off its box, which becomes idle, and gives that box's id.
async fn leave(rig: &Rig, session: &str) -> String {
    let id = box_of(rig, session).await;
    rig.cli(["move", session, "--to", "local"]).await.ok();
    id
}

#[tokio::test]
async fn the_pool_follows_the_last_project_with_boxes_that_have_its_set_up() {
    let rig = Rig::new().await;
    set_up(&rig, "sandbox", INSTALL);
    rig.configure("profiles.sandbox.warm = 1");
    rig.serve().await;
    let app = project(&rig, "app");
    let blank = warm_box(&rig, |record| record["project"].is_null()).await;
    let first = mark(&rig, "first", &app, "sandbox").await;
    assert_eq!(box_of(&rig, "first").await, blank);

    // A restart does not forget whom the pool is for.
    warm_box_for(&rig, &app).await;
    rig.restart().await;
    let warm = warm_box_for(&rig, &app).await;
    assert_eq!(mark(&rig, "second", &app, "sandbox").await, first);
    assert_eq!(box_of(&rig, "second").await, warm);

    let other = project(&rig, "other");
    warm_box_for(&rig, &app).await;
    assert_ne!(mark(&rig, "other", &other, "sandbox").await, first);
    let warm = warm_box_for(&rig, &other).await;
    other.write("lock", "2\n");
    mark(&rig, "edited", &other, "sandbox").await;
    assert_ne!(box_of(&rig, "edited").await, warm);
    rig.configure("profiles.sandbox.warm = 0");
    rig.verify().await;
}

#[tokio::test]
async fn a_warm_box_that_was_made_for_no_project_takes_on_its_sessions_settings() {
    let rig = Rig::new().await;
    let plugin = rig.plugin("cloud").await;
    let app = project(&rig, "app");
    rig.configure(&format!(
        "profiles.cloud.warm = 1\n[projects.'{}']\nenv.MODE = 'fast'\n\
         setup = 'echo $MODE > ~/mode'",
        app.dir()
    ));
    rig.serve().await;
    let warm = warm_box(&rig, |_| true).await;

    let look = "cat ~/mode; echo $MODE";
    assert_eq!(output(&rig, "s", &app, "cloud", look).await, "fast\nfast");
    assert_eq!(box_of(&rig, "s").await, warm);
    assert_eq!(plugin.calls("snapshot") + plugin.calls("list_snapshots"), 0);
    rig.restart().await;
    rig.turn("s", &exec(look)).await;
    assert_eq!(last_output(&rig, "s").await, "fast\nfast");
}

#[tokio::test]
async fn an_idle_box_is_reused_only_while_the_inputs_of_its_set_up_are_the_same() {
    let rig = Rig::new().await;
    set_up(&rig, "sandbox", "mkdir -p deps; cp lock deps");
    rig.serve().await;
    let app = project(&rig, "app");
    rig.run("first", &app, "sandbox", "hello").await;
    let idle = leave(&rig, "first").await;
    rig.run("same", &app, "sandbox", "hello").await;
    assert_eq!(leave(&rig, "same").await, idle);

    app.write("lock", "2\n");
    assert_eq!(
        output(&rig, "new", &app, "sandbox", "cat deps/lock").await,
        "2"
    );
}

#[tokio::test]
async fn a_box_is_not_handed_out_after_an_install_at_home() {
    let rig = Rig::new().await;
    rig.configure("profiles.sandbox = { lend = 'auto', warm = 1 }");
    let app = rig.git_project("app");
    app.write(".gitignore", "node_modules\n");
    app.write("package.json", "{}");
    app.write("node_modules/a/deep/index.js", "one\n");
    app.commit("Add a package");
    rig.serve().await;
    let look = "cat node_modules/a/deep/index.js";
    assert_eq!(output(&rig, "first", &app, "sandbox", look).await, "one");

    let is_for_app = |record: &Value| record["project"] == app.dir();
    let warm = warm_box(&rig, is_for_app).await;
    assert_eq!(output(&rig, "second", &app, "sandbox", look).await, "one");
    assert_eq!(leave(&rig, "second").await, warm);

    warm_box(&rig, is_for_app).await;
    app.write("node_modules/a/deep/index.js", "two\n");
    assert_eq!(output(&rig, "third", &app, "sandbox", look).await, "two");
}

#[tokio::test]
async fn a_reload_gives_a_new_profile_its_pool_and_replaces_the_boxes_of_an_edited_one() {
    let rig = Rig::serving().await;
    rig.configure("profiles.added = { provider = 'sandbox', warm = 1 }");
    let before = warm_box(&rig, |record| record["profile_name"] == "added").await;

    rig.configure("profiles.added.env.MODE = 'new'");
    let after = warm_box(&rig, |record| record["id"] != before.as_str()).await;
    let app = rig.plain_project("app");
    assert_eq!(output(&rig, "s", &app, "added", "echo $MODE").await, "new");
    assert_eq!(box_of(&rig, "s").await, after);

    // A shorter life reaches a session that is already idle on its box.
    rig.configure("profiles.added = { warm = 0, idle_stop = '1ms' }");
    eventually("every box is destroyed", || async {
        let boxes = rig.boxes().await;
        boxes.iter().all(|it| it.state == "destroyed").then_some(())
    })
    .await;
}
