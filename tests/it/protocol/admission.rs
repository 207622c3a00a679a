//! `Admit`, and the life of a credential.

use ed25519_dalek::{Signer, SigningKey};
use futures_util::stream;
use outrigger_protocol::{
    admission::challenge,
    worker::{AdmitRequest, StatusRequest},
};
use outrigger_tests::{
    model::{Step, script},
    rig::{Signal, eventually},
};
use tonic::Code;

use super::{
    audit, audited, epoch,
    impostor::{Impostor, PROFILE, framed, public, rig_with},
    last_output,
};

#[tokio::test]
async fn admit_checks_the_key_the_build_the_features_the_runtime_and_the_tools() {
    let (rig, _sshd) = rig_with("").await;
    let (mut worker, link) = Impostor::start(&rig, "s").await;
    let honest = worker.application();
    let stranger = SigningKey::from_bytes(&[7; 32]);
    let signed = |key: &SigningKey, credential| key.sign(&challenge(credential)).to_vec().into();
    let by_stranger = signed(&stranger, &worker.handover.credential);
    let cases = [
        (
            AdmitRequest {
                public_key: public(&stranger),
                signature: by_stranger,
                ..honest.clone()
            },
            "key",
        ),
        (
            AdmitRequest {
                signature: signed(&worker.key, "an earlier credential"),
                ..honest.clone()
            },
            "key",
        ),
        (
            AdmitRequest {
                signature: Default::default(),
                ..honest.clone()
            },
            "key",
        ),
        (
            AdmitRequest {
                protocol_version: 2,
                ..honest.clone()
            },
            "version 2",
        ),
        (
            AdmitRequest {
                build_hash: "0".repeat(64),
                ..honest.clone()
            },
            "not the build",
        ),
        (
            AdmitRequest {
                runtime: "linux-other".into(),
                ..honest.clone()
            },
            "runtime",
        ),
        (
            AdmitRequest {
                features: honest.features[1..].into(),
                ..honest.clone()
            },
            "feature credit-windows",
        ),
        (
            AdmitRequest {
                tools: honest.tools[1..].into(),
                ..honest.clone()
            },
            "tool exec",
        ),
    ];
    for (application, cause) in cases {
        let status = worker.admit(application).await.unwrap_err();
        assert!(
            status.code() == Code::FailedPrecondition && status.message().contains(cause),
            "{cause}: {status:?}"
        );
        audited(&rig, "s", "refusal", cause, |row| {
            row.outcome.ends_with(status.message())
        })
        .await;
    }

    let shared = honest.features[..3].to_vec();
    let features = [shared.clone(), vec!["from-the-future".into()]].concat();
    assert_eq!(
        worker
            .admit(AdmitRequest { features, ..honest })
            .await
            .unwrap()
            .features,
        shared
    );
    assert_eq!(
        audit(&rig, "s", "admission").await.len(),
        2,
        "one row for each worker, however often it asks"
    );

    drop(link);
    let old = worker.next_handover().await;
    let early = worker
        .worker()
        .status(worker.request(StatusRequest {}))
        .await
        .unwrap_err();
    assert_eq!(
        (early.code(), early.message()),
        (Code::PermissionDenied, "call Admit first")
    );
    let _link = worker.enter().await;
    let revoked = worker
        .send_as(&old, "WorkerService/Status", stream::iter([framed(&[])]))
        .await;
    assert_eq!(revoked.code(), Code::Unauthenticated);
}

#[tokio::test]
async fn a_credential_that_is_not_renewed_expires_and_is_reissued_in_the_same_epoch() {
    let (rig, _sshd) = rig_with("timing.credential_ttl = '6s'").await;
    let (mut worker, mut link) = Impostor::start(&rig, "s").await;
    let before = epoch(&rig, "s").await;
    let ending = link.ending().await;
    assert_eq!(
        (ending.code(), ending.message()),
        (Code::Unauthenticated, "the credential has expired")
    );

    let expired = worker.next_handover().await;
    let _link = worker.enter().await;
    let renewal = worker
        .send_as(
            &expired,
            "WorkerService/RenewCredential",
            stream::iter([framed(&[])]),
        )
        .await;
    assert_eq!(renewal.code(), Code::Unauthenticated);
    audited(&rig, "s", "refusal", "the late renewal", |row| {
        row.subject == "WorkerService/RenewCredential"
    })
    .await;
    assert_eq!(epoch(&rig, "s").await, before);
}

#[tokio::test]
async fn a_worker_renews_its_credential_and_gets_a_new_one_after_an_outage() {
    let (rig, _sshd) = rig_with("timing.credential_ttl = '8s'").await;
    let prompt = script([Step::exec("sleep 9; echo outlived"), Step::say("done")]);
    rig.run("s", &rig.plain_project("app"), PROFILE, &prompt)
        .await;
    assert!(last_output(&rig, "s").await.contains("outlived"));
    assert_eq!(audit(&rig, "s", "admission").await.len(), 1);

    let worker = rig.worker().await;
    let before = epoch(&rig, "s").await;
    worker.signal(Signal::STOP);
    rig.wait_for("s", "the credential runs out", |view| {
        !view.placement.as_ref().unwrap().unreachable.is_empty()
    })
    .await;
    worker.signal(Signal::CONT);
    rig.turn("s", &script([Step::exec("echo back"), Step::say("done")]))
        .await;
    eventually("it is admitted again", || async {
        (audit(&rig, "s", "admission").await.len() > 1).then_some(())
    })
    .await;
    assert_eq!((worker.is_alive(), epoch(&rig, "s").await), (true, before));
    rig.verify().await;
}

#[tokio::test]
async fn a_worker_that_sends_no_heartbeat_loses_its_stream_and_is_greeted_again() {
    let (rig, _sshd) = rig_with("timing.heartbeat_deadline = '4s'").await;
    let (mut worker, mut link) = Impostor::start(&rig, "s").await;
    assert_eq!(link.ending().await.code(), Code::DeadlineExceeded);
    worker.next_handover().await;
}
