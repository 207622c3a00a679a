//! The control API's calls, each on an open connection.

use outrigger_protocol::control::*;
use outrigger_tests::{
    model::{Step, script},
    rig::{Project, Rig},
};
use tonic::{Response, Streaming};

use crate::{
    probe::{follow, timed},
    report::median,
};

/// The first of these opens the connection.
const SAMPLES: usize = 9;

/// Each call's median milliseconds. They act on the session `long`, or on one that is made for them.
pub async fn time_all(rig: &Rig, project: &Project) -> Vec<(&'static str, f64)> {
    let mut sessions = rig.sessions();
    let mut changes = rig.changes();
    let mut gateway = rig.gateway_service();
    let mut boxes = rig.environments();
    let mut times: Vec<(_, f64)> = Vec::new();
    macro_rules! time {
        ($client:ident . $rpc:ident, $request:ident { $($field:ident : $value:expr),* } $(, $read:ident)?) => {{
            #[allow(clippy::needless_update, reason = "some calls name every field")]
            let request = $request { $($field: $value.into(),)* ..Default::default() };
            let mut reply = None;
            let call = async {
                let answer = $client.$rpc(request).await.expect(stringify!($rpc));
                $(let answer = $read(answer).await;)?
                reply = Some(answer.into_inner());
            };
            times.push((stringify!($rpc).trim_start_matches("r#"), timed(call).await));
            reply.expect("it was awaited")
        }};
    }
    for _ in 0..SAMPLES {
        time!(gateway.get_gateway, GetGatewayRequest {});
        time!(gateway.create_login_url, CreateLoginUrlRequest {});
        time!(sessions.get_session, SessionRef { session: "long" });
        time!(sessions.list_sessions, ListSessionsRequest { limit: 10u32 });
        time!(
            sessions.list_entries,
            ListEntriesRequest {
                session: "long",
                limit: 4u32
            }
        );
        time!(sessions.watch, WatchRequest { session: "long" }, first);
        time!(sessions.cancel, SessionRef { session: "long" });
        time!(
            sessions.export_session,
            ExportSessionRequest { session: "small" },
            all
        );
        time!(changes.get_path, SessionRef { session: "long" });
        time!(changes.get_changes, SessionRef { session: "long" });
        time!(changes.diff, DiffRequest { session: "long" }, all);
        time!(
            changes.apply,
            ApplyRequest {
                session: "long",
                dry_run: true
            }
        );
        time!(changes.list_checkpoints, SessionRef { session: "long" });
        time!(
            boxes.list_audit,
            ListAuditRequest {
                session: "long",
                limit: 4u32
            }
        );
        time!(boxes.list_environments, ListEnvironmentsRequest {});
        let checkpoint = time!(changes.create_checkpoint, SessionRef { session: "long" }).id;
        time!(
            changes.restore_checkpoint,
            RestoreCheckpointRequest {
                session: "long",
                checkpoint: checkpoint
            }
        );
        follow(
            rig,
            time!(
                sessions.send,
                SendRequest {
                    session: "long",
                    text: "hello"
                }
            ),
        )
        .await;

        let dir = project.dir();
        let prompt = script([Step::exec("git commit -q --allow-empty -m more")]);
        let sent = time!(
            sessions.create_session,
            CreateSessionRequest {
                name: "new",
                dir: dir,
                prompt: prompt
            }
        );
        follow(rig, sent).await;
        time!(
            changes.publish,
            PublishRequest {
                session: "new",
                no_pull_request: true
            }
        );
        project.sh("git push -q origin :outrigger/new");
        let placement = time!(
            sessions.r#move,
            MoveRequest {
                session: "new",
                to: "sandbox"
            }
        )
        .placement;
        let id = placement.expect("a placement").environment_id;
        time!(
            sessions.keep_alive,
            KeepAliveRequest {
                session: "new",
                duration_ms: 60_000u32
            }
        );
        time!(
            sessions.update_session,
            UpdateSessionRequest {
                session: "new",
                effort: "low"
            }
        );
        time!(sessions.compact, SessionRef { session: "new" });
        time!(boxes.get_environment, EnvironmentRef { environment: &id });
        time!(
            boxes.create_debug_credential,
            EnvironmentRef { environment: &id }
        );
        time!(
            sessions.delete_session,
            DeleteSessionRequest {
                session: "new",
                discard: true
            }
        );
        project.sh("git update-ref -d refs/heads/outrigger/new");
        let id = time!(
            boxes.create_environment,
            CreateEnvironmentRequest { profile: "sandbox" }
        )
        .id;
        time!(
            boxes.destroy_environment,
            DestroyEnvironmentRequest { environment: id }
        );
    }
    let calls = times.len() / SAMPLES;
    (0..calls)
        .map(|call| {
            (
                times[call].0,
                median(times[call..].iter().step_by(calls).map(|time| time.1)),
            )
        })
        .collect()
}

async fn first<T>(mut reply: Response<Streaming<T>>) -> Response<Streaming<T>> {
    reply.get_mut().message().await.expect("a first message");
    reply
}

async fn all<T>(mut reply: Response<Streaming<T>>) -> Response<Streaming<T>> {
    while reply
        .get_mut()
        .message()
        .await
        .expect("the stream lasts")
        .is_some()
    {}
    reply
}
