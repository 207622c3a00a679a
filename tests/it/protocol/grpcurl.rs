//! Debugging with the real grpcurl, as the manual describes it.

use outrigger_tests::{
    model::{Step, script},
    rig::{Output, Rig},
};

use super::{audited, box_of};

async fn grpcurl(rig: &Rig, flags: &[&str], socket: &str, words: &[&str]) -> Output {
    let folders = std::env::var_os("PATH").unwrap();
    let program = std::env::split_paths(&folders)
        .map(|folder| folder.join("grpcurl"))
        .find(|path| path.is_file());
    let mut command = rig.scratch.command(program.expect("grpcurl is on PATH"));
    command
        .arg("-plaintext")
        .args(flags)
        .arg(format!("unix://{socket}"))
        .args(words);
    rig.scratch.spawn(command).finish().await
}

#[tokio::test]
async fn grpcurl_reads_the_control_api_and_a_boxs_tunnel_but_cannot_act_as_its_worker() {
    const STATUS: &str = "outrigger.worker.v1.WorkerService/Status";
    let rig = Rig::serving().await;
    let session = rig
        .run(
            "s",
            &rig.plain_project("app"),
            "sandbox",
            &script([Step::say("hi")]),
        )
        .await;
    let environment = box_of(&rig, "s").await;

    let control = rig.control_socket().display().to_string();
    let services = grpcurl(&rig, &[], &control, &["list"]).await.ok();
    assert!(
        services.contains("outrigger.control.v1.SessionService")
            && !services.contains("outrigger.worker")
    );
    assert_eq!(
        grpcurl(&rig, &[], &control, &["grpc.health.v1.Health/Check"])
            .await
            .json()["status"],
        "SERVING"
    );
    let get = ["outrigger.control.v1.SessionService/GetSession"];
    assert_eq!(
        grpcurl(&rig, &["-d", r#"{"session": "s"}"#], &control, &get)
            .await
            .json()["id"],
        session.id
    );

    let minted = rig
        .cli(["env", "credential", &environment, "--json"])
        .await
        .json();
    let [tunnel, credential] =
        ["host_socket", "credential"].map(|key| minted[key].as_str().unwrap());
    let header = format!("authorization: Bearer {credential}");
    let authorized = ["-H", &header];
    let services = grpcurl(&rig, &authorized, tunnel, &["list"]).await.ok();
    assert!(
        services.contains("outrigger.worker.v1.InferenceService")
            && !services.contains("outrigger.control")
    );
    let described = grpcurl(
        &rig,
        &authorized,
        tunnel,
        &["describe", "outrigger.worker.v1.Scope"],
    )
    .await
    .ok();
    assert!(described.contains("owner_epoch"), "{described}");
    let status = grpcurl(&rig, &authorized, tunnel, &[STATUS]).await.json();
    assert_eq!(
        (&status["sessionId"], &status["environmentId"]),
        (&session.id.into(), &environment.into())
    );

    grpcurl(&rig, &[], tunnel, &["list"])
        .await
        .fails_with(&["Unauthenticated"]);
    for rpc in [
        "SessionService/CommitTranscript",
        "WorkerService/RenewCredential",
    ] {
        let refused = grpcurl(
            &rig,
            &authorized,
            tunnel,
            &[&format!("outrigger.worker.v1.{rpc}")],
        )
        .await;
        refused.fails_with(&["PermissionDenied", "read-only"]);
        audited(&rig, "s", "refusal", rpc, |row| row.subject == rpc).await;
    }
    rig.turn(
        "s",
        &script([Step::exec("true"), Step::say("the worker is undisturbed")]),
    )
    .await;
}
